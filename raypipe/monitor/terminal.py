"""Live progress in a terminal: one table for each run under way, below whatever else is printed.

The cursor rests above the tables, and they are erased before any other write. Unlike with
`rich.live`, which reprints what it captures, users' prints, logging handlers, prompts and
`breakpoint()` reach their own stream unchanged, and a killed process leaves a sound terminal.
"""

import contextlib
import sys
import threading
from collections.abc import Callable
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from raypipe.failures.records import printable
from raypipe.monitor.logs import is_terminal
from raypipe.monitor.progress import StageView
from raypipe.monitor.report import Snapshot
from raypipe.monitor.units import counted, duration, percent, size

MOST_STAGES = 8
# From the next line, because tmux saves a screen that is erased from its first to the scrollback.
_ERASE_BELOW = "\x1b[K\r\n\x1b[J\x1b[A"


def progress_table(name: str, snapshot: Snapshot, views: list[StageView]) -> RenderableType:
    totals = [
        duration(snapshot.seconds),
        counted(snapshot.workers, "worker"),
        f"{counted(snapshot.rows_read, 'row')} read ({size(snapshot.bytes_read)})",
    ]
    title = Text.assemble((printable(name, 40), "bold"), "  ", ", ".join(totals), no_wrap=True)
    table = Table(box=None, pad_edge=False, header_style="dim", expand=True, padding=(0, 1, 0, 0))
    table.add_column("stage", ratio=3)
    table.add_column("", ratio=1)
    for heading, width in ("", 4), ("rows", 8), ("rows/s", 8), ("failed", 7), ("left", 8):
        table.add_column(heading, justify="right", no_wrap=True, min_width=width)
    by_interest = sorted(views, key=lambda v: ("running", "waiting", "done").index(v.stage.state))
    chosen = set(map(id, by_interest[:MOST_STAGES]))
    for view in views:
        if id(view) in chosen:
            table.add_row(*_cells(view), style=None if view.stage.state == "running" else "dim")
    if len(views) > MOST_STAGES:
        table.add_row(f"and {len(views) - MOST_STAGES:,} more", style="dim")
    worst = sorted(snapshot.failures.items(), key=lambda item: -item[1])[:3]
    failures = (
        Text(printable(f"{count:,} failed in {step}: {error}"), "red", no_wrap=True)
        for (step, error), count in worst
    )
    return Group(title, table, *failures)


def _cells(view: StageView) -> list[RenderableType]:
    state = view.stage.state
    left = "" if view.seconds_left is None else duration(max(1, view.seconds_left))
    return [
        Text(printable(view.stage.name, 120)),
        ProgressBar(total=1, completed=view.stage.share, complete_style="blue"),
        percent(view.stage.share),
        f"{view.rows:,}",
        "" if view.rows_per_second is None else f"{view.rows_per_second:,.0f}",
        Text(f"{view.rows_failed:,}", "red" if view.rows_failed else ""),
        left if state == "running" else state,
    ]


class Board:
    """The foot of the terminal, which the runs of a process share."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._tables: dict[object, RenderableType] = {}
        self._undo = contextlib.ExitStack()
        self._screen: Any = None
        self._drawn = False
        self._mid_line = False
        self._drawing = False

    def show(self, owner: object, table: RenderableType) -> None:
        with self._lock:
            if not self._tables:
                self._screen, self._mid_line = sys.stderr, False
                for stream in filter(is_terminal, {sys.stdout, sys.stderr}):
                    self._watch(stream)
            self._tables[owner] = table
            if not self._mid_line:
                self._draw()

    def remove(self, owner: object) -> None:
        with self._lock:
            self._tables.pop(owner, None)
            self._erase()
            if not self._tables:
                self._undo.close()

    def _watch(self, stream: Any) -> None:
        """Wrap the methods and not `sys.stderr`, since log handlers hold the stream itself."""
        own = getattr(stream, "__dict__", None)
        if own is None:
            return
        for name in ("write", "flush"):  # `input` flushes, then prompts without `write`
            if name in own:
                self._undo.callback(own.__setitem__, name, own[name])
            else:
                self._undo.callback(own.pop, name, None)
            own[name] = self._after_erasing(getattr(stream, name))

    def _after_erasing(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def wrapped(*text: str) -> Any:
            with self._lock:
                if not self._drawing:
                    self._erase()
                    if text and isinstance(text[0], str) and text[0]:
                        self._mid_line = not text[0].endswith("\n")
                return method(*text)

        return wrapped

    def _draw(self) -> None:
        console = Console(file=self._screen, force_jupyter=False)
        console.width = min(console.width - 1, 120)
        with console.capture() as captured:
            console.print(*self._tables.values())
        lines = captured.get().splitlines()[: max(1, console.height - 2)]
        # The cursor's own line stays empty, for writers that cannot be seen from Python.
        body = "".join(f"\n{line}" for line in lines)
        self._send(f"{_ERASE_BELOW}{body}\r\x1b[{len(lines)}A")
        self._drawn = True

    def _erase(self) -> None:
        if self._drawn:
            self._drawn = False
            self._send(_ERASE_BELOW)

    def _send(self, codes: str) -> None:
        self._drawing = True
        try:
            with contextlib.suppress(OSError, ValueError):  # the terminal may have gone
                self._screen.write(codes)
                self._screen.flush()
        finally:
            self._drawing = False


board = Board()

"""sources.json: the source, file and line of each failed row, so that it can be read again."""

import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from raypipe.data.origins import Ints
from raypipe.driver.recovery import source_recipe
from raypipe.driver.recovery.chosen_rows import ChosenRows, Lines, key_of
from raypipe.driver.scheduling.split_index import SplitIndex
from raypipe.errors import SourceError, shortlist
from raypipe.io.memory import Materialized
from raypipe.io.source import Read
from raypipe.io.storage.files import Location
from raypipe.monitor.logs import log
from raypipe.monitor.report import Report
from raypipe.monitor.run_folder import SOURCES_FILE
from raypipe.plan.node import Dag
from raypipe.plan.stages import Plan

VERSION = 1


class Located(NamedTuple):
    """Some failures of a step: each one's split, and its first and last line, or 0 for none."""

    step: str
    splits: Ints
    firsts: Ints
    lasts: Ints


class _File(msgspec.Struct):
    shown: str
    size: int
    modified: int | None
    lines: dict[str, list[int]] = {}  # by step


class _Source(msgspec.Struct):
    name: str
    recipe: dict[str, Any] | None
    files: dict[str, _File] = {}


class _Record(msgspec.Struct):
    version: int
    sources: list[_Source]
    # Steps with failures that have no line, and with some that have only a batch's range of lines.
    unplaced: set[str] = set()
    in_batches: set[str] = set()


class _Kept(NamedTuple):
    run_dir: Location
    sources: list[Read]


# By run id, while the run's report is in use: what no file can hold, such as rows and credentials.
kept: dict[str, _Kept] = {}


def named(written: Dag, plan: Plan, split_index: SplitIndex) -> list[tuple[str, Read]]:
    """The sources as they were written: a rewrite may have them read fewer columns."""
    ops = {node.name: node.op for node in written.nodes if isinstance(node.op, Read)}
    return [(plan.steps[step].name, ops[plan.steps[step].name]) for step in split_index.by_step]


def record(
    run_dir: Location,
    report: Report,
    sources: Sequence[tuple[str, Read]],
    split_index: SplitIndex,
    failures: Iterable[Located],
) -> None:
    ops = [op.source if isinstance(op, ChosenRows) else op for _, op in sources]
    described = [_Source(name, source_recipe.describe(op)) for (name, _), op in zip(sources, ops)]
    stored = _Record(VERSION, described)
    for step, splits, firsts, lasts in failures:
        stored.unplaced |= set() if firsts.all() else {step}
        stored.in_batches |= {step} if (firsts < lasts).any() else set()
        order = np.flatnonzero(firsts)
        order = order[np.argsort(splits[order], kind="stable")]
        numbers, starts = np.unique(splits[order], return_index=True)
        for number, own in zip(numbers.tolist(), np.split(order, starts[1:])):
            split = split_index.splits[number]
            source = described[np.searchsorted(split_index.first_splits, number, "right") - 1]
            lines = source.files.setdefault(
                key_of(split), _File(split.label or "", *split.stamp)
            ).lines
            lines.setdefault(step, []).extend(_lines(firsts[own], lasts[own]))
    (run_dir / SOURCES_FILE).write(msgspec.json.encode(stored))
    kept[report.run_id] = _Kept(run_dir, ops)
    weakref.finalize(report, kept.pop, report.run_id, None)


def _lines(firsts: Ints, lasts: Ints) -> list[int]:
    is_one = firsts == lasts
    ranges = set(zip(firsts[~is_one].tolist(), lasts[~is_one].tolist()))
    return [*firsts[is_one].tolist(), *(n for a, b in ranges for n in range(a, b + 1))]


def sources_of(
    run_dir: Location, report: Report, step: str | None, filesystem: Any
) -> Iterator[ChosenRows]:
    """A source for each of the run's that had rows fail, in steps whose name contains `step`."""
    if report.status == "running":
        raise SourceError(f"The run in {run_dir.shown} has not ended. See rp.read_failures.")
    steps = {s.name: s for s in report.stages if (step or "").lower() in s.name.lower()}
    if report.stages and not steps:
        names = shortlist(s.name for s in report.stages)
        raise SourceError(f"No step's name contains {step!r}. The run had: {names}.")
    for name, reader in steps.items():
        if reader.rows_failed and not reader.inputs:
            note = "they never became rows: rp.read_failures has their text"
            log("records left out", "warning", step=name, count=reader.rows_failed, note=note)
    failing = {name for name, found in steps.items() if found.rows_failed and found.inputs}
    if not failing:
        return
    stored = _load(run_dir, failing)
    for index, source in enumerate(stored.sources):
        lines: dict[str, list[int]] = defaultdict(list)
        for key, file in source.files.items():
            for name in failing & file.lines.keys():
                lines[key] += file.lines[name]
        if lines:
            chosen = {
                key: Lines(file.shown, file.size, file.modified, np.unique(lines[key]))
                for key, file in source.files.items()
                if key in lines
            }
            in_process = kept[report.run_id].sources[index] if report.run_id in kept else None
            yield ChosenRows(
                source=_readable(source, in_process, run_dir, filesystem), lines=chosen
            )


def _load(run_dir: Location, failing: set[str]) -> _Record:
    if not (run_dir / SOURCES_FILE).exists():
        raise SourceError(
            f"{run_dir.shown} does not say where its failed rows came from: the run was killed, "
            "or an older raypipe made it. See rp.read_failures."
        )
    stored = msgspec.json.decode((run_dir / SOURCES_FILE).read(), type=_Record)
    if stored.version > VERSION:
        raise SourceError(f"{run_dir.shown} was written by a newer raypipe.")
    if unplaced := sorted(stored.unplaced & failing):
        raise SourceError(
            f"What failed in {shortlist(unplaced)} has no line, as with a group or a batch from "
            "several files, so it cannot be read again."
            " See rp.read_failures, or choose another step with step=."
        )
    for name in sorted(stored.in_batches & failing):
        note = "a batch function made the rows that failed, so all that it was given are read"
        log("whole batches read", "warning", step=name, note=note)
    return stored


def _readable(source: _Source, in_process: Read | None, run_dir: Location, filesystem: Any) -> Read:
    if isinstance(in_process, Materialized):
        raise SourceError(
            "Rows that failed after materialize() cannot be read again. See rp.read_failures."
        )
    if in_process is not None:
        return in_process
    if source.recipe is None:
        raise SourceError(
            f"{source.name} held rows or code of the process that ran it. Only there, while its "
            "report is in use, can its failed rows be read again."
        )
    return source_recipe.rebuild(source.recipe, run_dir, filesystem)

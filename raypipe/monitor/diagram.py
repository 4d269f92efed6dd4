"""The graph of steps as an SVG picture, flowing downward."""

import unicodedata
from itertools import accumulate

from raypipe.failures.records import printable
from raypipe.monitor.layout import HEIGHT, WIDTH, Point, lay_out
from raypipe.monitor.markup import Html, tag
from raypipe.monitor.report_data import StepStats
from raypipe.monitor.units import counted, duration

MOST_STEPS = 60
MOST_NAME_CELLS = 32  # of the monospaced font that names are in
_MOST_INDIRECT_EDGES = 2  # into one step
_LEAST_SCALE = 0.75  # a picture that is wider still scrolls


def notable(steps: list[StepStats], most: int) -> list[StepStats]:
    """Up to `most` steps in the graph's order: some that failed, then those that took longest."""
    if len(steps) <= most:
        return steps
    failing = sorted((step for step in steps if step.rows_failed), key=lambda s: -s.rows_failed)
    ranked = failing[: most // 2] + sorted(steps, key=lambda step: -step.seconds)
    chosen = set(list(dict.fromkeys(step.name for step in ranked))[:most])
    return [step for step in steps if step.name in chosen]


def diagram(steps: list[StepStats], bottleneck: StepStats | None) -> Html:
    """In a large graph only the notable steps are drawn, and dashes stand for the others."""
    shown = {step.name: step for step in notable(steps, MOST_STEPS)}
    layout = lay_out(_feeders(steps, set(shown)))
    total = sum(step.seconds for step in steps) or 1.0
    return tag(
        "svg",
        *(_edge(points, a in shown[b].inputs) for (a, b), points in layout.edges.items()),
        *(_box(s, layout.corners[name], total, s is bottleneck) for name, s in shown.items()),
        viewBox=f"0 0 {layout.width:g} {layout.height:g}",
        style=f"max-width: {layout.width:g}px; min-width: {layout.width * _LEAST_SCALE:.0f}px",
        aria_label="The graph of steps",
    )


def _feeders(steps: list[StepStats], shown: set[str]) -> dict[str, list[str]]:
    """For each shown step, the nearest shown steps upstream of it."""
    stands_for: dict[str, list[str]] = {}
    feeders = {}
    for step in steps:
        above = list(dict.fromkeys(n for name in step.inputs for n in stands_for.get(name, ())))
        indirect = [name for name in above if name not in step.inputs][:_MOST_INDIRECT_EDGES]
        above = [name for name in above if name in step.inputs or name in indirect]
        stands_for[step.name] = [step.name] if step.name in shown else above
        if step.name in shown:
            feeders[step.name] = above
    return feeders


def _edge(points: list[Point], direct: bool) -> Html:
    path = "M{:g} {:g}".format(*points[0])
    for (x1, y1), (x2, y2) in zip(points[::2], points[1::2]):
        if x1 != x2:
            bend = (y2 - y1) * 0.3
            path += f"V{y1:g}C{x1:g} {y1 + bend:g} {x2:g} {y2 - 6 - bend:g} {x2:g} {y2 - 6:g}"
    path += f"V{points[-1][1]:g}m-4 -6l4 6l4 -6"
    return tag("path", d=path, class_="edge" if direct else "edge indirect")


def _cells(character: str) -> int:
    """At most how wide it is. Beyond Latin, Greek and Cyrillic, another font draws it."""
    return 0 if unicodedata.combining(character) else 1 if character < "\u0530" else 2


def _label(name: str) -> str:
    name = printable(name)
    ends = list(accumulate(map(_cells, name)))
    if not ends or ends[-1] <= MOST_NAME_CELLS:
        return name
    return name[: sum(end < MOST_NAME_CELLS for end in ends)] + "…"


def _box(step: StepStats, corner: Point, total_seconds: float, is_bottleneck: bool) -> Html:
    failed = tag("tspan", f" · {_short(step.rows_failed)} failed", class_="bad")
    rows = counted(step.rows_out, "row") if step.rows_out < 1e6 else f"{_short(step.rows_out)} rows"
    bar = round((WIDTH - 24) * step.seconds / total_seconds, 1)
    return tag(
        "g",
        tag("title", f"{step.name}\n{step.rows_in_text} rows in, {step.rows_out:,} out"),
        tag("rect", width=WIDTH, height=HEIGHT, rx=6, class_="box"),
        tag("text", _label(step.name), x=12, y=20, class_="name"),
        tag("text", rows, failed if step.rows_failed else None, x=12, y=38),
        tag("text", duration(step.seconds), x=WIDTH - 12, y=38, text_anchor="end"),
        tag("rect", x=12, y=45, width=bar, height=4, rx=2, class_="time"),
        transform=f"translate({corner[0]:g} {corner[1]:g})",
        class_="step slowest" if is_bottleneck else "step",
    )


def _short(count: int) -> str:
    return f"{count:,}" if count < 1e6 else f"{count / 1e6:,.1f}M"

"""The graph of steps as an SVG picture, flowing downward."""

from collections import defaultdict

from raypipe.monitor.markup import Html, tag
from raypipe.monitor.report import StepStats
from raypipe.monitor.units import duration

MOST_STEPS = 60
WIDTH, HEIGHT, GAP_X, GAP_Y, MARGIN = 264, 56, 24, 26, 4
MOST_NAME_CHARS = 32

Point = tuple[float, float]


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
    shown = notable(steps, MOST_STEPS)
    feeders = _feeders(steps, {step.name for step in shown})
    corners = _lay_out(feeders)
    total = sum(step.seconds for step in steps) or 1.0
    edges = [
        _edge(corners[feeder], corners[step.name], direct=feeder in step.inputs)
        for step in shown
        for feeder in feeders[step.name]
    ]
    boxes = [_box(step, corners[step.name], total, step is bottleneck) for step in shown]
    width = max(x for x, _ in corners.values()) + WIDTH + GAP_X
    height = max(y for _, y in corners.values()) + HEIGHT + MARGIN
    return tag("svg", *edges, *boxes, width=width, height=height, aria_label="The graph of steps")


def _feeders(steps: list[StepStats], shown: set[str]) -> dict[str, list[str]]:
    """For each shown step, the nearest shown steps upstream of it."""
    stands_for: dict[str, list[str]] = {}
    feeders = {}
    for step in steps:
        above = list(dict.fromkeys(n for name in step.inputs for n in stands_for.get(name, ())))
        stands_for[step.name] = [step.name] if step.name in shown else above
        if step.name in shown:
            feeders[step.name] = above
    return feeders


def _lay_out(feeders: dict[str, list[str]]) -> dict[str, Point]:
    """Each step goes below its inputs, in the free column nearest to them."""
    depths: dict[str, int] = {}
    for name, above in feeders.items():
        depths[name] = 1 + max((depths.get(feeder, 0) for feeder in above), default=-1)
    reach: dict[str, list[int]] = defaultdict(list)
    for name, above in feeders.items():
        for feeder in above:
            reach[feeder].append(depths[name])
    taken: set[tuple[int, int]] = set()
    columns: dict[str, int] = {}
    corners: dict[str, Point] = {}
    for name, above in feeders.items():
        # A side input starts just above its first use.
        depth = depths[name] if above else max(0, min(reach[name], default=1) - 1)
        # An edge that skips layers keeps its column clear.
        layers = range(depth, max(reach[name], default=depth + 1))
        column = min((columns.get(feeder, 0) for feeder in above), default=0)
        while any((layer, column) in taken for layer in layers):
            column += 1
        taken.update((layer, column) for layer in layers)
        columns[name] = column
        corners[name] = (MARGIN + column * (WIDTH + GAP_X), MARGIN + depth * (HEIGHT + GAP_Y))
    return corners


def _edge(source: Point, target: Point, direct: bool) -> Html:
    x1, y1, x2, y2 = source[0] + WIDTH / 2, source[1] + HEIGHT, target[0] + WIDTH / 2, target[1]
    turn = y2 - GAP_Y * 0.6
    path = f"M{x1} {y1}V{turn}H{x2}V{y2}m-4 -6l4 6l4 -6"
    return tag("path", d=path, class_="edge" if direct else "edge indirect")


def _box(step: StepStats, corner: Point, total_seconds: float, is_bottleneck: bool) -> Html:
    name = step.name
    label = name if len(name) <= MOST_NAME_CHARS else f"{name[: MOST_NAME_CHARS - 1]}…"
    failed = tag("tspan", f" · {step.rows_failed:,} failed", class_="bad")
    bar = round((WIDTH - 24) * step.seconds / total_seconds, 1)
    return tag(
        "g",
        tag("title", f"{name}\n{step.rows_in:,} rows in, {step.rows_out:,} out"),
        tag("rect", width=WIDTH, height=HEIGHT, rx=6, class_="box"),
        tag("text", label, x=12, y=20, class_="name"),
        tag("text", f"{step.rows_out:,} rows", failed if step.rows_failed else None, x=12, y=38),
        tag("text", duration(step.seconds), x=WIDTH - 12, y=38, text_anchor="end"),
        tag("rect", x=12, y=45, width=bar, height=4, rx=2, class_="time"),
        transform=f"translate({corner[0]} {corner[1]})",
        class_="step slowest" if is_bottleneck else "step",
    )

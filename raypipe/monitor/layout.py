"""Placing a graph's boxes in layers, with a lane and a port of its own for every edge."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

WIDTH, HEIGHT = 264, 56
_GAP_X, _LEAST_GAP_Y, _MOST_GAP_Y, _MARGIN = 20, 26, 110, 4
_PORT_GAP = 40

Point = tuple[float, float]


class Layout(NamedTuple):
    corners: dict[str, Point]
    # By its two ends, each edge's points: in pairs, with a gap between layers inside each pair.
    edges: dict[tuple[str, str], list[Point]]
    width: float
    height: float


@dataclass(eq=False)
class _Slot:
    """A box, or with no width, the place where an edge passes a layer."""

    layer: int
    width: int
    above: list["_Slot"] = field(default_factory=list)
    below: list["_Slot"] = field(default_factory=list)
    x: float = 0.0  # of its middle

    def port(self, neighbours: list["_Slot"], other: "_Slot") -> float:
        rank = sorted(neighbours, key=lambda slot: slot.x).index(other)
        gap = min(_PORT_GAP, self.width / (len(neighbours) + 1))
        return self.x + gap * (rank - (len(neighbours) - 1) / 2)


def lay_out(feeders: Mapping[str, Sequence[str]]) -> Layout:
    """`feeders` has each box after those that feed it."""
    boxes = {name: _Slot(layer, WIDTH) for name, layer in _layers(feeders).items()}
    chains = {
        (feeder, name): _chain(boxes[feeder], boxes[name])
        for name, above in feeders.items()
        for feeder in above
    }
    layers: dict[int, list[_Slot]] = defaultdict(list)
    for slot in dict.fromkeys([*boxes.values(), *(s for chain in chains.values() for s in chain)]):
        layers[slot.layer].append(slot)
    rows = [layers[layer] for layer in range(len(layers))]
    _place(rows)
    tops = [float(_MARGIN)]
    for row in rows[1:]:
        # Edges that run far sideways need more height to stay apart.
        reach = max((abs(slot.x - other.x) for slot in row for other in slot.above), default=0)
        tops.append(tops[-1] + HEIGHT + round(min(_MOST_GAP_Y, _LEAST_GAP_Y + reach / 14)))

    def points(chain: list[_Slot]) -> list[Point]:
        return [
            point
            for upper, lower in pairwise(chain)
            for point in (
                (upper.port(upper.below, lower), tops[upper.layer] + HEIGHT),
                (lower.port(lower.above, upper), tops[lower.layer]),
            )
        ]

    return Layout(
        {name: (box.x - WIDTH / 2, tops[box.layer]) for name, box in boxes.items()},
        {ends: points(chain) for ends, chain in chains.items()},
        max(slot.x + slot.width / 2 for row in rows for slot in row) + _MARGIN,
        tops[-1] + HEIGHT + _MARGIN,
    )


def _layers(feeders: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """Each box goes below its inputs, and then down to just above its first use."""
    layers: dict[str, int] = {}
    uses = defaultdict(list)
    for name, above in feeders.items():
        layers[name] = 1 + max((layers[feeder] for feeder in above), default=-1)
        for feeder in above:
            uses[feeder].append(name)
    for name in reversed(list(feeders)):
        layers[name] = min((layers[user] - 1 for user in uses[name]), default=layers[name])
    return layers


def _chain(source: _Slot, target: _Slot) -> list[_Slot]:
    chain = [source, *(_Slot(layer, 0) for layer in range(source.layer + 1, target.layer)), target]
    for upper, lower in pairwise(chain):
        upper.below.append(lower)
        lower.above.append(upper)
    return chain


def _place(rows: list[list[_Slot]]) -> None:
    """Sweep down, up and down, putting each row in the order of its neighbours."""
    for downward in (True, False, True):
        for row in rows if downward else reversed(rows):
            wanted = {}
            for slot in row:
                neighbours = slot.above if downward else slot.below
                places = [other.x for other in neighbours or [slot]]
                wanted[slot] = sum(places) / len(places)
            row.sort(key=wanted.__getitem__)
            edge = float(_MARGIN)
            for slot in row:
                # Boxes keep to the left, so that a narrow screen shows the main line of the graph.
                slot.x = edge + slot.width / 2
                edge = slot.x + slot.width / 2 + _GAP_X

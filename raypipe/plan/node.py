"""The graph of a job. Nodes are immutable, so a graph built from them has no cycle."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from raypipe.core.step import Operation
from raypipe.core.step_options import StepOptions
from raypipe.transforms.join import Join


class Expectation(NamedTuple):
    """A column that a step names, and that some row must therefore have."""

    step: str
    side: int
    column: str


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    op: Operation
    inputs: tuple["Node", ...] = ()
    # Captured datasets, by the role of the function and the name of its argument.
    sides: Mapping[tuple[str, str], "Node"] = field(default_factory=dict)
    name: str = ""
    options: StepOptions = field(default_factory=StepOptions)

    # `annotate` sets these two, and rewrites keep them true.
    expected: frozenset[Expectation] = frozenset()  # looked for in the rows that enter
    strict: bool = False  # whether a row lost here would change other rows
    # The output columns that are used, when a rewrite found that some are not.
    wanted: frozenset[str] | None = None

    @property
    def parents(self) -> tuple["Node", ...]:
        return (*self.inputs, *self.sides.values())

    @property
    def default_name(self) -> str:
        label = self.op.label()
        return f"{self.op.kind} [{label[:80]}]" if label else self.op.kind

    def input_needs(self, wanted: frozenset[str] | None, side: int) -> frozenset[str] | None:
        """The columns of one input that it takes to give the `wanted` ones. None means all."""
        needs = self.op.needs(wanted, side)
        if needs is None or self.options.path_column:
            return None
        return needs.union(expectation.column for expectation in self.expected)


def in_order(ends: Iterable[Node]) -> list[Node]:
    """These nodes and all that they depend on, each after its parents, left to right."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(node, False) for node in reversed(list(ends))]
    while stack:
        node, parents_done = stack.pop()
        if parents_done:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack += [(parent, False) for parent in reversed(node.parents)]
    return order


class Dag:
    """Sinks, the nodes that they need, and any `idle` nodes that were declared beside them."""

    def __init__(self, sinks: Sequence[Node], idle: Sequence[str] = ()) -> None:
        self.sinks, self.idle = tuple(sinks), tuple(idle)
        self.nodes = in_order(sinks)
        # Each use of a node: the consumer, and which input it is there, or None if captured.
        self.uses: dict[Node, list[tuple[Node, int | None]]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for side, parent in enumerate(node.inputs):
                self.uses[parent].append((node, side))
            for parent in node.sides.values():
                self.uses[parent].append((node, None))

    def leading_to(self, test: Callable[[Node], bool]) -> set[Node]:
        """The nodes that pass a test, and all whose rows flow into those."""
        found: set[Node] = set()
        for node in reversed(self.nodes):
            if node in found or test(node):
                found.update(node.inputs, [node])
        return found

    def rebuilt(self, change: Callable[[Node, Node], Node]) -> "Dag | None":
        """The graph with each node changed, or None if none was.

        `change` is given the node, and the node as it stands on its parents' replacements.
        """
        new: dict[Node, Node] = {}
        for node in self.nodes:
            current = node
            if any(new[parent] is not parent for parent in node.parents):
                sides = {key: new[side] for key, side in node.sides.items()}
                current = replace(node, inputs=tuple(new[n] for n in node.inputs), sides=sides)
            new[node] = change(node, current)
        sinks = [new[sink] for sink in self.sinks]
        return None if sinks == list(self.sinks) else Dag(sinks, self.idle)


def annotate(dag: Dag) -> Dag:
    """Give each node a name of its own, and note what a rewrite must keep true of it."""
    names: dict[Node, str] = {}
    taken: Counter[str] = Counter()
    for node in dag.nodes:
        name = node.name or node.default_name
        taken[name] += 1
        names[node] = name if taken[name] == 1 else f"{name} #{taken[name]}"
    strict: dict[Node, bool] = {}
    for node in reversed(dag.nodes):
        strict[node] = bool(dag.uses[node]) and all(
            side is None or strict[user] or (side == 1 and _is_anti_join(user))
            for user, side in dag.uses[node]
        )

    def annotated(node: Node, current: Node) -> Node:
        expected = frozenset(
            Expectation(names[node], side, column)
            for side in range(max(1, len(node.inputs)))
            for column in node.op.named_columns(side)
        )
        return replace(current, name=names[node], expected=expected, strict=strict[node])

    return dag.rebuilt(annotated) or dag


def _is_anti_join(node: Node) -> bool:
    return isinstance(node.op, Join) and node.op.how == "anti"

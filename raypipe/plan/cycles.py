"""Ordering named nodes, or explaining the cycle that prevents it. Linear, with no recursion."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence

from raypipe.errors import CycleError, shortlist

_MOST_LOGGED = 50


def order_names(inputs: Mapping[str, Sequence[str]], log: Callable[..., None]) -> list[str]:
    """The names, each after its inputs."""
    pending = {name: len(parents) for name, parents in inputs.items()}
    consumers: dict[str, list[str]] = {name: [] for name in inputs}
    for name, parents in inputs.items():
        for parent in parents:
            consumers[parent].append(name)
    ready = deque(name for name, count in pending.items() if not count)
    order = []
    while ready:
        order.append(name := ready.popleft())
        del pending[name]
        for consumer in consumers[name]:
            pending[consumer] -= 1
            if not pending[consumer]:
                ready.append(consumer)
    if not pending:
        return order

    stuck = {name: [parent for parent in inputs[name] if parent in pending] for name in pending}
    cyclic = _on_cycles(stuck, consumers)
    for index, (name, count) in enumerate(pending.items()):
        level = "error" if index < _MOST_LOGGED else "debug"
        log("node cannot be ordered", level, node=name, pending=count, on_cycle=name in cyclic)
    cycle = _one_cycle(stuck)
    path = [*cycle, cycle[0]] if len(cycle) <= 12 else [*cycle[:9], "...", cycle[-1], cycle[0]]
    lines = [
        f"The graph has a cycle: {' -> '.join(path)}",
        f"  {len(pending):,} of {len(inputs):,} nodes could not be ordered.",
        f"  On a cycle: {shortlist((name for name in pending if name in cyclic), 10)}",
    ]
    if waiting := [name for name in pending if name not in cyclic]:
        lines.append(f"  Only waiting on one: {shortlist(waiting, 10)}")
    raise CycleError("\n".join(lines), cycle, pending)


def _one_cycle(stuck: Mapping[str, Sequence[str]]) -> list[str]:
    """Every stuck node has a stuck input, so following inputs must come round."""
    visited: dict[str, int] = {}
    name = next(iter(stuck))
    while name not in visited:
        visited[name] = len(visited)
        name = stuck[name][0]
    first, *rest = list(visited)[visited[name] :]
    return [first, *reversed(rest)]  # in the direction in which rows flow


def _finishing_order(
    start: str, edges: Mapping[str, Sequence[str]], unvisited: set[str]
) -> list[str]:
    finished = []
    unvisited.remove(start)
    stack = [(start, iter(edges[start]))]
    while stack:
        following = next((name for name in stack[-1][1] if name in unvisited), None)
        if following is None:
            finished.append(stack.pop()[0])
        else:
            unvisited.remove(following)
            stack.append((following, iter(edges[following])))
    return finished


def _on_cycles(
    stuck: Mapping[str, Sequence[str]], consumers: Mapping[str, Sequence[str]]
) -> set[str]:
    """The nodes in strongly connected components, by Kosaraju's two passes."""
    unvisited, order = set(stuck), []
    for name in stuck:
        if name in unvisited:
            order += _finishing_order(name, stuck, unvisited)
    unvisited, cyclic = set(stuck), set()
    for name in reversed(order):
        if name in unvisited:
            component = _finishing_order(name, consumers, unvisited)
            if len(component) > 1 or name in stuck[name]:
                cyclic.update(component)
    return cyclic

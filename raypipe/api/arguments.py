"""Checking what users pass to steps, and turning it into nodes."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from raypipe.core.errors import GraphError, suggest
from raypipe.core.functions import Captured, capture
from raypipe.core.step import Operation
from raypipe.core.step_options import StepOptions
from raypipe.core.tensors import Tensor
from raypipe.plan.node import Node


class HasNode:
    """A lazy result. Captured by a function, it becomes a side input of that step."""

    __slots__ = ("_node",)

    def __init__(self, node: Node) -> None:
        self._node = node

    def __reduce__(self) -> Any:
        raise TypeError("a Dataset is passed to a function by rp.capture(fn, name=dataset)")


def checked(kind: type[Any], given: dict[str, Any], what: str = "option") -> dict[str, Any]:
    """Keyword arguments for a dataclass, after refusing any that it does not have."""
    known = [field.name for field in dataclasses.fields(kind)]
    for name in given:
        if name not in known:
            raise GraphError(f"There is no {what} {name!r}. {suggest(name, known)}")
    return given


def names(given: Sequence[Any] | str, what: str, may_be_empty: bool = False) -> tuple[str, ...]:
    """Column names, given one by one or as one list."""
    items = given if isinstance(given, list | tuple) else [given]
    flat: list[Any] = [
        n for item in items for n in (item if isinstance(item, list | tuple) else [item])
    ]
    if not all(isinstance(name, str) for name in flat) or not (flat or may_be_empty):
        raise GraphError(f"{what} takes one or more column names, not {given!r:.80}.")
    if len(set(flat)) < len(flat) and what != "inputs=":
        raise GraphError(f"{what} names a column twice: {flat}.")
    return tuple(flat)


def column_arguments(inputs: Any, outputs: Any, needs_outputs: bool = True) -> dict[str, Any]:
    if inputs is not None and outputs is None and needs_outputs:
        raise GraphError("inputs= needs outputs=, to name the columns that the function gives.")
    declared = outputs if isinstance(outputs, Mapping) else {}
    if not all(isinstance(tensor, Tensor | None) for tensor in declared.values()):
        raise GraphError(f"outputs= maps names to rp.Tensor(dtype, shape), not {outputs!r:.80}.")
    output_names = None if outputs is None else names(list(declared) or outputs, "outputs=")
    return {
        "inputs": None if inputs is None else names(inputs, "inputs="),
        "outputs": output_names and {name: declared.get(name) for name in output_names},
    }


def node(
    op: Operation,
    inputs: Sequence[HasNode] = (),
    options: Mapping[str, Any] | None = None,
    **functions: Any,
) -> Node:
    """A node with these functions, by role. Datasets that they capture become its sides."""
    options = dict(options or {})
    name = options.pop("name", None) or ""
    if not all(isinstance(given, HasNode) for given in inputs):
        raise GraphError(f"{op.kind} takes datasets.")
    sides: dict[tuple[str, str], Node] = {}
    plain: dict[str, Captured] = {}
    for role, given in functions.items():
        is_object = role == "reducer" and not isinstance(given, Captured)
        function = Captured(given) if is_object else capture(given)
        datasets = {k: v._node for k, v in function.values.items() if isinstance(v, HasNode)}
        sides |= {(role, key): side for key, side in datasets.items()}
        values = {key: value for key, value in function.values.items() if key not in datasets}
        plain[role] = replace(function, values=values)
    step_options = StepOptions(**checked(StepOptions, options, f"option of {op.kind} called"))
    op = replace(op, functions=plain) if plain else op
    return Node(op, tuple(given._node for given in inputs), sides, str(name), step_options)

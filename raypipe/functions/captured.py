"""Users' functions: how they are described on the driver and built in a worker."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from raypipe.errors import GraphError


@dataclass(frozen=True, eq=False)
class Captured:
    """A function or class with the values that it captures."""

    target: Any
    values: Mapping[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        target = self.target
        while isinstance(target, functools.partial):
            target = target.func
        return str(getattr(target, "__name__", type(target).__name__))

    def build(self, datasets: Mapping[str, Any]) -> Any:
        """An instance of a class, or a function with its values bound."""
        values = {**self.values, **datasets}
        if inspect.isclass(self.target) and not self.is_converter:
            return self.target(**values)
        return functools.partial(self.target, **values) if values else self.target

    @property
    def is_converter(self) -> bool:
        """Types such as `int` or `Path` are functions: their instances are the results."""
        methods = ("__call__", "reduce")
        return not any(m in vars(base) for base in self.target.__mro__ for m in methods)

    @property
    def is_class(self) -> bool:
        return inspect.isclass(self.target) and not self.is_converter

    def check_signature(self, arguments: int | None, datasets: list[str]) -> None:
        """Raise TypeError unless it takes its captured values and this many arguments."""
        keywords = [*self.values, *datasets]
        if not self.is_class:
            if arguments is not None:
                check_call(self.target, arguments, keywords)
            return
        check_call(self.target, 0, keywords)
        if arguments is not None and inspect.isfunction(
            inspect.getattr_static(self.target, "__call__", None)
        ):
            check_call(functools.partial(self.target.__call__, None), arguments, [])


def capture(fn: Callable[..., Any] | Captured, /, **values: object) -> Captured:
    """Bind values to a function (for every call) or a class (for its constructor).

    Args:
        fn: A function or a class.
        **values: Its keyword arguments, which are shipped once to each node. A `Dataset` is
            computed first, and arrives as a list of rows.

    Returns:
        Something to pass wherever a step takes a function.

    Example:
        >>> def scale(row, by):
        ...     return {"id": row["id"] * by}
        >>> rp.range(2).map(rp.capture(scale, by=10)).collect()
        [{'id': 0}, {'id': 10}]
    """
    if isinstance(fn, Captured):
        return Captured(fn.target, {**fn.values, **values})
    if not callable(fn):
        raise GraphError(f"A function or class is needed here, not {type(fn).__name__}: {fn!r:.80}")
    return Captured(fn, values)


def check_call(fn: Callable[..., Any], arguments: int, keywords: list[str]) -> None:
    try:
        signature = inspect.signature(fn)
    except (TypeError, ValueError):  # many built-ins have none
        return
    try:
        signature.bind(*[None] * arguments, **dict.fromkeys(keywords))
    except TypeError as error:
        passed = [f"{arguments} positional argument{'s' * (arguments != 1)}"] * bool(arguments)
        passed += [f"{keyword}=" for keyword in keywords]
        given = ", ".join(passed) or "no arguments"
        raise TypeError(f"it takes {signature} but is given {given}: {error}") from None


def is_async(fn: Any) -> bool:
    return any(
        inspect.iscoroutinefunction(f) or inspect.isasyncgenfunction(f)
        for f in (fn, type(fn).__call__)
    )

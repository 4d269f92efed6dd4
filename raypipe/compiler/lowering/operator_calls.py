"""The functions of the `operator` module, as the operators that they stand for."""

import ast
import functools
import operator
from collections.abc import Callable
from typing import Any

from raypipe.compiler.lowering import operators
from raypipe.compiler.lowering.context import Frame, Lowering
from raypipe.compiler.types import Value

_ONE: dict[Any, Any] = {operator.neg: ast.USub, operator.pos: ast.UAdd}
_ONE |= {operator.invert: ast.Invert, operator.not_: ast.Not}
_TWO: dict[Any, Any] = {
    **{operator.add: ast.Add, operator.sub: ast.Sub, operator.mul: ast.Mult},
    **{operator.truediv: ast.Div, operator.floordiv: ast.FloorDiv, operator.mod: ast.Mod},
    **{operator.pow: ast.Pow, operator.lshift: ast.LShift, operator.rshift: ast.RShift},
    **{operator.and_: ast.BitAnd, operator.or_: ast.BitOr, operator.xor: ast.BitXor},
    **{operator.eq: ast.Eq, operator.ne: ast.NotEq, operator.lt: ast.Lt, operator.le: ast.LtE},
    **{operator.gt: ast.Gt, operator.ge: ast.GtE},
}


def _lower(op: Any, cx: Lowering, *operands: Value) -> Value:
    # The runtime's own integers wrap, but not when it calls a function for the user, as `map` does.
    own: Any = _lower
    frame = Frame(
        cx.site(cx.place_now), own, frozenset(), None, cx.frame.callers if cx.frame else ()
    )
    frame.is_runtime = False
    with cx.within(frame):
        if isinstance(op, ast.unaryop):
            return operators.unary(cx, op, *operands)
        if isinstance(op, ast.cmpop):
            return operators.compare(cx, op, *operands)
        return operators.binary(cx, op, *operands)


INTRINSICS: dict[Any, tuple[Callable[..., Value], str]] = {
    fn: (functools.partial(_lower, op()), "G" if fn in _ONE else "GG")
    for fn, op in (_ONE | _TWO).items()
}

"""Each operator of an expression, as Python computes it and as Arrow does where it agrees."""

import functools
import operator
from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pyarrow as pa

from raypipe.data import columns as cols
from raypipe.data.keys import by_instant


class NotOnArrow(Exception):
    pass


DECLINED = (NotOnArrow, pa.ArrowException, ArithmeticError, TypeError)


def _kernel(name: str, *arrays: Any) -> Any:
    import pyarrow.compute as pc

    return pc.call_function(name, list(arrays))


def _numbers(*arrays: Any, floats: bool = False) -> list[Any]:
    """The operands as int64 or float64. The cast raises if a value would change."""
    if not all(cols.is_number_type(array.type) for array in arrays):
        raise NotOnArrow
    floats = floats or any(pa.types.is_floating(array.type) for array in arrays)
    return [array.cast(pa.float64() if floats else pa.int64()) for array in arrays]


def _arithmetic(name: str, floats: bool = False) -> Callable[..., Any]:
    return lambda *arrays: _kernel(name, *_numbers(*arrays, floats=floats))


def _floored(python: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """NumPy's `//` and `%` round as Python's do. Arrow's round toward zero."""

    def run(a: Any, b: Any) -> Any:
        arrays = [pa.repeat(x, 1) if isinstance(x, pa.Scalar) else x for x in _numbers(a, b)]
        dividend, divisor = (np.asarray(array.fill_null(1)) for array in arrays)
        if not divisor.all() or all(isinstance(x, pa.Scalar) for x in (a, b)):
            raise NotOnArrow
        with np.errstate(all="raise"):
            results = python(dividend, divisor)
        return pa.array(results, mask=cols.null_mask(arrays[0]) | cols.null_mask(arrays[1]))

    return run


def _comparison(name: str) -> Callable[..., Any]:
    def run(a: Any, b: Any) -> Any:
        alike = a.type == b.type or (cols.is_text_type(a.type) and cols.is_text_type(b.type))
        return _kernel(name, *((a, b) if alike else _numbers(a, b)))

    return run


def _logic(name: str) -> Callable[..., Any]:
    return functools.partial(_kernel, name)


def _connective(deciding: bool, python: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def run(a: Any, b: Any) -> Any:
        if a is not None and b is not None:
            return python(a, b)
        return deciding if a is deciding or b is deciding else None

    return run


def _invert(value: Any) -> Any:
    return not value if isinstance(value, bool) else ~value


def _by_instant(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def run(a: Any, b: Any) -> Any:
        are_aware = isinstance(a, datetime) and isinstance(b, datetime) and a.tzinfo and b.tzinfo
        return compare(by_instant(a), by_instant(b)) if are_aware else compare(a, b)

    return run


def _is_in(array: Any, choices: Any) -> Any:
    import pyarrow.compute as pc

    if not (choices.array is not None and array.type == choices.array.type != pa.float64()):
        raise NotOnArrow
    return pc.if_else(array.is_valid(), pc.is_in(array, choices.array), None)


def _fill_null(a: Any, b: Any) -> Any:
    if a.type != b.type:
        raise NotOnArrow
    return _kernel("coalesce", a, b)


def _in_python(*arrays: Any) -> NoReturn:
    raise NotOnArrow


def _unless_null(python: Callable[..., Any], *operands: Any) -> Any:
    return None if operands[0] is None or operands[-1] is None else python(*operands)


class _Operator(NamedTuple):
    python: Callable[..., Any]
    arrow: Callable[..., Any]
    sees_null: bool = False

    @property
    def on_values(self) -> Callable[..., Any]:
        """On one row's operands, which may be null."""
        return self.python if self.sees_null else functools.partial(_unless_null, self.python)


OPERATORS = {
    "({} + {})": _Operator(operator.add, _arithmetic("add_checked")),
    "({} - {})": _Operator(operator.sub, _arithmetic("subtract_checked")),
    "({} * {})": _Operator(operator.mul, _arithmetic("multiply_checked")),
    "({} / {})": _Operator(operator.truediv, _arithmetic("divide_checked", floats=True)),
    "({} // {})": _Operator(operator.floordiv, _floored(operator.floordiv)),
    "({} % {})": _Operator(operator.mod, _floored(operator.mod)),
    "({} ** {})": _Operator(operator.pow, _in_python),
    "-{}": _Operator(operator.neg, _arithmetic("negate_checked")),
    "abs({})": _Operator(abs, _arithmetic("abs_checked")),
    "({} == {})": _Operator(_by_instant(operator.eq), _comparison("equal")),
    "({} != {})": _Operator(_by_instant(operator.ne), _comparison("not_equal")),
    "({} < {})": _Operator(_by_instant(operator.lt), _comparison("less")),
    "({} <= {})": _Operator(_by_instant(operator.le), _comparison("less_equal")),
    "({} > {})": _Operator(_by_instant(operator.gt), _comparison("greater")),
    "({} >= {})": _Operator(_by_instant(operator.ge), _comparison("greater_equal")),
    "({} & {})": _Operator(_connective(False, operator.and_), _logic("and_kleene"), True),
    "({} | {})": _Operator(_connective(True, operator.or_), _logic("or_kleene"), True),
    "~{}": _Operator(_invert, _logic("invert")),
    "{}.is_null()": _Operator(lambda a: a is None, _logic("is_null"), True),
    "{}.fill_null({})": _Operator(lambda a, b: b if a is None else a, _fill_null, True),
    "{}.is_in({})": _Operator(lambda a, choices: by_instant(a) in choices.values, _is_in),
}

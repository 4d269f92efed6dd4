"""Calls of a logger below its level, which do nothing. Any other is left to the interpreter."""

import logging
from collections.abc import Sequence
from types import MethodType
from typing import Any

from raypipe.compiler.lowering.context import Keywords, Lowering
from raypipe.compiler.types import Value

_LEVELS = {
    "Logger.debug": logging.DEBUG,
    "Logger.info": logging.INFO,
    "Logger.warning": logging.WARNING,
}
_CONFIGURING = {"setLevel", "basicConfig", "dictConfig", "fileConfig", "disable", "disabled"}


def is_silent(cx: Lowering, fn: Any, arguments: Sequence[Value], keywords: Keywords) -> bool:
    if type(fn) is not MethodType or type(fn.__self__) not in (logging.Logger, logging.RootLogger):
        return False
    logger: Any = fn.__self__
    # The code's own name, as a wrapper takes over the function's.
    level = _LEVELS.get(getattr(getattr(fn, "__code__", None), "co_qualname", ""))
    if level is None or not arguments or keywords.keys() & {"self", "msg"}:
        return False
    if logger.isEnabledFor(level) or cx.constants.changes.mentions(_CONFIGURING):
        return False
    name = f"whether logger {id(logger)} takes level {level}"
    return cx.constants.add(name, lambda: logger.isEnabledFor(level)) is None

"""Giving our error the frames of the user's, so that a debugger opens on the failing line."""

import ast
import linecache
import traceback
from types import CodeType, TracebackType
from typing import Any

from raypipe.errors import RaypipeError, escaped
from raypipe.failures.records import Owner, owner_of, redact


def carry(error: RaypipeError, cause: BaseException, row: Any = None) -> RaypipeError:
    frames = users_part(cause.__traceback__)
    error.exception = cause.with_traceback(frames)
    error.__cause__ = cause if _is_safe_to_print(cause) else None
    call = frames
    while call is not None and row is not None:
        if name := _name_of_the_row(call.tb_frame.f_code):
            call.tb_frame.f_locals[name] = row
        call = call.tb_next
    return error.with_traceback(frames)


def _is_safe_to_print(error: BaseException) -> bool:
    """Python prints an uncaught error's cause as it is, with any escape codes and passwords."""
    text = " ".join("".join(traceback.format_exception(error)).split())
    return escaped(redact(text)) == text


def users_part(call: TracebackType | None) -> TracebackType | None:
    """From the user's first frame on, or else from the last call out of raypipe."""
    called, owner = None, Owner.LIBRARY
    while call is not None:
        caller, owner = owner, owner_of(call.tb_frame.f_code.co_filename)
        if owner is Owner.USER:
            return call
        if owner is not caller:
            called = call if owner is Owner.LIBRARY else None
        call = call.tb_next
    return called


def _name_of_the_row(code: CodeType) -> str | None:
    """What a function called its row, if it was rewritten to run on columns and so has none."""
    for position, parameter in enumerate(code.co_varnames[: code.co_argcount]):
        if " " in parameter:  # no parameter of the user's has a space in its name
            for node in ast.walk(ast.parse("".join(linecache.getlines(code.co_filename)))):
                if isinstance(node, ast.FunctionDef | ast.Lambda):
                    first = [*getattr(node, "decorator_list", ()), node][0].lineno
                    names = [given.arg for given in (*node.args.posonlyargs, *node.args.args)]
                    if first == code.co_firstlineno and len(names) == code.co_argcount:
                        return names[position]
    return None

"""How long machine code may run. It cannot be interrupted, so slow rows go to the interpreter.

Loops count their steps, and look at the clock after so many, since one step may scan megabytes.
"""

import numpy as np

from raypipe.compiler import ir

STEPS_BETWEEN_LOOKS = 4096
_MOST_MICROS = 500_000  # of CPU time, for a row, and also until a kernel takes no further row
_ROW_DEADLINE, _CALL_DEADLINE, _IS_OVERDUE = range(3)  # a deadline is set by the first look
_words = np.zeros(3, np.int64)  # like the arena, one set serves the process
_WORDS = ir.pointer_literal(_words.ctypes.data)
_LOOK = "may_go_on"


def start_call(cx: ir.Function) -> None:
    cx.store("i64", 0, _WORDS, _CALL_DEADLINE)
    cx.store("i64", 0, _WORDS, _IS_OVERDUE)


def start_row(cx: ir.Function) -> None:
    cx.store("i64", 0, _WORDS, _ROW_DEADLINE)


def may_take_a_row(cx: ir.Function) -> str:
    return cx.op(f"icmp eq i64 {cx.load('i64', _WORDS, _IS_OVERDUE)}, 0")


def may_go_on(cx: ir.Function) -> str:
    """With the row under way."""
    if _LOOK not in cx.module.definitions:
        cx.module.definitions[_LOOK] = _look(ir.Function(cx.module))
    return cx.op(f"call i1 @{_LOOK}()")


def _look(cx: ir.Function) -> str:
    now = cx.outside("i64", "clock")

    def is_before(word: int) -> str:
        old, new = cx.load("i64", _WORDS, word), cx.op(f"add i64 {now}, {_MOST_MICROS}")
        deadline = cx.op(f"select i1 {cx.op(f'icmp eq i64 {old}, 0')}, i64 {new}, i64 {old}")
        cx.store("i64", deadline, _WORDS, word)
        return cx.op(f"icmp slt i64 {now}, {deadline}")

    is_overdue = cx.op(f"select i1 {is_before(_CALL_DEADLINE)}, i64 0, i64 1")
    cx.store("i64", is_overdue, _WORDS, _IS_OVERDUE)
    cx.do(f"ret i1 {is_before(_ROW_DEADLINE)}")
    return cx.define(f"private i1 @{_LOOK}() cold")

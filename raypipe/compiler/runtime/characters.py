"""Code points: their UTF-8, and their classes and case maps, which the running Python gives."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.compiler.runtime.declaring import at_compile_time
from raypipe.compiler.runtime.primitives import Bytes, Ints

# No later code point is a letter, a number or a space, so the tables end here.
CLASSED = 0x40000
# No later one has a case.
CASED = 0x20000
# An entry of a case map holds UTF-8 in its low bytes, and their count from this bit up.
SIZE_SHIFT = 56


def decoded(data: Bytes, at: int) -> tuple[int, int]:
    """The code point that starts here in valid UTF-8, and where the next one starts."""
    lead: int = data[at]
    if lead < 0x80:
        return lead, at + 1
    bits = lead << 6 | data[at + 1] & 0x3F
    if lead < 0xE0:
        return bits & 0x7FF, at + 2
    bits = bits << 6 | data[at + 2] & 0x3F
    if lead < 0xF0:
        return bits & 0xFFFF, at + 3
    return (bits << 6 | data[at + 3] & 0x3F) & 0x1FFFFF, at + 4


def width(lead: int) -> int:
    """The bytes of the character that starts with this one."""
    return (0x4322_1111_1111_1111 >> (lead >> 4 << 2)) & 7


def start_before(data: Bytes, at: int) -> int:
    """Where the character that ends at `at` starts."""
    at -= 1
    while data[at] & 0xC0 == 0x80:
        at -= 1
    return at


def is_space(code_point: int) -> bool:
    if code_point < 0x80:
        return 9 <= code_point <= 13 or 28 <= code_point <= 32
    return passes("isspace", code_point)


def is_decimal(code_point: int) -> bool:
    return passes("isdecimal", code_point)


def is_alnum(code_point: int) -> bool:
    return passes("isalnum", code_point)


def passes(test: str, code_point: int) -> bool:
    """What the str method of this constant name, such as "isalpha", says of the character."""
    return code_point < CLASSED and class_table(test)[code_point] != 0


def case_entry(method: str, code_point: int) -> int:
    """What the method of this constant name makes of the character, or 0 if it is left as it is."""
    return case_table(method)[code_point] if code_point < CASED else 0


@at_compile_time
def class_table(test: str) -> Bytes:
    # NumPy's loops call the running Python's own tests.
    table: Bytes = getattr(np.strings, test)(_characters()).view(np.uint8)
    return table


@at_compile_time
def case_table(method: str) -> Ints:
    table = np.zeros(CASED, np.int64)
    cased = np.flatnonzero(class_table("islower")[:CASED] | class_table("istitle")[:CASED])
    change = getattr(str, method)
    for character in _characters()[cased].tolist():
        if (changed := change(character)) != character:
            encoded = changed.encode()
            table[ord(character)] = int.from_bytes(encoded, "little") | len(encoded) << SIZE_SHIFT
    return table


@functools.cache
def _characters() -> NDArray[Any]:
    return np.arange(CLASSED, dtype=np.uint32).view("U1")

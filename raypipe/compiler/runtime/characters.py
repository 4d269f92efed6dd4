"""Code points: their UTF-8, and their classes and case maps, which the running Python gives."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.compiler.runtime.declaring import at_compile_time
from raypipe.compiler.runtime.primitives import Bytes, Ints

# No later code point has a case.
CASED = 0x20000
# No code point from here on passes the test, so its table ends here.
_TABLE_ENDS = {
    "isalnum": 0x40000,
    "isalpha": 0x40000,
    "isnumeric": 0x30000,
    "isdecimal": 0x20000,
    "isdigit": 0x20000,
    "islower": CASED,
    "istitle": CASED,
    "isupper": CASED,
    "isspace": 0x3001,
}
# A packed character is an integer with UTF-8 in its low bytes, and their count from this bit up.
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


def packed(code_point: int) -> int:
    if code_point < 0x80:
        return 1 << SIZE_SHIFT | code_point
    tail = code_point & 0x3F
    if code_point < 0x800:
        return 2 << SIZE_SHIFT | 0x80C0 | tail << 8 | code_point >> 6
    tail = tail << 8 | code_point >> 6 & 0x3F
    if code_point < 0x10000:
        return 3 << SIZE_SHIFT | 0x8080E0 | tail << 8 | code_point >> 12
    tail = tail << 8 | code_point >> 12 & 0x3F
    return 4 << SIZE_SHIFT | 0x808080F0 | tail << 8 | code_point >> 18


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


def passes(test: str, code_point: int) -> bool:
    """What the str method of this constant name, such as "isalpha", says of the character."""
    return entry(class_table(test), code_point) != 0


def entry(table: NDArray[Any], code_point: int) -> int:
    """A table's item, which is 0 past its end."""
    return table[code_point] if code_point < len(table) else 0


def mapped(table: Ints, code_point: int) -> int:
    """What a `packing_table` makes of the character, packed."""
    return entry(table, code_point) or packed(code_point)


@at_compile_time
def class_table(test: str) -> Bytes:
    # NumPy's loops call the running Python's own tests.
    characters = np.arange(_TABLE_ENDS[test], dtype=np.uint32).view("U1")
    table: Bytes = getattr(np.strings, test)(characters).view(np.uint8)
    return table


@at_compile_time
def cased_table() -> Bytes:
    # Of one character, `istitle` is true for upper case as well.
    return class_table("islower") | class_table("istitle")


@at_compile_time
def case_table(method: str) -> Ints:
    """For `mapped`: what the str method makes of each character."""
    cased = list(map(chr, np.flatnonzero(cased_table()).tolist()))
    pairs = zip(cased, map(getattr(str, method), cased))
    return packing_table({ord(old): new.encode() for old, new in pairs if old != new}, CASED)


def packing_table(changes: dict[int, bytes], length: int) -> Ints:
    """Each code point's replacement, packed. It is 0 only if there is none and it is not ASCII."""
    table = np.zeros(max(length, 0x80), np.int64)
    table[:0x80] = np.arange(0x80) | 1 << SIZE_SHIFT
    table[list(changes)] = [
        int.from_bytes(new or b"?", "little") | len(new) << SIZE_SHIFT for new in changes.values()
    ]
    return table

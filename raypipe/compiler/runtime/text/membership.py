"""`text in constant`, such as stop words or vowels, where a loop makes a table worth building."""

from collections.abc import Collection
from typing import Any

import numpy as np

from raypipe.compiler.runtime.declaring import at_compile_time
from raypipe.compiler.runtime.primitives import (
    Bytes,
    chunk_at,
    first_word,
    shift_right,
    utf8,
)
from raypipe.compiler.runtime.tables import MIXER

_PLACE_BITS = 14
# With more members, the sieve would let too much through to be worth building.
_MOST_MEMBERS = 1_000
_MOST_COMPARED_IN_TURN = 4


def is_in(members: Any, text: str) -> Any:
    data = utf8(text)
    if isinstance(members, str):
        # A text can be a part only if its first and last bytes are there.
        found = _bytes_in(members)
        if len(data) == 1:
            return found[data[0]] != 0
        if len(data) > 1 and not found[data[0]] & found[data[len(data) - 1]]:
            return False
        return members.__contains__(text)
    as_set = _set_of_texts(members)
    if as_set is None:
        return members.__contains__(text)
    # Most texts are not members, and the sieve tells that with no branch on their length.
    return _sieve(as_set)[_place(data)] != 0 and as_set.__contains__(text)


def _place(data: Bytes) -> int:
    return shift_right((first_word(chunk_at(data, 0)) + len(data)) * MIXER, 64 - _PLACE_BITS)


@at_compile_time
def _bytes_in(text: str) -> Bytes:
    return np.isin(np.arange(256), list(text.encode(errors="surrogatepass"))).view(np.uint8)


@at_compile_time
def _set_of_texts(members: Collection[Any]) -> frozenset[str] | None:
    if isinstance(members, list | tuple) and len(members) <= _MOST_COMPARED_IN_TURN:
        return None
    if isinstance(members, set | frozenset) and len(members) > _MOST_MEMBERS:
        return None
    return frozenset(members) if all(type(one) is str for one in members) else None


@at_compile_time
def _sieve(members: frozenset[str]) -> Bytes:
    if len(members) > _MOST_MEMBERS:
        return np.ones(1 << _PLACE_BITS, np.uint8)
    sieve = np.zeros(1 << _PLACE_BITS, np.uint8)
    encoded = (one.encode(errors="surrogatepass") for one in members)
    sieve[[_place(np.frombuffer(one, np.uint8)) for one in encoded]] = 1
    return sieve

"""Where rows came from: one small integer array per block, never a field per row.

An origins array has a line per row and these columns:

    PLACE  the piece of input (numbered over the whole run) and the record's index in it
    SALT   tells apart rows that share a place, such as the outputs of one `flat_map` call
    RANK   the row's position in its task's input, which says what a `limit` needed;
           the low bits order the rows that one row turned into
    ...    further places, for rows made from several (a join, a batch); NOWHERE pads them
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Hashes = NDArray[np.uint64]
Origins = Ints

PLACE, SALT, RANK, FURTHER = range(4)
INDEX_BITS = 36
INDEX_MASK = (1 << INDEX_BITS) - 1
NO_LINE = 1 << 62
SIBLING_BITS = 12
_LAST_SIBLING = (1 << SIBLING_BITS) - 1
NOWHERE = -1
MOST_PLACES = 64


def place(piece: int, index: int) -> int:
    return piece << INDEX_BITS | index


def piece_of(places: Any) -> Any:
    return (places & (NO_LINE - 1)) >> INDEX_BITS


def at(piece: int, indexes: Ints) -> Origins:
    """Origins of the records with these indexes in one piece."""
    origins = np.zeros((len(indexes), FURTHER), np.int64)
    np.add(indexes, place(piece, 0), out=origins[:, PLACE])
    return origins


def span(piece: int, first: int, count: int) -> Origins:
    return at(piece, np.arange(first, first + count))


def concat(parts: Sequence[Origins]) -> Origins:
    width = max(part.shape[1] for part in parts)
    padded = [
        part
        if part.shape[1] == width
        else np.pad(part, ((0, 0), (0, width - part.shape[1])), constant_values=NOWHERE)
        for part in parts
    ]
    return np.concatenate(padded)


def place_columns(origins: Origins) -> list[int]:
    return [PLACE, *range(FURTHER, origins.shape[1])]


def mix(values: NDArray[Any]) -> Hashes:
    """Scramble 64-bit integers (the SplitMix64 finaliser)."""
    mixed: Hashes = np.add(values, np.uint64(0x9E3779B97F4A7C15), dtype=np.uint64, casting="unsafe")
    mixed ^= mixed >> np.uint64(30)
    mixed *= np.uint64(0xBF58476D1CE4E5B9)
    mixed ^= mixed >> np.uint64(27)
    mixed *= np.uint64(0x94D049BB133111EB)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def marks(origins: Origins) -> Hashes:
    """A number that identifies each row, however the input was cut into tasks and blocks."""
    return mix(origins[:, PLACE] ^ origins[:, SALT])


def salted(origins: Origins, tags: NDArray[Any] | int) -> Origins:
    result = origins.copy()
    result[:, SALT] = mix(origins[:, SALT] + np.asarray(tags).astype(np.int64)).view(np.int64)
    return result


def families(counts: Ints) -> tuple[Ints, Ints]:
    """Where row i turned into `counts[i]` rows: each one's parent, and its number among those."""
    parents = np.repeat(np.arange(len(counts)), counts)
    return parents, np.arange(len(parents)) - (np.cumsum(counts) - counts).take(parents)


def siblings(origins: Origins, ordinals: Ints) -> Origins:
    """Tell apart rows that have one parent's origin. Only a row's first expansion ranks them."""
    result = salted(origins, ordinals)
    is_first = result[:, RANK] & _LAST_SIBLING == 0
    result[:, RANK] += np.minimum(ordinals + 1, _LAST_SIBLING) * is_first
    return result


def without_line(origins: Origins, salts: Hashes) -> Origins:
    """Origins of rows that stand for no one record. Their salts alone decide their draws."""
    result = origins.copy()
    result[:, PLACE] |= NO_LINE
    result[:, SALT] = salts.view(np.int64)
    return result


def pooled(origins: Origins, count: int, salt: Hashes) -> Origins:
    """Origins of `count` rows that were made from a whole batch: its files, and no line."""
    places = origins[:, place_columns(origins)].ravel()
    pieces = np.unique(piece_of(places[places != NOWHERE]))[:MOST_PLACES]
    further = pieces[pieces != piece_of(origins[0, PLACE])] << INDEX_BITS
    first = np.concatenate([origins[0, :FURTHER], further])[None]
    return siblings(np.repeat(without_line(first, salt), count, 0), np.arange(count))


def joined(left: Origins, right_places: Ints, right_marks: Hashes) -> Origins:
    """Origins of joined rows. Where the left has no row, the right's place leads."""
    result = np.concatenate([left, right_places], axis=1)
    result[:, SALT] = mix(left[:, SALT] + right_marks.view(np.int64)).view(np.int64)
    unmatched = np.flatnonzero(left[:, PLACE] == NOWHERE)
    result[unmatched, PLACE] = right_places[unmatched, 0]
    return result[:, : FURTHER + MOST_PLACES]


def renumbered(origins: Origins, shift: Any) -> Origins:
    """The origins with `shift` added to the number of each piece."""
    result = origins.copy()
    for column in place_columns(origins):
        result[:, column] += (origins[:, column] != NOWHERE) * (shift * place(1, 0))
    return result

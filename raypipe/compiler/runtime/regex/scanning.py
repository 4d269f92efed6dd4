"""The loops that all matchers share. Places are byte offsets, and -1 is no match."""

from collections.abc import Callable

import numpy as np

from raypipe.compiler.runtime import primitives as p
from raypipe.compiler.runtime.characters import decoded, start_before, width
from raypipe.compiler.runtime.declaring import separate
from raypipe.compiler.runtime.primitives import Bytes, Ints
from raypipe.compiler.runtime.regex.classes import BITS_START, REFUSE, TAKE, table


@separate
def after_char(data: Bytes, at: int, chars: Bytes) -> int:
    if at >= len(data):
        return -1
    lead: int = data[at]
    action = chars[lead]
    if action == REFUSE:
        return -1
    if lead < 0x80:
        return at + 1
    code_point, at = decoded(data, at)
    bits = chars[min(BITS_START + (code_point >> 3), len(chars) - 1)]
    return at if bits >> (code_point & 7) & 1 else -1


@separate
def after_run(data: Bytes, at: int, chars: Bytes) -> int:
    """After as many of these characters as there are."""
    actions = p.part(chars, 0, BITS_START)
    while p.below(at, len(data)):
        action = actions[data[at]]
        if action == TAKE:
            at += 1
        elif action == REFUSE:
            break
        else:
            end = after_char(data, at, chars)
            if end < 0:
                break
            at = end
    return at


@separate
def after_some(data: Bytes, at: int, chars: Bytes, least: int, most: int) -> int:
    count = 0
    while count < most:
        if p.below(at, len(data)) and data[at] < 0x80:
            end = at + 1 if chars[data[at]] == TAKE else -1
        else:
            end = after_char(data, at, chars)
        if end < 0:
            return at if count >= least else -1
        at, count = end, count + 1
    return at


def before_byte(data: Bytes, at: int, byte: int) -> int:
    found = p.find_byte(data, byte, at)
    return found if found >= 0 else len(data)


def after_bytes(data: Bytes, at: int, wanted: Bytes) -> int:
    end = at + len(wanted)
    return end if end <= len(data) and p.same(p.part(data, at, end), wanted) else -1


@separate
def after_again(data: Bytes, at: int, start: int, stop: int) -> int:
    p.spend(stop - start >> 4)
    return after_bytes(data, at, p.part(data, start, stop)) if start >= 0 else -1


@separate
def back(data: Bytes, at: int, characters: int) -> int:
    for _ in range(characters):
        if at == 0:
            return -1
        at = start_before(data, at)
    return at


@separate
def is_boundary(data: Bytes, at: int, word: Bytes) -> bool:
    if 0 < at < len(data) and data[at - 1] | data[at] < 0x80:
        return bool(word[data[at - 1]] != word[data[at]])
    follows_word = at > 0 and after_char(data, start_before(data, at), word) >= 0
    return follows_word != (after_char(data, at, word) >= 0)


def word_list(words: list[list[int]]) -> tuple[Ints, bytes]:
    """The layout and the tables for `next_word`. A word has a set for each of its characters.

    The layout says for each byte where the list of the words that may start with it is. Such a list
    says where each word is, and a word where each of its tables starts and stops. Both end with -1.
    """
    layout, tables = [0] * BITS_START, bytearray()
    spans: dict[int, tuple[int, int]] = {}
    starting: dict[int, list[int]] = {}
    for word in words:
        starting.setdefault(word[0], []).append(len(layout))
        for chars in word:
            if chars not in spans:
                spans[chars] = len(tables), len(tables) + len(table(chars))
                tables += table(chars)
            layout += spans[chars]
        layout.append(-1)
    firsts = [(table(chars), places) for chars, places in starting.items()]
    for byte in range(BITS_START):
        found = [place for first, places in firsts if first[byte] != REFUSE for place in places]
        layout[byte] = len(layout)
        layout += [*sorted(found), -1]
    return np.array(layout, np.int64), bytes(tables)


@separate
def next_word(data: Bytes, start: int, layout: Ints, tables: Bytes, turn: int) -> tuple[int, int]:
    """The end of the next word that is here, and the next call's `turn`. The first is 0."""
    if start >= len(data):
        return -1, 0
    if turn == 0:
        turn = layout[data[start]]
    while layout[turn] >= 0:
        place, at = layout[turn], start
        turn += 1
        while at >= 0:
            if layout[place] < 0:
                return at, turn
            if p.below(at, len(data)) and data[at] < 0x80:
                at = at + 1 if tables[layout[place] + data[at]] == TAKE else -1
            else:
                at = after_char(data, at, p.part(tables, layout[place], layout[place + 1]))
            place += 2
    return -1, 0


def next_start(data: Bytes, at: int) -> int:
    return at + width(data[at]) if at < len(data) else -1


@separate
def all_runs(data: Bytes, most: int, chars: Bytes) -> Ints:
    """As `all_marks`, for runs of one class. No branch depends on where a run starts or ends."""
    found, actions = p.new_array(np.int64, len(data) + 2), p.part(chars, 0, BITS_START)
    used, at = 0, 0
    while p.below(at, len(data)):
        found[used] = at
        byte = data[at]
        if byte < 0x80:
            is_taken, at = actions[byte], at + 1
        else:
            is_taken, at = 1 if after_char(data, at, chars) >= 0 else 0, at + width(byte)
        used += (used ^ is_taken) & 1
    found[used] = at
    runs = used + 1 >> 1
    return p.part(found, 0, 2 * (runs if most == 0 else max(min(most, runs), 0)))


def all_marks(data: Bytes, most: int, find: Callable[[Bytes, int, Ints], int], slots: int) -> Ints:
    """The marks of one match after another, up to `most` of them unless that is 0.

    The last mark tells `find` where a match may not end, as an empty one has been found there.
    """
    found = p.new_array(np.int64, 8 * slots)
    used, at, empty_at = 0, 0, -1
    while most == 0 or used // slots < most:
        if used == len(found):
            longer = p.new_array(np.int64, 4 * used)
            p.copy(longer, 0, found)
            found = longer
        marks = p.part(found, used, used + slots)
        marks[slots - 1] = empty_at
        at = find(data, at, marks)
        if at < 0:
            break
        empty_at = at if marks[0] == at else -1
        used += slots
    return p.part(found, 0, used)

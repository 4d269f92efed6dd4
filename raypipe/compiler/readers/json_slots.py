"""The compiled loop that puts the values of JSON lines in slots, as a plan says.

A plan has a node for each place in a line, and each node has a run of slots: one for each line, or
for each item of the lists that it is in. A slot is a tag and a cell, which holds a number, a span
of the text, or where a list's items end. A line that is given up leaves its slots half filled, but
with nothing that is not a value.
"""

from raypipe.compiler.readers.json_shape import BOOL, FLOAT, INT, LIST, NULL, OBJECT, TEXT
from raypipe.compiler.readers.spans import RETURN, span
from raypipe.compiler.runtime import json_scanning as scan
from raypipe.compiler.runtime import primitives as p
from raypipe.compiler.runtime.declaring import separate
from raypipe.compiler.runtime.digit_runs import short_number
from raypipe.compiler.runtime.parsing import FLOAT_POWERS
from raypipe.compiler.runtime.primitives import Bytes, Ints

# The numbers of a node. An object's fields follow one another, and then a node with no key.
(
    FIRST_WORD,  # of `"key":`
    FIRST_MASK,
    SECOND_WORD,
    SECOND_MASK,
    KEY,  # where the plan has its later words, each followed by its mask
    KEY_BYTES,
    TAGS,  # a bit for each that it may have, and none for a value that is only checked
    IS_REQUIRED,
    FIRST_SLOT,
    FIELDS,  # the first node of an object's
    REQUIRED,  # how many of those are
    REORDERS_FROM,  # the first row whose fields may be in any order
    ITEM,  # the node of a list's
    USED,  # how many slots those items have taken
    ROOM,  # and may take
    NODE_SIZE,
) = range(16)
_ODD = -1
_SPACE = ord(" ")
_TRUE, _FALSE, _NULL = (int.from_bytes(word, "little") for word in (b"true", b"false", b"null"))


def _node(plan: Ints, at: int) -> Ints:
    """One check of the range then serves for all its numbers."""
    return p.part(plan, at, at + NODE_SIZE)


def _after_space(data: Bytes, at: int) -> int:
    while data[at] == _SPACE:
        at += 1
    return at


def _starts_as_key(data: Bytes, at: int, node: Ints) -> bool:
    window = p.part(data, at, at + 16)
    first = (p.word(window, 0) ^ node[FIRST_WORD]) & node[FIRST_MASK]
    return not first | (p.word(window, 8) ^ node[SECOND_WORD]) & node[SECOND_MASK]


@separate
def _field_here(data: Bytes, at: int, plan: Ints, field: int, again_from: int) -> int:
    """The field whose key is here, from this one on, and then from `again_from` if that is set."""
    while True:
        node = _node(plan, field)
        if not node[KEY_BYTES]:
            if not again_from:
                return _ODD
            field, again_from = again_from, 0
            continue
        if _starts_as_key(data, at, node):
            passed, words = 16, node[KEY]
            while passed < node[KEY_BYTES]:
                if (p.word(data, at + passed) ^ plan[words]) & plan[words + 1]:
                    break
                passed, words = passed + 8, words + 2
            if passed >= node[KEY_BYTES]:
                return field
        field += NODE_SIZE


@separate
def _other_value(data: Bytes, at: int, is_wanted: bool) -> tuple[int, int, int]:
    """The end, tag and cell of a string with escapes, a long number, or what is only checked."""
    if not is_wanted:
        return scan.value_end(data, at), NULL, 0
    if data[at] != scan.QUOTE:
        number = scan.number(data, at)
        if number.is_float:
            return number.end, FLOAT, p.float_bits(number.real)
        return number.end, INT, number.integer
    end = scan.string_end(data, at + 1)
    stop = _ODD if end < 0 else scan.unescape(data, at + 1, end, data, at + 1)
    return _ODD if stop < 0 else end + 1, TEXT, span(at + 1, stop)


def _value(data: Bytes, at: int, is_wanted: bool) -> tuple[int, int, int]:
    """The end, tag and cell of a value. A list or an object that is wanted is yet to be read."""
    window = p.part(data, at, at + 17)
    byte = window[0]
    if byte == scan.QUOTE:
        stop = at + 1
        while not (found := scan.special_bytes(data, stop)):
            stop += p.MASK_BYTES
        stop += p.trailing_zeros(found)
        if data[stop] == scan.QUOTE:
            return stop + 1, TEXT, span(at + 1, stop)
    elif byte <= ord("9"):
        sign = 1 if byte == ord("-") else 0
        digits, places, size = short_number(p.part(window, sign, sign + 16))
        if size and window[sign + size & 15] | 0x20 != ord("e") and sign + size < 16:
            if not places:
                return at + sign + size, INT, -digits if sign else digits
            real = p.to_float(digits) / FLOAT_POWERS[places & 7]
            return at + sign + size, FLOAT, p.float_bits(real) | sign << 63
    elif byte | 0x20 == scan.OPEN_OBJECT:
        if is_wanted:
            return at, OBJECT if byte == scan.OPEN_OBJECT else LIST, 0
    else:
        word = p.word(window, 0)
        if word & 0xFFFF_FFFF == _NULL:
            return at + 4, NULL, 0
        if word & 0xFFFF_FFFF == _TRUE:
            return at + 4, BOOL, 1
        if word & 0xFF_FFFF_FFFF == _FALSE:
            return at + 5, BOOL, 0
    return _other_value(data, at, is_wanted)


@separate
def _container(
    data: Bytes, at: int, end: int, plan: Ints, own: int, row: int, cells: Ints, tags: Bytes
) -> int:
    """Take the list or object that opens at `at`, and give the place after it."""
    closing, outer = data[at] + 2, _node(plan, own)
    is_list = closing == scan.CLOSE_ARRAY
    own_slot = outer[FIRST_SLOT] + row
    member = outer[ITEM] if is_list else outer[FIELDS]
    missing = 0 if is_list else outer[REQUIRED]
    at = _after_space(data, at + 1)
    if data[at] == closing:
        return _ODD if missing else at + 1
    while True:
        node = _node(plan, member)
        if is_list:
            row = node[USED]
            node[USED] = row + 1
            if row >= node[ROOM]:
                return _ODD
            cells[own_slot] = row + 1
        else:
            if not _starts_as_key(data, at, node) or node[KEY_BYTES] > 16:
                again_from = outer[FIELDS] if row >= outer[REORDERS_FROM] else 0
                member = _field_here(data, at, plan, member, again_from)
                if member < 0:
                    return _ODD
            node = _node(plan, member)
            missing -= node[IS_REQUIRED]
            at = _after_space(data, at + node[KEY_BYTES])
        node = _node(plan, member)
        at, tag, cell = _value(data, at, node[TAGS] != 0)
        if not p.below(at, end):
            return _ODD
        if node[TAGS]:
            slot = node[FIRST_SLOT] + row
            if not node[TAGS] >> (tag & 7) & 1 or tags[slot]:  # the second is a key that came twice
                return _ODD
            tags[slot], cells[slot] = tag, cell
            if tag >= LIST:
                at = _container(data, at, end, plan, member, row, cells, tags)
                if at < 0:
                    return _ODD
        if data[at] != scan.COMMA:
            at = _after_space(data, at)
            return at + 1 if data[at] == closing and not missing else _ODD
        at = _after_space(data, at + 1)
        member += 0 if is_list else NODE_SIZE


@separate
def fill_slots(data: Bytes, ends: Ints, plan: Ints, cells: Ints, tags: Bytes, odd: Bytes) -> int:
    """Take each line of padded text that is not marked `odd`, or mark it. It undoes escapes."""
    start = 0
    for row in range(len(ends)):
        end = ends[row]
        at = _after_space(data, start)
        if odd[row] or data[at] != scan.OPEN_OBJECT:
            at = _ODD
        else:
            at = _container(data, at, end, plan, 0, row, cells, tags)
        while at >= 0 and (data[at] == _SPACE or data[at] == RETURN):
            at += 1
        odd[row] = 1 if at < 0 or at != end - 1 else 0
        start = end
    return 0

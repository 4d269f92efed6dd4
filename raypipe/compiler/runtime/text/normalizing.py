"""`unicodedata`: normal forms, where each character can be taken alone, and categories."""

import itertools
import unicodedata
from typing import Any

import numpy as np

from raypipe.compiler.runtime.characters import decoded
from raypipe.compiler.runtime.declaring import at_compile_time, implements, separate
from raypipe.compiler.runtime.primitives import Bytes, decline, known_ascii, part, text_of, utf8
from raypipe.compiler.runtime.text.positions import code_point_of
from raypipe.compiler.runtime.text.translating import translate

# Python is asked about each of these. Rows with others, but for `_HAN` and `_HANGUL`, are declined,
# so that the tables are quick to build.
_ASKED = range(0x3400), range(0xFB00, 0x10000), range(0x1F000, 0x1FB00)
_HAN, _HANGUL = slice(0x4E00, 0xA000), slice(0xAC00, 0xD7A4)
_END = _ASKED[-1].stop
_UNKNOWN = 0xFF
# The vowels and final consonants that join a Hangul syllable before them.
_JOINING_JAMO = "\u1161", "\u11c2"
_SELECTORS = "\ufe00", "\ufe0f"


def _asked() -> list[str]:
    return list(map(chr, itertools.chain(*_ASKED)))


def _table(answers: list[int], for_han: int, for_hangul: int) -> Bytes:
    table = np.full(_END, _UNKNOWN, np.uint8)
    table[np.r_[tuple(slice(asked.start, asked.stop) for asked in _ASKED)]] = answers
    table[_HAN], table[_HANGUL] = for_han, for_hangul
    return table


def _looked_up(table: Bytes, code_point: int) -> int:
    answer: int = table[code_point]
    return decline() if answer == _UNKNOWN else answer


@implements(unicodedata.normalize)
def normalize(form: str, text: str, /) -> str:
    changes, first_classes, last_classes = _plan(form)
    if known_ascii(text):
        return text
    _check_order(utf8(text), first_classes, last_classes)
    return translate(text, changes)


@separate
def _check_order(data: Bytes, first_classes: Bytes, last_classes: Bytes) -> None:
    """Decline if one character's marks would have to move before those of the last."""
    before = 0
    at = 0
    while at < len(data):
        code_point, at = decoded(data, at)
        if 0 < _looked_up(first_classes, code_point) < before:
            decline()
        before = last_classes[code_point]


@at_compile_time
def _plan(form: Any) -> tuple[dict[int, str], Bytes, Bytes]:
    """What changes, and the combining classes with which each character's form starts and ends."""
    if form not in ("NFC", "NFKC", "NFD", "NFKD"):
        raise NotImplementedError(f"the form {form!r}")
    asked = _asked()
    forms = [unicodedata.normalize(form, character) for character in asked]
    changes = {ord(old): new for old, new in zip(asked, forms) if old != new}
    if form.endswith("C"):
        alone = _table([_UNKNOWN * _may_join(new[0]) for new in forms], 0, 0)
        return changes, alone, alone
    first, last = ([unicodedata.combining(new[end]) for new in forms] for end in (0, -1))
    return changes, _table(first, 0, _UNKNOWN), _table(last, 0, _UNKNOWN)


def _may_join(character: str) -> bool:
    """Whether composing could join it to the character before."""
    if unicodedata.category(character).startswith("M"):
        return not _SELECTORS[0] <= character <= _SELECTORS[1]
    return _JOINING_JAMO[0] <= character <= _JOINING_JAMO[1]


@implements(unicodedata.combining)
def combining(character: str, /) -> int:
    return _looked_up(_combining_classes(), code_point_of(character))


@at_compile_time
def _combining_classes() -> Bytes:
    return _table(list(map(unicodedata.combining, _asked())), 0, 0)


@implements(unicodedata.category)
def category(character: str, /) -> str:
    names, places = _categories()
    place = _looked_up(places, code_point_of(character))
    return text_of(part(utf8(names), place, place + 2), True)


@at_compile_time
def _categories() -> tuple[str, Bytes]:
    """All their names in a row, and the place among them of each character's."""
    found = list(map(unicodedata.category, _asked()))
    names = "".join(sorted(set(found)))
    return names, _table(list(map(names.index, found)), names.index("Lo"), names.index("Lo"))

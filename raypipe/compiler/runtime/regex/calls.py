"""The functions of `re`, and the methods of its patterns."""

import operator
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from raypipe.compiler.runtime import primitives as p
from raypipe.compiler.runtime.declaring import at_compile_time, implements, separate
from raypipe.compiler.runtime.primitives import Ints
from raypipe.compiler.runtime.regex import generating
from raypipe.compiler.runtime.regex.matches import (
    Match,
    Pattern,
    between,
    group_numbers,
    group_text,
    groups_of,
)

_SHORT_BYTES = 16
_SURROGATE = 0xD800

_matcher = at_compile_time(generating.matcher)
_source_of: Callable[[Pattern], str] = at_compile_time(operator.attrgetter("pattern"))


@at_compile_time
def _compiled(pattern: Any, flags: Any) -> Pattern:
    try:
        return re.compile(pattern, flags)
    except (re.error, TypeError, ValueError, OverflowError, Warning) as error:
        raise NotImplementedError("a pattern that is not valid") from error


@at_compile_time
def _template(pattern: Pattern, template: str) -> tuple[str, Ints]:
    """All its plain text, and in turn where a stretch of that stops and which group follows."""
    # Python's parse of a template differs by version, so it is asked to fill in surrogates.
    marks = [chr(_SURROGATE + group) for group in range(pattern.groups + 1)]
    names = {group: f"?P<{name}>" for name, group in pattern.groupindex.items()}
    groups = "".join(f"({names.get(group, '')}.)" for group in group_numbers(pattern))
    match = re.match(f".(?={groups})", "".join(marks))
    assert match
    try:
        template.encode()
        pieces = re.split(f"([{marks[0]}-{marks[-1]}])", match.expand(template))
    except (re.error, IndexError, UnicodeError, Warning) as error:
        raise NotImplementedError("a template that is not valid") from error
    stops = np.cumsum([len(text.encode()) for text in pieces[::2]])
    following = [*map(marks.index, pieces[1::2]), -1]
    plain = "".join(pieces[::2]) + " " * _SHORT_BYTES
    return plain, np.column_stack([stops, following]).astype(np.int64).ravel()[:-1]


def first_match(pattern: Pattern, string: str, mode: str) -> Match | None:
    run, slots = _matcher(pattern, mode)
    marks = p.new_array(np.int64, slots)
    return Match(string, marks, pattern) if run(p.utf8(string), 0, marks) >= 0 else None


def _all_marks(pattern: Pattern, string: str, most: int) -> tuple[Ints, int]:
    """Those of each match, and how many each has."""
    run, slots = _matcher(pattern, "all")
    return run(p.utf8(string), most), slots


def _each(marks: Ints, slots: int) -> Iterator[Ints]:
    start = 0
    while start < len(marks):
        yield p.part(marks, start, start + slots)
        start += slots


def _matches(pattern: Pattern, string: str, marks: Ints, slots: int) -> Iterator[Match]:
    for one in _each(marks, slots):
        yield Match(string, one, pattern)


@separate
def _each_text(string: str, marks: Ints, slots: int, group: int) -> list[str]:
    return [group_text(string, one, group, "") for one in _each(marks, slots)]


@separate
def _filled(string: str, marks: Ints, slots: int, plain: str, template: Ints) -> str:
    if len(marks) == 0:
        return string
    data, size = p.utf8(string), len(p.utf8(string))
    for one in _each(marks, slots):
        size += template[len(template) - 1] - (one[1] - one[0])
        for slot, _ in _groups_in(template):
            size += one[slot + 1] - one[slot]
    out = p.new_array(np.uint8, size + _SHORT_BYTES)
    size, passed = 0, 0
    for one in _each(marks, slots):
        size = _put(out, _put(out, size, data, passed, one[0]), p.utf8(plain), 0, template[0])
        for slot, place in _groups_in(template):
            size = _put(out, size, data, max(one[slot], 0), max(one[slot + 1], 0))
            size = _put(out, size, p.utf8(plain), template[place - 1], template[place + 1])
        passed = one[1]
    size = _put(out, size, data, passed, len(data))
    return p.text_of(p.part(out, 0, size), p.known_ascii(string) and p.known_ascii(plain))


def _groups_in(template: Ints) -> Iterator[tuple[int, int]]:
    """The first slot of each, and its place in the template."""
    place = 1
    while place < len(template):
        yield 2 * template[place], place
        place += 2


def _put(out: p.Bytes, size: int, source: p.Bytes, start: int, stop: int) -> int:
    # Copying too much is quicker than a call, and the next piece covers it.
    if stop - start <= _SHORT_BYTES and start + _SHORT_BYTES <= len(source):
        p.copy(out, size, p.part(p.part(source, start, len(source)), 0, _SHORT_BYTES))
    else:
        p.copy(out, size, p.part(source, start, stop))
    return size + stop - start


def _replaced(pattern: Pattern, repl: Any, string: str, marks: Ints, slots: int) -> str:
    if isinstance(repl, str):
        if p.is_constant(repl):
            plain, template = _template(pattern, repl)
            return _filled(string, marks, slots, plain, template)
        if p.find_byte(p.utf8(repl), ord("\\"), 0) >= 0:
            p.unsupported("a template that is not constant")
        template = p.new_array(np.int64, 1)
        template[0] = len(p.utf8(repl))
        return _filled(string, marks, slots, repl, template)
    if not callable(repl):
        p.decline()
    pieces, passed = [], 0
    for match in _matches(pattern, string, marks, slots):
        pieces.append(between(string, passed, match.marks[0]))
        piece = repl(match)
        if not isinstance(piece, str):
            p.decline()
        pieces.append(piece)
        passed = match.marks[1]
    pieces.append(between(string, passed, len(p.utf8(string))))
    return "".join(pieces)


@implements(re.Pattern.match)
def _match(pattern: Pattern, /, string: str) -> Match | None:
    return first_match(pattern, string, "match")


@implements(re.Pattern.fullmatch)
def _fullmatch(pattern: Pattern, /, string: str) -> Match | None:
    return first_match(pattern, string, "fullmatch")


@implements(re.Pattern.search)
def _search(pattern: Pattern, /, string: str) -> Match | None:
    return first_match(pattern, string, "search")


@implements(re.Pattern.finditer)
def _finditer(pattern: Pattern, /, string: str) -> Iterator[Match]:
    marks, slots = _all_marks(pattern, string, 0)
    return _matches(pattern, string, marks, slots)


@implements(re.Pattern.findall)
def _findall(pattern: Pattern, /, string: str) -> list[Any]:
    marks, slots = _all_marks(pattern, string, 0)
    groups = len(group_numbers(pattern))
    if groups < 2:
        return _each_text(string, marks, slots, groups)
    return [groups_of(match, "") for match in _matches(pattern, string, marks, slots)]


@implements(re.Pattern.sub)
def _sub(pattern: Pattern, /, repl: object, string: str, count: int = 0) -> str:
    return _subn(pattern, repl, string, count)[0]


@implements(re.Pattern.subn)
def _subn(pattern: Pattern, /, repl: object, string: str, count: int = 0) -> tuple[str, int]:
    marks, slots = _all_marks(pattern, string, count)
    return _replaced(pattern, repl, string, marks, slots), len(marks) // slots


@implements(re.Pattern.split)
def _split(pattern: Pattern, /, string: str, maxsplit: int = 0) -> list[Any]:
    marks, slots = _all_marks(pattern, string, maxsplit)
    pieces, passed = [], 0
    for match in _matches(pattern, string, marks, slots):
        pieces.append(between(string, passed, match.marks[0]))
        for text in p.unrolled(groups_of(match)):
            pieces.append(text)
        passed = match.marks[1]
    pieces.append(between(string, passed, len(p.utf8(string))))
    return pieces


@implements(re.Pattern.pattern)
def _source(pattern: Pattern, /) -> str:
    return _source_of(pattern)


@implements(re.compile)
def _re_compile(pattern: object, flags: object = 0) -> Pattern:
    return _compiled(pattern, flags)


@implements(re.match)
def _re_match(pattern: object, string: str, flags: object = 0) -> Match | None:
    return _match(_compiled(pattern, flags), string)


@implements(re.fullmatch)
def _re_fullmatch(pattern: object, string: str, flags: object = 0) -> Match | None:
    return _fullmatch(_compiled(pattern, flags), string)


@implements(re.search)
def _re_search(pattern: object, string: str, flags: object = 0) -> Match | None:
    return _search(_compiled(pattern, flags), string)


@implements(re.finditer)
def _re_finditer(pattern: object, string: str, flags: object = 0) -> Iterator[Match]:
    return _finditer(_compiled(pattern, flags), string)


@implements(re.findall)
def _re_findall(pattern: object, string: str, flags: object = 0) -> list[Any]:
    return _findall(_compiled(pattern, flags), string)


@implements(re.sub)
def _re_sub(
    pattern: object, repl: object, string: str, *, count: int = 0, flags: object = 0
) -> str:
    return _sub(_compiled(pattern, flags), repl, string, count)


@implements(re.subn)
def _re_subn(
    pattern: object, repl: object, string: str, *, count: int = 0, flags: object = 0
) -> tuple[str, int]:
    return _subn(_compiled(pattern, flags), repl, string, count)


@implements(re.split)
def _re_split(pattern: object, string: str, *, maxsplit: int = 0, flags: object = 0) -> list[Any]:
    return _split(_compiled(pattern, flags), string, maxsplit)


# Later versions warn of a count that is not given by name.
if sys.version_info < (3, 13):

    @implements(re.sub)
    def _counted_sub(
        pattern: object, repl: object, string: str, count: int, flags: object = 0
    ) -> str:
        return _re_sub(pattern, repl, string, count=count, flags=flags)

    @implements(re.split)
    def _counted_split(pattern: object, string: str, maxsplit: int, flags: object = 0) -> list[Any]:
        return _re_split(pattern, string, maxsplit=maxsplit, flags=flags)

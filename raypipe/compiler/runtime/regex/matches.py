"""A match, and its groups."""

import re
from typing import Any, NamedTuple, TypeAlias

from raypipe.compiler.runtime import primitives as p
from raypipe.compiler.runtime.declaring import at_compile_time, implements, separate, stands_for
from raypipe.compiler.runtime.primitives import Ints
from raypipe.compiler.runtime.regex import tree

Pattern: TypeAlias = re.Pattern[str]


@stands_for(re.Match)
class Match(NamedTuple):
    string: str
    marks: Ints  # The byte at which each group starts and ends, or -1.
    pattern: Pattern  # A constant.


def between(text: str, start: int, stop: int) -> str:
    return p.text_of(p.part(p.utf8(text), start, stop), p.known_ascii(text))


def group_text(text: str, marks: Ints, group: int, default: Any) -> Any:
    start = marks[2 * group]
    return between(text, start, marks[2 * group + 1]) if start >= 0 else default


@at_compile_time
def group_numbers(pattern: Pattern) -> tuple[int, ...]:
    return tuple(range(1, pattern.groups + 1))


@at_compile_time
def group_names(pattern: Pattern) -> tuple[str, ...]:
    return tuple(pattern.groupindex)


@at_compile_time
def _named(pattern: Pattern, name: str) -> int:
    return pattern.groupindex.get(name, -1)


@at_compile_time
def _always_takes_part(pattern: Pattern, group: int) -> bool:
    return 2 * group in tree.sure_slots(tree.parsed(pattern)[0])


def _number(match: Match, group: int | str) -> int:
    number = _named(match.pattern, group) if isinstance(group, str) else group
    if isinstance(number, bool) or not isinstance(number, int):
        p.decline()
    if number < 0 or number > len(group_numbers(match.pattern)):
        raise IndexError
    return number


def _text(match: Match, group: int | str, default: Any) -> Any:
    number = _number(match, group)
    if p.is_constant(number) and _always_takes_part(match.pattern, number):
        return between(match.string, match.marks[2 * number], match.marks[2 * number + 1])
    return group_text(match.string, match.marks, number, default)


def _texts(match: Match, groups: tuple[Any, ...], default: Any) -> tuple[Any, ...]:
    texts: tuple[Any, ...] = ()
    for group in p.unrolled(groups):
        texts = (*texts, _text(match, group, default))
    return texts


@implements(re.Match.__getitem__)
def group_of(match: Match, group: int | str, /) -> Any:
    return _text(match, group, None)


@implements(re.Match.group)
def _group(match: Match, /, *groups: Any) -> Any:
    if len(groups) < 2:
        return _text(match, groups[0] if len(groups) == 1 else 0, None)
    return _texts(match, groups, None)


@implements(re.Match.groups)
def groups_of(match: Match, /, default: Any = None) -> tuple[Any, ...]:
    return _texts(match, group_numbers(match.pattern), default)


@implements(re.Match.groupdict)
def _groupdict(match: Match, /, default: Any = None) -> dict[str, Any]:
    texts = {}
    for name in p.unrolled(group_names(match.pattern)):
        texts[name] = _text(match, name, default)
    return texts


@implements(re.Match.string)
def _string(match: Match, /) -> str:
    return match.string


@separate
def _index(text: str, at: int) -> int:
    if at < 0 or p.known_ascii(text):
        return at
    p.spend(at >> 6)
    return len(between(text, 0, at))


@implements(re.Match.start)
def _start(match: Match, group: int | str = 0, /) -> int:
    return _index(match.string, match.marks[2 * _number(match, group)])


@implements(re.Match.end)
def _end(match: Match, group: int | str = 0, /) -> int:
    return _index(match.string, match.marks[2 * _number(match, group) + 1])


@implements(re.Match.span)
def _span(match: Match, group: int | str = 0, /) -> tuple[int, int]:
    return _start(match, group), _end(match, group)

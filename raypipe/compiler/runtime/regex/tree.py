"""A pattern as a few kinds of node, made from Python's own parse, with its flags applied."""

import functools
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from re import _parser  # type: ignore[attr-defined]
from typing import Any, TypeAlias

from raypipe.compiler.runtime.regex import classes

UNBOUNDED = int(_parser.MAXREPEAT)


@dataclass
class Char:
    chars: int


@dataclass
class Anchor:
    name: str  # start, line_start, end, last_line_end, line_end, boundary or inside
    word: int = 0  # the characters of a word


@dataclass
class Mark:
    """Group n starts at mark 2n, and ends at the next."""

    slot: int


@dataclass
class Again:
    """What a group took."""

    group: int


@dataclass
class Choice:
    options: list["Nodes"]


@dataclass
class Repeat:
    body: "Nodes"
    least: int
    most: int
    is_lazy: bool


@dataclass
class Inner:
    """A pattern that is matched by itself and never backtracked into."""

    body: "Nodes"
    is_negative: bool = False
    behind: int = 0  # how many characters back it starts
    advances: bool = False


Node: TypeAlias = Char | Anchor | Mark | Again | Choice | Repeat | Inner
Nodes: TypeAlias = Sequence[Node]


@functools.lru_cache(maxsize=16)
def parsed(pattern: re.Pattern[str]) -> tuple[Nodes, bool]:
    """Its nodes, and whether it may match no text."""
    if not isinstance(pattern.pattern, str) or pattern.flags & re.DEBUG:
        raise NotImplementedError("a pattern of bytes, or with re.DEBUG")
    with warnings.catch_warnings(action="ignore"):  # `re.compile` has given them.
        items = _parser.parse(pattern.pattern, pattern.flags)
    return _nodes(items, items.state.flags), items.getwidth()[0] == 0


def walk(nodes: Nodes) -> Iterator[Node]:
    for node in nodes:
        yield node
        if isinstance(node, Choice):
            for option in node.options:
                yield from walk(option)
        elif isinstance(node, Repeat | Inner):
            yield from walk(node.body)


def slots_in(nodes: Nodes) -> list[int]:
    """Those of the marks at any depth."""
    return [node.slot for node in walk(nodes) if isinstance(node, Mark)]


def sure_slots(nodes: Nodes) -> set[int]:
    """Those of the marks that every match sets, and only once."""
    return {0, 1} | {node.slot for node in nodes if isinstance(node, Mark)}


def first_chars(nodes: Nodes, after: int) -> int:
    """The characters at which the nodes may match, if what follows them may match at `after`."""
    for node in reversed(nodes):
        match node:
            case Char(chars):
                after = chars
            case Anchor("end"):
                after = 0
            case Anchor("line_end" | "last_line_end"):
                after &= classes.NEWLINE
            case Choice(options):
                chars = 0
                for option in options:
                    chars |= first_chars(option, after)
                after = chars
            case Repeat(body, least):
                after = first_chars(body, after) | (0 if least else after)
            case Again() | Inner(advances=True):
                after = classes.EVERY
    return after


def single_char(nodes: Nodes) -> int | None:
    return nodes[0].chars if len(nodes) == 1 and isinstance(nodes[0], Char) else None


def run_of(nodes: Nodes) -> int | None:
    """The set, if the pattern matches each whole run of its characters and nothing else."""
    match nodes:
        case [Repeat([Char(chars)], 1, most, False)] if most == UNBOUNDED:
            return chars
        case [Anchor("boundary", word), run, Anchor("boundary")] if run_of([run]) == word:
            return word
    return None


def _nodes(items: Any, flags: int) -> list[Node]:
    return [node for op, value in items for node in _of_item(op, value, flags)]


def _of_item(op: Any, value: Any, flags: int) -> list[Node]:
    match op.name:
        case "LITERAL" | "NOT_LITERAL" | "ANY" | "IN":
            return [Char(classes.of_item(op, tuple(value) if op.name == "IN" else value, flags))]
        case "FAILURE":
            return [Char(0)]
        case "AT":
            return [_anchor(value.name, flags)]
        case "BRANCH":
            return [Choice([_nodes(option, flags) for option in value[1]])]
        case "SUBPATTERN":
            group, added, removed, items = value
            # A search in `re` applies the outer of the two to a match's first character.
            if added & ~flags & (re.ASCII | re.UNICODE):
                raise NotImplementedError("(?a:...) or (?u:...) in a pattern")
            body = _nodes(items, (flags | added) & ~removed)
            return [Mark(2 * group), *body, Mark(2 * group + 1)] if group else body
        case "MAX_REPEAT" | "MIN_REPEAT":
            body = _nodes(value[2], flags)
            return [Repeat(body, value[0], int(value[1]), op.name == "MIN_REPEAT")]
        # For longer bodies, versions of Python disagree.
        case "POSSESSIVE_REPEAT" if single_char(body := _nodes(value[2], flags)) is not None:
            return [Inner([Repeat(body, value[0], int(value[1]), False)], advances=True)]
        case "ATOMIC_GROUP":
            return [Inner(_nodes(value, flags), advances=True)]
        case "ASSERT" | "ASSERT_NOT":
            direction, items = value
            body = _nodes(items, flags)
            if op.name == "ASSERT_NOT" and slots_in(body):
                raise NotImplementedError("a group in a negative lookaround")
            behind = items.getwidth()[0] if direction < 0 else 0
            return [Inner(body, op.name == "ASSERT_NOT", behind)]
        case "GROUPREF" if not flags & re.IGNORECASE:
            return [Again(value)]
    raise NotImplementedError(f"{op.name} in this pattern")


def _anchor(name: str, flags: int) -> Anchor:
    by_line = flags & re.MULTILINE
    match name:
        case "AT_BEGINNING":
            return Anchor("line_start" if by_line else "start")
        case "AT_BEGINNING_STRING":
            return Anchor("start")
        case "AT_END":
            return Anchor("line_end" if by_line else "last_line_end")
        case "AT_END_STRING":
            return Anchor("end")
        case "AT_BOUNDARY" | "AT_NON_BOUNDARY":
            word = classes.category("WORD", bool(flags & re.ASCII))
            return Anchor("boundary" if name == "AT_BOUNDARY" else "inside", word)
    raise NotImplementedError(f"{name} in a pattern")

"""Writes the source of a pattern's matcher, which tries things in the order that `re` does.

The code for a node goes on with the code for all that follows it, and gives the end of the match or
-1. Where a node has several ways to match, what follows is a function that it calls for each. Code
that fails leaves the marks as it found them, but for those that every match sets.
"""

import functools
import itertools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from raypipe.compiler.runtime import primitives
from raypipe.compiler.runtime.declaring import from_source, separate
from raypipe.compiler.runtime.regex import classes, scanning, tree
from raypipe.compiler.runtime.regex.tree import UNBOUNDED, Char, Nodes

MOST_LINES = 600  # Compiling more would take longer than it saves.
MOST_FUNCTIONS = 60
MOST_DEPTH = 2_000  # Each turn of a repeated group is a call on the machine's stack.

_PARAMETERS = "data: Bytes, at: int, marks: Ints, depth: int"
_CHECK = "if at < 0: return -1"
_GIVE = "if end >= 0: return end"
_FAILS = {
    "start": "at != 0",
    "line_start": "at != 0 and data[at - 1] != 10",
    "end": "at != len(data)",
    "line_end": "at != len(data) and data[at] != 10",
    "last_line_end": "at != len(data) and (at != len(data) - 1 or data[at] != 10)",
    "boundary": "not is_boundary(data, at, {})",
    "inside": "is_boundary(data, at, {})" + ("" if re.match(r"\B", "") else " or len(data) == 0"),
}


class Matcher(NamedTuple):
    # For "all", `run(data, most)` gives `scanning.all_marks`. Else `run(data, 0, marks)` gives the
    # end of the match or -1.
    run: Callable[..., Any]
    slots: int


class _Code(NamedTuple):
    lines: list[str]
    first: int = classes.EVERY  # The characters at which it may match.
    is_sure: bool = False  # It matches anywhere.


_ACCEPT = _Code(["return at"], is_sure=True)


def matcher(pattern: re.Pattern[str], mode: str) -> Matcher:
    """The mode is "match", "fullmatch", "search" or "all"."""
    nodes, may_be_empty = tree.parsed(pattern)
    if mode == "all" and (chars := tree.run_of(nodes)) is not None:
        table = np.frombuffer(classes.table(chars), np.uint8)
        return Matcher(functools.partial(scanning.all_runs, chars=table), 2)
    if mode == "fullmatch":
        nodes = [*nodes, tree.Anchor("end")]
    writer = _Writer(2 * pattern.groups + 2, tree.sure_slots(nodes))
    accept = _ACCEPT
    if mode == "all" and may_be_empty:
        accept = _Code(["return -1 if at == marks[len(marks) - 1] else at"])
    attempt = writer.call(writer.code(nodes, accept))
    lines = [f"marks[{slot}] = -1" for slot in tree.slots_in(nodes) if slot not in writer.sure]
    found = [f"end = {attempt}", "marks[0] = at", "marks[1] = end"]
    if mode in ("match", "fullmatch"):
        lines += ["depth = 0", *found, "return end"]
    else:
        lines += ["depth = 0", *writer.search(nodes, may_be_empty, found)]
    writer.define("find", "data: Bytes, at: int, marks: Ints", lines, mode != "all")
    if mode == "all":
        writer.slots += 1
        lines = [f"return all_marks(data, most, find, {writer.slots})"]
        writer.define("find_all", "data: Bytes, most: int", lines, True, "Ints")
    if len(writer.source) > MOST_LINES or writer.functions > MOST_FUNCTIONS:
        raise NotImplementedError("a pattern as long as this")
    defined = from_source("\n".join(writer.source) + "\n", writer.names)
    return Matcher(defined["find_all" if mode == "all" else "find"], writer.slots)


def _indented(*lines: str) -> list[str]:
    return ["    " + line for line in lines]


def _literal(node: tree.Node) -> bytes:
    return classes.only_member(node.chars) if isinstance(node, Char) else b""


def _word(nodes: Nodes) -> list[int]:
    """A set for each character, if there is nothing else."""
    word = [node.chars for node in nodes if isinstance(node, Char)]
    return word if len(word) == len(nodes) else []


def _hopeless_run(nodes: Nodes, may_be_empty: bool) -> int:
    """Where a search has failed, it also fails up to the end of a run of these characters."""
    match nodes:
        # A later start leaves the repeat with fewer ends to try.
        case [tree.Repeat([Char(chars)], _, most), *_] if most == UNBOUNDED:
            return 0 if any(isinstance(node, tree.Again) for node in tree.walk(nodes)) else chars
        case [tree.Anchor("boundary", word), *_] if not may_be_empty:
            return 0 if tree.first_chars(nodes, classes.EVERY) & ~word else word
    return 0


class _Writer:
    def __init__(self, slots: int, sure: set[int]) -> None:
        self.slots = slots
        self.sure = sure
        self.functions = 0
        self.source: list[str] = []
        self.names = vars(primitives) | vars(scanning) | {"separate": separate}

    def define(
        self, name: str, parameters: str, lines: list[str], is_separate: bool, result: str = "int"
    ) -> None:
        self.source += ["@separate"] * is_separate
        self.source += [f"def {name}({parameters}) -> {result}:", *_indented(*lines)]

    def new_function(self) -> str:
        self.functions += 1
        return f"step_{self.functions}"

    def call(self, code: _Code, is_shared: bool = False) -> str:
        """An expression that runs the code."""
        if len(code.lines) == 1:
            return f"({code.lines[0].removeprefix('return ')})"
        name = self.new_function()
        self.define(name, _PARAMETERS, code.lines, is_shared)
        return f"{name}(data, at, marks, depth)"

    def constant(self, value: Any) -> str:
        name = f"CONSTANT_{len(self.names)}"
        # An array is reached by its address, while bytes are written out for the optimizer to see.
        is_long = isinstance(value, bytes) and len(value) >= classes.BITS_START
        self.names[name] = np.frombuffer(value, np.uint8) if is_long else value
        return name

    def table(self, chars: int) -> str:
        return self.constant(classes.table(chars))

    def run_end(self, chars: int) -> str:
        """An expression for the end of the run of these characters that starts at `at`."""
        if chars == classes.EVERY:
            return "len(data)"
        if len(stop := classes.only_member(~chars)) == 1:
            return f"before_byte(data, at, {stop[0]})"
        return f"after_run(data, at, {self.table(chars)})"

    def search(self, nodes: Nodes, may_be_empty: bool, attempt: list[str]) -> list[str]:
        """Make the attempt at each place from `at` on where it may succeed."""
        plain = [node for node in nodes if not isinstance(node, tree.Mark)]
        if plain[:1] == [tree.Anchor("start")]:
            return [*attempt, "return end"]
        before, skip, passed = [], [], []
        wide = [node for node in plain if not isinstance(node, tree.Anchor)]
        runs = [b"".join(run) for _, run in itertools.groupby(map(_literal, wide), bool)]
        if runs and runs[0]:
            skip = [f"at = find_bytes(data, {self.constant(runs[0])}, at)", _CHECK]
        elif not may_be_empty:
            skip = [f"at = {self.run_end(~tree.first_chars(nodes, classes.EVERY))}"]
            if needed := max(runs, key=len):
                before = [f"if find_bytes(data, {self.constant(needed)}, at) < 0: return -1"]
        if chars := _hopeless_run(plain, may_be_empty):
            passed = [f"at = {self.run_end(chars)}"]
        turn = [*skip, *attempt, _GIVE, *passed, "at = next_start(data, at)"]
        return [*before, "while at >= 0:", *_indented(*turn), "return -1"]

    def code(self, nodes: Nodes, rest: _Code) -> _Code:
        groups = [
            (are_chars, list(group))
            for are_chars, group in itertools.groupby(nodes, lambda node: isinstance(node, Char))
        ]
        for are_chars, group in reversed(groups):
            if are_chars:
                word = _word(group)
                rest = _Code(self.word(word) + rest.lines, word[0])
                continue
            for node in reversed(group):
                code = self.node(node, rest)
                rest = code._replace(first=tree.first_chars([node], rest.first))
        return rest

    def node(self, node: tree.Node, rest: _Code) -> _Code:
        match node:
            case tree.Anchor(name, word):
                fails = _FAILS[name].format(word and self.table(word))
                return _Code([f"if {fails}: return -1", *rest.lines])
            case tree.Mark(slot):
                marked = rest._replace(lines=[f"marks[{slot}] = at", *rest.lines])
                return marked if slot in self.sure else self.restoring([slot], marked)
            case tree.Again(group):
                again = f"at = after_again(data, at, marks[{2 * group}], marks[{2 * group + 1}])"
                return _Code([again, _CHECK, *rest.lines])
            case tree.Choice(options):
                return self.choice(options, rest)
            case tree.Inner():
                return self.inner(node, rest)
        assert isinstance(node, tree.Repeat)
        chars = tree.single_char(node.body)
        if chars is not None:
            return self.repeated_char(node, chars, rest)
        if (node.least, node.most) == (0, 1):
            return self.choice([[], node.body] if node.is_lazy else [node.body, []], rest)
        return self.repeated_group(node, rest)

    def word(self, word: list[int]) -> list[str]:
        """Lines that pass one character of each set."""
        members = [classes.only_member(chars) for chars in word]
        if all(members):
            wanted = b"".join(members)
            if len(wanted) > 1:
                return [f"at = after_bytes(data, at, {self.constant(wanted)})", _CHECK]
            return [f"if at >= len(data) or data[at] != {wanted[0]}: return -1", "at += 1"]
        if len(word) > 1:
            return [f"at = {self.next_word([word], '0')}[0]", _CHECK]
        if word[0] & ~classes.ASCII:
            return [f"at = after_char(data, at, {self.table(word[0])})", _CHECK]
        refuses = f"{self.table(word[0])}[data[at]] != {classes.TAKE}"
        return [f"if at >= len(data) or {refuses}: return -1", "at += 1"]

    def next_word(self, words: list[list[int]], turn: str, start: str = "at") -> str:
        layout, tables = map(self.constant, scanning.word_list(words))
        return f"next_word(data, {start}, {layout}, {tables}, {turn})"

    def restoring(self, slots: list[int], code: _Code) -> _Code:
        if code.is_sure or not slots:
            return code
        lines = [f"old_{slot} = marks[{slot}]" for slot in slots]
        lines += [f"end = {self.call(code)}", _GIVE]
        return _Code([*lines, *(f"marks[{slot}] = old_{slot}" for slot in slots), "return -1"])

    def choice(self, options: list[Nodes], rest: _Code) -> _Code:
        words = [_word(option) for option in options]
        if all(words):
            turn = [f"at, turn = {self.next_word(words, 'turn', 'start')}", _CHECK]
            turn += [f"end = {self.call(rest)}", _GIVE, "spend(1)"]
            return _Code(["start, turn = at, 0", "while True:", *_indented(*turn)])
        rest = rest._replace(lines=[f"return {self.call(rest, is_shared=True)}"])
        *others, last = codes = [self.code(option, rest) for option in options]
        lines = [line for code in others for line in (f"end = {self.call(code)}", _GIVE)]
        return _Code([*lines, "spend(1)", *last.lines], is_sure=any(c.is_sure for c in codes))

    def inner(self, node: tree.Inner, rest: _Code) -> _Code:
        body = self.code(node.body, _ACCEPT)
        if node.behind:
            body = _Code([f"at = back(data, at, {node.behind})", _CHECK, *body.lines])
        if node.advances:
            lines = [f"at = {self.call(body)}", _CHECK]
        else:
            lines = [f"if {self.call(body)} {'>=' if node.is_negative else '<'} 0: return -1"]
        return self.restoring(tree.slots_in(node.body), _Code(lines + rest.lines))

    def repeated_char(self, node: tree.Repeat, chars: int, rest: _Code) -> _Code:
        least, most = node.least, node.most
        is_sure = rest.is_sure and least == 0
        # Where the rest cannot start with one of these, it can only match after the last of them.
        takes_all = not chars & rest.first or (rest.is_sure and not node.is_lazy)
        if least == most or (takes_all and (most != UNBOUNDED or least > 1)):
            some = f"at = after_some(data, at, {self.table(chars)}, {least}, {most})"
            return _Code([some, _CHECK, "spend(1)", *rest.lines], is_sure=is_sure)
        if takes_all:
            lines = ["start = at", f"at = {self.run_end(chars)}"]
            lines += ["if at == start: return -1"] * least
            return _Code([*lines, "spend(at - start >> 4)", *rest.lines], is_sure=is_sure)
        table = self.table(chars)
        lines = [f"at = after_some(data, at, {table}, {least}, {least})", _CHECK] if least else []
        turn = [f"end = {self.call(rest)}", _GIVE, "spend(1)"]
        if node.is_lazy:
            turn += [f"at = after_char(data, at, {table})", _CHECK]
            lines += [f"for _ in range({most - least + 1}):", *_indented(*turn), "return -1"]
        else:
            some = f"after_some(data, at, {table}, 0, {most - least})"
            lines += ["start = at", f"at = {self.run_end(chars) if most == UNBOUNDED else some}"]
            turn += ["if at == start: return -1", "at = start_before(data, at)"]
            lines += ["while True:", *_indented(*turn)]
        return _Code(lines, is_sure=is_sure)

    def repeated_group(self, node: tree.Repeat, rest: _Code) -> _Code:
        """Two more marks hold the turns taken, and where the last one that was optional began."""
        count, last = self.slots, self.slots + 1
        self.slots += 2
        name = self.new_function()
        again = _Code(
            [f"return {name}(data, at, marks, depth + 1)"],
            tree.first_chars(node.body, rest.first) | rest.first,
        )
        body = self.code(node.body, again)
        turn = [f"marks[{count}] = count + 1", f"if count >= {node.least}: marks[{last}] = at"]
        turn += [f"end = {self.call(body)}", _GIVE]
        turn += [f"marks[{count}] = count", f"marks[{last}] = last"]
        goes_on = [f"if count < {node.least} or (count < {node.most} and at != last):"]
        goes_on += _indented(*turn)
        stops = [f"if count >= {node.least}:", *_indented(f"end = {self.call(rest)}", _GIVE)]
        lines = [f"if depth > {MOST_DEPTH}: decline()", "spend(1)"]
        lines += [f"count, last = marks[{count}], marks[{last}]"]
        lines += stops + goes_on if node.is_lazy else goes_on + stops
        self.define(name, _PARAMETERS, [*lines, "return -1"], True)
        start = [f"marks[{count}] = 0", f"marks[{last}] = -1", *again.lines]
        is_sure = rest.is_sure and node.least == 0
        return self.restoring([count, last], _Code(start, is_sure=is_sure))

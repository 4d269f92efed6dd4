"""`match` statements."""

import ast
import functools
from collections.abc import Hashable
from typing import NoReturn

from raypipe.compiler import sources
from raypipe.compiler import types as t
from raypipe.compiler.flow import Label
from raypipe.compiler.lowering import calls, expressions, names, operators, statements
from raypipe.compiler.lowering.context import Lowering
from raypipe.compiler.types import Value

_PLAIN = {*t.SCALARS, list, tuple, dict}
_MATCHING_THEMSELVES = bool, int, float, str, list, tuple, dict


def match(cx: Lowering, node: ast.Match) -> None:
    subject, end = expressions.lower(cx, node.subject), Label()

    def try_case(case: ast.match_case, missed: Label) -> None:
        attempt = _Attempt(cx, cx.site(case), missed)
        attempt.match(case.pattern, subject)
        # As in Python, no name is set until the whole pattern has matched.
        for name in sorted(sources.assigned_in(ast.match_case(case.pattern, None, []))):
            names.assign(cx, name, cx.variables.pop((attempt.site, name)))
        if case.guard:
            expressions.test(cx, case.guard, passed := Label(), missed)
            cx.place(passed)
        statements.run(cx, case.body)

    def each_case() -> None:
        for case in node.cases:
            missed = Label()
            cx.run(None, functools.partial(try_case, case, missed), end)
            cx.place(missed)

    cx.run(None, each_case, end)
    cx.place(end)


class _Attempt:
    """The path goes on where a pattern matches, and to `missed` where it does not."""

    def __init__(self, cx: Lowering, site: Hashable, missed: Label) -> None:
        self._cx, self.site, self._missed = cx, site, missed

    def _miss(self) -> NoReturn:
        self._cx.jump(self._missed)

    def _require(self, condition: Value) -> None:
        self._cx.either(condition, lambda: None, self._miss)

    def _bind(self, name: str | None, value: Value) -> None:
        if name:
            self._cx.variables[self.site, name] = self._cx.narrow(value)

    def match(self, pattern: ast.pattern, subject: Value) -> None:
        cx = self._cx
        match pattern:
            case ast.MatchValue():
                wanted = expressions.lower(cx, pattern.value)
                self._require(operators.compare(cx, ast.Eq(), subject, wanted))
            case ast.MatchSingleton():
                self._require(operators.compare(cx, ast.Is(), subject, t.constant(pattern.value)))
            case ast.MatchAs():
                if pattern.pattern:
                    self.match(pattern.pattern, subject)
                self._bind(pattern.name, subject)
            case ast.MatchOr():
                self._any(pattern.patterns, subject)
            case ast.MatchClass():
                self._instance(pattern, subject)
            case ast.MatchSequence():
                cx.split(subject, functools.partial(self._sequence, pattern.patterns))
            case ast.MatchMapping(rest=None):
                cx.split(subject, functools.partial(self._mapping, pattern))
            case _:
                cx.decline("this pattern")

    def _any(self, patterns: list[ast.pattern], subject: Value) -> None:
        cx, matched = self._cx, Label()

        def each() -> None:
            for pattern in patterns:
                one = _Attempt(cx, self.site, missed := Label())
                cx.run(None, functools.partial(one.match, pattern, subject), matched)
                cx.place(missed)

        cx.run(None, each, self._missed)
        cx.place(matched)

    def _instance(self, pattern: ast.MatchClass, subject: Value) -> None:
        cx, cls = self._cx, expressions.lower(self._cx, pattern.cls)
        most = int(t.known(cls) in _MATCHING_THEMSELVES)
        if pattern.kwd_attrs or len(pattern.patterns) > most or t.python_type(cls.type) is not type:
            cx.decline("this class pattern")
        self._require(calls.call(cx, t.constant(isinstance), [subject, cls], {}))
        for inner in pattern.patterns:
            self.match(inner, subject)

    def _require_class(self, subject: Value, *wanted: type) -> None:
        if (cls := t.python_type(subject.type)) not in _PLAIN:
            self._cx.decline(f"this pattern on {calls.described(subject.type)}")
        if cls not in wanted:
            self._miss()

    def _sequence(self, patterns: list[ast.pattern], subject: Value) -> None:
        self._require_class(subject, list, tuple)
        cx, stars = self._cx, [isinstance(one, ast.MatchStar) for one in patterns]
        star = stars.index(True) if any(stars) else None
        length = calls.call(cx, t.constant(len), [subject], {})
        op, least = ast.Eq() if star is None else ast.GtE(), t.constant(stars.count(False))
        self._require(operators.compare(cx, op, length, least))
        items = statements.unpacked(cx, subject, len(patterns), star).items()
        for pattern, item in zip(patterns, items):
            if isinstance(pattern, ast.MatchStar):
                self._bind(pattern.name, item)
            else:
                self.match(pattern, item)

    def _mapping(self, pattern: ast.MatchMapping, subject: Value) -> None:
        self._require_class(subject, dict)
        cx = self._cx
        if not all(isinstance(key, ast.Constant) for key in pattern.keys):
            cx.decline("this pattern")  # Python raises if two turn out to be equal
        keys = expressions.each(cx, pattern.keys)
        for key in keys:
            self._require(operators.compare(cx, ast.In(), key, subject))
        for key, inner in zip(keys, pattern.patterns):
            self.match(inner, calls.method(cx, subject, "__getitem__", [key]))

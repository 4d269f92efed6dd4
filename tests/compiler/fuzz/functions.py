"""Random functions, most of which use each value as its type allows."""

import contextlib
import linecache
import re

from tests.compiler.fuzz import grammar

_HOLE = re.compile(r"([$@])([a-z])(?:<(\w):(\w)>)?")
_IS_ATOM = re.compile(r'[\w.]+(\["\w+"\])*')
_VARIABLE_KINDS = "iiiffssbaaallwprrrqmmego"
_SHOWN_KINDS = "iiiiffbbbbsssaaallwprqmedtoo"
_BOUNDS = {"i": "{} % 2**61", "s": "{}[:12]", "l": "{}[:6]", "w": "{}[:6]", "q": "{}[:4]"}
_MISTYPED_SHARE, _SHARE_THAT_GO_ON = 0.02, 0.35


class Writer:
    """Writes one function. Variables are given their first values when they are first wanted."""

    def __init__(self, rng, prefix=""):
        self.rng, self.prefix, self.variables, self.first_lines = rng, prefix, {}, []
        self.bound, self.loops, self.is_first_line, self.helper = {}, 0, False, None

    def variable(self, kind):
        names = [name for name, its in self.variables.items() if its == kind]
        if names and self.rng.random() < 0.8:
            return self.rng.choice(names)
        outer = self.bound, self.is_first_line
        self.bound, self.is_first_line = {}, True
        value = self.expression(kind, self.rng.random() < 0.3)
        self.bound, self.is_first_line = outer
        name = f"{self.prefix}{kind}{len(self.variables)}"
        self.variables[name] = kind
        self.first_lines.append(f"{name} = {value}")
        return name

    def leaf(self, kind):
        rng = self.rng
        for names, chance in ((self.bound, 0.8), (self.variables, 0.6)):
            fitting = [name for name, its in names.items() if kind in (its, "a") and its != "g"]
            if fitting and rng.random() < chance:
                return rng.choice(fitting)
        if kind == "g" and not self.is_first_line and rng.random() < 0.15:
            return self.variable(kind)
        has_column = kind in grammar.COLUMNS and rng.random() < 0.6
        return rng.choice((grammar.COLUMNS if has_column else grammar.CONSTANTS)[kind])

    def expression(self, kind, depth):
        rng = self.rng
        if kind != "n" and rng.random() < _MISTYPED_SHARE:
            kind = rng.choice("aifs" if kind != "s" else "af")
        if depth <= 0:
            text = self.leaf(kind)
        elif self.helper and self.helper[0] == kind and not self.is_first_line:
            text = f"helper({self.expression(self.helper[1], depth - 1)})"
        else:
            is_choice = rng.random() < 0.1
            form = f"${kind} if $b else ${kind}" if is_choice else None
            text = self.filled(form or rng.choice(grammar.EXPRESSIONS[kind]), depth - 1)
        return text if _IS_ATOM.fullmatch(text) and not text[0].isdigit() else f"({text})"

    def filled(self, form, depth):
        def fill(hole):
            sign, kind, name, its = hole.groups()
            if sign == "@":
                return self.variable(kind)
            outer = self.bound
            self.bound = outer | {name: its} if name else outer
            text = self.expression(kind, depth + bool(name) - (self.rng.random() < 0.55))
            self.bound = outer
            return text

        if form.startswith("F("):
            return self.formatted(form)
        return _HOLE.sub(fill, form)

    def formatted(self, form):
        parts = re.findall(r"F\(\$(\w)(.*?)\)", form)
        return "f'" + "".join(f"{{({self.leaf(kind)}){spec}}}" for kind, spec in parts) + "'"

    def block(self, depth, ending, most=2):
        count = self.rng.randint(1, most)
        return [line for _ in range(count) for line in self.statement(depth, ending)]

    def under(self, head, depth, ending):
        return [f"{head}:", *indented(self.block(depth + 1, ending))]

    def statement(self, depth, ending):
        rng, fill = self.rng, lambda form: self.filled(form, 1)
        choice = rng.random() * (1 if depth < 2 else 0.62)
        if choice < 0.22:
            kind = rng.choice([*self.variables.values(), rng.choice(_VARIABLE_KINDS)])
            bound = _BOUNDS.get(kind, "{}") if self.loops else "{}"
            return [fill(f"@{kind} = ") + bound.format(self.expression(kind, 1))]
        if choice < 0.52:
            form = rng.choice(grammar.STATEMENTS["any"])
            if grown := re.match(r"GROW\((.*?)\)(.*)", form):
                items = fill(grown[1])
                return [f"if len({items}) < 7:", f"    {items}{fill(grown[2])}"]
            return [fill(form)]
        if choice < 0.62:
            leaving = [ending(), "raise ValueError('no')", *["break", "continue"] * self.loops]
            return [f"if {self.condition()}:", f"    {rng.choice([*leaving, leaving[0]])}"]
        if choice < 0.64:
            return self.under("with contextlib.suppress(TypeError, LookupError)", depth, ending)
        if choice < 0.67:
            cases = [f"case {fill(one)}" for one in rng.sample(grammar.STATEMENTS["pattern"], 2)]
            lines = [line for case in cases for line in self.under(case, depth + 1, ending)]
            return [f"match {self.expression(rng.choice('aaalpr'), 0)}:", *indented(lines)]
        if choice < 0.76:
            lines = self.under(f"if {self.condition()}", depth, ending)
            return lines + (self.under("else", depth, ending) if rng.random() < 0.5 else [])
        if choice < 0.83:
            caught = f"except {rng.choice(grammar.STATEMENTS['caught'])}"
            lines = self.under("try", depth, ending) + self.under(caught, depth + 1, ending)
        else:
            lines = self.loop(depth, ending)
        return lines + (self.under("else", depth + 1, ending) if rng.random() < 0.15 else [])

    def condition(self):
        return self.expression(self.rng.choice("bbba"), self.rng.random() < 0.8)

    def loop(self, depth, ending):
        self.loops += 1
        if self.rng.random() < 0.2:
            turns = f"turns{depth}"
            lines = self.under(f"while ({turns} := {turns} + 1) < 4", depth, ending)
            lines.insert(0, f"{turns} = {self.leaf('n')}")
        else:
            head = self.filled(self.rng.choice(grammar.STATEMENTS["loop"]), 1)
            lines = self.under(head, depth, ending)
        self.loops -= 1
        return lines

    def value(self):
        """It shows some of the variables, so that a wrong change to one is seen."""
        names = [name for name, kind in self.variables.items() if kind != "g"]
        shown = self.rng.sample(names, min(len(names), 3))
        if not shown or self.rng.random() < 0.2:
            shown.append(self.expression(self.rng.choice(_SHOWN_KINDS), 1))
        return ", ".join(shown)

    def row(self):
        if self.rng.random() < 0.4:
            return f'{{{self.rng.choice(["", "**row, "])}"shown": ({self.value()})}}'
        return self.filled(self.rng.choice(grammar.STATEMENTS["row"]), 1)

    def define_helper(self):
        """An inner function or generator, which sees the variables and may change their objects."""
        gives, takes = self.rng.choice("iiasrlggg"), self.rng.choice("iasrl")
        inner = Writer(self.rng, "own_")
        inner.variables["given"] = takes
        inner.bound = {name: kind for name, kind in self.variables.items() if kind != "g"}
        if inner.bound and self.rng.random() < 0.4:
            shared = self.rng.choice(list(inner.bound))
            inner.variables[shared] = inner.bound[shared]
            inner.first_lines.append(f"nonlocal {shared}")
        word, kind = ("yield", "i") if gives == "g" else ("return", gives)

        def ending():
            return f"{word} {inner.expression(kind, self.rng.random() < 0.5)}"

        body = [*inner.block(0, ending, 1), ending()]
        self.helper = gives, takes
        return ["def helper(given):", *indented([*inner.first_lines, *body])]

    def function(self, head, ending, last=None):
        lines = self.block(0, ending, 1)
        if self.rng.random() < 0.15:
            lines += self.define_helper()
            lines += [f"{self.variable(self.helper[0])} = {self.expression(self.helper[0], 1)}"]
        while self.rng.random() < _SHARE_THAT_GO_ON:
            lines += self.statement(0, ending)
        lines += last() if last else [ending()]
        return [head, *indented([*self.first_lines, *lines])]


def indented(lines):
    return [f"    {line}" for line in lines]


def _lines(rng, gives):
    writer = Writer(rng)

    def some_rows():
        writer.bound = {"v": "i"}
        row, writer.bound = writer.row(), {}
        return [f"for v in {writer.expression('g', 1)}:", f"    yield {row}"]

    def list_of_rows():
        return f"return [{writer.row()} for v in {writer.expression('g', 1)}]"

    if gives == "expression":
        value = writer.expression(rng.choice(_SHOWN_KINDS), 1 + (rng.random() < 0.2))
        return ["def fn(row):", *indented([*writer.first_lines, f"return {value}"])]
    if gives == "rows" and rng.random() < 0.5:
        return writer.function("def fn(row):", lambda: f"yield {writer.row()}", some_rows)
    if gives == "state":
        kind = rng.choice("ifsaaaplrrmme")
        first, writer.variables["state"] = rng.choice(grammar.CONSTANTS[kind]), kind
        writer.loops, bound = 1, _BOUNDS.get(kind, "{}")

        def next_state():
            if kind == "a" and rng.random() < 0.5:
                return f"return {writer.row()}"
            return f"return {bound.format(writer.expression(kind, rng.random() < 0.6))}"

        reduce = writer.function("def fn(state, row):", next_state)
        last = rng.choice(["state", "{'state': state}", "{'n': len(state)}", "str(state)"])
        return [*reduce, f"init = lambda key: {first}", f"finalize = lambda state: {last}"]
    endings = {
        "value": lambda: f"return {writer.value()}",
        "key": lambda: f"return {writer.expression(rng.choice('nsbap'), 1)}",
        "verdict": lambda: f"return {writer.condition()}",
        "row": lambda: f"return {writer.row()}",
        "rows": list_of_rows,
    }
    return writer.function("def fn(row):", endings[gives])


def random_source(rng, gives):
    """It defines `fn`, and `init` and `finalize` too if it gives a "state"."""
    while True:
        source = "\n".join(_lines(rng, gives)) + "\n"
        with contextlib.suppress(SyntaxError):  # such as `:=` where Python allows none
            compile(source, "", "exec")
            return source


def defined(source, filename):
    """The source's names. Its text is kept as a notebook keeps a cell's."""
    linecache.cache[filename] = len(source), None, source.splitlines(True), filename
    names = {**grammar.NAMES, "__name__": "__main__"}
    exec(compile(source, filename, "exec"), names)
    return names

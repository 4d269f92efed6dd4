"""The pieces that random functions are made of. To cover a new construct, add a line.

`$x` is a hole for an expression of the kind x, and `@x` for a variable of that kind. `$x<v:k>` may
also use the name v, of the kind k. Choices are parted by ` ~ ` or by lines.

i int, n small int, f float, b truth, s text, a anything, l list of ints, w list of texts, p pair,
r dict with known keys, q list of those, m dict of counts, e set, d date, t datetime, g iterator,
o an object that only Python can make.
"""

import collections
import contextlib
import datetime
import decimal
import enum
import fractions
import functools
import hashlib
import itertools
import json
import math
import operator
import os
import re
import textwrap
import urllib.parse


class Colour(enum.Enum):
    RED = "a"


class Settings:
    limit = 2

    def __init__(self):
        self.rate, self.words = 1.5, ("a", "b c")

    def scaled(self, value):
        return value * self.rate


@functools.cache
def shouted(text):
    return text.upper()


NAMES = {
    **{module.__name__: module for module in (itertools, json, math, operator, os, re)},
    **{name: getattr(datetime, name) for name in ("date", "datetime", "timedelta")},
    **{module.__name__: module for module in (contextlib, hashlib, textwrap)},
    "Point": collections.namedtuple("Point", "x y", defaults=["a"]),
    **{"Decimal": decimal.Decimal, "Fraction": fractions.Fraction, "shouted": shouted},
    **{"parse_qs": urllib.parse.parse_qs, "urlparse": urllib.parse.urlparse},
    **{"Counter": collections.Counter, "defaultdict": collections.defaultdict},
    **{"Colour": Colour, "SETTINGS": Settings(), "WORD": re.compile(r"(\w)(\d)?")},
    "RATES": {"a": 1.5, "é": 2, 3: "three", (1, "a"): None, None: True},
    "NESTED": {"a": {"x": 1, "y": "one"}, "": {"y": "none", "x": 2}},
    "STOP": frozenset({"a", "12", 1, None}),
    "LEVELS": [(0, "low"), (2, "middle"), (3, "high")],
    "PRIMES": [2, 3, 5, 7],
    "MANY": tuple(range(0, 210, 3)),
}


def _choices(table):
    return {
        kind: [one for line in text.strip().splitlines() for one in line.strip().split(" ~ ")]
        for kind, text in table.items()
    }


COLUMNS = _choices(
    {
        "i": 'row["i"] ~ row["j"] ~ row["j"] ~ row.get("j", 0) ~ row["r"]["x"] ~ (row["i"] or 0)',
        "n": 'row["j"] % 4 ~ row["j"] % 5 - 2',
        "f": 'row["f"]',
        "b": 'row["b"]',
        "s": 'row["s"] ~ row["s"] ~ row["u"] ~ (row.get("s") or "") ~ row["r"]["y"]',
        "a": 'row["a"] ~ row["a"] ~ row.get("a") ~ row.get("missing") ~ row["i"] ~ row["s"]',
        "l": 'row["l"]',
        "w": 'row["w"]',
        "r": 'row["r"]',
        "q": 'row["q"]',
        "d": 'row["d"]',
        "t": 'row["t"]',
        "o": 'Decimal(row["j"]) ~ Fraction(row["j"], 3) ~ textwrap.wrap(row["s"], 2)',
    }
)

CONSTANTS = _choices(
    {
        "i": "0 ~ 1 ~ 2 ~ -1 ~ 3 ~ 7 ~ -3 ~ 10 ~ True ~ 2**62 ~ SETTINGS.limit",
        "n": "0 ~ 1 ~ 2 ~ -1 ~ 3 ~ -2",
        "f": "0.5 ~ 1.0 ~ -0.0 ~ 2.675 ~ 1e308 ~ -7.25 ~ math.inf ~ math.nan ~ SETTINGS.rate",
        "b": "True ~ False",
        "s": '"a" ~ "" ~ " " ~ "é" ~ "12" ~ "a b" ~ "," ~ "x" ~ "y" ~ Colour.RED.value',
        "a": 'None ~ None ~ 1 ~ 1.0 ~ True ~ "a" ~ 0 ~ ""',
        "l": "[] ~ [1, 2] ~ [3, 1, 2, 1] ~ list(PRIMES)",
        "w": '[] ~ ["a", "b"] ~ list(SETTINGS.words)',
        "p": '(1, "a") ~ (0, "")',
        "r": '{"x": 1, "y": "a"} ~ {"x": 0, "y": ""} ~ {"x": 2} ~ {"y": "b", "x": 3}',
        "q": '[] ~ [{"x": 1, "y": "a"}]',
        "m": '{} ~ {} ~ Counter() ~ defaultdict(int) ~ {"a": 1}',
        "e": 'set() ~ {"a", 1} ~ set(STOP)',
        "d": "date(2020, 2, 29)",
        "t": "datetime(2020, 2, 29, 23, 59)",
        "o": 'Decimal("1.5") ~ parse_qs("x=1&a=2&a=b")',
        "g": "range(3) ~ (1, 2) ~ [3, 0] ~ PRIMES",
    }
)

EXPRESSIONS = _choices(
    {
        "i": """
        $i + $i ~ $i - $i ~ $i * $i ~ $i // $i ~ $i % $i ~ -$i ~ +$i ~ ~$n ~ $i ** 2 ~ abs($i)
        $i & $i ~ $i | $i ~ $i ^ $i ~ $i << $n ~ $i >> $n ~ $b + $b ~ divmod($i, $i)[1]
        len($s) ~ len($l) ~ len($w) ~ len($r) ~ len($m) ~ len($e) ~ len(row) ~ len($q)
        min($i, $i) ~ max($i, $i, $i) ~ sum($g) ~ sum($l, $i) ~ max($g, default=$i) ~ min($l)
        max($g, key=lambda v: $i<v:i>) ~ next(iter($g), $i) ~ $l[$n] ~ $l[0] ~ $l[-1] ~ $p[0]
        $r["x"] ~ $r.get("x", $i) ~ $m.get($s, 0) ~ $m[$s] ~ $l.count($a) ~ $l.index($i)
        int($f) ~ int($s) ~ int($b) ~ round($f) ~ round($i, $n) ~ math.floor($f) ~ ord($s[0])
        $s.find($s) ~ $s.rfind($s) ~ $s.count($s) ~ $s.index($s) ~ $d.year ~ $d.weekday()
        $t.hour ~ ($d - $d).days ~ PRIMES[$n] ~ MANY[$n] ~ (lambda v, k=$i: $i<v:i> + k)($i)
        @l.pop() ~ @l.pop($n) ~ @r.pop("x", $i) ~ @r.setdefault("z", $i) ~ @m.setdefault($s, $i)
        int($o) ~ len($o) ~ Point($i).x
        (@i := $n) ~ len(range($n, $n, $n)) ~ $q[0]["x"] ~ ($i, $i)[$b] ~ NESTED[$s]["x"]
        """,
        "n": "$i % 4 ~ $i % 5 - 2 ~ len($l) % 3",
        "f": """
        $f + $f ~ $f - $i ~ $f * $f ~ $i * $f ~ $f / $f ~ $i / $i ~ $f // $f ~ $f % $f ~ -$f
        $f ** $n ~ 2 ** $n ~ abs($f) ~ float($i) ~ float($s) ~ round($f, $n) ~ math.sqrt($f)
        math.log($i) ~ min($f, $i) ~ max($f, $f) ~ sum([$f, $f, $f]) ~ SETTINGS.scaled($i)
        ($t - $t).total_seconds() ~ sum($l) / len($l)
        """,
        "b": """
        $i < $i ~ $i == $i ~ $i >= $f ~ $f != $f ~ $f <= $f ~ $i < $i <= $i ~ $s == $s ~ $s < $s
        $a == $a ~ $a != $a ~ $a < $a ~ $a is None ~ $a is not None ~ $a is True ~ not $a ~ not $b
        bool($a) ~ $b and $b ~ $b or $b ~ $b & $b ~ $b ^ $b ~ $l == $l ~ $r == $r ~ $m == $m
        $p < $p ~ $p == $p ~ $p >= $p ~ $e == $e ~ $e <= $e ~ $d < $d ~ $t == $t ~ $e.isdisjoint($w)
        $s in $s ~ $a in $l ~ $s in $w ~ $s in $r ~ "x" in $r ~ $a in $m ~ $a in $e ~ $i in $g
        $a in STOP ~ $a in RATES ~ $a in (1, "a", None) ~ $a not in [$a, $a] ~ $s in {"a", "b"}
        $i in MANY ~ "a" in row ~ $s in row ~ isinstance($a, int) ~ isinstance($a, (str, float))
        isinstance($a, list | dict | None) ~ type($a) is int ~ type($a) == type($a)
        any($b<v:i> for v in $g) ~ all($b<v:s> for v in $w) ~ any($l) ~ math.isnan($f)
        $s.startswith($s) ~ $s.endswith(($s, "a")) ~ $s.isdigit() ~ $s.isalpha() ~ $s.isupper()
        $o == $a ~ $o < $i ~ $a in $o ~ $o in $w ~ $o is True ~ $o is None ~ type($o) is str
        isinstance($o, str | int) ~ not $o ~ $o in STOP ~ ($o, 1) == ($a, 1)
        bool(WORD.search($s)) ~ re.fullmatch(r"[a-z]+", $s) is None
        """,
        "s": """
        $s + $s ~ $s * $n ~ $s[$n] ~ $s[$n:] ~ $s[:$n] ~ $s[$n:$n] ~ $s[::-1] ~ $s.strip()
        $s.rstrip($s) ~ $s.lower() ~ $s.upper() ~ $s.title() ~ $s.replace($s, $s) ~ $s.zfill(4)
        $s.join($w) ~ "-".join($s<v:i> for v in $g) ~ $s.partition(" ")[$n] ~ $s.removeprefix($s)
        str($i) ~ str($f) ~ str($a) ~ repr($s) ~ F($i)F($s) ~ F($f:.2f) ~ F($i:>5) ~ F($a)
        "%s-%d" % ($s, $i) ~ "{}:{k}".format($a, k=$i) ~ $w[$n] ~ $w[0] ~ $p[1] ~ $r["y"]
        $r.get("y", $s) ~ max($w, key=len) ~ min($s, $s) ~ WORD.sub("_", $s) ~ @w.pop()
        $d.isoformat() ~ $t.strftime("%Y-%m %H") ~ os.path.basename($s) ~ json.dumps($a)
        str($o) ~ F($o) ~ $s + $o ~ shouted($s) ~ $s.join([$o, $s]) ~ "%s" % $o
        type($a).__name__ ~ next((name for low, name in LEVELS if $i <= low), $s)
        """,
        "a": """
        $i ~ $f ~ $s ~ $b ~ $l ~ $p ~ $r ~ $d ~ $a or $a ~ $a and $a ~ $i or $s ~ $i or None
        $a + $a ~ $a - $n ~ -$a ~ $a[0] ~ $a["x"] ~ len($a) ~ $a.strip() ~ $a.get("x") ~ abs($a)
        min($a, $a) ~ RATES.get($a) ~ RATES.get($s, $a) ~ $r.get($s) ~ $r.get("z") ~ $m.get($a)
        [$a, $a][$n] ~ ($a, $a) ~ [$a] ~ row.get($s) ~ row.pop("a", $a) ~ NESTED.get($s)
        $o ~ $o ~ [$o] ~ Point($a, y=$a).y ~ Point($i) == $p
        $r.get($o) ~ {"x": $o} ~ $l[$o] ~ {$o: 1}
        json.loads($s) ~ (m.group(2) if (m := WORD.search($s)) else None)
        """,
        "l": """
        [$i, $i] ~ [$i] ~ [*$g, $i] ~ list($g) ~ [$i<v:i> for v in $g] ~ $l + $l ~ $l * $n
        [v for v in $g if $b<v:i>] ~ [$i<v:s> for v in $w] ~ [$i<v:r> for v in $q] ~ $l.copy()
        [v + k for v in $g for k in $g<v:i>] ~ $l[$n:] ~ $l[:$n] ~ $l[$n:$n:$n] ~ $l[::-1]
        sorted($g) ~ sorted($l, key=lambda v: $a<v:i>, reverse=True) ~ [$l, $l][$n]
        @r.setdefault("l", []) ~ list($m.values())
        """,
        "w": """
        [$s, $s] ~ $s.split() ~ $s.split(",") ~ $s.rsplit(" ", 1) ~ list($s) ~ sorted($w)
        [$s<v:s> for v in $w] ~ [v for v in $w if $b<v:s>] ~ list($r) ~ list($m) ~ sorted($e)
        $w + $w ~ $w[$n:] ~ re.findall(r"\\d+", $s) ~ list(map(str.upper, $w)) ~ list(row)
        list(dict.fromkeys($w)) ~ [k for k, v in Counter($w).most_common($n)]
        """,
        "p": "($i, $s) ~ ($i, $s) ~ ($i,) + ($s,) ~ max(zip($g, $w)) ~ LEVELS[$n] ~ min($p, $p)",
        "r": """
        {"x": $i, "y": $s} ~ {"x": $i, "y": $s} ~ {"x": $i} ~ {"y": $s, "x": $i} ~ dict($r)
        {**$r, "z": $a} ~ {"z": $a, **$r} ~ $r | $r ~ $r.copy() ~ dict($r, x=$i) ~ $q[$n]
        {"x": $i, "y": $s, "r": $r} ~ {"x": $i, "y": $s, "l": $l} ~ $r.get("r", $r)
        {k: v for k, v in $r.items() if $b<k:s>} ~ max($q, key=operator.itemgetter("x"))
        """,
        "q": """
        [$r] ~ [$r, $r] ~ [$r<v:i> for v in $g] ~ [v for v in $q if $b<v:r>] ~ $q + $q
        sorted($q, key=lambda v: v["x"])
        """,
        "m": """
        {v: $i<v:s> for v in $w} ~ {$a: $i, $a: $i} ~ Counter($w) ~ Counter($s) ~ dict($m)
        dict(zip($w, $l)) ~ {**$m, $s: $i} ~ dict.fromkeys($w, $i)
        """,
        "e": """
        set($w) ~ set($g) ~ {$a, $a} ~ {$s<v:s> for v in $w} ~ $e | $e ~ $e & $e ~ $e - $e
        $e & STOP ~ frozenset($w)
        """,
        "d": "$d + timedelta(days=$n) ~ $t.date() ~ date(2021, $n, 28) ~ date.fromisoformat($s)",
        "t": "$t - timedelta(hours=$i) ~ $t.replace(minute=$n) ~ datetime.fromisoformat($s)",
        "o": """
        Decimal($s) ~ Decimal($f) ~ $o + $i ~ $f * $o ~ -$o ~ round($o, $n) ~ $o[$n] ~ $o[$n:]
        urlparse($s).path ~ urlparse($s).port ~ parse_qs("x=" + $s).get($s, $w) ~ max($o, $a)
        $s.encode() ~ $s.expandtabs($n) ~ $f.is_integer() ~ $i.bit_length() ~ $f.as_integer_ratio()
        hashlib.md5($s.encode()).hexdigest() ~ re.findall($s, $s) ~ sorted($o) ~ sum([$o, $o])
        json.loads($s, parse_int=float) ~ $o.pop() ~ math.comb($n, $n) ~ $t.time() ~ $o or $a
        """,
        "g": """
        (len(str(v)) for v in $o)
        $l ~ $l ~ $l ~ range($n) ~ range($n, 4) ~ range(5, $n, -2) ~ ($i, $i) ~ reversed($l)
        ($i<v:i> for v in $g) ~ (v for v in $g if $b<v:i>) ~ map(lambda v: $i<v:i>, $g)
        filter(None, $g) ~ map(len, $w) ~ $m.values() ~ itertools.chain($g, $g)
        (k * v for k, v in enumerate($g)) ~ (k - v for k, v in zip($g, $l))
        """,
    }
)

# Whatever grows in a loop is cut, so that no function runs for long in the interpreter.
STATEMENTS = _choices(
    {
        "any": """
        @i += $n ~ @i -= $i % 1009 ~ @i //= $i ~ @f *= $f ~ @f += $i ~ @s += $s[:3] ~ @b |= $b
        @i, @i = @i, @i ~ @i, @s = $p ~ @i, *@l = $l ~ @s, @s = $s.split(" ") ~ @l = @l ~ @r = @r
        GROW(@l).append($i) ~ GROW(@l).append($a) ~ GROW(@w).append($s) ~ GROW(@l).extend($l[:2])
        GROW(@l).insert($n, $i) ~ GROW(@q).append($r) ~ GROW(@q).append(@r) ~ @l[$n] = $i
        @l[$n] += $n ~ @l.sort() ~ @l.reverse() ~ @l.remove($i) ~ del @l[$n] ~ @w.clear()
        @r["x"] = $i ~ @r["x"] += $n ~ @r["y"] = $s[:9] ~ @r["z"] = $a ~ @r["r"] = $r
        @r["l"] = @l ~ del @r["x"] ~ @r.pop("y", None) ~ @r.update($r) ~ @r.update(z=$a) ~ @r |= $r
        @r[$s] = $i ~ $q[0]["x"] = $i ~ @m[$s] = $i ~ @m[$a] = $i ~ @m[$s] += 1 ~ @m.update($m)
        @m[k := $s] = @m.get(k, 0) + $n ~ @e.add($a) ~ @e.add($s) ~ @e.update($w) ~ @e |= $e
        @i, @s = Point($i, $s) ~ @m.pop($s, None) ~ del @m[$s] ~ @e.discard($a)
        @o += $a ~ @a, @a = $o ~ row["new"] = $o ~ @m[$o] = $i
        row["new"] = $a ~ row["new"] = $r ~ row["i"] = $i ~ row["s"] = $s[:9] ~ row["a"] = $a
        row["r"]["x"] = $i ~ row["other"] = row["s"] ~ row.pop("s") ~ del row["a"] ~ assert $b
        GROW(row["l"]).append($i) ~ row.setdefault("a", $a) ~ row.update(j=$n, z=$a)
        """,
        "loop": """
        for @i in $g ~ for @i in $g ~ for @s in $w ~ for @r in $q ~ for @s in $s[:4]
        for @i, @s in enumerate($w) ~ for @s, @a in $r.items() ~ for @s, @i in $m.items()
        for @i, @s in zip($l, $w) ~ for @s in ("x", "y") ~ for @s in $r ~ for @r in ($r, $r)
        for @a in $o ~ for @r in row["q"] ~ for @i, @r in enumerate(row["q"])
        """,
        "pattern": """
        None ~ True ~ 1 | 2 ~ "a" ~ int() ~ str(@s) ~ bool() | float() ~ [] ~ [@i, *@l]
        (@i, @s) ~ {"x": @i} ~ {"x": 1, "y": str() as @s} ~ @a if $b
        """,
        "caught": """
        Exception ~ Exception ~ (TypeError, ValueError) ~ LookupError ~ ZeroDivisionError
        (KeyError, AttributeError) ~ TypeError ~ ValueError as error ~ (IndexError, ArithmeticError)
        """,
        "row": """
        row ~ row ~ {**row, "new": $a} ~ {"first": $a, **row} ~ {"a": $a, "i": row["i"]}
        {"s": row["u"], "u": row["s"]} ~ dict(row, i=$i) ~ {"r": row["r"], "l": $l} ~ $r
        """,
    }
)

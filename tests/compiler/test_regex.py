"""Compiled `re` against the real one."""

import random
import re
from datetime import date

import pytest

from raypipe.compiler.runtime.regex import classes, generating, tree
from tests.support.compiled import agrees, compiled_results
from tests.support.random_patterns import random_pattern, random_text

pytestmark = pytest.mark.slow

TEXTS = [
    "",
    "https://example.org/a?b=1",
    "Write to ann.lee+x@mail.example.com, or боб@почта.рф!",
    '10.0.0.1 - - [04/Jan/2027:10:00:01 +0000] "GET /a b HTTP/1.1" 200 512',
    "  ERROR: disk 7 is 93.5% full\nwarning:\tthe the \u212aelvin ſtraße 😀\n",
    '<p class="a">$1,234.50</p> "say \\"hi\\"" ٣٤ 中文',
    "word " * 40,
]
ROWS = [{"text": text} for text in TEXTS]
HOST = re.compile(r"https://([^/]+)/")
EMAIL = re.compile(r"(?P<user>[\w.+-]+)@(?P<host>\w+(?:\.\w+)+)(?P<mark>!)?")
NAMES = ["ann", "боб", "an"]
LEVELS = [re.compile(r"\b(?:error|warning|kelvin|straße)\b", re.I), re.compile(r"(?m)^\s*$")]


def groups(row):
    match = EMAIL.search(row["text"])
    if not match:
        return {"found": False}
    return {
        "found": True,
        "texts": [match[0], match.group("user"), match.group(), match["mark"]],
        "tuples": [match.group(2, "user", 3), match.groups(), match.groups("")],
        "named": match.groupdict(),
        "places": [match.start(), match.end("host"), *match.span(3)],
        "chosen": match.group(len(row["text"]) % 4),
    }


def each_match(row):
    text = row["text"]
    return {
        "words": re.findall(r"\b\w+\b", text),
        "quoted": re.findall(r'"((?:[^"\\]|\\.)*)"', text),
        "pairs": re.findall(r"(\d+)(\.\d+)?", text),
        "twice": [match.span() for match in re.finditer(r"(\w+) \1", text)],
        "matches": [match[0] for match in list(HOST.finditer(text))[:1]],
        "listed": re.findall("|".join(NAMES) + "|" + HOST.pattern, text),
        "runs": re.split(r"\W+", text, maxsplit=5),
        "levels": [len(pattern.findall(text)) for pattern in LEVELS],
    }


def replacing(row):
    text = row["text"]
    return {
        "spaces": re.sub(r"\s+", " ", text),
        "tags": re.sub("<.*?>", "", text, count=1, flags=re.S | re.I),
        "template": EMAIL.sub(r"\g<host>\n\1é\3\\\g<0>", text),
        "function": re.subn(r"(?<![\d.])\d+", lambda match: match[0] + "#", text),
        "variable": re.sub("[^a-z]{2,}", text[:1], text),
    }


def splitting(row):
    return {
        "plain": re.split(r"[,;]?\s+", row["text"], maxsplit=3),
        "kept": re.split(r"(:)|(\.)|\b", row["text"]),
        "whole": re.compile(r"(?x) [a-z ]* # lower case").fullmatch(row["text"]) is not None,
    }


@pytest.mark.parametrize("fn", [groups, each_match, replacing, splitting])
def test_everyday_patterns_stay_compiled(fn):
    assert agrees(fn, ROWS) == 1


def test_a_row_with_no_match_is_left_to_python():
    assert agrees(lambda row: {"host": HOST.match(row["text"]).group(1)}, ROWS) == 1 / len(ROWS)


def test_a_replacement_of_the_wrong_type_is_left_to_python_though_nothing_matches():
    rows = [{"new": new} for new in ("a", None, 1, date(2020, 1, 1))]
    assert agrees(lambda row: {"text": HOST.sub(row["new"], "b")}, rows) == 0.25


@pytest.mark.parametrize(
    ("pattern", "text"), [(r"(?:a|aa)+b|a", "a" * 90), (r"(?:a|bc)*", "bc" * 100_000)]
)
def test_long_backtracking_and_deep_repeats_are_left_to_python(pattern, text):
    rows = [{"text": "a"}, {"text": text}]
    short, long = compiled_results(lambda row: re.match(pattern, row["text"]).end(), rows)
    assert short == (True, 1)
    assert long[0] is False


def _all_uses(pattern):
    template = r"<\1é\g<0>" if pattern.groups else ""

    def uses(row):
        first, whole = pattern.match(row["text"]), pattern.fullmatch(row["text"])
        return {
            "match": first and [first.end(), *first.groups()],
            "fullmatch": whole and [whole[0], *whole.groups()],
            "sub": pattern.sub(template, row["text"] * 3, 9),
            "all": [(*match.span(), *match.groups()) for match in pattern.finditer(row["text"])],
        }

    return uses


def test_random_patterns():
    chance = random.Random(0)
    for _ in range(15):
        pattern = random_pattern(chance)
        try:
            generating.matcher(pattern, "all")
        except NotImplementedError:
            continue
        rows = [{"text": random_text(chance)} for _ in range(60)]
        assert agrees(_all_uses(pattern), rows) > 0.9, pattern


@pytest.mark.parametrize("flags", [0, re.IGNORECASE, re.ASCII, re.ASCII | re.IGNORECASE])
def test_classes_hold_what_re_matches_among_all_characters(flags):
    everything = "".join(map(chr, [*range(0xD800), *range(0xE000, 0x110000)]))
    for source in [r"\w", r"\d", r"\s", r"[^\Wk]", r"[a-zß\U00010400]", r"ſ", r"İ", r"[\dς]"]:
        pattern = re.compile(source, flags)
        [char], _ = tree.parsed(pattern)
        assert char.chars == classes.of_text("".join(pattern.findall(everything))), source

"""Running a job with the compiled readers and writers, and without them."""

import math
import os

import pytest

from raypipe.io.formats import compiling


def seeds(usual):
    return range(int(os.environ.get("RAYPIPE_FUZZ", usual)))


def both_ways(job):
    """What the job gives with none of them, and with all of them for text of any size."""
    results = []
    for least in (math.inf, 1):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(compiling, "LEAST_BYTES", least)
            patch.setattr(compiling, "LEAST_SURVEYED_BYTES", least)
            patch.setenv("RAYPIPE_COMPILE", "always" if least == 1 else "")
            results.append(job())
    return results


def damaged(rng, line, pieces):
    """The line with a few bytes changed, taken out or put in."""
    for _ in range(rng.randint(1, 2)):
        at = rng.randint(0, len(line))
        line = line[:at] + rng.choice([b"", *pieces]) + line[at + rng.choice([0, 0, 1, 1, 3]) :]
    return line


def some_float(rng):
    size = rng.choice([1, 1, 1000, 10 ** rng.randint(-8, 18)]) * rng.choice([1, 1, -1])
    usual = [rng.random() * size, round(rng.random() * size, rng.randint(0, 4))]
    return rng.choice([*usual, *usual, usual[1] * 3, float(size), 2.0 ** rng.randint(-20, 60)])


def some_integer(rng):
    return rng.choice([1, 1, -1]) * rng.randrange(10 ** rng.choice([1, 2, 6, 8, 9, 16, 18]))


def some_text(rng):
    pieces = ["a", "bc", " ", "x" * 29, "é", "山", "😀", "/", ","] * 3 + list('"\\\n\r\t\x01\x7f')
    return "".join(rng.choices(pieces, k=rng.choice([0, 1, 2, 4, 9])))


NOT_UTF8 = [
    *[b"\xff", b"\x80", b"\xc3", b"\xc0\x80", b"\xe0\x80\x80", b"\xed\xa0\x80", b"\xe5\xb1"],
    *[b"\xf0\x80\x80\x80", b"\xf4\x90\x80\x80", b"\xf0\x9f\x98"],
]

"""Compiled code reads, rounds and writes numbers as Python does."""

# ruff: noqa: UP030, UP031, UP032

import math

import pytest

from tests.support.compiled import agrees
from tests.support.odd_values import floats, ints, number_texts, texts, tried

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("runtime_only")]
FLOATS = floats(5000)
INTS = ints(1000)
EVERYDAY = [x for x in FLOATS if 1e-6 < abs(x) < 1e9]
MIXED = [None, True, False, 7, -2.5, math.nan, math.inf, "3", "x", ""]


def rows(values):
    return [{"x": x, "y": y} for x, y in zip(values, [*values[1:], values[0]])]


def test_float_of_text():
    assert agrees(lambda row: tried(lambda: float(row["x"])), rows(number_texts(20_000))) == 1


def test_int_of_text():
    # Only integers past 64 bits are declined.
    assert agrees(lambda row: tried(lambda: int(row["x"])), rows(number_texts(20_000))) > 0.999


def test_int_in_other_bases():
    def read(row):
        return tried(lambda: int(row["x"], 16)), tried(lambda: int(row["x"], base=2))

    assert agrees(read, rows([*number_texts(5000), "0b11", "-0XfF", "0x", "0b1"])) > 0.9


def test_numbers_of_other_types():
    def converted(row):
        x = row["x"]
        rounded = tried(lambda: round(x)), tried(lambda: round(x, 1)), tried(lambda: math.floor(x))
        return tried(lambda: int(x)), tried(lambda: float(x)), rounded, tried(lambda: math.log(x))

    assert agrees(converted, rows(MIXED)) == 1


def test_rounding_to_places():
    def rounded(row):
        x = row["x"]
        return round(x, 0), round(x, 1), round(x, 2), round(x, ndigits=row["n"])

    assert agrees(rounded, [{"x": x, "n": n % 30} for n, x in enumerate(FLOATS)]) == 1


def test_rounding_to_whole_numbers():
    def rounded(row):
        x = row["x"]
        return round(x), round(x, -1), round(x, -2), int(x), math.floor(x), math.ceil(x)

    assert agrees(rounded, rows(EVERYDAY)) == 1
    assert agrees(rounded, rows(FLOATS)) > 0.8
    assert agrees(rounded, rows(INTS)) > 0.99


def test_functions_of_one_number():
    def computed(row):
        x = row["x"]
        roots = tried(lambda: math.sqrt(x)), tried(lambda: math.exp(x)), math.cbrt(x)
        logs = tried(lambda: (math.log(x), math.log2(x), math.log10(x), math.log(x, row["y"])))
        angles = tried(lambda: (math.sin(x), math.cos(x), math.tanh(x), math.asin(x)))
        tests = math.isnan(x), math.isinf(x), math.isfinite(x), math.isclose(x, row["y"], rel_tol=1)
        return roots, logs, angles, tests, math.radians(x), math.degrees(x), math.erf(x)

    assert agrees(computed, rows(FLOATS)) == 1
    assert agrees(computed, rows(INTS)) == 1


def test_functions_of_several_numbers():
    def computed(row):
        x, y = row["x"], row["y"]
        powers = math.pow(abs(x), 0.5), math.pow(x, 2), math.hypot(x, y), math.fsum([x, y, 0.1])
        others = math.dist((x, 1), [2, y]), math.prod([2, 3, x, y]), x.is_integer()
        return powers, others, math.atan2(x, y), math.fmod(x, y), math.copysign(x, y), math.modf(x)

    assert agrees(computed, rows(EVERYDAY)) > 0.99
    assert agrees(computed, rows(FLOATS)) > 0.5


def test_functions_of_integers():
    def computed(row):
        x = row["x"]
        small = math.lcm(x % 99 - 9, row["y"] % 50), math.comb(x % 40, row["y"] % 30)
        return (
            small,
            x.bit_length(),
            math.gcd(x, row["y"]),
            tried(lambda: math.isqrt(x)),
            math.factorial(x % 21),
        )

    assert agrees(computed, rows([*INTS, 3037000499**2 - 1])) > 0.99


def test_floats_as_text():
    def written(row):
        x = row["x"]
        fixed = f"{x:.2f} {x:.0f} {x:f} {x:,.1f} {x:+010.3f} {x:.1%} {x:*^12.25f}"
        return str(x), fixed, f"{x} {x:12} {x:_} {x:.2e} {x:G}"

    powers = [2.0**power for power in range(-20, 60)]
    beside = [math.nextafter(power, way) for power in powers for way in (0, math.inf)]
    assert agrees(written, rows(FLOATS + powers + beside)) == 1
    assert agrees(lambda row: f"{row['x']:.3}", rows(FLOATS)) > 0.85


def test_integers_as_text():
    def written(row):
        x = row["x"]
        decimal = f"{x} {x:,} {x:05d} {x:<05} {x: d} {x:=+8} {x:é>6} {x:.1f}"
        return str(x), decimal, f"{x:X} {x:#012b}", hex(x), tried(lambda: f"{x:s}")

    assert agrees(written, rows(INTS)) == 1


def test_other_values_as_text():
    def written(row):
        x = row["x"]
        return (
            f"{x} {x!r:>6} {[x, 1]} {(x,)} {(x, 1)}",
            tried(lambda: f"{x:^7}"),
            tried(lambda: f"{x:.2f}"),
        )

    assert agrees(written, rows(MIXED)) == 1
    assert agrees(lambda row: f"{row['x']:5}|{row['x']:é^9.3}", rows(texts(300))) == 1


def test_percent_templates():
    def written(row):
        x = row["x"]
        numbers = tried(lambda: "%d%% %-5d| %+07.2f %g" % (x, x, x, x))
        return "%s" % x, "%5s %-6.2r|" % (x, x), numbers, "%(x)s and %(y)s" % row

    assert agrees(written, rows(MIXED)) == 1
    assert agrees(written, rows(EVERYDAY)) == 1
    assert agrees(lambda row: "%x %#06X" % (row["x"], row["y"]), rows(INTS)) == 1


def test_brace_templates():
    def written(row):
        x, y = row["x"], row["y"]
        named = "{a:>8,.1f} {0}".format(x, a=y), "{x}".format(**row), "{y!s:.3}".format_map(row)
        return "{} {{}} {:.2f}".format(x, y), "{1!r}'\"{0}".format(x, y), named

    assert agrees(written, rows(FLOATS)) == 1


@pytest.mark.parametrize("template", ["{}", "{0}", "{0} {}", "{", "{x:{y}}"])
def test_a_template_that_python_may_refuse_is_left_to_it(template):
    assert agrees(lambda row: tried(lambda: template.format_map(row)), rows([1, 2])) == 0

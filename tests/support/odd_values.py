"""Seeded text and numbers that tell exact code from nearly exact code."""

import math
import random
import struct

ALPHABETS = (
    "ab, ",
    "abcXYZ019 .,-_/'\"\\\t\n",
    "aB \t\n\r\x0b\x0c\x1c\x1e\x1f\x00\x7f",
    "aé,  \x85\xa0\u1680\u2003\u2028\u2029\u3000\u200b。\r\n",
    "абвЖЯё «»,.",
    "ΣΣσςΑβ.'\u0301ʰ a",
    "ßİıŉǅǆǄΐﬁẞȺⱥK aZ",
    "中文字，。 a😀𐐀𐐨",
    "0123456789",
    "12²½٣五９ ",
    "abcdefgh",
    "ABCD Efg",
)
INTS = (0, 1, -1, 5, 15, 25, -25, 999, 1000, -1234567, 2**53 + 1, 2**63 - 1, -(2**63))
FLOATS = (
    *(0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 1.5, 2.5, 2.675, 0.125, 0.285, -0.001, 250.0, 0.1 + 0.2),
    *(1e-4, 9.999e-5, 1e13, 1e15, 1e16, 1e22, 1e23, 2.0**52, 5e-324, 1.7976931348623157e308),
    *(math.inf, -math.inf, math.nan, -math.nan),
)


def texts(count, seed=0):
    """Many are about as long as the 8 and 32 bytes that the runtime takes at once."""
    rng = random.Random(seed)
    sizes = (0, 1, 1, 2, 3, 4, 5, 7, 8, 9, 11, 15, 16, 17, 31, 32, 33, 64, 100)
    return ["".join(rng.choices(rng.choice(ALPHABETS), k=rng.choice(sizes))) for _ in range(count)]


def text_rows(count, seed=0):
    """`s` is a text, `t` mostly a piece of it, and `i` and `j` are indexes in it or near it."""
    rng = random.Random(seed)
    rows = []
    for text, other in zip(texts(count, seed), texts(count, seed + 1)):
        start = rng.randint(0, len(text))
        piece = text[start : start + rng.choice((1, 1, 2, 3))] if rng.random() < 0.8 else other[:2]
        i, j = (rng.randint(-reach, reach) for reach in rng.choices((3, len(text) + 2), k=2))
        rows.append({"s": text, "t": piece, "i": i, "j": j})
    return rows


def ints(count, seed=0):
    rng = random.Random(seed)
    sizes = (2 ** rng.randint(1, 62) for _ in range(count))
    return [*INTS, *(rng.randint(-size, size) for size in sizes)]


def floats(count, seed=0):
    rng = random.Random(seed)
    makers = (
        lambda: rng.randint(-(10**6), 10**6) / 10 ** rng.randint(0, 8),
        lambda: (rng.randint(-(10**4), 10**4) * 10 + 5) / 10 ** rng.randint(0, 5),
        lambda: rng.uniform(-1, 1) * 10 ** rng.randint(-6, 17),
        lambda: rng.uniform(-1, 1),
        lambda: struct.unpack("d", rng.randbytes(8))[0],
    )
    return [*FLOATS, *(rng.choice(makers)() for _ in range(count))]


def number_texts(count, seed=0):
    """Numbers as people write them, and near misses."""
    rng = random.Random(seed)
    parts = (
        *"0123456789+-._eE x\t\x1c\x00\xa0٣９𝟗²",
        "12",
        "000",
        "inf",
        "NaN",
        "Infinity",
        "0x",
        "f",
    )
    jumbled = ["".join(rng.choices(parts, k=rng.randint(0, 5))) for _ in range(count)]
    long = ["1e400", "1e-400", "0e99999999999", "1e-99999999999", "0." + "0" * 30 + "1", "9" * 19]
    ties = ["9007199254740993", "9007199254740995", "9007199254740993.0001", "2.5e-324"]
    return [*jumbled, *long, *ties, *map(str, ints(count // 4) + floats(count // 4))]


def tried(call):
    """What the call gives, or the name of what it raises, so that compiled code must know which."""
    try:
        return call()
    except ValueError:
        return "ValueError"
    except TypeError:
        return "TypeError"
    except IndexError:
        return "IndexError"
    except OverflowError:
        return "OverflowError"
    except ZeroDivisionError:
        return "ZeroDivisionError"

"""Random regular expressions, and text that they often match."""

import re
import warnings

ALPHABET = "aaabbbc  \n1-_.AKéÉя٣\u212aß中😀\x1c"
_CLASSES = [
    *[
        r".",
        r".",
        r"\d",
        r"\w",
        r"\s",
        r"\D",
        r"\W",
        r"\S",
        r"[ab]",
        r"[^a]",
        r"[^\n]",
        r"[a-c]",
        r"[^a-c]",
        r"[\w.]",
        r"[^\W\d]",
        r"[а-я]",
        r"[^é]",
        r"[K-k]",
    ],
    *[r"[\s\S]", r"[^\x00-\x7f]", r"[😀-🙏]", r"[ßa]", r"[^\w\s]"],
]
_ANCHORS = [r"^", r"$", r"\A", r"\Z", r"\b", r"\b", r"\B"]
_COUNTS = ["*", "*", "+", "+", "+", "?", "?", "{2}", "{0,2}", "{1,3}", "{2,}", "{0}"]
_FLAGS = [re.IGNORECASE, re.MULTILINE, re.DOTALL, re.ASCII, re.VERBOSE]


def random_pattern(random):
    while True:
        flags = sum(flag for flag in _FLAGS if random.random() < 0.15)
        try:
            with warnings.catch_warnings(action="error"):
                return re.compile(_options(random, 2), flags)
        except (re.error, Warning):
            continue


def random_text(random):
    letters = random.choice(["ab", "abc ", ALPHABET, ALPHABET])
    return "".join(random.choices(letters, k=random.randrange(9)))


def _options(random, depth):
    return "|".join(_sequence(random, depth) for _ in range(random.choice([1, 1, 1, 2, 2, 3])))


def _sequence(random, depth):
    return "".join(_item(random, depth) for _ in range(random.choice([0, 1, 1, 2, 2, 2, 3, 4])))


def _item(random, depth):
    roll = random.random()
    if roll < 0.1:
        return random.choice(_ANCHORS)
    if roll < 0.13:
        return random.choice([r"\1", r"\2"])
    if roll < 0.4 and depth:
        name = f"?P<g{random.randrange(99)}>"
        kinds = ["", "", "", name, "?:", "?:", "?i:", "?s:", "?=", "?!", "?<=", "?<!", "?>"]
        item = f"({random.choice(kinds)}{_options(random, depth - 1)})"
    elif roll < 0.62:
        item = random.choice(_CLASSES)
    else:
        item = re.escape(random.choice(random.choice(["ab", ALPHABET])))
    if random.random() < 0.45:
        item += random.choice(_COUNTS) + random.choice(["", "", "", "", "", "?", "?", "+"])
    return item

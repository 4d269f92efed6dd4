"""A word-by-word filter of the kind that cleans text for training, in three languages."""

from benchmarks.everyday import tables
from benchmarks.everyday.case import Case

STOP_WORDS = {"the", "of", "and", "to", "that", "и", "в", "не", "на", "что", "的", "了", "是", "在"}


def is_good_document(row):
    words = row["text"].split()
    if len(words) < 50 or len(words) > 100_000:
        return False
    length = with_letters = stop_words = symbols = 0
    for word in words:
        length += len(word)
        if any(character.isalpha() for character in word):
            with_letters += 1
        if word.lower() in STOP_WORDS:
            stop_words += 1
        if word.startswith("#") or word.endswith("..."):
            symbols += 1
    return (
        1.5 <= length / len(words) <= 10
        and with_letters / len(words) >= 0.8
        and symbols / len(words) <= 0.1
        and stop_words >= 2
    )


CASES = [
    Case(f"quality_{make.__name__}", 4, make, "filter", is_good_document)
    for make in (tables.english, tables.russian, tables.chinese)
]

"""Clean text, drop its duplicates, and encode it with a vocabulary that another branch computes.

python examples/text.py [TEXT_FILES]
"""

import re
import sys
import unicodedata
from pathlib import Path

import samples

import raypipe as rp

VOCABULARY_SIZE = 1000


def clean(text):
    return " ".join(re.findall(r"[^\W\d_]+", unicodedata.normalize("NFKC", text).casefold()))


def words(row):
    return [{"word": word} for word in row["text"].split()]


class Encode:
    def __init__(self, vocabulary):  # the other branch's rows, once they are ready
        self.ids = {row["word"]: number for number, row in enumerate(vocabulary, start=1)}

    def __call__(self, text):
        return [self.ids.get(word, 0) for word in text.split()]


def main(source):
    texts = (
        rp.read_text(source)
        .map(clean, inputs=["text"], outputs=["text"])
        .filter(lambda row: len(row["text"].split()) >= 5)
        .distinct("text")
    )
    counts = texts.flat_map(words).group_by("word").aggregate(count=rp.count())
    vocabulary = counts.sort("count", "word", descending=True).limit(VOCABULARY_SIZE)
    encoded = texts.map(rp.capture(Encode, vocabulary=vocabulary), inputs=["text"], outputs=["ids"])
    report = rp.run(
        encoded.write_parquet("out/text/encoded", mode="overwrite", lazy=True),
        vocabulary.write_jsonl("out/text/vocabulary", mode="overwrite", lazy=True),
    )
    print(report)


if __name__ == "__main__":
    main(sys.argv[1:] or samples.python_manual(Path("out/text/input")))

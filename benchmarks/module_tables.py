"""What a large table in a module of the user's adds to each run on warm actors."""

import importlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

import raypipe as rp

TABLES = """
import numpy as np

WORDS = {f"w{i}": i for i in range(1_000_000)}
VECTORS = np.ones((250_000, 100))

def neither(row): return row
def words(row): return {"x": WORDS["w1"]}
def vectors(row): return {"x": VECTORS[0, 0]}
"""


def seconds(fn):
    began = time.perf_counter()
    rp.range(1000).map(fn).count(executor="ray", quiet=True)
    return time.perf_counter() - began


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tables.py").write_text(TABLES)
        sys.path.insert(0, folder)
        tables = importlib.import_module("tables")
        seconds(tables.neither)
        for fn in (tables.neither, tables.words, tables.vectors):
            print(f"{fn.__name__}: {statistics.median(seconds(fn) for _ in range(5)):.2f} s")

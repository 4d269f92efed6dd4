"""What files that are done cost an incremental run: python -m benchmarks.incremental [FILES]

Each round adds 10 files, and times the run beside two listings of the same folder. The exit status
is 1 if the best run takes over 1.5 times the best of raypipe's listings.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from pyarrow import fs as pafs

import raypipe as rp
from raypipe.io.source import Source
from raypipe.support import gc

NEW_FILES, ROUNDS, MOST_RATIO = 10, 5, 1.5


def add_files(folder: Path, numbers: range) -> None:
    for number in numbers:
        (folder / f"events-{number:07}.jsonl").write_text(f'{{"id": {number}}}\n')


def measure(home: Path, done: int) -> dict[str, float]:
    (folder := home / "in").mkdir()
    add_files(folder, range(done))
    rows = rp.read_jsonl(folder)
    rows.write_parquet(home / "out", incremental=True)

    def list_as_a_run_does() -> None:
        source = rows._node.op
        assert isinstance(source, Source)
        with gc.paused():
            source.snapshot(print)

    def run() -> None:
        assert rows.write_parquet(home / "out", incremental=True).rows_written == NEW_FILES

    actions: dict[str, Callable[[], object]] = {
        "pyarrow's listing": lambda: pafs.LocalFileSystem().get_file_info(
            pafs.FileSelector(str(folder))
        ),
        "raypipe's listing": list_as_a_run_does,
        "incremental run": run,
    }
    best = dict.fromkeys(actions, float("inf"))
    for first in range(done, done + ROUNDS * NEW_FILES, NEW_FILES):
        add_files(folder, range(first, first + NEW_FILES))
        for name, action in actions.items():
            began = time.perf_counter()
            action()
            best[name] = min(best[name], time.perf_counter() - began)
    return best


def main(done: int = 100_000) -> bool:
    with tempfile.TemporaryDirectory() as home, rp.options(executor="local", quiet=True):
        best = measure(Path(home), done)
    for name, seconds in best.items():
        print(f"{name:20} {seconds:6.3f} s")
    ratio = best["incremental run"] / best["raypipe's listing"]
    print(f"{done:,} files done and {NEW_FILES} new: {ratio:.2f} times raypipe's listing")
    return ratio <= MOST_RATIO


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:])))

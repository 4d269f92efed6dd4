"""Writes generated rows to files, once, and finds them again."""

import gzip
import hashlib
import inspect
import io
import json
import shutil
import tarfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks import formats, tables

SEED = 7
FEW_FILES = 8


@dataclass(frozen=True)
class Files:
    """An input as it lies on disk."""

    folder: str
    format: str
    paths: list[str]
    rows: int
    schema: pa.Schema


@dataclass(frozen=True)
class Input:
    """The recipe for an input."""

    make: Callable[..., pa.Table]
    format: str
    rows: int
    files: int = FEW_FILES
    options: tuple[tuple[str, float], ...] = ()
    copies: int = 1  # Hard links: a large input for the disk space of a small one.
    scales: bool = True

    def table(self, start: int, stop: int) -> pa.Table:
        rng = np.random.default_rng([SEED, start])
        return self.make(rng, np.arange(start, stop), **dict(self.options))

    def generate(self, cache: Path, scale: float) -> Files:
        scale = scale if self.scales else 1
        rows = max(2 * FEW_FILES, round(self.rows * scale))
        files = min(self.files, max(FEW_FILES, round(self.files * scale)))
        folder = cache / f"{self.make.__name__}-{rows}-{self.format}-{self._fingerprint(files)}"
        if not folder.exists():
            self._write(folder, rows, files)
        paths = sorted(map(str, folder.iterdir()))
        return Files(str(folder), self.format, paths, rows * self.copies, self.table(0, 1).schema)

    def _fingerprint(self, files: int) -> str:
        # With the makers' source in it, an edit to them cannot leave stale files in use.
        sources = [inspect.getsource(module) for module in (tables, inspect.getmodule(self.make))]
        recipe = (SEED, files, self.options, self.copies, sources)
        return hashlib.sha256(repr(recipe).encode()).hexdigest()[:8]

    def _write(self, folder: Path, rows: int, files: int) -> None:
        staging = folder.with_name(folder.name + ".partial")
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(parents=True)
        for index in range(files):
            path = staging / f"0-{index:05}.{self.format}"
            table = self.table(rows * index // files, rows * (index + 1) // files)
            WRITERS[self.format](table, path)
            for copy in range(1, self.copies):
                (staging / f"{copy}-{index:05}.{self.format}").hardlink_to(path)
        staging.rename(folder)


def _json_lines(table: pa.Table) -> bytes:
    encode = msgspec.json.Encoder().encode_lines
    return b"".join(encode(batch.to_pylist()) for batch in table.to_batches(1024))


def _write_odd_lines(table: pa.Table, path: Path) -> None:
    """One line in 200 is as another program writes it: spaced, escaped and in another order."""
    lines = _json_lines(table).splitlines(keepends=True)
    for index in range(199, len(lines), 200):
        lines[index] = json.dumps(dict(reversed(json.loads(lines[index]).items()))).encode() + b"\n"
    path.write_bytes(b"".join(lines))


def _write_shard(table: pa.Table, path: Path) -> None:
    with tarfile.open(path, "w") as shard:
        for index, text in enumerate(table["text"].cast(pa.binary()).to_pylist()):
            member = tarfile.TarInfo(f"{path.stem}-{index}.txt")
            member.size = len(text)
            shard.addfile(member, io.BytesIO(text))


WRITERS: dict[str, Callable[[pa.Table, Path], object]] = {
    "parquet": pq.write_table,
    "csv": pyarrow.csv.write_csv,
    "jsonl": lambda table, path: path.write_bytes(_json_lines(table)),
    "odd.jsonl": _write_odd_lines,
    "jsonl.gz": lambda table, path: path.write_bytes(gzip.compress(_json_lines(table), 3)),
    "txt": lambda table, path: path.write_text("\n".join(table["text"].to_pylist()) + "\n"),
    "jpg": lambda table, path: path.write_bytes(table["bytes"][0].as_py()),
    "tar": _write_shard,
    **formats.WRITERS,
}

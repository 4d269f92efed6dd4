"""Makes outputs.tar.gz. Run it with the first release on PYTHONPATH."""

import contextlib
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import raypipe as rp

ROWS = [{"id": index, "k": key} for index, key in enumerate(["München", "", None, "a b"])]

if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name("outputs.tar.gz")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name in ("parquet", "jsonl", "csv"):
            write = getattr(rp.from_items(ROWS), f"write_{name}")
            write(name, partition_by="k", run_dir="run")
            # An append that ends between moving its parts in and listing them.
            cut_off = mock.patch("raypipe.io.manifest.write", side_effect=KeyboardInterrupt)
            with cut_off, contextlib.suppress(KeyboardInterrupt):
                write(name, "append", partition_by="k", run_dir="run")
        rp.range(0).write_parquet("empty", run_dir="run")
        with tarfile.open(archive, "w:gz") as stored:
            for name in ("parquet", "jsonl", "csv", "empty"):
                stored.add(name)

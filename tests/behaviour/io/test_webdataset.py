"""write_webdataset, against the `webdataset` package."""

import tarfile
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pytest

import raypipe as rp
from tests.support.reading import in_process  # noqa: F401
from tests.support.shards import samples_in


@pytest.mark.slow  # the other library imports PyTorch
@pytest.mark.parametrize("compression", [None, "gzip", "bz2"])
def test_another_library_reads_the_shards(tmp_path, executor, compression):
    pixels = np.arange(12, dtype="u1").reshape(2, 2, 3)
    plain = {"txt": "é", "cls": 7, "meta.json": {"a": [1.5, None]}, "bin": bytes(512)}
    row = plain | {"png": pixels, "npy": pixels, "__url__": "elsewhere", "none": None}
    row |= {"price.txt": Decimal("1.10"), "json": datetime(2024, 1, 31, tzinfo=UTC)}
    keys = ["a", "v1.0/é", "k" * 96, "long/" * 40 + "key"]
    rows = rp.from_items([row | {"__key__": key} for key in keys])
    rows.write_webdataset(tmp_path, rows_per_file=3, compression=compression)
    samples = samples_in(tmp_path, "rgb8")
    assert [sample.pop("__key__") for sample in samples] == keys
    for sample in samples:
        assert sample.pop("png").tolist() == sample.pop("npy").tolist() == pixels.tolist()
        assert sample == plain | {"price.txt": "1.10", "json": "2024-01-31 00:00:00+00:00"}


def test_headers_are_those_that_tarfile_writes(tmp_path):
    rp.from_items([{"__key__": 1, "txt": "abc"}]).write_webdataset(tmp_path)
    member = tarfile.TarInfo("1.txt")
    member.size = 3
    assert next(tmp_path.glob("*.tar")).read_bytes() == member.tobuf() + b"abc".ljust(1536, b"\0")


def test_rows_without_keys_get_their_own(tmp_path):
    for _ in range(2):
        rp.range(50).write_webdataset(tmp_path, "append", rows_per_file=20)
    rows = rp.read_webdataset(tmp_path).collect()
    assert [int(row["id"]) for row in rows] == [*range(50)] * 2
    assert len({row["__key__"] for row in rows}) == 100


@pytest.mark.parametrize("block_rows", [1, None])
def test_a_row_that_would_not_come_back_fails_alone(tmp_path, block_rows):
    keys = ["first", "a.jpg", "../a", "/a", "a/", "", "__meta__/a", "a\0", 1.5]
    bad = [{"__key__": key, "txt": "bad"} for key in keys]
    bad += [{"txt": None}, {"a/b": 1}, {"txt": 1, "TXT": 2}, {"txt": object()}, {"png": 3}]
    rows = [{"__key__": "first", "txt": "good"}, *bad, {"__key__": "last", "txt": "good"}]
    report = rp.from_items(rows).write_webdataset(tmp_path, max_failures=99, block_rows=block_rows)
    assert report.rows_failed == len(bad)
    assert rp.read_webdataset(tmp_path).collect() == [
        {"__key__": key, "txt": b"good"} for key in ("first", "last")
    ]

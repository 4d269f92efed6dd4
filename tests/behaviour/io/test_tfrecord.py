"""TFRecord in both directions, against the `tfrecord` package."""

import uuid
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

import raypipe as rp
from raypipe.io.formats import lines
from raypipe.io.formats.tfrecord import frames
from tests.support.reading import in_process, outcome, saved  # noqa: F401
from tests.support.shards import examples, examples_in

NOON = datetime(2024, 7, 1, 12, 0, 0, 5, ZoneInfo("Europe/Paris"))
ROW = {
    "id": -(2**63),
    "score": 0.5,
    "flag": True,
    "name": "é",
    "data": b"\x00\xff",
    "tokens": [1],
    "words": ["", "a"],
    "price": Decimal("12.30"),
    "at": NOON,
    "day": date(2024, 1, 31),
    "clock": time(5, 6),
    "took": timedelta(days=1, microseconds=5),
    "nested": {"lines": [{"sum": Decimal("1.5"), "at": NOON, "raw": b"\xff"}, None], "x": 0.1},
    "grid": [[1], [], None],
}


def test_every_type_comes_back(tmp_path, executor):
    rows = [ROW, dict.fromkeys(ROW), ROW | {"tokens": [], "name": "", "id": 0}]
    rp.from_items(rows).write_tfrecord(tmp_path / "out", rows_per_file=1)
    assert repr(rp.read_tfrecord(tmp_path / "out").collect()) == repr(rows)


def test_arrays_maps_and_categories_come_back(tmp_path):
    arrays = {"image": np.arange(12, dtype="u1").reshape(2, 2, 3), "vector": np.ones((2, 4), "f2")}
    rp.from_numpy(arrays).write_tfrecord(tmp_path / "a")
    for index, row in enumerate(rp.read_tfrecord(tmp_path / "a").collect()):
        assert repr(row) == repr({name: array[index] for name, array in arrays.items()})
    table = pa.table(
        {
            "map": pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int8())),
            "size": pa.DictionaryArray.from_arrays([1, 0], ["S", "L"], ordered=True),
            "pair": pa.array([[1, 2], None], pa.list_(pa.int16(), 2)),
            "at": pa.array([1, None], pa.timestamp("ns")),
        }
    )
    rp.from_arrow(table).write_tfrecord(tmp_path / "b", partition_by="size")
    assert rp.read_tfrecord(tmp_path / "b").collect() == table.to_pylist()


@pytest.mark.slow  # the other library imports PyTorch
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_another_library_reads_the_shards(tmp_path, compression):
    rows = [{"n": 2, "at": NOON, "grid": np.eye(2, dtype=int)}, {"n": 2.5, "words": ["é", ""]}]
    rp.from_items(rows).write_tfrecord(tmp_path, rows_per_file=1, compression=compression)
    assert examples_in(tmp_path, compression_type=compression) == [
        {
            "n": ("float_list", [2.0]),
            "at": ("bytes_list", [b"2024-07-01 12:00:00.000005+02:00"]),
            "grid": ("int64_list", [1, 0, 0, 1]),
            "grid/shape": ("int64_list", [2, 2]),
        },
        {"n": ("float_list", [2.5]), "words": ("bytes_list", ["é".encode(), b""])},
    ]


@pytest.mark.slow
def test_reading_another_librarys_shards(tmp_path, executor):
    usual = {"id": (-1, "int"), "tags": ([b"a"], "byte"), "x": ([], "float")}
    examples(tmp_path / "a.tfrecord", *[usual] * 3, usual | {"id": (b"?", "byte")})
    examples(
        tmp_path / "train-00001-of-00002", {"tags": ([b"b", b"c"], "byte"), "x": (0.5, "float")}
    )
    saved(tmp_path / "dataset_info.json", "{}")
    result = outcome(rp.read_tfrecord(tmp_path))
    assert result.rows == [
        *[{"id": -1, "tags": [b"a"], "x": None}] * 3,
        {"id": None, "tags": [b"b", b"c"], "x": 0.5},
    ]
    assert result.lines == [4]
    result = outcome(rp.read_tfrecord(tmp_path, schema={"tags": str}).select("tags"))
    assert result.rows == [{"tags": "a"}] * 4
    assert "2 values" in result.failures[0]["message"]
    with pytest.raises(rp.SchemaError, match="Did you mean 'tags'"):
        rp.read_tfrecord(tmp_path, schema={"tag": str}).collect()


def test_what_a_feature_cannot_hold_costs_one_row(tmp_path):
    rows = [{"x": 1e39}, {"x": float("inf")}, {"n": 2**63}, {"v": [1]}, {"v": [2, None]}, {"n": 1}]
    report = rp.from_items(rows).write_tfrecord(tmp_path / "out", max_failures=3)
    assert sorted(f["line"] for f in rp.read_failures(report.run_dir).collect()) == [1, 3, 5]
    assert rp.read_tfrecord(tmp_path / "out").count() == 3


def test_columns_whose_type_shows_late(tmp_path):
    key = uuid.uuid4()
    rows = [{"words": [], "key": key, "never": []}, {"words": ["a"], "key": None, "never": None}]
    rp.from_items(rows).write_tfrecord(tmp_path, rows_per_file=1, block_rows=1)
    assert rp.read_tfrecord(tmp_path).collect() == [rows[0] | {"key": str(key)}, rows[1]]
    with pytest.raises(rp.RowError, match="fraction of a microsecond"):
        rp.from_numpy({"took": np.array([1], "m8[ns]")}).write_tfrecord(tmp_path, "overwrite")


def test_an_append_may_widen_the_types(tmp_path):
    rp.from_items([{"n": 1, "v": np.ones(2)}]).write_tfrecord(tmp_path)
    rp.from_items([{"n": 1.5, "v": np.ones((1, 1)), "s": "a"}]).write_tfrecord(tmp_path, "append")
    rows = rp.read_tfrecord(tmp_path).collect()
    assert [(r["n"], r["v"].shape, r["s"]) for r in rows] == [(1, (2,), None), (1.5, (1, 1), "a")]
    rp.range(0).write_tfrecord(tmp_path, "overwrite")
    assert rp.read_tfrecord(tmp_path).collect() == []


@pytest.mark.parametrize("read_bytes", [5, 1 << 20])
def test_damage(tmp_path, monkeypatch, read_bytes):
    monkeypatch.setattr(frames, "_READ_BYTES", read_bytes)
    monkeypatch.setattr(lines, "MOST_RECORD_BYTES", 1 << 20)
    rp.range(1).write_tfrecord(tmp_path / "out")
    good = next(tmp_path.glob("out/*.tfrecord")).read_bytes()
    bad = [good[:-5] + b"\x01" + good[-4:], frames.framed([b"text"]), frames.framed([b"\x12\x01a"])]
    bad += [frames.framed([bytes(3 << 20)])] * (read_bytes > 5)
    result = outcome(rp.read_tfrecord(saved(tmp_path / "a", good.join([b"", *bad, b""]))))
    assert result.rows == [{"id": 0}] * (len(bad) + 1)
    assert result.lines == [2, 4, 6, 8][: len(bad)]
    for ending, message in [
        (good[:-1], "cut off in record 2"),
        (b"\xff" + good, "length of record 2"),
    ]:
        with pytest.raises(rp.RaypipeError, match=message):
            rp.read_tfrecord(saved(tmp_path / "a", good + ending)).count(max_failures=9)

"""Reading what pandas, pyarrow, Hive and Delta write. Spark itself is in with_spark.py."""

import datetime as dt
import os

import deltalake
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import raypipe as rp
from tests.behaviour.io.test_reading import CSV, JSONL, PARQUET, TEXT, each, every_kind, tar_of
from tests.support.processes import run_script
from tests.support.reading import in_process, logged, saved  # noqa: F401

FOR_EVER, NOW = dt.datetime(9999, 12, 31, 23, 59, 59, 999999), dt.datetime(2024, 1, 31)
EXACT = pd.Timestamp("2024-01-31 00:00:00.000000001")
with_keys = each(PARQUET, JSONL, CSV, TEXT)


def int96(path, **columns):
    pq.write_table(
        pa.table(columns), path, use_deprecated_int96_timestamps=True, store_schema=False
    )
    return rp.read_parquet(path)


def test_int96_times_keep_their_years_and_their_nanoseconds(tmp_path, executor):
    far = [FOR_EVER, dt.datetime(1, 1, 1), None]
    fine = pa.array([EXACT, None, NOW], pa.timestamp("ns"))
    dataset = int96(tmp_path / "a.parquet", far=far, fine=fine, inside=[[{"t": t}] for t in far])
    assert dataset.to_arrow(block_rows=2).to_pydict() == {
        "far": far,
        "fine": [EXACT, None, NOW],
        "inside": [[{"t": t}] for t in far],
    }
    assert dataset.filter(rp.col("far") > NOW).count() == 1


def test_one_int96_column_with_both(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(
        pa.table({"t": [FOR_EVER, NOW]}),
        path,
        use_deprecated_int96_timestamps=True,
        compression="none",
        use_dictionary=False,
    )
    day = (NOW.toordinal() + 1_721_425).to_bytes(4, "little")  # as a Julian day
    path.write_bytes(path.read_bytes().replace(bytes(8) + day, b"\1" + bytes(7) + day))
    assert rp.read_parquet(path).collect() == [{"t": FOR_EVER}, {"t": EXACT}]


def test_a_delta_table_is_refused_however_it_is_named(tmp_path):
    table = tmp_path / "lake" / "t"
    deltalake.write_deltalake(table, pa.table({"id": [1, 2, 3], "k": [0] * 3}), partition_by=["k"])
    deltalake.DeltaTable(table).delete("id = 2")
    ways = [table, table.parent, table / "k=0", table / "*/*.parquet", tmp_path / "*/*/k=0/*"]
    for path in ways:
        with pytest.raises(rp.SourceError, match=r"lake/t is a Delta Lake table.*read_delta"):
            rp.read_parquet(path).collect()
    with pytest.raises(rp.OutputError, match="Delta Lake"):
        rp.range(1).write_parquet(table, mode="append")
    live = deltalake.DeltaTable(table)
    for dataset in (rp.from_arrow(live.to_pyarrow_table()), rp.read_parquet(live.file_uris())):
        assert dataset.collect() == [{"id": 1, "k": 0}, {"id": 3, "k": 0}]


def test_delta_takes_an_output_as_it_is(tmp_path):
    rp.range(3).write_parquet(tmp_path)
    deltalake.convert_to_deltalake(tmp_path)
    assert sorted(deltalake.DeltaTable(tmp_path).to_pyarrow_table()["id"].to_pylist()) == [0, 1, 2]


@pytest.mark.parametrize(
    ("name", "marker", "folder"),
    [
        ("Iceberg", "metadata/00001-a.metadata.json", "data/k=1"),
        ("Iceberg", "metadata/v1.gz.metadata.json", "data"),
        ("Hudi", ".hoodie/hoodie.properties", "k=1"),
        ("Hudi", "2024/01/.hoodie_partition_metadata", "2024/01"),
    ],
)
def test_iceberg_and_hudi_folders_are_refused(tmp_path, name, marker, folder):
    saved(tmp_path / folder / "a.parquet", PARQUET.encode(["one"]))
    saved(tmp_path / "metadata/about.json", "{}")
    assert PARQUET.words(tmp_path) == ["one"]
    saved(tmp_path / marker, "{}")
    for path in (tmp_path, tmp_path / folder, tmp_path / "**/*.parquet"):
        with pytest.raises(rp.SourceError, match=name):
            PARQUET.words(path)


@with_keys
def test_folder_keys_become_typed_columns(tmp_path, kind, executor):
    table = tmp_path / "env=prod" / "table"
    folders = [table / "_day=2024-01-31/ok=false/zip=007", table / "_day=2024-02-01/ok=true/zip=1"]
    files = [saved(f / f"a.{kind.extension}", kind.encode([w])) for f, w in zip(folders, "ab")]
    rows = [
        {"text": "a", "_day": dt.date(2024, 1, 31), "ok": False, "zip": "007"},
        {"text": "b", "_day": dt.date(2024, 2, 1), "ok": True, "zip": "1"},
    ]
    for paths in (table, files, folders, table / "*/*/*/a.*", table / "_day=*"):
        assert repr(kind.reader(paths).collect()) == repr(rows)
    assert kind.reader(table).filter(rp.col("ok")).select("text").collect() == [{"text": "b"}]
    assert kind.reader(files[:1]).collect() == rows[:1]
    assert kind.reader(folders[0], partitions=True).collect() == rows[:1]
    for dataset in (kind.reader(folders[0]), kind.reader(files[:1], partitions=False)):
        assert dataset.collect() == [{"text": "a"}]


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["2024-01-31 00%3A00%3A00", "2024-01-31%2000%3A00%3A00.000000000"], [NOW, NOW]),
        (["False", "True", "__HIVE_DEFAULT_PARTITION__"], [False, True, None]),
        (["2024-01-31", "2024-02-30"], ["2024-01-31", "2024-02-30"]),
        (["1.10", "1.2"], ["1.10", "1.2"]),
        (["M%C3%BCnchen", "München", "a+b"], ["München", "München", "a+b"]),
    ],
)
def test_the_types_of_keys(tmp_path, texts, values):
    for text in texts:
        saved(tmp_path / f"k={text}/a.jsonl", "{}")
    assert repr([row["k"] for row in rp.read_jsonl(tmp_path).collect()]) == repr(values)


def test_a_files_own_column_wins_and_a_key_can_be_declared(tmp_path):
    saved(tmp_path / "k=1/a.jsonl", '{"k": "own"}\n{}\n')
    saved(tmp_path / "k=1/a.csv", "x\na\n")
    assert rp.read_jsonl(tmp_path).select("k").collect() == [{"k": "own"}, {"k": 1}]
    assert rp.read_csv(tmp_path, schema={"k": str}).collect() == [{"x": "a", "k": "1"}]
    with pytest.raises(rp.SchemaError, match="does not fit date"):
        rp.read_csv(tmp_path, schema={"k": dt.date}).collect()


@every_kind
def test_data_that_is_passed_over_is_logged_and_markers_are_not(tmp_path, kind):
    hidden = [tmp_path / f"{name}.{kind.extension}" for name in (".b", "_a", "_temporary/0/c")]
    for path in (*hidden, tmp_path / f"d.{kind.extension}"):
        saved(path, kind.encode(["one"]))
    for name, content in {
        "_SUCCESS": "",
        ".d.crc": "x",
        "_metadata": "x",
        "e_$folder$": "",
    }.items():
        saved(tmp_path / name, content)
    assert kind.words(tmp_path) == ["one"]
    assert logged("files passed over")[0]["paths"] == list(map(str, hidden))
    assert kind.words(tmp_path / "*") == ["one"]
    assert logged("files passed over")[0]["count"] == 3


def test_file_uris(tmp_path):
    folder = tmp_path / "a b#ü"
    rp.range(2).write_jsonl((folder / "out").as_uri())
    saved(tmp_path / "50%25/a.jsonl", "{}\n{}\n")
    assert sorted(os.listdir(tmp_path)) == ["50%25", "a b#ü"]
    spellings = [folder.as_uri(), f"file://{folder}", f"file:{folder}", f"file://localhost{folder}"]
    for uri in (*spellings, f"file://{tmp_path}/50%25", (tmp_path / "50%25").as_uri()):
        assert rp.read_jsonl(uri).count() == 2


@each(JSONL, CSV, TEXT, PARQUET)
@pytest.mark.parametrize("by_rename", [True, False])
def test_an_input_that_is_replaced_is_not_mixed(tmp_path, kind, by_rename, executor):
    old, new = (kind.encode([f"{tag}{i}" for i in range(3000)]) for tag in ("old", "new"))
    path, other = saved(tmp_path / f"a.{kind.extension}", old), saved(tmp_path / "next", new)
    os.utime(other, ns=(0, path.stat().st_mtime_ns))

    def replace(row):
        if row["text"] == "old0":
            os.replace(other, path) if by_rename else path.write_bytes(new + b"\n")
        return row

    with pytest.raises(rp.SourceError, match=f"{path.name} changed during the run"):
        kind.reader(path).map(replace).count(split_bytes=len(old) // 4, workers=1, max_bad_files=9)


MEMORY = """
    import pyarrow as pa
    import raypipe as rp

    for name in ("text", "late", "nested", "prefix", "zeros"):
        assert rp.read_parquet(f"{name}.parquet").count() == 20_000
        rows = rp.read_parquet(f"{name}.parquet").filter(lambda x: True, inputs="x")
        assert rows.count(block_rows=20_000) == 20_000
    print(pa.default_memory_pool().max_memory() >> 20)
"""


def test_a_small_file_of_large_repeats_is_read_in_small_batches(tmp_path):
    values = pa.array(["x" * 20_000, "y" * 20_000])
    texts = pa.DictionaryArray.from_arrays(pa.array([0, 1] * 10_000), values)
    late = pa.DictionaryArray.from_arrays(pa.array([None] * 3000 + [0] * 17_000), values)
    columns = {
        "text": texts,
        "late": late,
        "nested": pa.ListArray.from_arrays(range(20_001), texts),
    }
    for name, column in columns.items():
        pq.write_table(pa.table({"x": column}), tmp_path / f"{name}.parquet", store_schema=False)
    same = pa.chunked_array([pa.array(["x" * 20_000] * 100)] * 200)
    delta = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
    pq.write_table(pa.table({"x": same}), tmp_path / "prefix.parquet", **delta)
    wide = pa.chunked_array([pa.array([bytes(20_000)] * 100, pa.binary(20_000))] * 200)
    pq.write_table(pa.table({"x": wide}), tmp_path / "zeros.parquet")
    assert int(run_script(MEMORY, tmp_path).stdout) < 150  # each is 400 MB when decoded


def test_webdataset_names_are_read_as_its_library_reads_them(tmp_path):
    members = [("__meta__/info.json", b"{}"), ("A.JPG", b"1"), ("A.Seg.PNG", b"2")]
    rows = rp.read_webdataset(saved(tmp_path / "a.tar", tar_of(members))).collect()
    assert rows == [{"__key__": "A", "jpg": b"1", "seg.png": b"2"}]

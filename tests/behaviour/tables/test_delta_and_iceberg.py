"""Tables that deltalake and pyiceberg wrote, and what those make of ours."""

import json
import struct
import uuid
import zlib
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import raypipe as rp
from raypipe.io.storage.files import File
from tests.support import servers, tables
from tests.support.tables import ids

IDS = {"id": pa.int64()}


def numbers(dataset):
    return [row["id"] for row in dataset.collect()]


def commit(delta, *actions):
    """Add a version to a Delta log, for what only Spark can do."""
    name = f"{delta.open().version() + 1:020}.json"
    (delta.path / "_delta_log" / name).write_text("\n".join(map(json.dumps, actions)))


def latest(delta, kind):
    lines = (line for log in sorted(delta.path.glob("_delta_log/*.json")) for line in log.open())
    return [action[kind] for action in map(json.loads, lines) if kind in action][-1]


def delete_by_vector(delta, positions):
    from pyroaring import BitMap64

    bitmap, name = (
        struct.pack("<i", 1681511377) + BitMap64(positions).serialize(),
        delta.path / "v.bin",
    )
    name.write_bytes(
        b"\1" + struct.pack(">i", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    )
    vector = {"storageType": "p", "pathOrInlineDv": name.as_uri(), "offset": 1}
    vector |= {"sizeInBytes": len(bitmap), "cardinality": len(positions)}
    file = latest(delta, "add")
    removal = {"path": file["path"], "dataChange": True, "deletionTimestamp": 1}
    commit(delta, {"remove": removal}, {"add": file | {"deletionVector": vector}})


def delete_by_file(iceberg, columns, content):
    """pyiceberg reads delete files but does not write them, so its parts are put together."""
    from pyiceberg import manifest
    from pyiceberg.table.update.snapshot import _FastAppendFiles
    from pyiceberg.typedef import Record

    class DeletesWriter(manifest.ManifestWriterV2):
        def content(self):
            return manifest.ManifestContent.DELETES

    class AddDeletes(_FastAppendFiles):
        def new_manifest_writer(self, spec):
            output = self.new_manifest_output()
            return DeletesWriter(spec, self.schema(), output, self.snapshot_id, "null")

    table, path = iceberg.open(), iceberg.path / "deletes.pq"
    pq.write_table(pa.table(columns), path)
    facts = {"content": manifest.DataFileContent[content], "file_path": str(path)}
    facts |= {"file_format": manifest.FileFormat.PARQUET, "partition": Record(), "record_count": 1}
    entry = manifest.DataFile.from_args(**facts, file_size_in_bytes=path.stat().st_size)
    entry.spec_id = 0
    operation = table.current_snapshot().summary.operation
    with table.transaction() as change, AddDeletes(operation, change, table.io) as snapshot:
        snapshot.append_data_file(entry)


def compact(lake):
    if isinstance(lake, tables.Delta):
        return lake.open().optimize.compact()
    table = lake.open()
    rows, tasks = table.scan().to_arrow(), list(table.scan().plan_files())
    from pyiceberg.io.pyarrow import _dataframe_to_data_files

    with table.transaction() as change, change.update_snapshot().overwrite() as snapshot:
        for task in tasks:
            snapshot.delete_data_file(task.file)
        snapshot.delete_by_predicate(tasks[0].residual)
        for entry in _dataframe_to_data_files(table.metadata, rows, table.io):
            snapshot.append_data_file(entry)
    # pyiceberg cannot label a snapshot as Spark's compaction does.
    file = Path(table.metadata_location.removeprefix("file://"))
    file.write_text(file.read_text().replace('"operation":"overwrite"', '"operation":"replace"'))


def partitioned(lake, schema, *keys):
    if isinstance(lake, tables.Delta):
        return lake.create(schema, partition_by=list(keys))
    with lake.create(schema).update_spec() as spec:
        for key in keys:
            spec.add_identity(key)


def test_it_reads_one_version_in_the_order_of_its_commits(lake):
    lake.create(IDS)
    for n in range(3):
        lake.append({"id": [2 * n, 2 * n + 1]})
    table = lake.open()
    first = (
        {"version": 1}
        if isinstance(lake, tables.Delta)
        else {"snapshot_id": table.snapshots()[0].snapshot_id}
    )
    assert numbers(lake.read()) == list(range(6)) and numbers(lake.read(**first)) == [0, 1]
    table.delete("id = 2")
    assert sorted(numbers(lake.read())) == [0, 1, 3, 4, 5]
    with pytest.raises(rp.SourceError, match="cannot read"):
        lake.read(**dict.fromkeys(first, 77)).count()


def test_deleted_rows_are_left_out_and_keep_their_places(lake, executor):
    is_delta = isinstance(lake, tables.Delta)
    lake.create(
        IDS, **{"configuration": {"delta.enableDeletionVectors": "true"}} if is_delta else {}
    )
    lake.append({"id": range(10)})
    if is_delta:
        delete_by_vector(lake, [0, 4])
    else:
        [task] = lake.open().scan().plan_files()
        rows = {"file_path": [task.file.file_path] * 2 + ["other"], "pos": [0, 4, 5]}
        delete_by_file(lake, rows, "POSITION_DELETES")
    assert numbers(lake.read()) == ids(lake) == [1, 2, 3, 5, 6, 7, 8, 9]
    assert lake.read().filter(rp.col("id") > 99).count() == 0 and rp.last_report().rows_read == 8
    lake.read().map(lambda row: {"id": 1 / (row["id"] - 5)}).count(max_failures=1)
    assert [row["line"] for row in rp.read_failures(rp.last_report().run_dir).collect()] == [6]
    lake.write(rp.range(2), mode="overwrite")
    assert numbers(lake.read()) == ids(lake) == [0, 1]


def test_equality_deletes_are_refused_by_name(iceberg):
    iceberg.create(IDS)
    iceberg.append({"id": [1]})
    delete_by_file(iceberg, {"id": [1]}, "EQUALITY_DELETES")
    with pytest.raises(rp.SourceError, match=r"shop\.orders.*equality deletes"):
        iceberg.read().count()


def test_iceberg_columns_are_followed_by_id(iceberg):
    from pyiceberg.types import LongType, StringType

    item = pa.struct({"x": pa.int32(), "y": pa.string()})
    schema = {"a": pa.int32(), "b": pa.int32(), "gone": pa.string(), "items": pa.list_(item)}
    schema = pa.schema(schema | {"by": pa.map_(pa.string(), item)})
    row = {
        "a": 1,
        "b": 200,
        "gone": "old",
        "items": [{"x": 1, "y": "y"}, None],
        "by": [("k", {"x": 2})],
    }
    table = iceberg.create(schema)
    table.append(pa.Table.from_pylist([row, row | {"a": 2}], schema))
    pq.write_table(pa.Table.from_pylist([row], schema), iceberg.path / "added.pq")
    table.add_files([str(iceberg.path / "added.pq")])
    for old, new in ("ac", "ba", "cb"):
        table.update_schema().rename_column(old, new).commit()
    table.update_schema().delete_column("gone").update_column("a", LongType()).commit()
    table.update_schema().add_column("gone", StringType()).rename_column("items.x", "z").commit()
    table.update_schema().delete_column("by.value.y").commit()
    now = {
        "b": 1,
        "a": 200,
        "items": [{"z": 1, "y": "y"}, None],
        "by": [("k", {"x": 2})],
        "gone": None,
    }
    assert iceberg.read().collect() == [now, now | {"b": 2}, iceberg.rows()[0]]
    assert iceberg.read().filter(rp.col("b") == 2).select("b").collect() == [{"b": 2}]


@pytest.mark.parametrize("mode", ["name", "id"])
def test_delta_columns_are_followed_by_their_mapping(delta, mode):
    columns = {"a": [1], "b": [200], "key": ["k"], "inner": [{"a": 3}]}
    delta.append(columns, partition_by="key", configuration={"delta.columnMapping.mode": mode})
    metadata = latest(delta, "metaData")
    text = metadata["schemaString"]
    for old, new in ("ac", "ba", "cb", ("key", "part")):
        text = text.replace(f'"name":"{old}"', f'"name":"{new}"')
    commit(delta, {"metaData": metadata | {"schemaString": text, "partitionColumns": ["part"]}})
    expected = [{"b": 1, "a": 200, "part": "k", "inner": {"b": 3}}]
    assert delta.read().filter(rp.col("b") < 5).collect() == delta.rows() == expected
    with pytest.raises(rp.OutputError, match="column mapping"):
        delta.write(delta.read(), mode="append")


def test_a_selective_filter_reads_under_a_twentieth_of_the_bytes(lake, monkeypatch):
    noise = np.random.default_rng(0).random(300_000)
    lake.create({"id": pa.int64(), "x": pa.float64()})
    monkeypatch.setattr("raypipe.io.storage.part_writer.MOST_FILE_BYTES", 1)
    monkeypatch.setattr("raypipe.io.storage.part_writer.ROW_GROUP_BYTES", 1)
    lake.write(
        rp.from_arrow(pa.table({"id": range(len(noise)), "x": noise})),
        block_rows=2500,
        executor="local",
    )
    opened, real = [], File.open
    monkeypatch.setattr(File, "open", lambda file: opened.append(file.size) or real(file))
    chosen = lake.read().filter((rp.col("id") >= 7000) & (rp.col("id") < 10_000))
    assert [row["id"] for row in chosen.collect(executor="local")] == list(range(7000, 10_000))
    assert rp.last_report().rows_read == len(noise)
    assert 0 < sum(opened) < sum(path.stat().st_size for path in lake.path.rglob("*.parquet")) / 20


def test_statistics_that_are_cut_short_hide_no_row(lake):
    moment, text = datetime(2024, 1, 1, 0, 0, 0, 999, UTC), "x" * 80
    columns = {"at": [moment], "text": [text + "y"], "x": [float("nan")], "day": [date.max]}
    lake.create(pa.table(columns).schema)
    lake.append(columns)
    lake.write(rp.from_arrow(pa.table(columns)), mode="append")
    tests = (
        rp.col("at") >= moment,
        rp.col("text") > text,
        rp.col("x") != 1,
        rp.col("day") == date.max,
    )
    assert [lake.read().filter(test).count() for test in tests] == [2] * 4
    own = "at >= '2024-01-01T00:00:00.000999+00:00'"
    scan = (
        lake.open().scan(predicate=own)
        if isinstance(lake, tables.Delta)
        else lake.open().scan(own).to_arrow()
    )
    assert len(pa.table(scan)) == 2


def test_partitions_are_written_and_replaced(lake, executor):
    keys = {"text": "a/b %20=é", "day": date(2024, 2, 29), "ok": True, "n": Decimal("1.50")}
    keys["at"] = datetime(2024, 1, 1, 1, 1, 1, 5, UTC)
    rows = [keys | {"id": 0}, dict.fromkeys(keys) | {"id": 1}, keys | {"ok": False, "id": 2}]
    partitioned(lake, pa.Table.from_pylist(rows).schema, *keys)
    lake.append(pa.Table.from_pylist(rows))
    for first in (10, 20):
        new = [row | {"id": first + row["id"]} for row in rows[:2]]
        lake.write(rp.from_items(new), mode="overwrite_partitions")
    for found in (lake.rows(), lake.read().collect()):
        assert sorted(found, key=lambda row: row["id"]) == [rows[2], *new]
    assert numbers(lake.read().filter(rp.col("ok") & (rp.col("day") == keys["day"]))) == [20]


def test_iceberg_partitions_by_its_transforms(iceberg):
    from pyiceberg import transforms

    start = datetime(1969, 12, 31, 23, tzinfo=UTC)
    rows = [
        {
            "id": n,
            "at": start + timedelta(hours=n),
            "in": {"name": "ab"[n % 2] * 3},
            "price": Decimal("1.50"),
        }
        for n in range(4)
    ]
    with iceberg.create(pa.Table.from_pylist(rows).schema).update_spec() as spec:
        spec.add_field("at", transforms.DayTransform()).add_identity("price")
        spec.add_field("id", transforms.BucketTransform(2))
        spec.add_field("in.name", transforms.TruncateTransform(1), "initial")
    iceberg.append(pa.Table.from_pylist(rows))
    theirs = {task.file.partition for task in iceberg.open().scan().plan_files()}
    iceberg.write(rp.from_items(rows), mode="overwrite_partitions")
    assert {task.file.partition for task in iceberg.open().scan().plan_files()} == theirs
    assert ids(iceberg) == [0, 1, 2, 3]
    assert iceberg.open().scan("id = 3").to_arrow().to_pylist() == rows[3:]
    iceberg.open().update_spec().remove_field("initial").commit()
    with pytest.raises(rp.OutputError, match="before its partitioning changed"):
        iceberg.write(rp.from_items(rows), mode="overwrite_partitions")


def test_iceberg_format_1_takes_its_rarer_types(iceberg):
    row = {"key": uuid.UUID(int=1), "at": time(1), "code": b"ab", "a b": 0.5}
    types = pa.uuid(), pa.time64("us"), pa.binary(2), pa.float32()
    iceberg.create(dict(zip(row, types)), properties={"format-version": "1"})
    iceberg.write(rp.from_items([row]))
    iceberg.write(iceberg.read(), mode="overwrite")
    assert iceberg.read().collect() == iceberg.rows() == [row]


def test_a_null_inside_a_value_fails_its_row_where_the_table_allows_none(lake):
    item = pa.struct([pa.field("x", pa.int32(), nullable=False)])
    lake.create({"id": pa.int64(), "items": pa.list_(item)})
    items = [[{"x": 1}, None], [{"x": None}], None, [{"x": 2**31}], [{"x": 1, "y": 1}]]
    lake.write(
        rp.from_items([{"id": n, "items": one} for n, one in enumerate(items)]), max_failures=3
    )
    assert ids(lake) == [0, 2]


def test_a_new_delta_table_gets_types_that_delta_has(delta):
    columns = {
        "n": pa.array([2**64 - 1] * 3, pa.uint64()),
        "none": pa.nulls(3),
        "key": ["a", "", None],
    }
    columns["at"] = pa.array([0, 1000, 1], pa.timestamp("ns", "Europe/Paris"))
    report = delta.write(rp.from_arrow(pa.table(columns)), partition_by="key", max_failures=2)
    assert delta.rows() == [
        {"n": 2**64 - 1, "none": None, "key": "a", "at": datetime(1970, 1, 1, tzinfo=UTC)}
    ]
    assert len(report.failures) == 2
    with pytest.raises(rp.SchemaError, match="no type for 'wait'"):
        delta.write(rp.from_items([{"wait": timedelta(1), "key": "a"}]), mode="overwrite")


def test_overwriting_delta_replaces_its_columns(delta):
    delta.append({"id": [1]})
    delta.write(
        rp.from_items([{"at": datetime(2024, 1, 1), "x": 1}, {"x": 1.5}]),
        mode="overwrite",
        block_rows=1,
    )
    assert delta.rows() == [{"at": datetime(2024, 1, 1), "x": 1.0}, {"at": None, "x": 1.5}]


def test_what_delta_cannot_take_is_refused(delta, tmp_path):
    with pytest.raises(rp.SourceError, match="no Delta table"):
        delta.read().count()
    delta.append({"id": [1]})
    with pytest.raises(rp.OutputError, match="is no Delta table, and holds"):
        rp.range(1).write_delta(tmp_path)
    with pytest.raises(rp.OutputError, match="is partitioned by"):
        delta.write(rp.range(1), mode="overwrite", partition_by="id")
    delta.open().alter.add_constraint({"positive": "id > 0"})
    with pytest.raises(rp.OutputError, match="check constraint"):
        delta.write(rp.range(1), mode="append")
    assert ids(delta) == [1]


def test_a_commit_that_comes_between_is_kept(lake):
    def append_once(row):
        if row["id"] == 1:
            lake.append({"id": [7]})
        return row

    lake.create(IDS)
    with rp.options(executor="local"):
        lake.write(rp.range(2).map(append_once), mode="append")
        with pytest.raises(rp.OutputError, match="has changed since it was read"):
            lake.write(lake.read().map(append_once), mode="overwrite")
    assert ids(lake) == [0, 1, 7, 7] and lake.leftovers() == []


def test_an_incremental_run_follows_appends_across_compactions(lake, tmp_path):
    def run(**options):
        rows = lake.read().filter(rp.col("id") != 9)
        rows.write_jsonl(tmp_path / "out", incremental=True, **options)
        return sorted(numbers(rp.read_jsonl(tmp_path / "out")))

    lake.create(IDS)
    assert run() == []
    lake.append({"id": [0]})
    assert run() == run() == [0]
    lake.append({"id": [1]})
    compact(lake)
    lake.append({"id": [9]})
    before = set(lake.path.rglob("*.parquet"))
    lake.append({"id": [2]})
    [file] = set(lake.path.rglob("*.parquet")) - before
    file.rename(tmp_path / "away")
    assert run(max_bad_files=1) == [0, 1]
    (tmp_path / "away").rename(file)
    assert run() == run() == [0, 1, 2]
    lake.open().delete("id = 1")
    with pytest.raises(rp.SourceError, match="were deleted or changed"):
        run()


@pytest.mark.slow
def test_tables_on_s3(tmp_path):
    from deltalake import DeltaTable
    from pyiceberg.catalog import load_catalog

    with servers.s3_server() as server:
        bucket, endpoint = servers.Bucket(server), f"http://{server}"
        storage = {
            "access_key_id": "user",
            "secret_access_key": servers.SECRET,
            "region": "us-east-1",
        }
        storage |= {"endpoint": endpoint, "allow_http": "true"}
        plain = f"s3://{bucket.name}/delta"
        rp.range(3).write_delta(bucket.uri("delta"))
        rp.range(1).write_delta(plain, mode="append", storage_options=storage)
        assert numbers(rp.read_delta(plain, storage_options=storage)) == [0, 1, 2, 0]
        assert len(pa.table(DeltaTable(plain, storage_options=storage).scan())) == 4
        own = {f"s3.{key.replace('_', '-')}": value for key, value in storage.items()}
        catalog = load_catalog(
            "s3", uri=f"sqlite:///{tmp_path}/c.db", warehouse=f"s3://{bucket.name}", **own
        )
        catalog.create_namespace("shop")
        table = catalog.create_table("shop.orders", pa.schema(IDS))
        rp.read_delta(bucket.uri("delta")).write_iceberg(table, incremental=True)
        assert (
            numbers(rp.read_iceberg(table))
            == table.scan().to_arrow()["id"].to_pylist()
            == [0, 1, 2, 0]
        )

"""Files that Spark writes, and outputs that it reads. `make spark` runs these, which need Java."""

import datetime as dt
import decimal
import os
import random
import sys

import pyarrow as pa
import pytest
from pyspark.sql import SparkSession

import raypipe as rp
from tests.support.reading import in_process  # noqa: F401


@pytest.fixture(scope="module")
def spark():
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable, LC_ALL="C.UTF-8")
    settings = {"spark.ui.enabled": "false", "spark.sql.session.timeZone": "UTC"}
    session = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
    yield session
    session.stop()


def rows_of(frame):
    return [row.asDict() for row in frame.orderBy("id").collect()]


def test_times_and_partitions_from_spark(spark, tmp_path):
    query = """select timestamp'9999-12-31 23:59:59.999999' until, date'2024-01-31' `_day`,
        timestamp'2024-01-31 12:00:00' at, false ok, 'München a/b+c' city"""
    spark.sql(query).write.partitionBy("_day", "at", "ok", "city").parquet(str(tmp_path / "t"))
    row = {
        "until": dt.datetime.max,
        "_day": dt.date(2024, 1, 31),
        "at": dt.datetime(2024, 1, 31, 12),
        "ok": False,
        "city": "München a/b+c",
    }
    for paths in (tmp_path / "t", spark.read.parquet(str(tmp_path / "t")).inputFiles()):
        assert repr(rp.read_parquet(paths).collect()) == repr([row])


@pytest.mark.parametrize("options", [{}, {"escape": '"'}, {"sep": "\t"}])
def test_csv_from_spark(spark, tmp_path, options):
    rng = random.Random(0)
    letters = ["a", ",", '"', "\\", "\n", "é", " x"]
    rows = [
        {"id": i, "text": "t" + "".join(rng.choices(letters, k=5)) + "t", "k": i % 2}
        for i in range(2000)
    ]
    writer = spark.createDataFrame(rows).write.partitionBy("k")
    writer.csv(str(tmp_path / "t"), header=True, **options)
    found = rp.read_csv(tmp_path / "t").collect(split_bytes=5000)
    assert sorted(found, key=lambda row: row["id"]) == rows


def test_floats_from_spark_with_no_header(spark, tmp_path):
    columns = ["rand(1) a", "double(float(rand(2))) b", "randn(3) * pow(10, id % 30 - 15) c"]
    frame = spark.range(200_000).selectExpr(*columns)
    frame.write.csv(str(tmp_path / "csv"))
    frame.write.parquet(str(tmp_path / "parquet"))
    with pytest.raises(rp.SourceError, match="header="):
        rp.read_csv(tmp_path / "csv").count()
    found = rp.read_csv(tmp_path / "csv", header=["a", "b", "c"]).to_arrow()
    assert found == rp.read_parquet(tmp_path / "parquet").to_arrow()


@pytest.mark.parametrize("name", ["parquet", "jsonl"])
def test_spark_reads_partitions(spark, tmp_path, name):
    keys = ["München", "東京", "a b/c%", "", None]
    rows = [{"id": index, "k": key} for index, key in enumerate(keys)]
    getattr(rp.from_items(rows), f"write_{name}")(tmp_path, partition_by="k")
    found = rows_of(spark.read.format(name.removesuffix("l")).load(str(tmp_path)))
    assert found == [row | {"k": row["k"] or None} for row in rows]


@pytest.mark.parametrize("partition_by", [None, "k"])
def test_spark_reads_an_empty_result(spark, tmp_path, partition_by):
    rows = rp.from_items([{"id": 1, "k": "a"}])
    rows.filter(rp.col("id") > 1).write_parquet(tmp_path / "a", partition_by=partition_by)
    rp.from_items([]).write_parquet(tmp_path / "b", partition_by=partition_by)
    frame = spark.read.parquet(str(tmp_path / "a"))
    assert (frame.count(), frame.dtypes) == (0, [("id", "bigint"), ("k", "string")])
    assert spark.read.parquet(str(tmp_path / "b")).count() == 0
    rows.write_parquet(tmp_path / "a", "append", partition_by=partition_by)
    assert rows_of(spark.read.parquet(str(tmp_path / "a"))) == rows.collect()


def test_spark_sees_a_column_that_an_append_added(spark, tmp_path):
    rp.from_items([{"id": 0, "k": "a"}]).write_parquet(tmp_path, partition_by="k")
    later = rp.from_items([{"id": 1, "k": "b", "note": "new"}])
    later.write_parquet(tmp_path, "append", {"note": str}, "k")
    assert [row["note"] for row in rows_of(spark.read.parquet(str(tmp_path)))] == [None, "new"]


@pytest.mark.parametrize(
    "values",
    [
        pa.array([1], pa.timestamp("ns")),
        pa.array([dt.time(1)]),
        pa.array([None], pa.float16()),
        pa.array([decimal.Decimal(1)], pa.decimal256(39, 0)),
        pa.array([bytes(16)], pa.uuid()),
    ],
    ids=lambda values: str(values.type),
)
def test_the_types_that_spark_refuses(spark, tmp_path, values):
    rp.from_arrow(pa.table({"x": values})).write_parquet(tmp_path)
    with pytest.raises(Exception, match=r"PARQUET_TYPE_ILLEGAL|UNSUPPORTED_TIME|DECIMAL_PRECISION"):
        spark.read.parquet(str(tmp_path)).collect()


def test_nanoseconds_can_be_declared_away(spark, tmp_path):
    table = pa.table({"x": pa.array([10**9], pa.timestamp("ns"))})
    rp.from_arrow(table).write_parquet(tmp_path, schema={"x": "timestamp[us]"})
    assert spark.read.parquet(str(tmp_path)).first()["x"] == dt.datetime(1970, 1, 1, 0, 0, 1)

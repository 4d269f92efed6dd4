"""PySpark in local mode, with Python functions called through Arrow."""

import os
import sys
from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import from_arrow_schema, from_arrow_type

from benchmarks import batches
from benchmarks import operations as op
from benchmarks.engines import Engine
from benchmarks.inputs import Files
from benchmarks.task import CORES, Task

SETTINGS = {
    "spark.driver.memory": "4g",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.shuffle.partitions": str(CORES),
    # The default, 4 MB, makes a task of every 32 small files.
    "spark.sql.files.openCostInBytes": "4096",
}


class Spark(Engine):
    def __init__(self) -> None:
        os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
        builder = SparkSession.builder.master(f"local[{CORES}]")
        self.spark = builder.config(map=dict(SETTINGS)).getOrCreate()

    def run(self, task: Task) -> None:
        writer = self._transform(self._read(task.source, task.operation), task).write
        format = "json" if task.output_format == "jsonl" else task.output_format
        writer.format(format).option("header", True).save(task.output)

    def _transform(self, rows: DataFrame, task: Task) -> DataFrame:
        operation, schema = task.operation, task.output_schema
        match operation:
            case op.MapRows() | op.FlatMap():
                if len(task.source.paths) < CORES:
                    rows = rows.repartition(CORES)
                return _map_partitions(
                    rows,
                    lambda part: (batches.map_batch(operation, b, schema) for b in part),
                    schema,
                )
            case op.AddColumn(_, inputs, output):
                assert schema

                def add(*columns: pa.Array) -> pa.Array:
                    return batches.new_column(operation, columns)

                udf = sql.arrow_udf(add, from_arrow_type(schema.field(output).type))
                return rows.withColumn(output, udf(*inputs))
            case op.Reduce(key, many_keys=many_keys):
                rows = rows.select(*operation.columns)
                if not many_keys:
                    states = pa.schema({key: pa.int64(), "state": pa.binary()})
                    rows = _map_partitions(rows, lambda p: [batches.combine(operation, p)], states)
                return _map_partitions(
                    rows.repartition(CORES, key),
                    lambda part: [batches.finish(operation, part, schema, not many_keys)],
                    schema,
                )
            case op.CountAndMean(key, value):
                return rows.groupBy(key).agg(
                    sql.count("*").alias("n"), sql.avg(value).alias("mean")
                )
            case op.Join(key, small):
                assert task.right
                right = self._read(task.right, operation)
                return rows.join(sql.broadcast(right) if small else right, key)
            case op.Sort(key):
                return rows.sort(key)
            case op.Distinct(columns):
                return rows.select(*columns).distinct()
        return rows

    def _read(self, files: Files, operation: op.Operation) -> DataFrame:
        reader, schema = self.spark.read, from_arrow_schema(files.schema)
        match files.format:
            case "parquet":
                return reader.schema(schema).parquet(files.folder)
            case "csv" if operation == op.Copy(infers_schema=True):
                return reader.csv(files.folder, header=True, inferSchema=True)
            case "csv":
                return reader.csv(files.folder, schema, header=True)
            case "txt":
                return reader.text(files.folder).toDF("text")
            case "jpg":
                return (
                    reader.format("binaryFile").load(files.folder).select("content").toDF("bytes")
                )
        if isinstance(operation, op.MapRows):  # msgspec makes dicts faster than Arrow columns do.
            return reader.text(files.folder).toDF("line")
        return reader.json(files.folder, schema)


def _map_partitions(
    rows: DataFrame,
    function: Callable[[Iterable[pa.RecordBatch]], Iterable[pa.Table]],
    schema: Any,
) -> DataFrame:
    return rows.mapInArrow(
        lambda part: (batch for table in function(part) for batch in table.to_batches()),
        from_arrow_schema(schema),
    )

import sys

import daft
from daft import DataType, col

from benchmarks.functions import Row, enrich, is_large

_, source, output = sys.argv[1:]
rows = daft.read_json(f"{source}/*")
fields = {field.name: field.dtype for field in rows.schema()}
fields |= {"host": DataType.string(), "tag_count": DataType.int64(), "total": DataType.float64()}


@daft.func(return_dtype=DataType.struct(fields))
def enrich_if_large(row: Row) -> Row | None:
    row = enrich(row)
    return row if is_large(row) else None


results = rows.select(enrich_if_large(daft.functions.to_struct(*rows.columns)).alias("row"))
results.where(col("row").not_null()).select(col("row").unnest()).write_parquet(output)

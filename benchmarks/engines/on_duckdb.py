"""The five main jobs in DuckDB's SQL. No Python runs, so this marks what native code can do."""

import duckdb

from benchmarks import operations as op
from benchmarks.engines import Engine
from benchmarks.inputs import Files
from benchmarks.task import CORES, Task

ENRICH = """
SELECT *, regexp_extract(url, '^https://([^/]+)/', 1) AS host,
    len(string_split(tags, ',')) AS tag_count, price * quantity AS total
FROM {rows} WHERE total > 50
"""
ADD_HOST = "SELECT *, split_part(url, '/', 3) AS host FROM {rows}"
SALES = "SELECT {key}, count(*) AS orders, sum(price * quantity) AS revenue FROM {rows} GROUP BY 1"


class DuckDB(Engine):
    def __init__(self) -> None:
        self.database = duckdb.connect(config={"threads": CORES})

    def run(self, task: Task) -> None:
        rows = _read(task.source)
        match task.operation:
            case op.MapRows(skips_failures=skips):
                query = ENRICH.format(rows=rows) + ("AND host != ''" if skips else "")
            case op.AddColumn():
                query = ADD_HOST.format(rows=rows)
            case op.Reduce(key):
                query = SALES.format(key=key, rows=rows)
        self.database.execute(
            f"COPY ({query}) TO $output (FORMAT parquet, PER_THREAD_OUTPUT)",
            {"paths": task.source.paths, "output": task.output},
        )


def _read(files: Files) -> str:
    if files.format == "parquet":
        return "read_parquet($paths)"
    columns = ", ".join(f"'{field.name}': '{field.type}'" for field in files.schema)
    return f"read_json($paths, format = 'newline_delimited', columns = {{{columns}}})"

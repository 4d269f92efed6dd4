"""Sums up a job's output, whatever its order, its split into files and its widths of number."""

import hashlib
from itertools import pairwise
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.formats import READ_BACK

READERS = {
    "parquet": "read_parquet($files, union_by_name = true)",
    "jsonl": "read_json($files, format = 'newline_delimited')",
    "csv": "read_csv($files, header = true)",
}
# Single precision hides the rounding that comes from the order of a sum.
COMMON_TYPES = {"INTEGER": "BIGINT", "UBIGINT": "BIGINT", "DOUBLE": "FLOAT"}


def digest(folder: Path, format: str) -> tuple[int, str]:
    """The count of rows, and a hash of the column names and the rows."""
    with duckdb.connect() as database:
        if format in READ_BACK:
            source, files = "parts", {}
            parts = (pa.Table.from_pylist(READ_BACK[format](path)) for path in _parts(folder))
            database.register(source, pa.concat_tables(parts, promote_options="default"))
        else:
            source, files = READERS[format], {"files": _parts(folder)}
        columns = sorted(database.execute(f"DESCRIBE FROM {source}", files).fetchall())
        values = ", ".join(
            f'"{name}"::{COMMON_TYPES.get(kind, kind)}' for name, kind, *_ in columns
        )
        query = f"SELECT count(*), sum(hash({values})) FROM {source}"
        [(rows, total)] = database.execute(query, files).fetchall()
    summary = repr(([name for name, *_ in columns], rows, total))
    return rows, hashlib.sha256(summary.encode()).hexdigest()[:12]


def is_sorted(folder: Path, key: str) -> bool:
    """Whether each part is in order and no two overlap. Some engines name parts at random."""
    parts = [pq.read_table(path, columns=[key])[key].to_numpy() for path in _parts(folder)]
    spans = sorted((part[0], part[-1]) for part in parts if len(part))
    parts_in_order = all((part[:-1] <= part[1:]).all() for part in parts)
    return parts_in_order and all(left[1] <= right[0] for left, right in pairwise(spans))


def _parts(folder: Path) -> list[str]:
    return [
        str(path)
        for path in sorted(folder.rglob("*"))
        if path.is_file() and not any(name[0] in "._" for name in path.relative_to(folder).parts)
    ]

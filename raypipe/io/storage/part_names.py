"""What an output's parts are called, so that other tools read it whole.

Spark, pyarrow and DuckDB take the schema of the first file by name, and pass over what it lacks.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import pyarrow as pa

from raypipe.data import schema
from raypipe.errors import SchemaError, shortlist
from raypipe.io.column_types import as_declared
from raypipe.io.storage import hive
from raypipe.io.storage.manifest import Manifest
from raypipe.io.storage.parts import Part

if TYPE_CHECKING:
    from raypipe.io.storage.file_sink import FileSink


def _gains_fields(old: pa.DataType, new: pa.DataType) -> bool:
    if pa.types.is_struct(old) and pa.types.is_struct(new):
        before = schema.fields_of(old)
        return any(f.name not in before or _gains_fields(before[f.name], f.type) for f in new)
    inner = range(min(old.num_fields, new.num_fields))
    return any(_gains_fields(old.field(i).type, new.field(i).type) for i in inner)


def refuse_new_columns(
    write: "FileSink", current: Manifest, types: Mapping[str, pa.DataType]
) -> None:
    old = current.types()
    added = {
        name: kind
        for name, kind in types.items()
        if name not in write.types and (name not in old or _gains_fields(old[name], kind))
    }
    if added and write.partition_by:
        raise SchemaError(
            f"This append would add to the columns of {write.folder.shown}: "
            f"{shortlist(map(repr, added))}. Its older parts would lack them, and DuckDB then "
            "needs union_by_name=true. Nothing was written.\n"
            f"  To add them, name them: schema={as_declared(added)}"
        )


def name_parts(
    write: "FileSink",
    job: str,
    parts: list[Part],
    current: Manifest | None,
    types: Mapping[str, pa.DataType],
    empty_part: Callable[[], Part],
) -> dict[str, Part]:
    """The parts by their paths from the output's folder, with any that only hold the schema."""
    generation = len(current.commits) if current else 0
    final = write.stored_schema(types) if write.format.tabular else None
    outdated: set[str] = set()
    if current and current.has_rows and final is not None:
        before = schema.fields_of(write.stored_schema(current.types()))
        if before != schema.fields_of(final):
            outdated = {name[: name.rfind("/") + 1] for name in current.files}
    leading = f"more-{999999 - generation}-"
    named: dict[str, Part] = {}

    def add(part: Part, start: str, note: str = "") -> None:
        order = f"{generation:04}-{len(named):06}"
        named[f"{start}part-{order}-{job}{note}{write.format.extension}"] = part

    led, narrow = set[str](), set[str]()
    for part in parts:
        folder, empty = hive.without_empty_values(part.partition)
        note = ".empty" * bool(empty) + "".join(f"_{level}" for level in empty)
        # Another job's append may have widened the schema after this part was written.
        is_final = final is None or part.schema == final or not part.rows
        (led if is_final else narrow).add(folder)
        add(part, folder + leading * (is_final and bool(outdated)), note)
    for folder in sorted((outdated - led) | narrow):
        add(empty_part(), folder + leading)
    return named

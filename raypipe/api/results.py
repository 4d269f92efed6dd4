"""A dataset's actions: the methods that run it."""

import contextlib
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from raypipe.api import actions, arguments, preview
from raypipe.api.actions import LazyWrite, brief_errors
from raypipe.api.options import settings_for
from raypipe.api.prefetch import prefetched
from raypipe.data import batches, declared
from raypipe.data import block as blocks
from raypipe.data.block import VALUE_ROWS, Block, Gatherer, Row
from raypipe.data.known import OTHERS, maybe_without_nulls
from raypipe.driver.run import Run
from raypipe.driver.settings import PathLike
from raypipe.errors import GraphError, SchemaError, suggest
from raypipe.io.column_types import ColumnTypes, TypeClash, typed_table
from raypipe.io.files import locate
from raypipe.io.format import Format
from raypipe.io.jsonl import JsonlFormat
from raypipe.io.parquet import ParquetFormat
from raypipe.io.sink import Collect, CountRows, Write
from raypipe.monitor import display
from raypipe.operator.options import check_count
from raypipe.plan.node import Dag, Node
from raypipe.support import gc
from raypipe.transforms.routing.blocks import Limit

if TYPE_CHECKING:
    from raypipe.io.custom import Writer

MODES = ("error", "overwrite", "append")
SCHEMA_ROWS = 1000


@dataclass(frozen=True, eq=False, kw_only=True)
class CollectTyped(Collect):
    """Rows for batches or a table, whose types must not depend on which rows arrive."""

    needs_known_columns = True


def _no_rows(started: Run) -> Block:
    """The known columns of a result that is empty."""
    known = started.split_index.delivered
    columns = {name: pa.nulls(0, c.type) for name, c in known.items() if name != OTHERS}
    return Block(columns, Block.empty().origins)


def _rows(started: Run) -> list[Row]:
    made, rows = list(actions.blocks_of(started))[::-1], []
    with gc.paused():
        while made:  # each is let go once it is copied
            for batch in made.pop().batches(VALUE_ROWS):
                rows += batch.own_rows()
    return rows


def _tables(started: Run, made: Iterable[Block]) -> tuple[list[pa.Table], pa.Schema]:
    """Blocks of a run as tables of one schema."""

    def refuse(check: Any, block: Block, column: Any) -> tuple[Any, Block]:
        for value, origin in zip(column, block.origins):
            try:
                check(value)
            except Exception as error:
                raise SchemaError(f"{started.split_index.where(origin)}: {error}") from None
        return None, block

    types, tables = ColumnTypes(), []
    try:
        for block in made:
            tables.append(typed_table(block, refuse)[0])
            types.observe(tables[-1].schema, block)
        schema = pa.schema(types.types) if tables else pa.table(_no_rows(started).columns()).schema
        return [types.conform(table, schema) for table in tables], schema
    except TypeClash as clash:
        raise clash.explained(started.split_index.where) from None


class Results(arguments.HasNode):
    """Every action takes the options that `rp.options` does."""

    __slots__ = ()

    def _deliver(
        self,
        options: dict[str, Any],
        first: int | None = None,
        kind: type[Collect] = Collect,
        **how: Any,
    ) -> Run:
        node = self._node
        if first is not None:
            check_count("The number of rows", first, 0)
            node = Node(Limit(count=first), (node,))
        return actions.new_run(Dag([Node(kind(**how), (node,))]), options)

    @brief_errors
    def collect(self, **options: Any) -> list[Row]:
        """All the rows, in a list."""
        return _rows(self._deliver(options))

    @brief_errors
    def take(self, n: int = 20, **options: Any) -> list[Row]:
        """The first rows. Little more of the input is read than they need."""
        return _rows(self._deliver(options, n))

    @brief_errors
    def show(self, n: int = 20, **options: Any) -> None:
        """Print the first rows as a table."""
        display.print_rows(self.take(n, **options))

    @brief_errors
    def count(self, **options: Any) -> int:
        report = actions.run_to_end(Dag([Node(CountRows(), (self._node,))]), options)
        return report.stages[-1].rows_in

    @brief_errors
    def schema(self, **options: Any) -> pa.Schema:
        """The Arrow schema that the first 1,000 rows would be written with."""
        started = self._deliver(options, SCHEMA_ROWS, CollectTyped, as_python=False)
        return _tables(started, actions.blocks_of(started))[1]

    @brief_errors
    def iter_rows(self, **options: Any) -> Iterator[Row]:
        """The rows, made no faster than they are used."""
        started = self._deliver(options, streams=True)

        def rows() -> Iterator[Row]:
            with contextlib.closing(actions.blocks_of(started)) as made:
                for block in made:
                    for batch in block.batches():
                        yield from batch.own_rows()

        return rows()

    @brief_errors
    def iter_batches(
        self,
        batch_size: int = 256,
        format: str = "numpy",
        drop_last: bool = False,
        prefetch: int = 2,
        **options: Any,
    ) -> Iterator[Any]:
        """Batches of exactly `batch_size` rows, but for the last. `prefetch` are made ahead."""
        check_count("batch_size", batch_size, 1)
        check_count("prefetch", prefetch, 0)
        batches.check_format(format)
        started = self._deliver(
            options, kind=CollectTyped, streams=True, as_python=format != "arrow"
        )

        def convert(block: Block) -> Any:
            if format == "arrow":  # for its error on a value that fits no type
                table = _tables(started, [block])[0][0]
                block = Block(
                    {n: table[n].combine_chunks() for n in table.column_names}, block.origins
                )
            return batches.to_batch(block, format, started.split_index.delivered)

        def made() -> Generator[Any]:
            gatherer = Gatherer(batch_size)
            with contextlib.closing(actions.blocks_of(started)) as arriving:
                for block in arriving:
                    yield from map(convert, gatherer.add(block))
            if not drop_last:
                yield from map(convert, gatherer.drain())

        return prefetched(made(), prefetch) if prefetch else made()

    @brief_errors
    def to_pandas(self, **options: Any) -> Any:
        started = self._deliver(options, kind=CollectTyped)
        everything = blocks.concat(list(actions.blocks_of(started)) or [_no_rows(started)])
        known = started.split_index.delivered
        return batches.to_batch(everything, "pandas", maybe_without_nulls(known, known))

    @brief_errors
    def to_arrow(self, **options: Any) -> pa.Table:
        started = self._deliver(options, kind=CollectTyped, as_python=False)
        tables, schema = _tables(started, actions.blocks_of(started))
        return pa.concat_tables(tables) if tables else schema.empty_table()

    @brief_errors
    def explain(self, **options: Any) -> str:
        """The stages, their pools and the rewrites that fired. Nothing is run."""
        return actions.plan_text(Dag([Node(Collect(), (self._node,))]), options)

    @brief_errors
    def write_parquet(
        self,
        folder: PathLike,
        mode: str = "error",
        *layout: Any,
        compression: str | None = None,
        **options: Any,
    ) -> Any:
        """Write a folder of Parquet parts with one schema. Gives a `Report`, or with `lazy` a sink.

        Next come `schema`, `partition_by`, `rows_per_file`, `lazy`, `filesystem` and `name`.
        """
        return self._write(ParquetFormat(compression=compression), folder, mode, *layout, **options)

    @brief_errors
    def write_jsonl(
        self,
        folder: PathLike,
        mode: str = "error",
        *layout: Any,
        compression: str | None = None,
        nan: str = "keep",
        **options: Any,
    ) -> Any:
        """Write a folder of JSON Lines parts. See `write_parquet`.

        `nan="null"` writes NaN and the infinities as null, since strict parsers refuse them.
        """
        format = JsonlFormat(compression=compression, nan=nan)
        return self._write(format, folder, mode, *layout, **options)

    @brief_errors
    def write_csv(
        self,
        folder: PathLike,
        mode: str = "error",
        *layout: Any,
        compression: str | None = None,
        **options: Any,
    ) -> Any:
        """Write a folder of CSV parts with one header. See `write_parquet`."""
        from raypipe.io.csv import CsvFormat

        return self._write(CsvFormat(compression=compression), folder, mode, *layout, **options)

    @brief_errors
    def write_with(
        self,
        writer: "Writer",
        folder: PathLike,
        mode: str = "error",
        *layout: Any,
        compression: str | None = None,
        **options: Any,
    ) -> Any:
        """Write a folder of parts in a format of your own. See `write_parquet`."""
        from raypipe.io.custom import CustomFormat

        return self._write(
            CustomFormat(writer=writer, compression=compression), folder, mode, *layout, **options
        )

    @brief_errors
    def _write(
        self,
        format: Format,
        folder: PathLike,
        mode: str,
        schema: Mapping[str, Any] | pa.Schema | None = None,
        partition_by: Sequence[str] | str | None = None,
        rows_per_file: int | None = None,
        lazy: bool = False,
        filesystem: Any = None,
        name: str | None = None,
        **options: Any,
    ) -> Any:
        for what, given, known in (
            ("mode", mode, MODES),
            ("compression", format.compression, format.compressions),
        ):
            if given is not None and given not in known:
                raise GraphError(f"There is no {what} {given!r} here. {suggest(given, known)}")
        if rows_per_file is not None:
            check_count("rows_per_file", rows_per_file, 1)
        write = Write(
            format=format,
            folder=locate(folder, filesystem),
            mode=mode,
            types=declared.arrow_fields(schema),
            partition_by=arguments.names(partition_by or (), "partition_by=", may_be_empty=True),
            rows_per_file=rows_per_file,
        )
        if not lazy:
            return actions.run(LazyWrite(arguments.node(write, [self], {"name": name})), **options)
        own = {"name": name, "max_failures": options.pop("max_failures", None)}
        if options:
            settings_for(options)  # which knows a misspelt name from a misplaced one
            raise GraphError(f"A lazy write takes no {next(iter(options))}=. Options go to rp.run.")
        return LazyWrite(arguments.node(write, [self], own))

    def _repr_html_(self) -> str:
        return preview.as_html(self._node, self.take, self.explain)

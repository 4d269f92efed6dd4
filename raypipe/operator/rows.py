"""What the steps that call a function for each row have in common."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from raypipe.data import declared
from raypipe.data.block import VALUE_ROWS, Block, Row
from raypipe.data.columns import exact, has_python_values, types_in
from raypipe.errors import wrong_result
from raypipe.functions.unpacked import Unpacked, unpacked_arguments
from raypipe.operator.context import Calls, Errors, OperatorContext


def with_python_values(block: Block, names: Sequence[str], context: OperatorContext) -> Block:
    """Fail the rows that have a value, in these columns, which Python cannot hold."""
    doubtful = [n for n in names if block.is_columnar and not has_python_values(block.column(n))]
    return context.values(block, doubtful)[1] if doubtful else block


def with_declared_types(
    block: Block, types: Mapping[str, pa.DataType], context: OperatorContext, as_columns: bool
) -> Block:
    """Give columns these types, and fail the rows that do not fit."""
    for name, kind in types.items():
        column = exact(block.column(name))
        if isinstance(column, list) or column.type != kind:
            (values,), block = context.values(block, [name])
            values, block = context.check(declared.fitter(name, kind), block, values)
            column = declared.fitted_array(values, kind)
        if as_columns:
            block = Block(block.columns(), block.origins)
        block = block.with_columns({name: column})
    return block


def row_batches(
    block: Block, unpacked: Unpacked | None, context: OperatorContext
) -> Iterator[Calls]:
    """Cache-sized batches, each with what a row function is given for its rows."""
    if unpacked is None:
        for batch in block.batches():
            arguments, batch = context.values(batch, None)
            yield Calls(batch, arguments)
        return
    if block.is_columnar:
        block = unpacked.ready(with_python_values(block, block.names(), context))
    for batch in block.batches(VALUE_ROWS):
        columns, batch = context.values(batch, unpacked.inputs)
        edited = unpacked.edited(batch, columns)
        yield Calls(batch, [unpacked_arguments(columns, len(batch))], edited)


def check_rows(results: list[Any], block: Block, context: OperatorContext) -> Block:
    """The results as a block, after failing the rows whose result is not a row."""
    if types_in(results) <= {dict}:
        return Block(results, block.origins)
    errors: Errors = {i: not_a_row(r) for i, r in enumerate(results) if not isinstance(r, Mapping)}
    rows: list[Row] = [dict(result) for result in results if isinstance(result, Mapping)]
    return Block(rows, context.reject(block, errors).origins)


def not_a_row(value: Any) -> TypeError:
    return wrong_result(value, "a row (a dict)")

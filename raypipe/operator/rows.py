"""What the steps that call a function for each row have in common."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from raypipe.data.block import VALUE_ROWS, Block, Row
from raypipe.data.columns import has_python_values, types_in
from raypipe.errors import wrong_result
from raypipe.functions.unpacked import Unpacked, unpacked_arguments
from raypipe.operator.context import Calls, Errors, OperatorContext


def with_python_values(block: Block, names: Sequence[str], context: OperatorContext) -> Block:
    """Fail the rows that have a value, in these columns, which Python cannot hold."""
    doubtful = [n for n in names if block.is_columnar and not has_python_values(block.column(n))]
    return context.values(block, doubtful)[1] if doubtful else block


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

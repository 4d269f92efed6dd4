"""Reading a failed row's other columns again, where only some were read for the job."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from raypipe.data import origins as orig
from raypipe.data.block import Block, Chunk, Row, concat
from raypipe.data.known import untyped
from raypipe.data.origins import INDEX_BITS, INDEX_MASK
from raypipe.io.source import InputSplit, Read
from raypipe.operator.context import OperatorContext
from raypipe.plan.stages import Plan, StepSpec

_ANY_COLUMN = "\0any"


def reaching(plan: Plan, step: StepSpec) -> Callable[[str], bool] | None:
    """A test of whether a column of the stage's source would have reached this step, if any may."""
    before: list[StepSpec] = []
    while step.inputs and (step := plan.steps[step.inputs[0]]).inputs:
        before.insert(0, step)

    def reaches(name: str) -> bool:
        return all(name in earlier.op.gives([untyped([name])]) for earlier in before)

    return reaches if reaches(_ANY_COLUMN) else None


class WholeRows:
    """It follows the task through its input, but reads only the batches in which rows fail."""

    def __init__(
        self, source: Read, splits: Sequence[InputSplit], context: OperatorContext
    ) -> None:
        self._source, self._splits, self._context = (
            replace(source, wanted=None, filters=()),
            splits,
            context,
        )
        self._batches: list[tuple[int, int, int]] = []  # the last place, then start and stop
        self._chunks: Iterator[Chunk] = iter(())
        self._chunk, self._first, self._passed = Chunk(0, Block.empty().slice), -1, -1
        self._loaded: tuple[int, Block] = (-1, Block.empty())

    def add_batch(self, block: Block, start: int, stop: int) -> None:
        if len(block):
            self._batches.append((int(block.origins[-1, orig.PLACE]), start, stop))

    def completed(self, row: Row, place: int, reaches: Callable[[str], bool]) -> Row:
        index = bisect_left(self._batches, (place,))
        if place & orig.NO_LINE or index == len(self._batches):
            return row
        try:
            block = self._load(*self._batches[index][1:])
            at = int(block.origins[:, orig.PLACE].searchsorted(place))
            is_there = at < len(block) and block.origins[at, orig.PLACE] == place
            whole: dict[str, Any] = block.slice(at, at + 1).rows()[0] if is_there else {}
        except Exception:  # a column that the job does not use must not end it
            return row
        return {name: value for name, value in whole.items() if name in row or reaches(name)} | row

    def _load(self, start: int, stop: int) -> Block:
        if self._loaded[0] != start:
            if start < self._passed or start >> INDEX_BITS != self._first >> INDEX_BITS:
                self._chunks = self._source.chunks(self._splits[start >> INDEX_BITS], self._context)
                self._chunk, self._first = Chunk(0, self._chunk.load), start & ~INDEX_MASK
            parts, position = [], start
            while position < stop:
                while position >= self._first + self._chunk.count:
                    self._first, self._chunk = self._first + self._chunk.count, next(self._chunks)
                end = min(stop, self._first + self._chunk.count)
                parts.append(self._chunk.load(position - self._first, end - self._first))
                position = end
            self._loaded, self._passed = (start, concat(parts)), stop
        return self._loaded[1]

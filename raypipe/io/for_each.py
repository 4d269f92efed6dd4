"""`for_each`: a sink that only calls a function. Nothing is staged, so nothing is committed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from raypipe.data.block import Block
from raypipe.data.columns import types_in
from raypipe.functions.awaited import Awaited
from raypipe.functions.row_syntax import Gives
from raypipe.io.sink import Sink, WriteJob
from raypipe.operator.context import OperatorContext
from raypipe.operator.operation import Step
from raypipe.operator.rows import row_batches, with_python_values

_NOT_RUN = (GeneratorType, CoroutineType, AsyncGeneratorType)


def _refuse_unless_run(result: Any) -> None:
    if isinstance(result, _NOT_RUN):
        getattr(result, "close", lambda: None)()
        raise TypeError(
            f"the function returned a {type(result).__name__}, which nothing would run. "
            "Use a def with no yield, or an async def"
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class ForEach(Step, Sink):
    """Workers run it as a step, which gives the rows whose call returned, to be counted."""

    kind = "for_each"

    batch_size: int | None = None
    step_name: str | None = None

    def row_takers(self) -> Mapping[str, tuple[int, Gives]]:
        return {} if self.batch_size else {"fn": (0, Gives.VALUE)}

    def needs(self, wanted: frozenset[str] | None, input_index: int = 0) -> frozenset[str] | None:
        use = self.row_uses.get("fn")
        return use and use.columns

    def gather(self) -> tuple[int, float] | None:
        return (self.batch_size, float("inf")) if self.batch_size else None

    @property
    def needs_full_batches(self) -> bool:
        return self.batch_size is not None

    def apply(self, block: Block, context: OperatorContext) -> Iterable[Block]:
        if self.batch_size:
            block = with_python_values(block, block.names(), context)
            return self._by_batch(list(block.batches(self.batch_size)), context)
        return self._by_row(block, context)

    def _by_row(self, block: Block, context: OperatorContext) -> Iterator[Block]:
        unpacked = context.unpacked("fn", block)
        fn = unpacked.fn if unpacked else context.function("fn")
        for calls in row_batches(block, unpacked, context):
            for results, done in context.runs(fn, calls):
                if not types_in(results).isdisjoint(_NOT_RUN):
                    _, done = context.check(_refuse_unless_run, done, results)
                yield done

    def _by_batch(self, batches: list[Block], context: OperatorContext) -> Iterable[Block]:
        fn = context.function("fn")

        def call(batch: Block) -> Block:
            _refuse_unless_run(fn(batch.own_rows()))
            return batch

        async def call_async(batch: Block) -> Block:
            await fn.results([batch.own_rows()], _refuse_unless_run)
            return batch

        return context.isolate(fn.like(call_async) if isinstance(fn, Awaited) else call, batches)

    def destination(self) -> str:
        return self.step_name or f"{self.kind} [{self.label()}]"

    @property
    def records_jobs(self) -> bool:
        return False

    def commit(self, job: WriteJob, messages: Sequence[Any]) -> None:
        pass

    def is_committed(self, job: WriteJob) -> bool:
        return False

    def appending(self) -> Sink:
        return self

"""A dataset's action that calls a function for what it does, and keeps no result."""

from typing import Literal, Unpack, overload

from raypipe.api import actions, arguments, registry
from raypipe.api.actions import LazyWrite
from raypipe.api.options import no_such_option, unknown_options
from raypipe.api.types import ForEachOptions, FunctionOptions, OneArgument
from raypipe.io.for_each import ForEach
from raypipe.monitor.report import Report
from raypipe.operator.options import check_count

_OWN = list(FunctionOptions.__annotations__)


class SideEffects(arguments.HasNode):
    __slots__ = ()

    @overload
    def for_each(
        self,
        fn: OneArgument,
        batch_size: int | None = None,
        *,
        lazy: Literal[False] = False,
        **options: Unpack[ForEachOptions],
    ) -> Report: ...
    @overload
    def for_each(
        self,
        fn: OneArgument,
        batch_size: int | None = None,
        *,
        lazy: Literal[True],
        **options: Unpack[FunctionOptions],
    ) -> LazyWrite: ...
    @registry.write
    @actions.brief_errors
    def for_each(
        self,
        fn: OneArgument,
        batch_size: int | None = None,
        *,
        lazy: bool = False,
        **options: Unpack[ForEachOptions],
    ) -> Report | LazyWrite:
        """Call a function with each row, at least once. A row for which it raises is a failure.

        Args:
            fn: Takes a row, or with `batch_size` a list of rows. Its result is not used.
            batch_size: The most rows in a list. A list that fails is split to find its bad rows.
            lazy: Whether to leave it for `rp.run`, which then takes the run's options.
            **options: Those of a step, as in `rp.Dataset`, and of a run, as in `rp.options`.

        Returns:
            The run's report, or with `lazy` a `LazyWrite`.

        Example:
            >>> rp.range(3).for_each(print, batch_size=2).rows_written
            [{'id': 0}, {'id': 1}]
            [{'id': 2}]
            3
        """
        if batch_size is not None:
            check_count("batch_size", batch_size, 1)
        # As for any write, the budget is the whole run's unless the run comes later.
        own = {k: v for k, v in options.items() if k in _OWN and (lazy or k != "max_failures")}
        for_run = {key: value for key, value in options.items() if key not in own}
        if unknown := unknown_options(for_run):
            raise no_such_option(unknown[0], "for_each", ["batch_size", "lazy", *_OWN])
        sink = ForEach(batch_size=batch_size, step_name=options.get("name"))
        return actions.now_or_later(arguments.node(sink, [self], own, fn=fn), lazy, for_run)

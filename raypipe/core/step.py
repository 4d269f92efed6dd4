"""What a step is, and the row loop as steps see it.

A step says what happens to a block. It calls users' code only through its `Loop`, which catches,
counts, retries and times.
"""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from raypipe.core.block import VALUE_ROWS, Block, Chunk, Row
from raypipe.core.columns import has_python_values, types_in
from raypipe.core.errors import wrong_result
from raypipe.core.functions import Captured
from raypipe.core.known import KnownColumns
from raypipe.core.origins import Hashes, Ints, Origins
from raypipe.core.parcel import Buckets, Parcel
from raypipe.core.row_syntax import Gives
from raypipe.core.row_use import RowUse, analyse
from raypipe.core.unpacked import Unpacked, unpacked_arguments

Errors = dict[int, BaseException]
Arguments = Iterable[Any]  # one for each call


class Members(NamedTuple):
    """The rows of consecutive groups, which are at `indexes` in a block with these `origins`."""

    origins: Origins
    indexes: Ints
    counts: Ints
    # New copies of the rows from one position to another, as the reducer takes them.
    rows: Callable[[int, int], Iterator[Any]]


class Calls(NamedTuple):
    """One call for each row of a block."""

    block: Block  # as a failure shows it
    arguments: Sequence[Arguments]
    edited: Block | None = None  # the rows that go on, if they hold the values that are passed


class Loop(Protocol):
    """One step's view of the worker that runs it."""

    # Whether a source should give columns where it has the choice, as no step needs dicts.
    prefers_columns: bool
    # What is known of the step's input, for a step that `needs_known_columns`.
    known_columns: KnownColumns

    def unpacked(self, role: str, block: Block) -> Unpacked | None:
        """The function in this role, if it can run on this block's columns without dicts."""

    def function(self, role: str) -> Any:
        """The built function that has this role in the step, or None."""

    def has_memory(self, role: str) -> bool:
        """Whether the function in this role may be able to change what it has returned."""

    def runs(self, fn: Callable[..., Any], calls: "Calls") -> Iterator[tuple[list[Any], Block]]:
        """Like `call`, in runs that are cut short where the results grow large."""

    def attempt(
        self, fn: Callable[..., Any], origins: Origins, *arguments: Arguments
    ) -> tuple[list[Any], Errors]:
        """Call `fn` once per row. Gives the results of the calls that returned, and the errors."""

    def call(
        self, fn: Callable[..., Any], block: Block, *arguments: Arguments
    ) -> tuple[list[Any], Block]:
        """Like `attempt`, but errors become failures. Gives the results and the rows left."""

    def check(
        self, fn: Callable[..., Any], block: Block, *arguments: Arguments
    ) -> tuple[list[Any], Block]:
        """Like `call`, for a function of ours, which is neither retried nor timed out."""

    def fold(
        self,
        init: Callable[[Any], Any],
        reduce: Callable[[Any, Any], Any],
        keys: Sequence[Any],
        members: Members,
    ) -> tuple[list[Any], Errors, Errors]:
        """Reduce consecutive groups of rows. Gives a state each, and errors by group and by row."""

    def isolate(self, fn: Callable[[Block], Any], blocks: Sequence[Block]) -> Iterable[Any]:
        """Call `fn` on each block, halving one until the rows that make it raise are set aside."""

    def values(self, block: Block, names: Sequence[str] | None) -> tuple[list[list[Any]], Block]:
        """Copies of these columns as lists, or `[rows]` for None. Unconvertible rows fail."""

    def leave_out(self, count: int) -> None:
        """Count rows that gave nothing, in a step that may also give several rows for one."""

    def leave_unmatched(self, first: Origins, mask: Any) -> None:
        """The same for a join's left rows, from `first` on, which other tasks may also have."""

    def reject(self, block: Block, errors: Errors, weights: Ints | None = None) -> Block:
        """Record failures and give the other rows. A group's weight is its number of rows."""


@contextlib.contextmanager
def failures_kept_on_interrupt(block: Block, loop: Loop) -> Iterator[None]:
    """Around `attempt` on this block: the rows that failed before a Ctrl-C are still recorded."""
    try:
        yield
    except KeyboardInterrupt as interrupt:
        loop.reject(block, vars(interrupt).pop("errors", {}))
        raise


def survivors(count: int, errors: Iterable[int]) -> NDArray[np.bool_]:
    mask = np.ones(count, bool)
    mask[list(errors)] = False
    return mask


@dataclass(frozen=True, eq=False, kw_only=True)
class Operation:
    """Anything that can be a node of the graph."""

    kind: ClassVar[str]
    # Whether each output row comes from one input row, whatever the others hold.
    row_wise: ClassVar[bool] = True
    # Whether its failures need no place among its rows, for a limit to tell if they count.
    ranks_its_failures: ClassVar[bool] = False
    # Whether it wants to be told what is known of its input's columns.
    needs_known_columns: ClassVar[bool] = False
    # Whether its columns' names are settled only when it is known which each input has.
    names_columns_at_run_time: ClassVar[bool] = False
    # Whether the scheduler carries it out, by how it routes blocks. See also `row_limit`.
    is_routing: ClassVar[bool] = False
    # Whether it gives all the rows of its first input, then those of the next.
    concatenates: ClassVar[bool] = False
    # Whether it gives the rows that it takes, in order, and neither drops nor fails one.
    keeps_every_row: ClassVar[bool] = False
    # Whether one row may become several, so that a failed row's source row may be partly written.
    multiplies_rows: ClassVar[bool] = False

    functions: Mapping[str, Captured] = field(default_factory=dict)

    def label(self) -> str:
        """What the step's default name shows in brackets."""
        return ", ".join(fn.name for fn in list(self.functions.values())[:1])

    def arguments(self, role: str) -> int | None:
        """How many positional arguments the function in this role is given."""
        return 1

    def row_takers(self) -> Mapping[str, tuple[int, Gives]]:
        """For each role that is given a row: which argument that is, and what it gives back."""
        return {}

    def methods(self, role: str, built: Any) -> dict[str, Any]:
        """The functions, by role, that a built function provides."""
        return {role: built}

    def named_columns(self, side: int = 0) -> Sequence[str]:
        """Columns that at least one row of this input must have."""
        return ()

    def needs(self, wanted: frozenset[str] | None, side: int = 0) -> frozenset[str] | None:
        """The input columns needed to give the `wanted` output columns. None means all."""
        use = self.row_uses.get("fn")
        return use.needs(wanted) if use and use.shape else None

    def gives(self, inputs: Sequence[KnownColumns]) -> KnownColumns:
        """What is known of its output's columns, from what is known of each input's."""
        if (use := self.row_uses.get("fn")) and use.shape:
            return use.gives(inputs[0])
        return inputs[0] if inputs and not self.makes_columns else {}

    @property
    def makes_columns(self) -> bool:
        """Whether its rows may have columns that only running it shows."""
        use = self.row_uses.get("fn")
        return bool(self.functions) and not (use and use.shape)

    @property
    def draws(self) -> bool:
        """Whether its output depends on its rows' identities."""
        return False

    @property
    def loses_track_of_rows(self) -> bool:
        """Whether its rows' identities may depend on how its input was cut into batches."""
        return False

    def guards(self, side: int) -> bool:
        """Whether a row lost on the way to this input would change other rows."""
        return False

    def can_replay(self, side: int) -> bool:
        """Whether rows that enter this input later add to its output, and change none of it."""
        return self.row_wise

    def may_be_input_column(self, name: str) -> bool:
        """False for a name that it could have given a column by renaming it."""
        return True

    @property
    def row_limit(self) -> int | None:
        """The most rows that it passes on, if it is routing."""
        return None

    @property
    def part_count(self) -> int | None:
        """Into how many even runs it cuts its rows, if it is routing."""
        return None

    @property
    def predicate(self) -> Any:
        """The expression that rows must meet, if all that it does is to filter by one."""
        return None

    def lets_filter_pass(self, columns: Sequence[str]) -> bool:
        """Whether a filter on these columns gives the same rows before it as after it."""
        return False

    def limited_to(self, rows: int) -> "Operation":
        """The step as it may run when no more than its first `rows` rows are used."""
        return self

    def provider(self, role: str) -> tuple[Captured, str]:
        """The function that provides a role, and by which of its methods."""
        return self.functions[role], "__call__"

    @functools.cached_property
    def row_uses(self) -> Mapping[str, RowUse | None]:
        """What each function in `row_takers` does with its row, or None where that is not plain."""
        return {
            role: analyse(*self.provider(role), *use) for role, use in self.row_takers().items()
        }


@dataclass(frozen=True, eq=False, kw_only=True)
class Step(Operation):
    """Turns each block into blocks, with no knowledge of the others."""

    def gather(self) -> tuple[int, float] | None:
        """The rows and bytes to gather for one `apply`, when it needs more than a small batch."""
        return None

    @property
    def needs_full_batches(self) -> bool:
        """Whether what is gathered must also be cut to size, with the rest held for the next."""
        return False

    def apply(self, block: Block, loop: Loop) -> Iterable[Block]:
        raise NotImplementedError


class Sent(NamedTuple):
    """What the driver knows of one side of an exchange."""

    samples: list[tuple[Any, int]]  # of each block, with its number of rows
    names: Sequence[str] = ()  # its columns, whichever rows arrived


class Survey(NamedTuple):
    # From a share of the rows to the bound that they lie below.
    bound: Callable[[float], Any] = lambda share: int(share * 2**32)
    detail: Any = None  # for `receive`


@dataclass(frozen=True, eq=False, kw_only=True)
class Exchange(Operation):
    """A step that needs rows brought together: it sends, is shuffled, and then receives.

    Rows are ordered by a 32-bit bucket, or by value for a sort. The driver cuts that order into
    ranges once it knows how much was sent.
    """

    row_wise: ClassVar[bool] = False

    @property
    def combines(self) -> bool:
        """Whether `send` merges rows, so that its output depends on how its input was batched."""
        return False

    def prepare(self, block: Block, loop: Loop, side: int) -> Iterable[Block]:
        """Work on each small batch, while it is in the cache, before it is gathered to send."""
        yield block.compact()

    def send(self, block: Block, loop: Loop, side: int) -> Iterable[Parcel]:
        """Give rows their buckets. Merging rows must add up their RANK origins."""
        raise NotImplementedError

    def arranged(self, parcel: Parcel) -> Parcel:
        """A parcel that is about to leave, with its rows in the order that suits its readers."""
        return parcel

    def read(
        self, sides: Sequence[Iterable[Block]], loop: Loop, detail: Any, most_rows: float
    ) -> Iterator[Chunk]:
        """Work on one range. Each side gives its blocks in source order, as often as it is asked.

        No more than about `most_rows` rows should be held at once.
        """
        yield self.receive(list(map(list, sides)), loop, detail)

    def receive(self, sides: Sequence[Sequence[Block]], loop: Loop, detail: Any) -> Chunk:
        """Work on rows that are in memory, and include all those of their keys."""
        raise NotImplementedError

    @property
    def is_divisible(self) -> bool:
        """Whether what is sent may be cut into several ranges."""
        return True

    def sample(self, block: Block) -> Any:
        """What `survey` needs to know about a block that is sent."""
        return None

    def survey(self, sides: Sequence[Sent]) -> Survey:
        """Called on the driver, once every side has been sent."""
        return Survey()

    def may_broadcast(self, side: int) -> bool:
        """Whether the other side can be cut anywhere, if each part is given all of this one."""
        return False

    def below(self, parcel: Parcel, bound: Any) -> NDArray[np.bool_]:
        assert parcel.buckets is not None
        mask: NDArray[np.bool_] = parcel.buckets < bound
        return mask


def buckets_of(hashes: Hashes) -> Buckets:
    return (hashes >> np.uint64(32)).astype(np.uint32)


def with_python_values(block: Block, names: Sequence[str], loop: Loop) -> Block:
    """Fail the rows that have a value, in these columns, which Python cannot hold."""
    doubtful = [n for n in names if block.is_columnar and not has_python_values(block.column(n))]
    return loop.values(block, doubtful)[1] if doubtful else block


def row_batches(block: Block, unpacked: Unpacked | None, loop: Loop) -> Iterator[Calls]:
    """Cache-sized batches, each with what a row function is given for its rows."""
    if unpacked is None:
        for batch in block.batches():
            arguments, batch = loop.values(batch, None)
            yield Calls(batch, arguments)
        return
    for batch in unpacked.ready(with_python_values(block, block.names(), loop)).batches(VALUE_ROWS):
        columns, batch = loop.values(batch, unpacked.inputs)
        edited = unpacked.edited(batch, columns)
        yield Calls(batch, [unpacked_arguments(columns, len(batch))], edited)


def check_rows(results: list[Any], block: Block, loop: Loop) -> Block:
    """The results as a block, after failing the rows whose result is not a row."""
    if types_in(results) <= {dict}:
        return Block(results, block.origins)
    errors: Errors = {i: not_a_row(r) for i, r in enumerate(results) if not isinstance(r, Mapping)}
    rows: list[Row] = [dict(result) for result in results if isinstance(result, Mapping)]
    return Block(rows, loop.reject(block, errors).origins)


def not_a_row(value: Any) -> TypeError:
    return wrong_result(value, "a row (a dict)")

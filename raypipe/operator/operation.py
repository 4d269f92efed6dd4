"""What a step is: what it does to a block, and what it declares about itself.

The planner, the driver and the workers know a step only by these declarations. A step calls users'
code only through its `OperatorContext`, which catches, counts, retries and times.
"""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from raypipe.compiler.wanted import Formula, Wanted
from raypipe.data.block import Block
from raypipe.data.known import KnownColumns
from raypipe.functions.analysis import RowUse, analyse
from raypipe.functions.captured import Captured
from raypipe.functions.row_syntax import Gives
from raypipe.operator.context import OperatorContext


@dataclass(frozen=True, eq=False, kw_only=True)
class Operation:
    """Anything that can be a node of the graph: a source, a step, a shuffle or a sink.

    Each default below is the safe one, so a new step overrides only what is true of it.
    """

    kind: ClassVar[str]
    # Whether each output row comes from one input row, whatever the others hold.
    row_wise: ClassVar[bool] = True
    # Whether all its failures count under a later limit, and not only those of the rows taken.
    ranks_its_failures: ClassVar[bool] = False
    # Whether it wants to be told what is known of its input's columns.
    needs_known_columns: ClassVar[bool] = False
    # Whether its output's names depend on its inputs' names, as a join's suffixes do.
    names_columns_at_run_time: ClassVar[bool] = False
    # Whether the scheduler carries it out, by how it routes blocks. See also `row_limit`.
    is_routing: ClassVar[bool] = False
    # Whether it gives all the rows of its first input, then those of the next.
    concatenates: ClassVar[bool] = False
    # Whether it gives the rows that it takes, in order, and neither drops nor fails one.
    keeps_every_row: ClassVar[bool] = False
    # Whether one row may become several, so that a failed row's source row may be partly written.
    multiplies_rows: ClassVar[bool] = False
    # Whether its rows come with the salts that an earlier run gave them.
    has_own_salts: ClassVar[bool] = False
    # Whether the only containers in its rows are plain dicts and lists, which are quick to copy.
    gives_json: ClassVar[bool] = False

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

    @property
    def compiles(self) -> Sequence[Wanted]:
        """The kernels that it asks for."""
        return ()

    @property
    def formulas(self) -> Mapping[str, Formula]:
        """By role, what it asks kernels for that is no function of the user's."""
        return {}

    def methods(self, role: str, built: Any) -> dict[str, Any]:
        """The functions, by role, that a built function provides."""
        return {role: built}

    def named_columns(self, input_index: int = 0) -> Sequence[str]:
        """Columns that at least one row of this input must have."""
        return ()

    def needs(self, wanted: frozenset[str] | None, input_index: int = 0) -> frozenset[str] | None:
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
    def has_classes(self) -> bool:
        """Whether a worker builds an instance for it, and so may have one to close."""
        return any(function.is_class for function in self.functions.values())

    @property
    def draws(self) -> bool:
        """Whether it draws at random from each row's origin, as `sample` and `shuffle` do."""
        return False

    @property
    def loses_track_of_rows(self) -> bool:
        """Whether its rows' origins may depend on how its input was cut into batches."""
        return False

    @property
    def only_drops_rows(self) -> bool:
        """Whether it only leaves rows out, so that the report can count those from the rest."""
        return False

    def guards(self, input_index: int) -> bool:
        """Whether a row lost on the way to this input would change other rows."""
        return False

    def can_replay(self, input_index: int) -> bool:
        """Whether rows that enter this input later add to its output, and change none of it."""
        return self.row_wise

    def may_be_input_column(self, name: str) -> bool:
        """False for a name that it could have given a column by renaming it."""
        return True

    @property
    def row_limit(self) -> int | None:
        """For a limit, the most rows that it passes on."""
        return None

    @property
    def part_count(self) -> int | None:
        """For a repartition, the number of parts."""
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

    def apply(self, block: Block, context: OperatorContext) -> Iterable[Block]:
        raise NotImplementedError

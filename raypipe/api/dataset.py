"""`Dataset`: lazy, immutable rows, and the steps that make one from another."""

import inspect
import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

from raypipe.api import arguments
from raypipe.api.actions import brief_errors
from raypipe.api.arguments import column_arguments, names
from raypipe.api.results import Results
from raypipe.data import batches
from raypipe.errors import GraphError, suggest
from raypipe.functions.captured import Captured, capture
from raypipe.io.memory import Materialize, Materialized
from raypipe.operator.operation import Operation
from raypipe.operator.options import check_count
from raypipe.transforms.keyed import group_by_reducer, join
from raypipe.transforms.keyed.aggregate import AggregateByKey
from raypipe.transforms.keyed.aggregates import Aggregate
from raypipe.transforms.keyed.distinct import Distinct
from raypipe.transforms.keyed.map_groups import MapGroups
from raypipe.transforms.keyed.sort import Sort
from raypipe.transforms.routing import blocks, sampling
from raypipe.transforms.rows import projection
from raypipe.transforms.rows.expressions import Expression, lit
from raypipe.transforms.rows.filter import Filter, Where
from raypipe.transforms.rows.flat_map import FlatMap
from raypipe.transforms.rows.map import Map
from raypipe.transforms.rows.map_batches import MapBatches
from raypipe.transforms.rows.with_column import WithColumn

Names = Sequence[str] | str


def _seed(seed: int | None) -> int:
    if isinstance(seed, bool) or seed is None or not hasattr(seed, "__index__"):
        raise GraphError(
            "seed= is required, as a whole number, so that a retry gives the same rows."
        )
    return int(seed)


class Dataset(Results):
    """Rows that have yet to be computed. Steps take `name=` and `max_failures=`.

    A step with a function also takes `workers`, `cpus`, `gpus`, `memory`, `retries`, `retry_on`,
    `timeout`, `concurrency`, `path_column` and `version`.
    """

    __slots__ = ()

    def __repr__(self) -> str:
        return f"<raypipe.Dataset {self._node.name or self._node.default_name}>"

    def _then(self, op: Operation, options: Mapping[str, Any], **functions: Any) -> "Dataset":
        return Dataset(arguments.node(op, [self], options, **functions))

    def map(
        self, fn: Any, inputs: Names | None = None, outputs: Any = None, **options: Any
    ) -> "Dataset":
        """Turn each row into another, or with `inputs` and `outputs`, some columns into others.

        A list of functions runs in order. With `outputs`, each takes what the one before gave.
        """
        if not isinstance(fn, list | tuple):
            return self._then(Map(**column_arguments(inputs, outputs)), options, fn=fn)
        if not fn:
            raise GraphError("map takes at least one function.")
        dataset, name = self, options.get("name")
        awaited = [arguments.is_awaited(capture(one)) for one in fn]
        for index, one in enumerate(fn):
            own = {**options, "name": name and f"{name} [{capture(one).name}]"}
            if any(awaited) and not awaited[index]:
                own.pop("concurrency", None)
            if index and outputs is not None:
                inputs = list(outputs) if isinstance(outputs, Mapping) else outputs
            is_last = index == len(fn) - 1
            given = list(outputs) if isinstance(outputs, Mapping) and not is_last else outputs
            dataset = dataset.map(one, inputs, given, **own)
        return dataset

    def filter(self, fn: Any, inputs: Names | None = None, **options: Any) -> "Dataset":
        """Keep the rows for which a function or an expression is true."""
        if isinstance(fn, Expression):
            if inputs is not None:
                raise GraphError("filter would ignore inputs=: an expression names its columns.")
            return self._then(Where(condition=fn), options)
        if inspect.isasyncgenfunction(capture(fn).target):
            raise GraphError("filter needs a truth value for each row, and this is a generator.")
        return self._then(Filter(**column_arguments(inputs, None, False)), options, fn=fn)

    def flat_map(self, fn: Any, **options: Any) -> "Dataset":
        """Turn each row into a list or generator of rows."""
        return self._then(FlatMap(), options, fn=fn)

    def map_batches(
        self,
        fn: Any,
        format: str = "numpy",
        batch_size: int | None = None,
        inputs: Names | None = None,
        outputs: Any = None,
        **options: Any,
    ) -> "Dataset":
        """Call a function on up to `batch_size` rows. A failing batch is split to find bad rows."""
        batches.check_format(format)
        if batch_size is not None:
            check_count("batch_size", batch_size, 1)
        step = MapBatches(format=format, batch_size=batch_size, **column_arguments(inputs, outputs))
        return self._then(step, options, fn=fn)

    def with_column(self, name: str, expr: Any, /, **options: Any) -> "Dataset":
        """Add or replace a column with the value of an expression, such as `rp.col("a") * 2`."""
        if callable(expr):
            raise GraphError(
                "with_column takes an expression. For a function, use map(fn, inputs=, outputs=)."
            )
        return self._then(
            WithColumn(column=names(name, "with_column")[0], value=lit(expr)), options
        )

    def select(self, *columns: Names, **options: Any) -> "Dataset":
        return self._then(projection.Select(names=names(columns, "select")), options)

    def drop(self, *columns: Names, **options: Any) -> "Dataset":
        return self._then(projection.Drop(names=names(columns, "drop")), options)

    def rename(self, mapping: Mapping[str, str], **options: Any) -> "Dataset":
        if not isinstance(mapping, Mapping):
            raise GraphError(f"rename takes a dict from old names to new, not {mapping!r:.80}.")
        old, new = names(list(mapping), "rename"), names(list(mapping.values()), "rename")
        return self._then(projection.Rename(names=old, new_names=new), options)

    def group_by_reducer(self, key: Any, reducer: Any, **options: Any) -> "Dataset":
        """Fold each key's rows into one. `key` is a column, a list of columns or a function."""
        target = reducer.target if isinstance(reducer, Captured) else reducer
        if not all(getattr(target, method, None) for method in ("init", "reduce")):
            raise GraphError("The reducer must be an rp.Reducer, or a class with init and reduce.")
        functions = {"reducer": reducer}
        if isinstance(reducer, group_by_reducer.Reducer):
            functions = {role: fn for role, fn in vars(reducer).items() if fn is not None}
        if callable(key) or isinstance(key, Captured):
            functions["key"], key = key, group_by_reducer.KEY
        step = group_by_reducer.GroupByReducer(
            keys=names(key, "group_by_reducer"),
            merges=inspect.getattr_static(target, "merge", None) is not None,
            tuple_key=not isinstance(key, str),
        )
        return self._then(step, options, **functions)

    def group_by(self, *keys: Names) -> "Grouped":
        return Grouped(self, names(keys, "group_by"))

    def aggregate(self, /, **aggregates: Any) -> "Dataset":
        """One row of aggregates over all the rows."""
        return Grouped(self, ()).aggregate(**aggregates)

    def join(self, other: "Dataset", on: Names, how: str = "inner", **options: Any) -> "Dataset":
        """Match rows by key. Null keys match nothing, and clashing columns get `_right`."""
        if how not in join.HOWS:
            raise GraphError(f"There is no join {how!r}. {suggest(how, join.HOWS)}")
        return Dataset(
            arguments.node(join.Join(keys=names(on, "on="), how=how), [self, other], options)
        )

    def distinct(self, *keys: Names, **options: Any) -> "Dataset":
        """Keep the first row of each key, or with no key, of each set of equal rows."""
        return self._then(Distinct(keys=names(keys, "distinct", may_be_empty=True)), options)

    def sort(
        self, *keys: Names, descending: bool | Sequence[bool] = False, **options: Any
    ) -> "Dataset":
        """A stable sort, with nulls last. `descending` is one value, or one for each key."""
        columns = names(keys, "sort")
        ways = tuple(
            descending if isinstance(descending, Sequence) else [descending] * len(columns)
        )
        if len(ways) != len(columns):
            raise GraphError(f"descending= has {len(ways)} values for {len(columns)} keys.")
        return self._then(Sort(keys=columns, descending=ways), options)

    def shuffle(self, seed: int | None = None, **options: Any) -> "Dataset":
        return self._then(sampling.Shuffle(seed=_seed(seed)), options)

    def repartition(self, n: int, **options: Any) -> "Dataset":
        """Cut the rows, still in order, into `n` even runs. A writer makes a file of each."""
        check_count("repartition", n, 1)
        return self._then(blocks.Repartition(count=n), options)

    def union(self, *others: "Dataset", **options: Any) -> "Dataset":
        """These rows, then each of the others'."""
        is_plain_union = isinstance(self._node.op, blocks.Union) and not self._node.name
        firsts = list(map(Dataset, self._node.inputs)) if is_plain_union else [self]
        return Dataset(arguments.node(blocks.Union(), [*firsts, *others], options))

    def limit(self, n: int, **options: Any) -> "Dataset":
        check_count("limit", n, 0)
        return self._then(blocks.Limit(count=n), options)

    def sample(
        self, share: float, seed: int | None = None, by: Names = (), **options: Any
    ) -> "Dataset":
        """Keep each row, or with `by` each key's rows, with this probability.

        A row's draw goes by its file's name and its line there. `split` is alike.
        """
        if not isinstance(share, int | float) or not 0 <= share <= 1:
            raise GraphError(f"sample takes a share from 0 to 1, not {share!r}.")
        return self._then(sampling.Sample(high=share, **self._drawing(seed, by)), options)

    def _drawing(self, seed: int | None, by: Names) -> dict[str, Any]:
        keys = names(by, "by=", may_be_empty=True)
        return {"seed": _seed(seed), "by": keys}

    def split(
        self, shares: Sequence[float], seed: int | None = None, by: Names = (), **options: Any
    ) -> list["Dataset"]:
        """Put each row, or with `by` each key's rows, in exactly one of several datasets."""
        is_list = hasattr(shares, "__len__")
        if not is_list or min(shares, default=-1) < 0 or not math.isclose(sum(shares), 1):
            raise GraphError(f"split takes shares that add up to 1, not {shares!r}.")
        drawing, cuts = self._drawing(seed, by), [0.0, *accumulate(shares[:-1]), 1.0]
        return [
            self._then(sampling.Split(low=low, high=high, **drawing), options)
            for low, high in pairwise(cuts)
        ]

    @brief_errors
    def materialize(self, **options: Any) -> "Dataset":
        """Compute the rows now and hold them, in Ray's object store or in this process."""
        started = self._deliver(options, kind=Materialize, as_python=False)
        held = [(h.handle, h.output.rows, h.output.size) for h, _ in started.results(fetch=False)]
        splits, columns = started.split_index.lasting_splits(), started.split_index.delivered
        return Dataset(arguments.node(Materialized(held=held, splits=splits, data=columns)))


class Grouped:
    """A dataset and its keys, from `group_by`."""

    def __init__(self, dataset: Dataset, keys: tuple[str, ...]) -> None:
        self._dataset, self._keys = dataset, keys

    def aggregate(self, /, **aggregates: Any) -> Dataset:
        """A row for each key, with a column for each aggregate, as in `n=rp.count()`."""
        options: dict[str, Any] = {
            option: aggregates.pop(option)
            for option in ("name", "max_failures")
            if option in aggregates and not isinstance(aggregates[option], Aggregate)
        }
        if not aggregates or not all(isinstance(a, Aggregate) for a in aggregates.values()):
            raise GraphError(
                'aggregate takes named aggregates, as in n=rp.count(), m=rp.mean("x").'
            )
        names([*self._keys, *aggregates], "aggregate")
        return self._dataset._then(AggregateByKey(keys=self._keys, aggregates=aggregates), options)

    def map_groups(self, fn: Any, format: str = "pandas", **options: Any) -> Dataset:
        """Call a function on each whole group. It gives a batch, or one row."""
        batches.check_format(format)
        return self._dataset._then(MapGroups(keys=self._keys, format=format), options, fn=fn)

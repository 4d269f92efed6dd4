"""A case as a tuned loop in plain Python, which skips the rows that raise."""

from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import Any

import pyarrow as pa

from benchmarks.everyday.case import Case
from benchmarks.functions import Row

States = dict[Any, Any]


def results(case: Case, rows: Iterable[Row]) -> Iterator[Row]:
    if case.step == "group_by_reducer":
        return finish(case, [fold(case, rows)])
    return {"map": _map, "filter": _filter, "flat_map": _flat_map}[case.step](case.function, rows)


def output_schema(case: Case) -> pa.Schema:
    return pa.Table.from_pylist(list(results(case, case.table().to_pylist()))).schema


def fold(case: Case, rows: Iterable[Row]) -> States:
    reducer = case.function()
    key_of = case.key if callable(case.key) else itemgetter(case.key)
    states: States = {}
    init, reduce, state_of = reducer.init, reducer.reduce, states.get
    for row in rows:
        try:
            key = key_of(row)
            state = state_of(key)
            states[key] = reduce(init(key) if state is None else state, row)
        except Exception:
            continue
    return states


def finish(case: Case, folded: list[States]) -> Iterator[Row]:
    reducer, (merged, *others) = case.function(), folded
    for states in others:
        for key, state in states.items():
            merged[key] = reducer.merge(merged[key], state) if key in merged else state
    name = "key" if callable(case.key) else case.key
    return ({name: key, **reducer.finalize(state)} for key, state in merged.items())


def _map(function: Any, rows: Iterable[Row]) -> Iterator[Row]:
    for row in rows:
        try:
            yield function(row)
        except Exception:
            continue


def _filter(function: Any, rows: Iterable[Row]) -> Iterator[Row]:
    for row in rows:
        try:
            if function(row):
                yield row
        except Exception:
            continue


def _flat_map(function: Any, rows: Iterable[Row]) -> Iterator[Row]:
    for row in rows:
        try:
            yield from list(function(row))
        except Exception:
            continue

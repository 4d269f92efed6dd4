"""Failures become JSON, with their paths and lines, and are counted in groups."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from raypipe.data import buffers
from raypipe.data import columns as cols
from raypipe.data import origins as orig
from raypipe.data.origins import Ints, Origins
from raypipe.driver.recovery.failed_sources import Located
from raypipe.driver.scheduling.split_index import SplitIndex
from raypipe.failures.records import Failure, FailureBatch, FailureGroup
from raypipe.plan.stages import Plan

MOST_EXAMPLES = 5
MOST_PATHS = 1000
_MOST_COUNTED_PATHS = 20_000

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Failure).decode

_Example = tuple[int, bytes]  # a failure's place, and its line of JSON
Kind = tuple[str, str, str]  # a step's name, an error's type, and where it was raised


def _as_text(numbers: Ints) -> pa.Array:
    return buffers.from_indexes(numbers).cast(pa.string()).cast(pa.binary())


def _joined(heads: list[bytes], which: Ints, numbers: Ints, details: pa.Array) -> Any:
    """Each failure's JSON, from its head, its `numbers` from `_lines_of` and its detail."""
    import pyarrow.compute as pc

    null, feed, nothing, opening, comma, closing = cols.exact(
        [b"null", b"\n", b"", b',"lines":[', b",", b"]"]
    )
    own, firsts, lasts = numbers
    line = pc.if_else(cols.exact((own > 0).tolist()), _as_text(own), null)
    if firsts.any():
        ends = line, opening, _as_text(firsts), comma, _as_text(lasts), closing
        ranges = pc.binary_join_element_wise(*ends, nothing)
        line = pc.if_else(cols.exact((firsts > 0).tolist()), ranges, line)
    parts = cols.take(cols.exact(heads), which), line, pc.binary_replace_slice(details, 0, 1, b",")
    return pc.binary_join_element_wise(*parts, feed, nothing)


def places_of(batch: FailureBatch) -> Ints:
    return batch.origins[:, orig.PLACE] & ~orig.NO_LINE


@dataclass
class _GroupSoFar:
    """One group so far."""

    group: FailureGroup
    # A failure counts against the file that has its line, and not against one it was joined with.
    blamed: Counter[str] = field(default_factory=Counter)
    involved: dict[str, None] = field(default_factory=dict)
    firsts: list[_Example] = field(default_factory=list)
    first_in: dict[str, _Example] = field(default_factory=dict)  # by file

    def add(
        self, batch: FailureBatch, lines: pa.Array, paths: list[list[str]], which: Ints
    ) -> None:
        group, places = self.group, places_of(batch)
        group.count += len(lines)
        group.rows += int(batch.weights.sum())
        group.columns += [name for name in batch.columns if name not in group.columns]
        if batch.node not in group.nodes and len(group.nodes) < MOST_PATHS:
            group.nodes.append(batch.node)

        def example(index: int) -> _Example:
            return int(places[index]), lines[index].as_py()

        order = np.argsort(places, kind="stable")
        if len(self.firsts) < MOST_EXAMPLES or places[order[0]] < self.firsts[-1][0]:
            both = [*self.firsts, *map(example, order[:MOST_EXAMPLES].tolist())]
            self.firsts = sorted(both, key=lambda first: first[0])[:MOST_EXAMPLES]
        kinds, starts, counts = np.unique(which[order], return_index=True, return_counts=True)
        for kind, first, count in zip(kinds.tolist(), order[starts].tolist(), counts.tolist()):
            for path in paths[kind][:1]:
                self._blame(path, count)
                known = self.first_in.get(path)
                if places[first] < known[0] if known else len(self.first_in) < MOST_PATHS:
                    self.first_in[path] = example(first)
            if len(self.involved) < MOST_PATHS:
                self.involved |= dict.fromkeys(paths[kind][1:])
        for path, kind in zip(batch.own_paths or (), which.tolist()):
            if path and path != paths[kind][0]:
                self._blame(path, 1)

    def _blame(self, path: str, count: int) -> None:
        if path in self.blamed or len(self.blamed) < _MOST_COUNTED_PATHS:
            self.blamed[path] += count

    def result(self) -> FailureGroup:
        """Its examples are the first failure, then the first of each of the worst files."""
        counts = dict(self.blamed.most_common(MOST_PATHS))
        of_worst = [self.first_in[path] for path in counts if path in self.first_in]
        chosen = list(dict.fromkeys([self.firsts[0], *of_worst]))[:MOST_EXAMPLES]
        others = list(self.firsts)  # which may hold two that are alike
        for taken in filter(others.__contains__, chosen):
            others.remove(taken)
        examples = sorted([*chosen, *others][:MOST_EXAMPLES], key=lambda first: first[0])
        return replace(
            self.group,
            paths=list({**counts, **self.involved})[:MOST_PATHS],
            path_counts=counts,
            examples=[_decode(line) for _, line in examples],
            nodes=list(self.group.nodes),
            columns=list(self.group.columns),
        )


class FailureGroups:
    """To number lines it may read `counting_bytes` of input that no task has finished yet."""

    def __init__(
        self, plan: Plan, split_index: SplitIndex, counting_bytes: float = math.inf
    ) -> None:
        self._plan, self._split_index, self._counting_bytes = plan, split_index, counting_bytes
        self.located: list[Located] | None = None  # filled if it is set to a list
        self._groups: dict[Kind, _GroupSoFar] = {}

    def add(self, batch: FailureBatch) -> pa.Array:
        """Count a batch, and give its lines of JSON."""
        step, error, raised_at = batch.cause
        name = self._plan.steps[step].name
        paths, which = self._split_index.paths_of(batch.origins)
        if batch.own_paths:
            pairs = zip(which.tolist(), batch.own_paths)
            paths = [list(dict.fromkeys(filter(None, [*paths[i], own]))) for i, own in pairs]
            which = np.arange(len(paths))
        common = {"stage": name, "error": error, "node": batch.node}
        heads = [_encode({**common, "paths": some})[:-1] + b',"line":' for some in paths]
        numbers = self._lines_of(batch.origins)
        lines = _joined(heads, which, numbers, cols.exact(batch.details))
        if self.located is not None:
            firsts, lasts = np.maximum(numbers[0], numbers[1:])
            is_whole = ~self._spans_files(batch.origins)
            splits = orig.split_of(places_of(batch))
            self.located.append(Located(name, splits, firsts * is_whole, lasts * is_whole))
        kind = name, error, raised_at
        if kind not in self._groups:
            self._groups[kind] = _GroupSoFar(FailureGroup(name, error, traceback=batch.traceback))
        self._groups[kind].add(batch, lines, paths, which)
        return lines

    def _lines_of(self, origins: Origins) -> Ints:
        """Each row's line, and the first and last of the batch that made it. 0 stands for none."""
        numbers = np.zeros((3, len(origins)), np.int64)
        known = np.flatnonzero(self._may_be_numbered(origins))
        if len(known):
            rows = origins[known]
            numbers[:, known] = self._split_index.lines_of(rows), *self._split_index.ranges_of(rows)
        return numbers

    def _may_be_numbered(self, origins: Origins) -> Any:
        if self._counting_bytes == math.inf:
            return np.ones(len(origins), bool)
        splits, affordable = orig.split_of(origins[:, orig.PLACE]), []
        for number in np.unique(splits).tolist():
            if (cost := self._uncounted_bytes_before(number)) <= self._counting_bytes:
                self._counting_bytes -= cost
                if cost:
                    self._split_index.first_line(number)  # so that the next need not pay again
                affordable.append(number)
        return np.isin(splits, affordable)

    def _spans_files(self, origins: Origins) -> Any:
        """Whether each row was made from a batch that reached into another file."""
        further = origins[:, orig.FURTHER :]
        ends = np.where(orig.is_last_line(further), further, origins[:, [orig.PLACE]])
        spans = np.zeros(len(origins), bool)
        if orig.is_last_line(further).any():
            paths, which = self._split_index.paths_of(
                np.column_stack([origins[:, : orig.FURTHER], ends])
            )
            spans = np.array([len(some) > 1 for some in paths])[which]
        return spans

    def _uncounted_bytes_before(self, number: int) -> int:
        splits, size = self._split_index.splits, 0
        while number < len(splits) and splits[number].first_line is None:
            number -= 1
            size += splits[number].size * (number not in self._split_index.lines)
        return size

    def largest_first(self) -> list[FailureGroup]:
        groups = sorted(self._groups.values(), key=lambda t: (-t.group.count, t.firsts[0][0]))
        return [group.result() for group in groups]

    def first_of(self, steps: set[str]) -> tuple[Kind, int, FailureGroup]:
        """The group with the earliest failure of these steps, and that failure's place."""
        kinds = (kind for kind in self._groups if kind[0] in steps)
        kind = min(kinds, key=lambda kind: self._groups[kind].firsts[0][0])
        return kind, self._groups[kind].firsts[0][0], self._groups[kind].result()

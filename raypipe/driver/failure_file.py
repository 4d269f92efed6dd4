"""Failures on the driver: held on disk while a run lasts, then located, grouped and written."""

import pickle
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO

import msgspec
import numpy as np
import pyarrow as pa

from raypipe.core import buffers
from raypipe.core import columns as cols
from raypipe.core import origins as orig
from raypipe.core.failures import FAILURES_FILE, Failure, FailureBatch, FailureGroup
from raypipe.core.origins import Ints
from raypipe.driver.catalog import Catalog
from raypipe.driver.work import Key
from raypipe.io.files import Location
from raypipe.plan.stages import Plan

MOST_EXAMPLES = 5
MOST_PATHS = 1000
_MOST_COUNTED_PATHS = 20_000

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Failure).decode


def _joined(heads: list[bytes], which: Ints, numbers: Ints, details: pa.Array) -> pa.Array:
    """Each failure's line of JSON, from its head, its line's number (0 for none) and its detail."""
    import pyarrow.compute as pc

    null, feed, nothing = cols.exact([b"null", b"\n", b""])
    digits = buffers.from_indexes(numbers).cast(pa.string()).cast(pa.binary())
    digits = pc.if_else(cols.exact((numbers > 0).tolist()), digits, null)
    parts = (
        cols.take(cols.exact(heads), which),
        digits,
        pc.binary_replace_slice(details, 0, 1, b","),
    )
    return pc.binary_join_element_wise(*parts, feed, nothing)


@dataclass
class _Group:
    group: FailureGroup
    paths: Counter[str] = field(default_factory=Counter)
    first_places: list[int] = field(default_factory=list)  # of the examples


class FailureFile:
    def __init__(self, plan: Plan, catalog: Catalog) -> None:
        self._plan, self._catalog = plan, catalog
        self._spool: IO[bytes] | None = None
        self._offsets: list[tuple[int, Key, int]] = []
        self._groups: dict[tuple[str, str, str], _Group] = {}

    def add(self, stage: int, key: Key, batches: list[FailureBatch]) -> None:
        self._spool = self._spool or tempfile.TemporaryFile()  # noqa: SIM115 - closed by `write`
        self._offsets.append((stage, key, self._spool.tell()))
        pickle.dump(batches, self._spool, 5)

    def write(self, run_dir: Location) -> list[FailureGroup]:
        """Write every failure, in source order within each stage, and give the groups."""
        with (run_dir / FAILURES_FILE).create() as stream:
            for batches in self._in_order():
                lines = cols.concat(list(map(self._lines, batches)))
                places = np.concatenate([batch.origins[:, orig.PLACE] for batch in batches])
                places &= ~orig.NO_LINE
                if (np.diff(places) < 0).any():
                    lines = cols.take(lines, np.argsort(places, kind="stable"))
                stream.write(buffers.content(lines))
        for counted in self._groups.values():
            counted.group.path_counts = dict(counted.paths.most_common(MOST_PATHS))
            counted.group.paths = list(counted.group.path_counts)
        groups = sorted(self._groups.values(), key=lambda g: (-g.group.count, g.first_places[0]))
        return [counted.group for counted in groups]

    def first_of(self, steps: set[str]) -> tuple[Failure, FailureGroup]:
        """The earliest failure of these steps, once `write` has been called."""
        groups = (counted for counted in self._groups.values() if counted.group.stage in steps)
        group = min(groups, key=lambda counted: counted.first_places[0]).group
        return group.examples[0], group

    def _in_order(self) -> Iterator[list[FailureBatch]]:
        if self._spool:
            with self._spool as spool:
                for *_, offset in sorted(self._offsets):
                    spool.seek(offset)
                    yield pickle.load(spool)

    def _lines(self, batch: FailureBatch) -> pa.Array:
        step, error, raised_at = batch.cause
        name = self._plan.steps[step].name
        paths, which = self._catalog.paths_of(batch.origins)
        if batch.own_paths:
            pairs = zip(which.tolist(), batch.own_paths)
            paths = [list(dict.fromkeys(filter(None, [*paths[i], own]))) for i, own in pairs]
            which = np.arange(len(paths))
        common = {"stage": name, "error": error, "node": batch.node}
        heads = [_encode({**common, "paths": some})[:-1] + b',"line":' for some in paths]
        numbers = self._catalog.lines_of(batch.origins)
        lines = _joined(heads, which, numbers, cols.exact(batch.details))
        key = name, error, raised_at
        if key not in self._groups:
            self._groups[key] = _Group(FailureGroup(name, error, traceback=batch.traceback))
        self._count(self._groups[key], batch, lines, paths, np.bincount(which).tolist())
        return lines

    def _count(
        self,
        counted: _Group,
        batch: FailureBatch,
        lines: pa.Array,
        paths: list[list[str]],
        counts: list[int],
    ) -> None:
        group = counted.group
        group.count += len(lines)
        group.rows += int(batch.weights.sum())
        if batch.node not in group.nodes and len(group.nodes) < MOST_PATHS:
            group.nodes.append(batch.node)
        for some, count in zip(paths, counts):
            for path in some:
                if path in counted.paths or len(counted.paths) < _MOST_COUNTED_PATHS:
                    counted.paths[path] += count
        places = batch.origins[:, orig.PLACE] & ~orig.NO_LINE
        if len(group.examples) < MOST_EXAMPLES or places.min() < counted.first_places[-1]:
            firsts = np.argsort(places, kind="stable")[:MOST_EXAMPLES].tolist()
            new = [(int(places[i]), _decode(lines[i].as_py())) for i in firsts]
            examples = sorted(
                [*zip(counted.first_places, group.examples), *new], key=lambda e: e[0]
            )
            counted.first_places, group.examples = map(list, zip(*examples[:MOST_EXAMPLES]))

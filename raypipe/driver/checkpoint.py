"""A checkpoint: a job's settled segments, and the parcels that they sent, kept in a folder.

<checkpoint>/<action>/job.json    what the job is, so that a changed one is refused
                     /segments/   one pickle for each settled segment
                     /parcels/    what those sent to later stages
"""

import contextlib
import os
import pickle
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from raypipe.core.errors import CheckpointError
from raypipe.driver import checkpoint_v1, fingerprint
from raypipe.driver.work import Key, Segment
from raypipe.io.commit import Output
from raypipe.io.files import File, Location
from raypipe.io.sink import Write, writing
from raypipe.io.source import FileSource, Source
from raypipe.io.storage.lock import Busy, Lapsed, Lock
from raypipe.plan.node import Dag
from raypipe.plan.stages import Kind, Plan, Pool
from raypipe.transforms.sampling import Split

VERSION = 2


class _Description(msgspec.Struct):
    version: int
    job: str  # its id, which names its parts
    facts: dict[str, Any]
    workers: dict[str, int] = {}  # by pool; the input was cut for this many
    has_v1_split: bool = False  # whether it committed a part of a split with format 1's draws


def _action_name(dag: Dag) -> str:
    """Tells apart the actions that share a checkpoint: by their outputs, or else their steps."""
    folders = sorted(sink.op.folder.identity for sink in dag.sinks if isinstance(sink.op, Write))
    shape = [
        (node.name, node.op.locations if isinstance(node.op, FileSource) else ())
        for node in dag.nodes
    ]
    return fingerprint.digest(folders or shape)


def _describe_inputs(
    dag: Dag, plan: Plan, files: Mapping[str, Sequence[File]], split_bytes: int | None
) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    for node in dag.nodes:
        if isinstance(node.op, Source):
            facts |= fingerprint.describe_inputs(node, files.get(node.name, ()))
    stages = [[plan.steps[step].name for step in stage.steps] for stage in plan.stages]
    return facts | {"the cutting into stages": fingerprint.digest((stages, split_bytes))}


def _read(file: Location) -> _Description:
    return msgspec.json.decode(file.read(), type=_Description)


class Checkpoint:
    def __init__(
        self,
        root: Location,
        dag: Dag,
        plan: Plan,
        files: Mapping[str, Sequence[File]],
        split_bytes: int | None,
        log: Callable[..., None] = lambda *_, **__: None,
    ) -> None:
        self._root, self._dag, self._plan, self._log = root, dag, plan, log
        self.folder = root / _action_name(dag)
        self.parcels = self.folder / "parcels"
        self.file = self.folder / "job.json"
        self._lock, self._lease = contextlib.ExitStack(), Lock(self.folder, wait=False)
        inputs = _describe_inputs(dag, plan, files, split_bytes)
        self._facts = facts = inputs | {
            f"{node.name}: {what}": digest
            for node in dag.nodes
            for what, digest in fingerprint.describe_step(node).items()
        }
        self._description = _Description(VERSION, uuid.uuid4().hex[:12], facts)
        if self.file.exists():
            self._description = stored = _read(self.file)
            if self._description.version > VERSION:
                raise CheckpointError(f"{root.shown} was written by a newer raypipe.")
            ways = [facts]
            if stored.version == 1:
                ways = [inputs | dict(steps) for steps in checkpoint_v1.describe_steps(dag)]
            if changes := min((fingerprint.differences(stored.facts, w) for w in ways), key=len):
                shown = [*changes[:8], *[f"and {len(changes) - 8:,} more"] * (len(changes) > 8)]
                raise CheckpointError(
                    "\n  ".join([f"The checkpoint {root.shown} is of a different job:", *shown])
                    + "\nTo start again, use another folder or remove this one. To be able to fix "
                    "a function and resume, give its step a version= from the start."
                )

    @property
    def job(self) -> str:
        return self._description.job

    def begin(self) -> None:
        with writing(self.folder):
            if self.folder.is_local:
                os.makedirs(self.folder.path, mode=0o700, exist_ok=True)
            try:
                self._lock.enter_context(self._lease)
            except Busy:
                raise CheckpointError(f"Another run is using {self.folder.shown}.") from None
            if self._description.version == 1:
                self._migrate()
            self._refuse_mixed_draws()
            self.file.write(msgspec.json.encode(self._description))

    def _committed(self) -> list[bool]:
        writes = [sink.op for sink in self._dag.sinks if isinstance(sink.op, Write)]
        return [Output(write, self.job).is_committed() for write in writes]

    @property
    def _splits(self) -> bool:
        return any(isinstance(node.op, Split) for node in self._dag.nodes)

    def _migrate(self) -> None:
        steps = [step for step in self._plan.steps if checkpoint_v1.works_differently(step.op)]
        # A commit comes after all the work, so there is then no new work to mix with the old.
        if any(self._committed()):
            self._description.has_v1_split = self._splits
        elif steps:
            stages = {step.stage for step in steps}
            self._forget_from(lambda segment: segment.stage in stages)
            names = list(dict.fromkeys(step.name for step in steps))
            reason = "an earlier raypipe saved it, and these steps worked differently there"
            self._log("saved work is done again", "warning", steps=names, reason=reason)
        self._description.version, self._description.facts = VERSION, self._facts

    def _refuse_mixed_draws(self) -> None:
        if not self._splits or any(self._committed()):
            return
        self._description.has_v1_split = False
        others = (self._root / entry.base_name / "job.json" for entry in self._root.entries())
        if any(f != self.file and f.exists() and _read(f).has_v1_split for f in others):
            raise CheckpointError(
                f"An earlier raypipe, which drew rows differently, wrote a part of a split with "
                f"the checkpoint {self._root.shown}. This part would overlap it.\n"
                "  Remove the checkpoint and that output, and run the job again."
            )

    def end(self) -> None:
        self._lock.close()

    def workers(self, present: Mapping[Pool, int]) -> dict[Pool, int]:
        """The numbers of workers to plan for, which must be those of the first attempt."""
        known = self._description.workers
        if not known:
            known |= {pool.name: count for pool, count in present.items()}
            with writing(self.folder):
                self.file.write(msgspec.json.encode(self._description))
        return {pool: known.get(pool.name, count) for pool, count in present.items()}

    def save(self, segment: Segment) -> None:
        # Parcels are stored by name, so that the folder can be moved and holds no credentials.
        names: list[Any] = [os.path.basename(o.stored.path) for o in segment.outputs if o.stored]
        outputs = [output._replace(stored=name) for output, name in zip(segment.outputs, names)]
        with writing(self.folder):
            try:
                self._lease.check()
            except Lapsed:
                raise CheckpointError(f"Another run took {self.folder.shown} over.") from None
            data = pickle.dumps(segment._replace(outputs=outputs), 5)
            (self.folder / "segments" / uuid.uuid4().hex).write(data)

    def _stored(self) -> Iterator[tuple[Location, Segment]]:
        for name in (self.folder / "segments").files():
            if not name.startswith("."):
                file = self.folder / "segments" / name
                yield file, pickle.loads(file.read())

    def segments(self) -> Iterator[Segment]:
        for _, segment in self._stored():
            outputs = [o._replace(stored=self.parcels / str(o.stored)) for o in segment.outputs]
            yield segment._replace(outputs=outputs)

    def forget_failures(self, plan: Plan) -> None:
        """Have the next attempt try again what failed."""
        self._forget_from(lambda segment: bool(segment.tally.failures or segment.tally.bad_files))

    def _forget_from(self, is_stale: Callable[[Segment], bool]) -> None:
        """Remove some segments, and all that were made from them."""
        plan = self._plan
        stale: list[dict[Key, Location]] = [{} for _ in plan.stages]
        by_stage: list[list[tuple[Location, Key, Key, bool]]] = [[] for _ in plan.stages]
        for file, segment in self._stored():
            by_stage[segment.stage].append((file, segment.unit, segment.key, is_stale(segment)))
        changed: set[int] = set()
        for stage in plan.stages:
            edges = [
                plan.edges[edge] for edge in stage.inputs if plan.edges[edge].source in changed
            ]
            whole = any(edge.kind is not Kind.STREAM or edge.limit is not None for edge in edges)
            for file, unit, key, is_own in by_stage[stage.id]:
                # A streamed unit's key is its side, its parent segment's key, and a number.
                parents = (stale[edge.source] for edge in edges if edge.side == unit[0])
                if is_own or whole or any(unit[1:-1] in keys for keys in parents):
                    stale[stage.id][key] = file
            if edges or stale[stage.id]:
                changed.add(stage.id)
        for files in reversed(stale):
            for file in files.values():
                file.remove()

    def forget(self) -> None:
        (self.folder / "segments").remove()
        self.parcels.remove()

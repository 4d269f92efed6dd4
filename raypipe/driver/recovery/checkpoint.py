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

from raypipe.driver.recovery import checkpoint_v1, fingerprint
from raypipe.driver.recovery.job_facts import JobFacts, version_fact
from raypipe.driver.recovery.saved_parts import SavedParts
from raypipe.driver.scheduling.tasks import CommittedRange, Key
from raypipe.errors import CheckpointError, shortlist
from raypipe.io.files import File, Location
from raypipe.io.sink import Collect, Write, writing
from raypipe.io.source import FileSource, Source
from raypipe.io.storage.lock import Busy, Lapsed, Lock
from raypipe.plan.node import Dag
from raypipe.plan.stages import EdgeKind, Plan, Pool
from raypipe.transforms.routing.sampling import Split

VERSION = 2


class _Description(msgspec.Struct):
    version: int
    job: str  # its id, which names its parts
    facts: dict[str, Any]
    workers: dict[str, int] = {}  # by pool; the input was cut for this many
    layouts: list[str] = []  # how its materialized inputs were cut
    # Whether it was finished with format 1's work, which today's steps would do differently.
    has_v1_work: bool = False
    splits: bool = False


def _action_name(dag: Dag) -> str:
    """Tells apart the actions that share a checkpoint: by their outputs, or else their steps."""
    folders = sorted(sink.op.folder.identity for sink in dag.sinks if isinstance(sink.op, Write))
    shape = [
        (node.name, node.op.locations if isinstance(node.op, FileSource) else ())
        for node in dag.nodes
    ]
    return fingerprint.digest(folders or shape)


def _listing(heading: str, items: Sequence[str]) -> str:
    shown = [*items[:8], *[f"and {len(items) - 8:,} more"] * (len(items) > 8)]
    return "\n  ".join([heading, *shown]) + "\n"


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
        log: Callable[..., None],
    ) -> None:
        self._root, self._dag, self._plan, self._log = root, dag, plan, log
        self.folder = root / _action_name(dag)
        self.shuffle_blocks = self.folder / "parcels"
        self.file = self.folder / "job.json"
        self._lock, self._lease = contextlib.ExitStack(), Lock(self.folder, wait=False)
        self._job_facts = JobFacts(dag, files)
        stages = [[plan.steps[step].name for step in stage.steps] for stage in plan.stages]
        self._cutting = {"the cutting into stages": fingerprint.digest((stages, split_bytes))}
        self._facts = self._job_facts.describe()
        self._description = _Description(VERSION, uuid.uuid4().hex[:12], {})
        if self.file.exists():
            self._description = _read(self.file)
            self._refuse_changes(files)

    def _refuse_changes(self, files: Mapping[str, Sequence[File]]) -> None:
        stored, root = self._description, self._root.shown
        if stored.version > VERSION:
            raise CheckpointError(f"{root} was written by a newer raypipe.")
        if stored.version == 1:
            ways = list(checkpoint_v1.describe(self._dag, files, stored.facts))
        else:
            # A version that is added later vouches only for what could not be compared.
            had_none = [node for node in self._dag.nodes if version_fact(node) not in stored.facts]
            ways = [self._job_facts.describe(had_none).digests]
        found = (fingerprint.differences(stored.facts, way | self._cutting) for way in ways)
        if changes := min(found, key=len):
            raise CheckpointError(
                _listing(f"The checkpoint {root} is of a different job:", changes)
                + "To start again, use another folder or remove this one. To be able to fix "
                "a function and resume, give its step a version= from the start."
            )
        # A writer takes no version, and format 1 could not be given one afterwards.
        steps = [n for n in self._facts.unknown if not isinstance(n.op, Write)]
        if steps and stored.version > 1 and (self.folder / "segments").entries():
            unknown = [name for node in steps for name in self._facts.unknown[node]]
            raise CheckpointError(
                _listing(f"The checkpoint {root} cannot tell whether these changed:", unknown)
                + "If they did not, give the step a version= to say so. The saved work is kept."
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
            description = self._description
            description.splits = any(isinstance(node.op, Split) for node in self._dag.nodes)
            saved = SavedParts(self._plan, self.job)
            if self.file.exists():
                self._forget_what_is_unusable(saved)
            if description.splits and not saved.has_begun_commit:
                self._refuse_other_v1_splits()
            description.version, description.layouts = VERSION, self._job_facts.layouts
            description.facts = self._facts.digests | self._cutting
            self.file.write(msgspec.json.encode(description))
        if unknown := [name for names in self._facts.unknown.values() for name in names]:
            advice = "a version= on the step vouches for them, and lets it resume"
            self._log("values cannot be compared", "warning", values=unknown[:8], advice=advice)
        if self._facts.passed_over:
            self._log("values are not compared", values=self._facts.passed_over[:8])

    def _forget_what_is_unusable(self, saved: SavedParts) -> None:
        description, plan = self._description, self._plan
        # Once every output is committed, parcels are removed, and no stage needs them.
        is_finished = bool(saved.committed) and all(saved.committed)
        shuffle_blocks = {name for name, entry in self.shuffle_blocks.files().items() if entry.size}

        def is_damaged(committed_range: CommittedRange) -> bool:
            lacks_shuffle_blocks = any(
                str(output.stored) not in shuffle_blocks for output in committed_range.outputs
            )
            return saved.lacks_any_of(committed_range) or (lacks_shuffle_blocks and not is_finished)

        if description.version == 1:
            self._migrate(saved)
        elif description.layouts != self._job_facts.layouts:
            self._do_again(lambda _: True, "a materialized input is cut differently")
        if description.has_v1_work:
            if saved.has_begun_commit and not any(is_damaged(s) for _, s in self._stored()):
                for stage in plan.stages:
                    stage.fixed_rows = None  # as format 1 cut its input
                return
            if description.splits and saved.has_begun_commit:
                raise self._mixed_draws()
            description.has_v1_work = False
            self._do_again(lambda _: True, "files that an earlier raypipe saved are gone")
        self._do_again(is_damaged, "files that it saved are gone or damaged")

    def _migrate(self, saved: SavedParts) -> None:
        steps = [step for step in self._plan.steps if checkpoint_v1.works_differently(step.op)]
        stages = {step.stage for step in steps} | {s.id for s in self._plan.stages if s.fixed_rows}
        # A commit comes after all the work, so no new work is then left to mix with the old.
        self._description.has_v1_work = bool(steps) and saved.has_begun_commit
        if steps and (self._job_facts.layouts or not saved.has_begun_commit):
            if self._description.splits and any(saved.committed) and not all(saved.committed):
                raise self._mixed_draws()
            names = shortlist(dict.fromkeys(step.name for step in steps))
            reason = f"an earlier raypipe saved it, in which {names} worked differently"
            self._do_again(lambda committed_range: committed_range.stage in stages, reason)

    def _do_again(self, is_stale: Callable[[CommittedRange], bool], reason: str) -> None:
        if self._forget_from(is_stale):
            self._log("saved work is done again", "warning", reason=reason)

    def _refuse_other_v1_splits(self) -> None:
        files = (self._root / entry.base_name / "job.json" for entry in self._root.entries())
        others = (_read(file) for file in files if file.path != self.file.path and file.exists())
        if any(other.has_v1_work and other.splits for other in others):
            raise self._mixed_draws()

    def _mixed_draws(self) -> CheckpointError:
        return CheckpointError(
            "An earlier raypipe, which drew rows differently, wrote a part of a split with the "
            f"checkpoint {self._root.shown}. The other parts would overlap it.\n"
            "  Remove the checkpoint and that output, and run the job again."
        )

    def end(self) -> None:
        self._lock.close()
        # While rows are handed out, the caller's own code runs too, and may change anything.
        if not any(isinstance(sink.op, Collect) and sink.op.streams for sink in self._dag.sinks):
            self._job_facts.note_changes_by_the_run()

    def workers(self, present: Mapping[Pool, int]) -> dict[Pool, int]:
        """The numbers of workers to plan for, which must be those of the first attempt."""
        known = self._description.workers
        if not known:
            known |= {pool.name: count for pool, count in present.items()}
            with writing(self.folder):
                self.file.write(msgspec.json.encode(self._description))
        return {pool: known.get(pool.name, count) for pool, count in present.items()}

    def save(self, committed_range: CommittedRange) -> None:
        # Parcels are stored by name, so that the folder can be moved and holds no credentials.
        names: list[Any] = [
            os.path.basename(o.stored.path) for o in committed_range.outputs if o.stored
        ]
        outputs = [
            output._replace(stored=name) for output, name in zip(committed_range.outputs, names)
        ]
        with writing(self.folder):
            try:
                self._lease.check()
            except Lapsed:
                raise CheckpointError(f"Another run took {self.folder.shown} over.") from None
            data = pickle.dumps(committed_range._replace(outputs=outputs), 5)
            (self.folder / "segments" / uuid.uuid4().hex).write(data)

    def _stored(self) -> Iterator[tuple[Location, CommittedRange]]:
        for name in (self.folder / "segments").files():
            if not name.startswith("."):
                file = self.folder / "segments" / name
                yield file, pickle.loads(file.read())

    def committed_ranges(self) -> Iterator[CommittedRange]:
        count = rows = 0
        for _, committed_range in self._stored():
            outputs = [
                o._replace(stored=self.shuffle_blocks / str(o.stored))
                for o in committed_range.outputs
            ]
            yield committed_range._replace(outputs=outputs)
            root = self._plan.root(committed_range.stage)
            rows += committed_range.metrics.rows_out.get(root.id, 0) * isinstance(root.op, Source)
            count += 1
        if count:
            self._log("saved work is reused", checkpoint=self._root.shown, rows_read=rows)

    def forget_failures(self, plan: Plan) -> None:
        """Have the next attempt try again what failed."""
        self._forget_from(
            lambda committed_range: bool(
                committed_range.metrics.failures or committed_range.metrics.bad_files
            )
        )

    def _forget_from(self, is_stale: Callable[[CommittedRange], bool]) -> bool:
        """Remove some segments and all that were made from them, and say if there were any."""
        plan = self._plan
        stale: list[dict[Key, Location]] = [{} for _ in plan.stages]
        by_stage: list[list[tuple[Location, Key, Key, bool]]] = [[] for _ in plan.stages]
        for file, committed_range in self._stored():
            by_stage[committed_range.stage].append(
                (file, committed_range.unit, committed_range.key, is_stale(committed_range))
            )
        changed: set[int] = set()
        for stage in plan.stages:
            edges = [
                plan.edges[edge] for edge in stage.inputs if plan.edges[edge].source in changed
            ]
            whole = any(
                edge.kind is not EdgeKind.STREAM or edge.limit is not None for edge in edges
            )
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
        return any(stale)

    def forget(self) -> None:
        (self.folder / "segments").remove()
        self.shuffle_blocks.remove()

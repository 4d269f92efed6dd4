"""A checkpoint: the work that a job has finished, kept in a folder so that the job can resume.

<checkpoint>/<action>/job.json  what the job is, so that a changed one is refused
                     /ranges/   a MessagePack record for each finished range of a task's input
                     /blocks/   the rows that those sent to later stages
"""

import contextlib
import os
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from raypipe.driver.recovery import fingerprint, stored_names
from raypipe.driver.recovery.checkpoint_records import VERSION, JobRecord, to_record
from raypipe.driver.recovery.format_1 import facts as format_1_facts
from raypipe.driver.recovery.format_1.migration import Migration
from raypipe.driver.recovery.job_facts import JobFacts, version_fact
from raypipe.driver.recovery.saved_parts import SavedParts
from raypipe.driver.recovery.saved_ranges import SavedRanges, damaged
from raypipe.driver.scheduling.tasks import CommittedRange
from raypipe.errors import CheckpointError
from raypipe.io.sink import Collect, Sink
from raypipe.io.source import Source
from raypipe.io.storage.files import Location, writing
from raypipe.io.storage.lock import Busy, Lapsed, Lock
from raypipe.plan.node import Dag
from raypipe.plan.stages import Plan, Pool


def _action_name(dag: Dag) -> str:
    """Tells apart the actions that share a checkpoint: by their outputs, or else their steps."""
    sinks = (node.op for node in dag.sinks if isinstance(node.op, Sink))
    outputs = sorted(sink.identity for sink in sinks if sink.records_jobs)
    shape = [(node.name, stored_names.fields(node.op).get("locations", ())) for node in dag.nodes]
    return fingerprint.digest(outputs or shape)


def _listing(heading: str, items: Sequence[str]) -> str:
    shown = [*items[:8], *[f"and {len(items) - 8:,} more"] * (len(items) > 8)]
    return "\n  ".join([heading, *shown]) + "\n"


class Checkpoint:
    def __init__(
        self,
        root: Location,
        dag: Dag,
        plan: Plan,
        snapshots: Mapping[str, Any],
        split_bytes: int | None,
        log: Callable[..., None],
        increment: str = "",
    ) -> None:
        self._root, self._dag, self._plan, self._log = root, dag, plan, log
        self.folder = root / (_action_name(dag) + increment)
        self._saved = SavedRanges(self.folder, plan, log)
        self.shuffle_blocks = self._saved.blocks
        self.file = self.folder / "job.json"
        self._lock, self._lease = contextlib.ExitStack(), Lock(self.folder, wait=False)
        self._job_facts = JobFacts(dag, snapshots)
        stages = [[plan.steps[step].name for step in stage.steps] for stage in plan.stages]
        self._cutting = {"the cutting into stages": fingerprint.digest((stages, split_bytes))}
        self._facts = self._job_facts.describe()
        self._record = JobRecord(VERSION, uuid.uuid4().hex[:12], {})
        if self.file.exists():
            self._record = self._read()
            self._refuse_changes(snapshots)

    def _read(self) -> JobRecord:
        try:
            return msgspec.json.decode(self.file.read(), type=JobRecord)
        except msgspec.DecodeError as error:
            raise damaged(self.file, error) from None

    def _refuse_changes(self, snapshots: Mapping[str, Any]) -> None:
        stored, root = self._record, self._root.shown
        if stored.version > VERSION:
            raise CheckpointError(f"{root} was written by a newer raypipe.")
        if stored.version == 1:
            ways = list(format_1_facts.describe(self._dag, snapshots, stored.facts))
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
        steps = [n for n in self._facts.unknown if n.op.functions or not isinstance(n.op, Sink)]
        if steps and stored.version > 1 and self._saved.ranges.entries():
            unknown = [name for node in steps for name in self._facts.unknown[node]]
            raise CheckpointError(
                _listing(f"The checkpoint {root} cannot tell whether these changed:", unknown)
                + "If they did not, give the step a version= to say so. The saved work is kept."
            )

    @property
    def job(self) -> str:
        return self._record.job

    def begin(self) -> None:
        with writing(self.folder):
            if self.folder.is_local:
                os.makedirs(self.folder.path, mode=0o700, exist_ok=True)
            try:
                self._lock.enter_context(self._lease)
            except Busy:
                raise CheckpointError(f"Another run is using {self.folder.shown}.") from None
            self._prepare_saved_work()
        if unknown := [name for names in self._facts.unknown.values() for name in names]:
            advice = "a version= on the step vouches for them, and lets it resume"
            self._log("values cannot be compared", "warning", values=unknown[:8], advice=advice)
        if self._facts.passed_over:
            self._log("values are not compared", values=self._facts.passed_over[:8])

    def _prepare_saved_work(self) -> None:
        """Migrate it if it is old, remove what cannot be used, and record the job."""
        saved, layouts, resumes = self._saved, self._job_facts.layouts, self.file.exists()
        # Another run may have migrated it before this one had the lock.
        if resumes and (stored := self._read()).job == self.job:
            self._record = stored
        record, outputs = self._record, SavedParts(self._plan, self.job)
        record.has_split = any(node.op.kind == "split" for node in self._dag.nodes)
        migration = Migration(self._root, self.folder, record, self._plan, saved, outputs)
        if record.version < VERSION:
            migration.convert(bool(layouts))
        elif resumes and record.layouts != layouts:
            saved.redo(lambda _: True, "a materialized input is cut differently")
        # Once every output is committed, the blocks are removed, and no stage needs them.
        is_finished = bool(outputs.committed) and all(outputs.committed)
        blocks = {name for name, entry in saved.blocks.files().items() if entry.size}

        def is_damaged(done: CommittedRange) -> bool:
            lacks_blocks = any(o.stored and o.stored.name not in blocks for o in done.outputs)
            return outputs.lacks_any_of(done) or (lacks_blocks and not is_finished)

        migration.adapt_plan(is_damaged)
        saved.redo(is_damaged, "files that it saved are gone or damaged")
        record.version, record.layouts = VERSION, layouts
        record.facts = self._facts.digests | self._cutting
        self.file.write(msgspec.json.encode(record))
        migration.remove_old_files()

    def end(self) -> None:
        self._lock.close()
        # While rows are handed out, the caller's own code runs too, and may change anything.
        if not any(isinstance(sink.op, Collect) and sink.op.streams for sink in self._dag.sinks):
            self._job_facts.remember_changes_by_the_run()

    def workers(self, present: Mapping[Pool, int]) -> dict[Pool, int]:
        """The numbers of workers to plan for, which must be those of the first attempt."""
        known = self._record.workers
        if not known:
            known |= {pool.name: count for pool, count in present.items()}
            with writing(self.folder):
                self.file.write(msgspec.json.encode(self._record))
        return {pool: known.get(pool.name, count) for pool, count in present.items()}

    def save(self, done: CommittedRange) -> None:
        with writing(self.folder):
            try:
                self._lease.check()
            except Lapsed:
                raise CheckpointError(f"Another run took {self.folder.shown} over.") from None
            self._saved.add(uuid.uuid4().hex, to_record(done, self._plan))

    def committed_ranges(self) -> Iterator[CommittedRange]:
        count = rows = 0
        for done in self._saved:
            yield done
            root = self._plan.root(done.stage)
            rows += done.metrics.rows_out.get(root.id, 0) * isinstance(root.op, Source)
            count += 1
        if count:
            self._log("saved work is reused", checkpoint=self._root.shown, rows_read=rows)

    def forget_failures(self) -> None:
        """Have the next attempt try again what failed."""
        self._saved.remove(lambda done: bool(done.metrics.failures or done.metrics.bad_files))

    def forget(self) -> None:
        self._saved.clear()

"""Converts a format 1 checkpoint, and has a job that began with one go on as it was cut then.

Format 2's files are written beside the old ones. The checkpoint is of format 2 once job.json says
so, and only then are the old files removed. So a migration that is killed just starts again.
"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from raypipe.driver.recovery import stored_names
from raypipe.driver.recovery.checkpoint_records import JobRecord
from raypipe.driver.recovery.format_1 import facts, pickles
from raypipe.driver.recovery.saved_parts import SavedParts
from raypipe.driver.recovery.saved_ranges import SavedRanges, damaged
from raypipe.driver.scheduling.tasks import CommittedRange
from raypipe.errors import CheckpointError, shortlist
from raypipe.io.storage.files import Location
from raypipe.plan.stages import Plan, StepSpec


def _works_differently(step: StepSpec) -> bool:
    """Whether what format 1 saved of this step cannot be mixed with what it gives today."""
    kind = step.op.kind
    arguments = stored_names.fields(step.op)
    if kind == "aggregate":
        return any(
            stored_names.of_class(type(a)) == "std" for a in arguments["aggregates"].values()
        )
    if kind == "from_pandas":
        return any(facts.earlier_forms(c)[0] is not c for c in arguments["data"].values())
    if kind in ("map_batches", "map_groups") and arguments["format"] == "pandas":
        return step.sends is None  # it gave NaN where it now gives null
    # Rows drew differently, and a materialized input's rows were not recorded.
    return kind in ("sample", "split", "shuffle", "materialized") or step.op.loses_track_of_rows


@dataclass
class Migration:
    root: Location  # which holds a folder for each action
    folder: Location
    job: JobRecord  # changed in place
    plan: Plan
    saved: SavedRanges
    outputs: SavedParts

    def convert(self, has_materialized_input: bool) -> None:
        """Write format 2's files for the work that is worth keeping."""
        self.saved.clear()
        segments, parcels = self.folder / "segments", self.folder / "parcels"
        for name in (name for name in segments.files() if name[0] != "."):
            content = (segments / name).read()
            try:
                record = pickles.convert_range(content)
            except Exception as error:  # unpickling may raise anything
                raise damaged(segments / name, error) from None
            self.saved.add(name, record)
        self._drop_outdated_work(has_materialized_input)
        needed = {output.stored.name for r in self.saved for output in r.outputs if output.stored}
        for name in needed.intersection(parcels.files()):
            content, blocks = (parcels / name).read(), b""
            with contextlib.suppress(Exception):  # an empty file has its work done again
                blocks = pickles.convert_blocks(content)
            (self.saved.blocks / name).write(blocks)
        self.job.migrated = True

    def _drop_outdated_work(self, has_materialized_input: bool) -> None:
        steps, outputs = list(filter(_works_differently, self.plan.steps)), self.outputs
        stages = {step.stage for step in steps} | {s.id for s in self.plan.stages if s.fixed_rows}
        # A commit comes after all the work, so no new work is then left to mix with the old.
        self.job.has_outdated_work = bool(steps) and outputs.has_begun_commit
        if steps and (has_materialized_input or not outputs.has_begun_commit):
            if self.job.has_split and any(outputs.committed) and not all(outputs.committed):
                raise self._mixed_draws()
            names = shortlist(dict.fromkeys(step.name for step in steps))
            reason = f"an earlier raypipe saved it, in which {names} worked differently"
            self.saved.redo(lambda done: done.stage in stages, reason)

    def adapt_plan(self, is_damaged: Callable[[CommittedRange], bool]) -> None:
        """On each resume: have positions in the saved ranges mean the rows that they meant."""
        job = self.job
        if job.migrated:
            self.plan.streams_ranges = False
        if job.has_outdated_work:
            if self.outputs.has_begun_commit and not any(map(is_damaged, self.saved)):
                for stage in self.plan.stages:
                    stage.fixed_rows = None
            elif job.has_split and self.outputs.has_begun_commit:
                raise self._mixed_draws()
            else:
                job.has_outdated_work = False
                self.saved.redo(lambda _: True, "files that an earlier raypipe saved are gone")
        if job.has_split and not self.outputs.has_begun_commit:
            self._refuse_other_splits()

    def remove_old_files(self) -> None:
        for name in ("segments", "parcels") if self.job.migrated else ():
            (self.folder / name).remove()

    def _refuse_other_splits(self) -> None:
        for name in self.root.names():
            file = self.root / name / "job.json"
            if name != self.folder.name and file.exists():
                other = msgspec.json.decode(file.read(), type=JobRecord)
                if other.has_outdated_work and other.has_split:
                    raise self._mixed_draws()

    def _mixed_draws(self) -> CheckpointError:
        return CheckpointError(
            "An earlier raypipe, which drew rows differently, wrote a part of a split with the "
            f"checkpoint {self.root.shown}. The other parts would overlap it.\n"
            "  Remove the checkpoint and that output, and run the job again."
        )

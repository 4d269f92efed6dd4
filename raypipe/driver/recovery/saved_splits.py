"""Saved work is a range of splits, so a run that resumes must have the same splits."""

from raypipe.driver.recovery import fingerprint
from raypipe.driver.recovery.checkpoint import Checkpoint
from raypipe.driver.scheduling.split_index import SplitIndex
from raypipe.errors import CheckpointError
from raypipe.io.storage.files import writing


def refuse_other_splits(checkpoint: Checkpoint, split_index: SplitIndex) -> None:
    """For users' sources. The built-in ones are cut by what the checkpoint already compares."""
    splits = [
        f"{s.number} {s.id!r} {s.size} {s.start} {s.stop} {s.records} {s.ordered} {s.version}"
        for s in split_index.splits
        if s.version is not None and s.records != 0
    ]
    file, digest = checkpoint.folder / "splits", fingerprint.hashed(*splits).hex().encode()
    with writing(checkpoint.folder):
        if not file.exists():
            if splits:
                file.write(digest)
        elif file.read() != digest:
            raise CheckpointError(
                f"The checkpoint {checkpoint.folder.parent.shown} is of a different job: a source "
                "gave other splits.\nTo start again, use another folder or remove this one."
            )

"""The options of an action."""

import dataclasses
import os
from dataclasses import dataclass

from raypipe.errors import GraphError, suggest
from raypipe.operator.options import check_budget, check_count

EXECUTORS = ("auto", "ray", "local")
PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Settings:
    executor: str = dataclasses.field(
        default_factory=lambda: os.getenv("RAYPIPE_EXECUTOR") or "auto"
    )
    max_failures: int | float = 0
    max_bad_files: int = 0
    run_dir: PathLike | None = None
    checkpoint: PathLike | None = None
    replay: PathLike | None = None
    workers: int | None = None
    progress: bool | None = None
    quiet: bool = False
    optimize: bool = True
    dashboard: bool = False
    split_bytes: int | None = None
    block_rows: int | None = None
    slow_call_seconds: float = 15.0
    explain_only: bool = False

    def __post_init__(self) -> None:
        if self.executor not in EXECUTORS:
            raise GraphError(
                f"There is no executor {self.executor!r}. {suggest(self.executor, EXECUTORS)}"
            )
        check_budget(self.max_failures)
        check_count("max_bad_files", self.max_bad_files, 0)
        for name in ("workers", "split_bytes", "block_rows"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), 1)

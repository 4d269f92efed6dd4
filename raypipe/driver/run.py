"""One action, from its checks to its commit and report."""

import contextlib
import time
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from typing import Any

from raypipe.actors.protocol import Job
from raypipe.data.known import KnownColumns
from raypipe.data.shuffle_block import ShuffleBlock
from raypipe.driver import wind_down
from raypipe.driver.accounting import advice, snapshot
from raypipe.driver.executors import selection
from raypipe.driver.executors.auto import AutoExecutor
from raypipe.driver.executors.base import Executor
from raypipe.driver.loop import DriverLoop, OverBudget
from raypipe.driver.outputs import Outputs
from raypipe.driver.recovery import failed_sources, replay, saved_splits
from raypipe.driver.recovery.checkpoint import Checkpoint
from raypipe.driver.recovery.increment import Increment
from raypipe.driver.scheduling import preparing
from raypipe.driver.scheduling.split_index import SplitIndex
from raypipe.driver.scheduling.state import Diverged
from raypipe.driver.scheduling.tasks import BlockRef
from raypipe.driver.settings import Settings
from raypipe.driver.sigterm import stopping_on_sigterm
from raypipe.errors import GraphError, OutputError, RaypipeError, ResourceError, SourceError
from raypipe.failures.records import FailureGroup
from raypipe.functions.reached import sources_of
from raypipe.io.column_types import TypeClash
from raypipe.io.sink import Collect, JobInput, Overtaken, Sink
from raypipe.io.source import Read, Source
from raypipe.io.storage.files import Location, locate, writing
from raypipe.io.storage.overlaps import Overlaps
from raypipe.monitor import run_folder, runs
from raypipe.monitor.monitor import Monitor
from raypipe.monitor.report import Progress, Report, Snapshot
from raypipe.monitor.run_name import default_name
from raypipe.plan.cutting import cut
from raypipe.plan.node import Dag, annotate
from raypipe.plan.optimizer import rewrite
from raypipe.plan.stages import Plan
from raypipe.support import gc

MOST_RESTARTS = 5


class Run:
    def __init__(self, dag: Dag, settings: Settings, name: str | None = None) -> None:
        self._given_dag = dag
        self._written_dag = self._dag = annotate(dag)
        self._settings = settings
        self.split_bytes, self.optimize = settings.split_bytes, settings.optimize
        run_id = uuid.uuid4().hex[:12]
        self._outputs = Outputs(self._dag)
        self._overlaps = Overlaps(self._outputs.sinks.values())
        self._run_dir = self._choose_run_dir(run_id)
        name = name or default_name()
        shown = run_folder.shown(self._run_dir)
        self.report = Report(run_id, shown, name, settings.executor, "running", time.time())
        self.report.process = run_folder.PROCESS
        run_folder.reports[run_id] = self.report
        self.split_index = SplitIndex()
        self._began = time.monotonic()
        self._snapshots: dict[str, Any] = {}  # by the name of each source
        self._early_events: list[tuple[str, str, dict[str, Any]]] | None = []
        self._exit_stack = contextlib.ExitStack()
        self._has_recorded_failures = False
        self._executor: Executor | None = None
        self._driver_loop: DriverLoop | None = None
        self._checkpoint: Checkpoint | None = None
        self._replay: replay.Replay | None = None
        self._increment: Increment | None = None
        self._notes: dict[str, dict[str, Any]] = {}  # by source, from earlier incremental runs

    def _choose_run_dir(self, run_id: str) -> Location:
        settings = self._settings
        for option in ("run_dir", "checkpoint"):
            if getattr(settings, option) is not None:
                self._overlaps.add_records(locate(getattr(settings, option)), option)
        if settings.run_dir is None:
            return runs.new_run_dir(run_id)
        run_dir = locate(settings.run_dir)
        if settings.replay is not None and locate(settings.replay).identity == run_dir.identity:
            raise GraphError("A replay needs a run_dir of its own, apart from the one it replays.")
        return run_dir

    def log(self, event: str, level: str = "info", **fields: Any) -> None:
        if self._early_events is None:
            self._monitor.log(event, level, **fields)
        else:
            self._early_events.append((event, level, fields))

    def map(self, fn: Callable[..., Any], arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        assert self._executor is not None
        return self._executor.map(fn, arguments)

    def results(self, fetch: bool = True) -> Generator[tuple[BlockRef, list[ShuffleBlock]]]:
        """Carry the run out, giving what its `Collect` sink, if it has one, is sent."""
        with stopping_on_sigterm(), self._exit_stack:
            self._open_record()
            try:
                self._check_and_plan()
                self._start()
                yield from self._execute(fetch)
                self._commit()
            except OverBudget as over:
                error = self._end(over)
                raise error from error.__cause__
            except TypeClash as clash:
                raise self._end(clash.explained(self.split_index.where)) from None
            except BaseException as other:
                self._end(other)
                raise
            self._end(None)

    def _take_snapshots(self) -> None:
        for node in self._dag.nodes:
            if isinstance(node.op, Source):
                taken = self._overlaps.snapshot(node.name, node.op, self.log)
                self._snapshots[node.name] = taken
                if isinstance(taken, contextlib.AbstractContextManager):  # a transaction, say
                    self._exit_stack.enter_context(taken)

    def _check_and_plan(self) -> None:
        settings, increment = self._settings, None
        self._job_id = self.report.run_id
        if any(sink.incremental for sink in self._dag.sinks):
            sinks, replayed = self._outputs.sinks.values(), settings.replay
            groups = replay.groups_in(locate(replayed), sinks) if replayed else {}
            increment = Increment(self._given_dag, groups)
            self._written_dag = self._dag = increment.dag
            self._notes = increment.notes
        dag = self._dag
        with gc.paused():
            self._take_snapshots()
            if increment and settings.replay is None:
                self._increment, self._dag = increment, increment.narrow(self._snapshots, self.log)
        if settings.replay is not None:
            self._replay = replay.Replay(locate(settings.replay), dag, self._snapshots, self.log)
            self._job_id, self._dag = self._replay.job, self._replay.dag
        self._outputs = Outputs(self._dag)
        # A replay's copies of one source differ in the rows that they give, so none are shared.
        self._dag, rewrites = rewrite(self._dag, settings.optimize and not self._replay)
        outcomes = {name: "changed" if fired else "unchanged" for name, fired in rewrites.items()}
        self.log("graph rewritten", "debug", **outcomes)
        self._plan = cut(self._dag)
        if settings.checkpoint is not None and not self._replay:
            root = locate(settings.checkpoint)
            which = increment.digest() if increment else ""
            self._checkpoint = Checkpoint(
                root, dag, self._plan, self._snapshots, settings.split_bytes, self.log, which
            )
            self._job_id = self._checkpoint.job

    def _start(self) -> None:
        settings, plan, checkpoint = self._settings, self._plan, self._checkpoint
        self.report.executor, reason = selection.choose(settings, self._dag, self._snapshots)
        if checkpoint:
            checkpoint.begin()
        replays = self._replay.replayed_job if self._replay else None
        self._outputs.begin(self._job_id, self.report.run_dir, checkpoint, replays)
        self._log_early_events(executor=self.report.executor, reason=reason)
        self._executor = selection.start(self.report, plan.pools, settings, self._monitor)
        sources = [(step, step.op) for step in plan.steps if isinstance(step.op, Read)]
        steps = [
            replace(s, op=s.op.for_workers()) if isinstance(s.op, Read) else s for s in plan.steps
        ]
        store = checkpoint.shuffle_blocks if checkpoint else None
        remote = self.report.executor == "ray"
        job = Job(
            replace(plan, steps=steps),
            self._outputs.for_workers(),
            store,
            settings.block_rows,
            remote,
            settings.optimize,
            _function_sources(plan) if settings.optimize and remote else {},
        )
        shared: dict[str, str] = {}
        for step, source in sources:
            shared |= source.local_paths(self._snapshots[step.name])
        shared |= self._outputs.local_paths()
        if checkpoint and checkpoint.folder.is_local:
            shared[checkpoint.folder.path] = checkpoint.folder.shown
        self._executor.open(job, shared)
        for step, source in sources:
            taken = self._snapshots[step.name]
            taken = self._replay.snapshot(source, taken) if self._replay else taken
            scan = replace(source.scan(taken, self), notes=self._notes.get(step.name))
            self.split_index.add(step.id, source, source.splits(scan))
            if self._replay:
                self._replay.narrow(self.split_index, step.id, source, self)
        if checkpoint:
            saved_splits.refuse_other_splits(checkpoint, self.split_index)
        preparing.prepare(plan, self.split_index, self)

    def _open_record(self) -> None:
        """First of all, so that whatever goes wrong, an earlier run is not taken for this one."""
        settings, report, siblings = self._settings, self.report, []
        if settings.run_dir is not None:
            with writing(self._run_dir):
                given = self._run_dir
                self._run_dir = run_folder.claim(given, report, self._exit_stack)
                report.run_dir = run_folder.shown(self._run_dir)
                siblings = [sibling for _, sibling in run_folder.siblings(given, report)]
        self._monitor = Monitor(report, self._run_dir, settings.progress, settings.quiet, siblings)
        if settings.run_dir is not None:
            self._monitor.save_so_far()

    def _log_early_events(self, **started: Any) -> None:
        early, self._early_events = self._early_events or [], None
        if started:
            self.log("run started", **started)
        for event, level, details in early:
            self.log(event, level, **details)

    def _execute(self, fetch: bool) -> Iterator[tuple[BlockRef, list[ShuffleBlock]]]:
        assert self._executor is not None
        streams = any(isinstance(sink.op, Collect) and sink.op.streams for sink in self._dag.sinks)
        for _ in range(MOST_RESTARTS + 1):
            if self._driver_loop:
                self._driver_loop.run_metrics.failures.close()
                self._monitor.forget_failures()
            self._outputs.reset()
            self._driver_loop = DriverLoop(
                self._plan,
                self.split_index,
                self._executor,
                self._settings,
                self._outputs.receive,
                self._checkpoint,
                self.log,
            )
            kept, delivered = [], False
            try:
                for block_ref, shuffle_blocks in self._driver_loop.results(self._tick, fetch):
                    if streams:
                        delivered = True
                        yield block_ref, shuffle_blocks
                    else:
                        kept.append((replace(block_ref), shuffle_blocks))
                yield from kept
                return
            except Diverged as diverged:
                problem = (
                    f"Blocks of {diverged} were lost, and came out differently when made again"
                )
                if delivered:
                    break
                self.log("starting over", "warning", reason=problem)
                self._executor.restart()
        raise ResourceError(
            f"{problem}. With checkpoint=, blocks are kept where no node's loss affects them."
        )

    def _tick(self) -> None:
        if self._monitor.due():
            so_far = self._snapshot()
            self._monitor.update(so_far, self._new_failures)
            if isinstance(self._executor, AutoExecutor) and self._driver_loop:
                shares = [stage.share for stage in so_far.stages]
                self._executor.measure(shares, self._driver_loop.scheduler)

    def _snapshot(self) -> Snapshot:
        driver_loop, seconds = self._driver_loop, time.monotonic() - self._began
        assert driver_loop is not None
        workers = driver_loop.scheduler.workers
        return snapshot.take(
            driver_loop.execution, driver_loop.run_metrics, self._dag, workers, seconds
        )

    def _new_failures(self, append: Callable[[Any], None]) -> list[FailureGroup]:
        assert self._driver_loop is not None
        failures = self._driver_loop.run_metrics.failures
        for lines in failures.news():
            append(lines)
        return failures.groups.largest_first()

    def _commit(self) -> None:
        assert self._driver_loop is not None
        run_metrics = self._driver_loop.run_metrics
        self._overlaps.refuse_loss(self._failed_from, run_metrics.bad_files)
        read = self._plan, self.split_index, run_metrics.unread_splits
        taken = self._increment.taken(*read) if self._increment else {}
        inputs = [
            JobInput(node.op, self._snapshots[node.name], self._failed_from(node.name))
            for node in self._dag.nodes
            if isinstance(node.op, Source) and self._outputs.sinks
        ]
        self._outputs.prepare(self, self._columns_into, taken, inputs)
        # What failed is on record before the output is visible.
        self._record_failures()
        if run_metrics.failed and self._outputs.sinks:
            with writing(self._run_dir):
                job = self._run_dir, self._job_id, self._written_dag, self._snapshots
                replay.record(
                    *job,
                    run_metrics.failed,
                    self._replay.dag if self._replay else None,
                    self._plan,
                    self.split_index,
                )
        self._outputs.commit()
        for step in self._plan.steps:
            if isinstance(step.op, Sink):
                outputs, name = self.report.outputs, step.op.destination()
                outputs[name] = outputs.get(name, 0) + run_metrics.counts.rows_out[step.id]
        self.report.rows_written = sum(self.report.outputs.values())
        sinks = self._outputs.sinks.values()
        if self._checkpoint and sinks and all(sink.records_jobs for sink in sinks):
            self._checkpoint.shuffle_blocks.remove()

    def _failed_from(self, source: str) -> int:
        """The rows that failed in a source, or in the steps that it feeds."""
        assert self._driver_loop is not None
        reached = {source}
        for node in self._written_dag.nodes:
            if any(parent.name in reached for parent in node.parents):
                reached.add(node.name)
        return sum(self._driver_loop.run_metrics.failed[name] for name in reached)

    def _columns_into(self, sink: str) -> KnownColumns:
        preparing.find_columns(self._plan, self.split_index, self)
        steps = self._plan.steps
        return next(steps[step.inputs[0]].columns for step in steps if step.name == sink)

    def _record_failures(self, in_a_hurry: bool = False) -> None:
        if self._has_recorded_failures:
            return
        failures = self._driver_loop.run_metrics.failures if self._driver_loop else None
        with writing(self._run_dir):
            self._monitor.write_failures(failures.in_order(in_a_hurry) if failures else ())
            if failures and failures.groups.located:
                self.report.failures = failures.groups.largest_first()
                sources = failed_sources.named(self._written_dag, self._plan, self.split_index)
                located = failures.groups.located
                failed_sources.record(
                    self._run_dir, self.report, sources, self.split_index, located
                )
        self._has_recorded_failures = True

    def _end(self, error: BaseException | None) -> BaseException:
        """Let go of everything and write the report. Gives the error to show."""
        report, driver_loop, last = self.report, self._driver_loop, None
        stopped = isinstance(error, KeyboardInterrupt | GeneratorExit | Overtaken)
        report.status = "succeeded" if error is None else "stopped" if stopped else "failed"
        try:
            try:
                self._log_early_events()
                if isinstance(error, Overtaken):
                    self.log("starting over", reason=str(error))
                if driver_loop and self._executor and error is not None:
                    wind_down.account(driver_loop, self._executor, error)
                last = self._count_into_report()
            finally:
                self._release(error)
            error = self._recorded(error)
        finally:
            if driver_loop:
                driver_loop.run_metrics.failures.close()
            if report.status == "failed":
                report.error = f"{type(error).__name__}: {error}"
            report.seconds = time.monotonic() - self._began
            self._monitor.finish(last)
        return error or RaypipeError()

    def _recorded(self, error: BaseException | None) -> BaseException | None:
        """Write the failures, which a lost budget needs in order to name the first."""
        try:
            self._record_failures(in_a_hurry=self.report.status == "stopped")
        except OutputError as unsaved:
            self.log("failures not saved", "warning", reason=unsaved)
            return unsaved if isinstance(error, OverBudget) else error
        if isinstance(error, OverBudget) and self._driver_loop:
            run_metrics, writes = self._driver_loop.run_metrics, bool(self._outputs.sinks)
            return advice.row_error(
                error.budget, run_metrics, self.split_index, self.report, writes
            )
        return error

    def _release(self, error: BaseException | None) -> None:
        at_once = isinstance(error, KeyboardInterrupt)
        try:
            for problem in self._executor.close(at_once) if self._executor else ():
                self.log("close() raised", "warning", reason=problem)
        finally:
            if error is None or self._checkpoint is None or isinstance(error, Overtaken):
                self._outputs.abort(self.log)
            if self._checkpoint:
                if isinstance(error, OverBudget | SourceError) and self._driver_loop:
                    self._checkpoint.forget_failures()
                self._checkpoint.end()

    def _count_into_report(self) -> Snapshot | None:
        report, driver_loop = self.report, self._driver_loop
        if driver_loop is None:
            return None
        rows_read = (
            driver_loop.run_metrics.rows_read.total()
        )  # less those that a limit did not need
        last = replace(self._snapshot(), workers=driver_loop.most_workers, rows_read=rows_read)
        last.count_into(report)
        if report.status != "succeeded":
            report.progress = Progress(last.share, None, last.stages)
        return last


def _function_sources(plan: Plan) -> dict[tuple[str, int], str]:
    captured = [f for step in plan.steps if step.op.compiles for f in step.op.functions.values()]
    return sources_of([one for f in captured for one in (f.target, *f.values.values())])

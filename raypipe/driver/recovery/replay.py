"""Running again only the source rows that failed, for only the sinks that they missed.

A run with failures leaves `replay.json`: its inputs, and for each failing step the outputs that
its rows missed, or the reason why adding them later would not be exact.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any, NoReturn

import msgspec
import numpy as np

from raypipe.driver.recovery import fingerprint
from raypipe.driver.recovery.format_1.facts import with_earlier_digest
from raypipe.driver.scheduling.split_index import SplitIndex
from raypipe.errors import CheckpointError, shortlist
from raypipe.failures.records import FAILURES_FILE, Failure
from raypipe.io.formats.lines import read_lines
from raypipe.io.sink import Sink, WriteJob
from raypipe.io.source import WHOLE_SNAPSHOT, InputSplit, Planner, Read, Source
from raypipe.io.storage.files import File, Location, locate
from raypipe.monitor import run_folder
from raypipe.monitor.report import Report
from raypipe.operator.exchange import Exchange
from raypipe.operator.operation import Operation
from raypipe.plan.node import Dag, Node, in_order, main_path
from raypipe.plan.stages import Plan

NAME = "replay.json"
VERSION = 2  # 1 has no `joins`

Lines = dict[tuple[int, str], set[int]]  # by a source's number and an input's identity


class _Step(msgspec.Struct):
    sources: list[int]
    outputs: list[str]
    refusal: str | None


class _Record(msgspec.Struct):
    version: int
    job: str
    inputs: list[dict[str, Any]]  # for each source
    paths: dict[str, str]  # each input's identity, by how failures show it
    steps: dict[str, _Step]
    joins: dict[str, list[list[str]]] = {}  # the names of each side's columns
    groups: dict[str, int] = {}  # by incremental output, a number shared by those of one pass


def _read(run_dir: Location) -> _Record:
    return msgspec.json.decode((run_dir / NAME).read(), type=_Record)


def _sources(dag: Dag) -> list[Node]:
    return [node for node in dag.nodes if isinstance(node.op, Source)]


def _examine(dag: Dag, failing: Node) -> _Step:
    refusals, reached = [], {failing}
    for node in dag.nodes:
        for user, input_index in dag.uses[node] if node in reached else ():
            reached.add(user)
            if input_index is None or not user.op.can_replay(input_index):
                refusals.append(f"its rows feed {user.name}, whose output they would have changed")
    above = {failing}
    for node in reversed(dag.nodes):
        if node in above:
            above.update(node.inputs)
            multiplies = node is not failing and node.op.multiplies_rows
            if multiplies or isinstance(node.op, Exchange):
                refusals.append(f"it comes after {node.name}, so a source row may be part written")
    sources = [node for node in _sources(dag) if node in above]
    for union in (node for node in reached | above if node.op.concatenates):
        branches = [set(in_order([branch])).intersection(sources) for branch in union.inputs]
        if sum(map(len, branches)) > len(set().union(*branches)):
            refusals.append(f"its source rows reach {union.name} by more than one way")
    outputs = [s.op.identity for s in dag.sinks if s in reached and isinstance(s.op, Sink)]
    return _Step(
        [_sources(dag).index(node) for node in sources], outputs, next(iter(refusals), None)
    )


def record(
    run_dir: Location,
    job: str,
    dag: Dag,
    snapshots: Mapping[str, Any],
    failing: Iterable[str],
    replayed: Dag | None,
    plan: Plan,
    split_index: SplitIndex,
) -> None:
    """`replayed` is the graph that ran, if this run was itself a replay."""
    nodes = {node.name: node for node in dag.nodes}
    inputs = {n.name: fingerprint.describe_inputs(n, snapshots[n.name]) for n in _sources(dag)}
    paths: dict[str, str] = {}
    for index, splits in split_index.by_step.items():
        own = inputs[plan.steps[index].name]
        for label, split in {split.label: split for split in splits}.items():
            if label and (identity := split.identity):
                paths[label] = identity
                if WHOLE_SNAPSHOT in own:
                    own.setdefault(identity, own[WHOLE_SNAPSHOT])
    steps = {name: _examine(dag, nodes[name]) for name in failing}
    for name, step in steps.items() if replayed else ():
        # Its rows had missed only some outputs, and must not go to the others a second time.
        assert replayed is not None
        copy, *others = (node for node in replayed.nodes if node.name == name)
        step.outputs = _examine(replayed, copy).outputs
        if others:
            step.refusal = "it ran more than once, for outputs that had missed different rows"
    joins = {step.name: step.sent_names for step in plan.steps if step.sent_names}
    groups = {
        sink.op.identity: dag.nodes.index(main_path([sink])[0])
        for sink in dag.sinks
        if sink.incremental and isinstance(sink.op, Sink)
    }
    stored = _Record(VERSION, job, list(inputs.values()), paths, steps, joins, groups)
    (run_dir / NAME).write(msgspec.json.encode(stored))


def _ended_after_commit(run_dir: Location, report: Report, sinks: Iterable[Sink]) -> bool:
    """Whether a run with failed rows was cut off once its output stood. None will do it again."""
    if report.status == "succeeded" or not (run_dir / NAME).exists():
        return False
    job = WriteJob(_read(run_dir).job)
    return any(sink.is_committed(job) for sink in sinks)


def _last_to_write(run_dir: Location, sinks: Collection[Sink]) -> Location:
    """The record of the newest action that wrote to one of these sinks, or else the latest."""
    names = {name for sink in sinks for name in (sink.destination(), sink.identity)}
    for folder, report in run_folder.records(run_dir):
        local = (locate(path).identity for path in report.outputs if "://" not in path)
        has_written = not names.isdisjoint([*report.outputs, *local])
        if has_written or _ended_after_commit(folder, report, sinks):
            return folder
    return run_dir


def groups_in(run_dir: Location, sinks: Collection[Sink]) -> dict[str, int]:
    """Which incremental outputs that run fed together. Its steps' names follow from that."""
    folder = _last_to_write(run_dir, sinks)
    return _read(folder).groups if (folder / NAME).exists() else {}


class Replay:
    """`dag` is what to run: a copy of the graph for each set of sinks that missed the same rows."""

    def __init__(
        self,
        run_dir: Location,
        dag: Dag,
        snapshots: Mapping[str, Any],
        log: Callable[..., None],
    ) -> None:
        ends = [node.op for node in dag.sinks if isinstance(node.op, Sink)]
        self._run_dir = run_dir = _last_to_write(run_dir, ends)
        report = Report.load(run_dir)
        self.job = report.run_id
        self.replayed_job: str | None = None
        was_cut_off = _ended_after_commit(run_dir, report, ends)
        if report.status != "succeeded" and not was_cut_off:
            self._refuse(f"that run {report.status}, and wrote nothing. Run the job again instead")
        # An incremental job cannot be run again instead, and tries its bad files again by itself.
        if report.bad_files and not any(sink.incremental for sink in dag.sinks):
            self._refuse(f"{shortlist(bad.path for bad in report.bad_files)} was not read whole")
        writes = {s.op.identity: s for s in dag.sinks if isinstance(s.op, Sink)}
        if len(writes) < len(dag.sinks):
            self._refuse("a replay appends to outputs, and this action has none")
        missed = self._missed(dag, snapshots) if report.rows_failed or was_cut_off else {}
        self.lines: dict[Source, dict[str, set[int]]] = {}
        self._earlier_inputs: dict[Source, Collection[str]] = {}
        by_lines: list[tuple[Lines, list[Node]]] = []
        for folder, sink in writes.items():
            if folder in missed and self._is_due(sink, log):
                same = next((sinks for lines, sinks in by_lines if lines == missed[folder]), [])
                if not same:
                    by_lines.append((missed[folder], same))
                same.append(sink)
        if missed and not missed.keys() & writes.keys():
            self._refuse(
                f"its rows are missing from {shortlist(missed)}, which this job does not write"
            )
        self.dag = Dag([s for lines, sinks in by_lines for s in self._copy(dag, sinks, lines)])

    def _refuse(self, reason: str) -> NoReturn:
        raise CheckpointError(f"{self._run_dir.shown} cannot be replayed exactly: {reason}.")

    def _missed(self, dag: Dag, snapshots: Mapping[str, Any]) -> dict[str, Lines]:
        if not (self._run_dir / NAME).exists():
            self._refuse("that run wrote no output")
        self._record = stored = _read(self._run_dir)
        # By the job and not the run, since a checkpoint lets several runs report the same job.
        self.job = fingerprint.digest(("replay", stored.job))[:12]
        self.replayed_job = stored.job
        if stored.version > VERSION:
            self._refuse("it was written by a newer raypipe")
        inputs = [fingerprint.describe_inputs(n, snapshots[n.name]) for n in _sources(dag)]
        if len(inputs) != len(stored.inputs):
            self._refuse("the job has other sources now")
        if stored.version == 1:
            inputs = list(map(with_earlier_digest, _sources(dag), inputs, stored.inputs))
        missed: dict[str, Lines] = {}
        location = self._run_dir / FAILURES_FILE
        listed = location.info()
        file = File(location, listed.size, listed.modified, version=listed.version)
        decoder = msgspec.json.Decoder(Failure)
        for lines in read_lines(file, 0, file.size):
            for failure in decoder.decode_lines(lines.data):
                step = stored.steps[failure.stage]
                if step.refusal or failure.line is None or failure.lines:
                    why = step.refusal or (
                        "a batch function before it does not show that each row came from one of "
                        "its own. Use outputs=, or pass through a column that tells rows apart"
                    )
                    self._refuse(f"rows failed in {failure.stage}, and {why}")
                path = stored.paths.get(next(iter(failure.paths), ""), fingerprint.IN_MEMORY)
                owners = [source for source in step.sources if path in stored.inputs[source]]
                if len(owners) != 1:
                    self._refuse(
                        f"a row that failed in {failure.stage} has no one source to read it from"
                    )
                present = inputs[owners[0]]
                now = present.get(path, present.get(WHOLE_SNAPSHOT))
                if now != stored.inputs[owners[0]][path]:
                    self._refuse(
                        f"its inputs have changed ({path} {'changed' if now else 'is gone'})"
                    )
                for folder in step.outputs:
                    by_file = missed.setdefault(folder, {})
                    by_file.setdefault((owners[0], path), set()).add(failure.line)
        return missed

    def _is_due(self, sink: Node, log: Callable[..., None]) -> bool:
        op, job = sink.op, WriteJob(self.job)
        assert isinstance(op, Sink)
        if op.records_jobs and not op.is_committed(WriteJob(self._record.job)):
            self._refuse(f"{op.destination()} no longer holds what that run wrote")
        if is_done := op.is_committed(job):
            log(
                "already replayed",
                "warning",
                folder=op.destination(),
                later_run=op.committed_by(job),
                note="rows that failed again are replayed from the later run",
            )
        return not is_done

    def _copy(self, dag: Dag, sinks: list[Node], lines: Lines) -> tuple[Node, ...]:
        """A copy of the sinks' graph. Sources on their main path give only `lines`."""
        numbers = {node: number for number, node in enumerate(_sources(dag))}
        main: dict[Node, Node] = {}
        for node in main_path(sinks):
            op = node.op
            if node in numbers:
                assert isinstance(op, Read)
                op = replace(op)
                self._earlier_inputs[op] = self._record.inputs[numbers[node]].keys()
                self.lines[op] = {
                    path: some for (n, path), some in lines.items() if n == numbers[node]
                }
            elif isinstance(op, Sink):
                appending = op.appending()
                if not isinstance(appending, Operation):
                    self._refuse(f"{node.name} cannot add rows, as its sink has no appending()")
                op = appending
            elif not op.can_replay(0):
                self._refuse(f"{node.name} now stands between the rows and their output")
            own = node.main_inputs
            inputs = [*map(main.__getitem__, own), *node.inputs[len(own) :]]
            names = self._record.joins.get(node.name, ())
            # A column may well be missing from every one of the few rows.
            main[node] = replace(
                node, op=op, inputs=tuple(inputs), expected=frozenset(), input_names=names
            )
        return tuple(main[sink] for sink in sinks)

    def snapshot(self, source: Read, taken: Any) -> Any:
        """What the first run read too. A new file must not change the types of old rows."""
        earlier = self._earlier_inputs.get(source)
        return taken if earlier is None else source.narrowed(taken, earlier)

    def narrow(self, split_index: SplitIndex, step: int, source: Source, planner: Planner) -> None:
        """Leave, of a source's splits, only the records that are to be run again."""
        if source not in self.lines:
            return
        wanted, splits = self.lines[source], split_index.by_step[step]

        def lines_in(split: InputSplit) -> set[int]:
            return wanted.get(split.identity or fingerprint.IN_MEMORY, set())

        splits = [split for split in splits if lines_in(split)]
        if gone := wanted.keys() - {split.identity or fingerprint.IN_MEMORY for split in splits}:
            self._refuse(f"its inputs have changed ({min(gone)} is gone)")
        split_index.count_lines(splits, planner)
        split_index.by_step[step] = []
        for split, following in zip(splits, [*splits[1:], None]):
            first = split_index.first_line(split.number)
            is_followed = following is not None and following.id == split.id
            end = split_index.first_line(following.number) if following and is_followed else first
            only = [n - first for n in lines_in(split) if first <= n and (n < end or end <= first)]
            if only:
                split_index.by_step[step].append(replace(split, only=np.array(only), records=None))

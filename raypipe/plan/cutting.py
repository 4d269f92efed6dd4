"""Cutting a graph into stages."""

from collections.abc import Mapping

from raypipe.io.sink import Collect
from raypipe.operator.exchange import Exchange
from raypipe.operator.operation import Step
from raypipe.plan.node import Dag, Node
from raypipe.plan.stages import DEFAULT_POOL, Edge, EdgeKind, Plan, Pool, Route, Stage, StepSpec

_LEAST_FIXED_ROWS = 1024
_MOST_ROUTES = 64  # also the most limits on one, so that a huge graph is planned quickly


def _own_pool(node: Node) -> Pool | None:
    options = node.options
    if not options.asks_for_resources:
        return None
    cpus = options.cpus if options.cpus is not None else 0 if options.gpus else 1
    shape = cpus, options.gpus or 0, int(options.memory or 0)
    return Pool(node.name, *shape, options.workers, options.named_resources)


def _is_barrier(node: Node) -> bool:
    return isinstance(node.op, Exchange) or node.op.part_count is not None


def _levels(dag: Dag) -> Mapping[Node, int]:
    """Sources start as late as they may, so that they fuse with steps that wait for a dataset."""
    latest: dict[Node, int] = {}
    for node in reversed(dag.nodes):
        waits = (
            latest[user] - _is_barrier(user) - (input_index is None)
            for user, input_index in dag.uses[node]
        )
        latest[node] = min(waits, default=0)
    levels: dict[Node, int] = {}
    for node in dag.nodes:
        after = [levels[n] for n in node.inputs] + [
            levels[n] + 1 for n in node.side_inputs.values()
        ]
        levels[node] = max(after) + _is_barrier(node) if after else latest[node]
    return levels


class _Cutter:
    def __init__(self, dag: Dag) -> None:
        self.plan = Plan()
        self._levels, self._wanted = _levels(dag), dag.wanted_columns()
        self._placed: dict[Node, StepSpec] = {}
        for node in dag.nodes:
            self._placed[node] = self._place(node)
        self._sort_stages()
        self._find_limits()
        self._find_noted_columns()
        self._fix_batches()

    def _place(self, node: Node) -> StepSpec:
        parents = [self._placed[parent] for parent in node.inputs]
        level, pool = self._levels[node], _own_pool(node)
        if isinstance(node.op, Exchange):
            parents = [
                self._follow(node, p, level - 1, input_index)
                for input_index, p in enumerate(parents)
            ]
        elif parents and not node.op.is_routing:
            step = self._follow(node, parents[0], level)
            if isinstance(node.op, Collect):
                self._connect(step, None, EdgeKind.RESULT).awaited = node.op.streams
            return step
        step = self._add(node, self._new_stage(pool or DEFAULT_POOL, level))
        step.inputs = [parent.id for parent in parents]
        for input_index, parent in enumerate(parents):
            kind = EdgeKind.SHUFFLE if _is_barrier(node) else EdgeKind.STREAM
            edge = self._connect(parent, step.stage, kind, input_index)
            edge.limit = node.op.row_limit
        if isinstance(node.op, Exchange):
            step.expected = frozenset()
        return step

    def _follow(
        self, node: Node, parent: StepSpec, level: int, sends: int | None = None
    ) -> StepSpec:
        """Add a step to its parent's stage, or to a new one if it cannot run there and then."""
        stage = self.plan.stages[parent.stage]
        pool = _own_pool(node) or (DEFAULT_POOL if node.op.functions else stage.pool)
        if pool == stage.pool and (level == stage.level or not node.side_inputs):
            step = self._add(node, stage)
            parent.children.append(step.id)
        else:
            step = self._add(node, self._new_stage(pool, level))
            self._connect(parent, step.stage, EdgeKind.STREAM)
        step.inputs = [parent.id]
        if sends is not None:
            step.sends, step.keeps = sends, node.input_needs(node.wanted, sends)
            step.expected = frozenset(e for e in node.expected if e.input_index == sends)
        return step

    def _new_stage(self, pool: Pool, level: int) -> Stage:
        self.plan.stages.append(Stage(len(self.plan.stages), pool, level))
        return self.plan.stages[-1]

    def _add(self, node: Node, stage: Stage) -> StepSpec:
        steps = self.plan.steps
        step = StepSpec(
            len(steps), node.name, node.op, node.options, stage.id, node.strict, node.expected
        )
        step.sent_names = list(map(list, node.input_names))
        if node.op.row_uses:  # reading this analyses the functions, once, on the driver
            step.uses = node.input_needs(self._wanted[node], 0)
        steps.append(step)
        stage.steps.append(step.id)
        for key, side_input in node.side_inputs.items():
            step.side_inputs[key] = self._connect(
                self._placed[side_input], stage.id, EdgeKind.SIDE_INPUT
            ).id
        return step

    def _connect(
        self, source: StepSpec, target: int | None, kind: EdgeKind, input_index: int = 0
    ) -> Edge:
        edge = Edge(len(self.plan.edges), kind, source.stage, target, input_index)
        self.plan.edges.append(edge)
        source.edges.append(edge.id)
        self.plan.stages[source.stage].outputs.append(edge.id)
        if target is not None:
            self.plan.stages[target].inputs.append(edge.id)
        return edge

    def _sort_stages(self) -> None:
        """A captured dataset's stage may have been made after the stage that waits for it."""
        plan = self.plan
        plan.stages.sort(key=lambda stage: stage.level)
        new_ids = {stage.id: index for index, stage in enumerate(plan.stages)}
        for stage in plan.stages:
            stage.id = new_ids[stage.id]
        for step in plan.steps:
            step.stage = new_ids[step.stage]
        for edge in plan.edges:
            edge.source = new_ids[edge.source]
            edge.target = None if edge.target is None else new_ids[edge.target]

    def _find_noted_columns(self) -> None:
        plan = self.plan
        for index in plan.feeding(lambda step: step.op.names_columns_at_run_time, _passes_columns):
            plan.steps[index].notes_columns = not _passes_columns(plan.steps[index])

    def _fix_batches(self) -> None:
        """Give fixed batches to the stages where a random draw can depend on the batches."""
        plan = self.plan
        drawn = plan.feeding(lambda step: step.op.draws)
        untracked = {index for index in drawn if plan.steps[index].op.loses_track_of_rows}
        sizes = [op.gather() for i in untracked if isinstance(op := plan.steps[i].op, Step)]
        largest = max((size[0] for size in sizes if size), default=1)
        for index in untracked | plan.feeding(lambda step: step.id in untracked):
            plan.stages[plan.steps[index].stage].fixed_rows = (
                -(-_LEAST_FIXED_ROWS // largest) * largest
            )

    def _find_limits(self) -> None:
        plan = self.plan
        for step in reversed(plan.steps):
            limits = [plan.steps[child].limits for child in step.children]
            routes = [r for child in step.children for r in plan.steps[child].routes or [()]]
            for edge in (plan.edges[edge] for edge in step.edges):
                if edge.kind is not EdgeKind.STREAM or edge.target is None:
                    limits.append(())
                    routes.append(())
                    continue
                target = plan.root(edge.target)
                limits.append(_by_way_of(edge, target.limits))
                routes += [_by_way_of(edge, route) for route in target.routes or [()]]
            step.limits = limits[0] if len(limits) == 1 else ()
            step.routes = tuple(routes) if all(routes) and len(routes) <= _MOST_ROUTES else ()


def _passes_columns(step: StepSpec) -> bool:
    return bool(step.inputs) and (step.sends is not None or not step.op.makes_columns)


def _by_way_of(edge: Edge, later: Route) -> Route:
    own = () if edge.limit is None else ((edge.id, ()),)
    return own + tuple(
        (ordered_output, (*input_indexes, edge.input_index))
        for ordered_output, input_indexes in later[:_MOST_ROUTES]
    )


def cut(dag: Dag) -> Plan:
    return _Cutter(dag).plan

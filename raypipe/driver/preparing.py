"""What has to be found out about a run's sources before it starts, and told to its tasks."""

from raypipe.actors.protocol import Order
from raypipe.core.known import OTHERS
from raypipe.driver.catalog import Catalog
from raypipe.io.memory import Materialize
from raypipe.io.sink import Deliver
from raypipe.io.source import Planner, Source
from raypipe.plan import columns
from raypipe.plan.stages import Plan

_FEW_PIECES = 16


def prepare(plan: Plan, catalog: Catalog, planner: Planner) -> None:
    """Call it once every source is in the catalog."""
    drawn = plan.feeding(lambda step: step.op.draws or isinstance(step.op, Materialize))
    for step in catalog.by_step:
        catalog.identify(step, planner if step in drawn else None)
    asked = plan.feeding(lambda step: step.op.needs_known_columns)
    # Under a limit most files will never be opened.
    few = {step for step, pieces in catalog.by_step.items() if len(pieces) <= _FEW_PIECES}
    if asked := {step for step in asked if step in few or not plan.steps[step].routes}:
        find_columns(plan, catalog, planner, asked)


def find_columns(
    plan: Plan, catalog: Catalog, planner: Planner, sources: set[int] | None = None
) -> None:
    """Fill in each step's `columns`, from those of these source steps, or of all."""
    for index, pieces in catalog.by_step.items():
        step = plan.steps[index]
        if isinstance(step.op, Source) and (sources is None or index in sources):
            is_known = step.columns and OTHERS not in step.columns
            step.columns = step.columns if is_known else step.op.known_columns(pieces, planner)
    for step, found in zip(plan.steps, columns.follow(plan)):
        step.columns = found
        if isinstance(step.op, Deliver):
            catalog.delivered = found


def complete(order: Order, plan: Plan, catalog: Catalog) -> None:
    order.salts = [catalog.salts[piece.number] for piece in order.pieces]
    steps = (plan.steps[index] for index in plan.stages[order.stage].steps)
    order.columns = {
        step.id: plan.steps[step.inputs[0]].columns
        for step in steps
        if step.op.needs_known_columns and step.op.functions
    }

"""Which of a plan's functions would run as machine code, as far as can be told before a run."""

from collections.abc import Iterator
from typing import Any

from raypipe.compiler.wanted import Wanted
from raypipe.functions.captured import is_async
from raypipe.functions.recompile import is_debugged
from raypipe.io.source import Read
from raypipe.plan import columns
from raypipe.plan.stages import Plan, StepSpec

_MOST_FUNCTIONS = 50  # each takes some milliseconds


def ruled_out(step: StepSpec, optimize: bool, is_awaited: bool) -> str | None:
    """What keeps a step's function in the interpreter, whatever its body."""
    if not optimize:
        return "optimize=False"
    if is_awaited:
        return "an async function"
    if is_debugged():
        return "a debugger or tracer is attached"
    # A kernel leaves a slow row to the interpreter, but only after a moment.
    return "a timeout under a second" if (step.options.timeout or 1) < 1 else None


def forecasts(plan: Plan, optimize: bool) -> Iterator[tuple[str, str]]:
    """Each row function's name and prospects. It calls none of them, and builds no class."""
    asked: dict[str, tuple[StepSpec, Wanted]] = {}
    for step in plan.steps:
        for wanted in step.op.compiles if step.op.functions else ():
            asked.setdefault(wanted.name_in(step.name), (step, wanted))
    if not asked:
        return
    for step in plan.steps:
        step.columns = step.op.columns_at_hand() if isinstance(step.op, Read) else {}
    known = columns.follow(plan)
    built = {step.name: _built(step) for step, _ in asked.values()}
    others = [f.target for s in plan.steps for f in s.op.functions.values()]
    others += [fn for by_role in built.values() for fn in by_role.values()]
    for number, (name, (step, wanted)) in enumerate(asked.items()):
        functions = built[step.name]
        if obstacle := ruled_out(step, optimize, is_async(step.op.provider(wanted.role)[0].target)):
            yield name, f"not compiled: {obstacle}"
        elif step.op.has_classes:
            yield name, "decided when its class is built"
        elif not functions or number >= _MOST_FUNCTIONS:
            yield name, "decided when it runs"
        else:
            from raypipe.compiler.captured import Constants
            from raypipe.compiler.forecast import forecast

            constants = Constants(others, None, bool(step.options.timeout))
            yield name, forecast(wanted, functions, constants, known[step.inputs[0]])


def _built(step: StepSpec) -> dict[str, Any]:
    """Its functions by role, or none if making them takes any work."""
    if step.op.has_classes or step.side_inputs:
        return {}
    methods = (step.op.methods(role, fn.build({})) for role, fn in step.op.functions.items())
    try:
        return {role: fn for some in methods for role, fn in some.items()}
    except TypeError:  # a method takes the wrong arguments, which the run will say
        return {}

"""Following columns' names, and their types where those are known, through a plan."""

from collections.abc import Collection, Mapping

from raypipe.data.known import OTHERS, KnownColumns, untyped
from raypipe.plan.stages import Plan, StepSpec


def follow(plan: Plan, made: Mapping[int, Collection[str]] | None = None) -> list[KnownColumns]:
    """Each step's output columns, from those of the sources, and the names that steps `made`."""
    found: list[KnownColumns] = []
    for step in plan.steps:
        inputs = [found[index] for index in step.inputs]
        if step.sends is not None:
            keeps = step.keeps
            columns = {
                n: c for n, c in inputs[0].items() if keeps is None or n in keeps or n == OTHERS
            }
        else:
            columns = step.op.gives(inputs) if inputs else step.columns
        if made is None:
            if step.sends is None and step.op.makes_columns if inputs else not columns:
                columns = columns | untyped([OTHERS])
        elif step.notes_columns:
            names = made.get(step.id, ())
            columns = columns | untyped(name for name in names if name not in columns)
            columns.pop(OTHERS, None)
        found.append(columns)
    return found


def sent_names(
    plan: Plan, step: StepSpec, made: Mapping[int, Collection[str]], are_empty: list[bool]
) -> list[list[str]]:
    """The columns of each side of a join, with those of rows that were dropped on the way."""
    columns = follow(plan, made)
    earlier = zip(step.sent_names or [[] for _ in step.inputs], step.inputs)
    sides = [dict.fromkeys([*names, *columns[index]]) for names, index in earlier]
    for side, index, is_empty in zip(sides, step.inputs, are_empty):
        if is_empty and _is_unknown(plan, index, columns):
            # Nothing shows what it would have held, so that may be whatever later steps name.
            named = (n for n in _named_after(plan, step) if not any(n in other for other in sides))
            side |= dict.fromkeys([name for name in named if step.op.may_be_input_column(name)])
    return list(map(list, sides))


def _is_unknown(plan: Plan, index: int, columns: list[KnownColumns]) -> bool:
    above = plan.feeding(lambda step: step.id == index, lambda step: not step.notes_columns)
    return any(plan.steps[i].notes_columns and not columns[i] for i in above)


def _named_after(plan: Plan, first: StepSpec) -> list[str]:
    reached, given, names = {first.id}, set[str](), list[str]()
    for step in plan.steps[first.id + 1 :]:
        if reached.intersection(step.inputs):
            names += sorted(e.column for e in step.expected if e.column not in given)
            given.update(step.op.gives([{}] * 2))
            if not step.op.makes_columns:
                reached.add(step.id)
    return names

"""Turning one node of a pipeline, such as `{op: limit, n: 5}`, into a call of its operator."""

import importlib
import inspect
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from raypipe.api.dataset import Dataset
from raypipe.api.registry import OPERATORS, STEP_OPTIONS, Operator, Role
from raypipe.api.types import InYaml, NodeOptions
from raypipe.data.tensors import Tensor
from raypipe.errors import GraphError, suggest
from raypipe.failures.records import describe
from raypipe.functions.captured import capture
from raypipe.transforms.keyed.aggregates import Aggregate
from raypipe.transforms.keyed.reducer import Reducer

# What a call takes as `*args` is a list under any of these keys, and `**kwargs` a mapping under
# the first.
_LIST_KEYS = ("columns", "names", "keys")


def as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def find_operator(op: Any, has_keys: bool) -> Operator:
    """The operator of this name. Where `Dataset` and `Grouped` both have one, keys decide."""
    plain = OPERATORS[Role.SOURCE] | OPERATORS[Role.STEP] | OPERATORS[Role.WRITE]
    grouped = OPERATORS[Role.GROUPED_STEP]
    operators = plain | grouped if has_keys else grouped | plain
    if op not in operators:
        raise GraphError(f"There is no op {op!r}. {suggest(op, operators)}")
    return operators[op]


def call_operator(
    operator: Operator, inputs: Sequence[Dataset], given: dict[Any, Any], captured: dict[str, Any]
) -> Any:
    """Call it with a node's inputs, arguments and captured values."""
    _check_arguments(operator, given)
    _check_inputs(operator, len(inputs))
    positional: list[Any] = list(inputs)
    if operator.name in OPERATORS[Role.GROUPED_STEP]:
        keys = given.pop("keys", None)
        if operator.role is Role.GROUPED_STEP:
            positional[0] = inputs[0].group_by(keys)
    keywords = _with_objects(operator, given, captured)
    for parameter in operator.arguments:
        if parameter.kind is parameter.POSITIONAL_ONLY:
            positional.append(keywords.pop(parameter.name, parameter.default))
        elif parameter.kind is parameter.VAR_POSITIONAL:
            for key in _keys_for(parameter):
                positional += as_list(keywords.pop(key, None))
        elif parameter.kind is parameter.VAR_KEYWORD:
            form = operator.yaml_forms.get(parameter.name)
            keywords |= {k: _object(form, v) for k, v in keywords.pop(_LIST_KEYS[0]).items()}
    if operator.role is Role.WRITE:
        keywords["lazy"] = True
    return operator.call(*positional, **keywords)


def _keys_for(parameter: inspect.Parameter) -> list[str]:
    """The keys of a node that may hold this parameter's value."""
    if parameter.kind is parameter.VAR_POSITIONAL:
        return [*_LIST_KEYS, parameter.name]
    return [_LIST_KEYS[0] if parameter.kind is parameter.VAR_KEYWORD else parameter.name]


def _check_arguments(operator: Operator, given: Mapping[Any, Any]) -> None:
    known = {key for parameter in operator.arguments for key in _keys_for(parameter)}
    known |= {"input", "captured", *NodeOptions.__annotations__}
    if operator.role is Role.WRITE:  # always lazy here, so the run's options are not its own
        known.remove("lazy")
        known |= STEP_OPTIONS.intersection(operator.options) if "fn" in known else set()
    else:
        known |= operator.options.keys()
    if operator.name in OPERATORS[Role.GROUPED_STEP]:
        known.add("keys")
    for key in given:
        if key not in known and (operator.role is Role.WRITE or key not in STEP_OPTIONS):
            raise GraphError(f"{operator.name} has no argument {key!r}. {suggest(key, known)}")
    required = ["keys"] if operator.role is Role.GROUPED_STEP else []
    for parameter in operator.arguments:
        if parameter.default is parameter.empty and parameter.kind is not parameter.VAR_POSITIONAL:
            required += _keys_for(parameter)
    for key in required:
        if key not in given:
            raise GraphError(f"{operator.name} needs {key!r}.")


def _check_inputs(operator: Operator, count: int) -> None:
    due = sum(parameter.kind is not parameter.VAR_POSITIONAL for parameter in operator.inputs)
    takes_more = due < len(operator.inputs)
    if count < due or (count > due and not takes_more):
        raise GraphError(f"{operator.name} takes {due} input{'s' * (due != 1)}, not {count}.")


def _with_objects(
    operator: Operator, given: Mapping[str, Any], captured: dict[str, Any]
) -> dict[str, Any]:
    """The arguments with their functions imported, and the captured values given to theirs."""
    keywords = {}
    for key, written in given.items():
        form = operator.yaml_forms.get(key)
        value = _object(form, written)
        if form is InYaml.INSTANCE and inspect.isclass(value):
            value, captured = value(**captured), {}
        elif form is InYaml.FUNCTION and captured and not isinstance(value, list | Reducer):
            value, captured = capture(value, **captured), {}
        keywords[key] = value
    if captured:
        raise GraphError("captured needs one fn, or a reducer class, to go to.")
    return keywords


def _object(form: InYaml | None, written: Any) -> Any:
    """The Python object that a value stands for. One that is already an object is itself."""
    match form:
        case InYaml.FUNCTION if isinstance(written, Mapping):
            return Reducer(**{role: _imported(fn) for role, fn in written.items()})
        case InYaml.FUNCTION | InYaml.INSTANCE | InYaml.IMPORTED:
            return _imported(written)
        case InYaml.KEY if isinstance(written, str) and ":" in written:
            return _imported(written)
        case InYaml.TENSORS if isinstance(written, Mapping):
            return {k: Tensor(**v) if isinstance(v, Mapping) else v for k, v in written.items()}
        case InYaml.AGGREGATE if not isinstance(written, Aggregate):
            kind, *arguments = [written] if isinstance(written, str) else written
            aggregates = OPERATORS[Role.AGGREGATE]
            if kind not in aggregates:
                raise GraphError(f"There is no aggregate {kind!r}. {suggest(kind, aggregates)}")
            return aggregates[kind].call(*arguments)
    return written


def _imported(reference: Any) -> Any:
    """What `module:name` stands for. Anything else is itself."""
    if isinstance(reference, list):
        return list(map(_imported, reference))
    if not isinstance(reference, str):
        return reference
    module, _, path = reference.rpartition(":")
    try:
        found: Any = importlib.import_module(module or "builtins")
    except Exception as error:
        beside = [file.stem for file in Path(sys.path[0]).glob("*.py")]
        is_missing = isinstance(error, ModuleNotFoundError) and error.name == module
        detail = f". {suggest(module, beside)}" if is_missing else f"\n{describe(error)}"
        raise GraphError(f"The module {module!r} cannot be imported{detail}") from None
    for name in path.split("."):
        if not hasattr(found, name):
            public = [name for name in dir(found) if not name.startswith("_")]
            hint = suggest(name, public) if module else 'A function is named as "module:name".'
            raise GraphError(f"There is no {reference!r}. {hint}")
        found = getattr(found, name)
    return found

"""What is the user's own code, and which variables a function of it reaches."""

import abc
import importlib.util
import sys
from collections.abc import Callable, Iterator
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

from raypipe.data import columns as cols
from raypipe.driver.user_code.local_code import is_local
from raypipe.functions.code_names import Chain, Import, names_in
from raypipe.support.members import ABSENT, WRAPPERS, cell_key, is_a, is_special, member, namespace

FindModule = Callable[[str], ModuleType | None]

_PLAIN = cols.IMMUTABLE | {list, tuple, dict, set, frozenset}


class Variable(NamedTuple):
    holder: Any  # a module's namespace, a class, or a function that closes over it
    key: str
    is_on_the_way: bool = False  # whether it is a module of which only an attribute is taken

    @property
    def value(self) -> Any:
        return member(self.holder, self.key)


def is_users_namespace(variables: dict[str, Any]) -> bool:
    name = str(variables.get("__name__"))
    if name.partition(".")[0] == "raypipe":
        return False
    places = [variables["__file__"]] if variables.get("__file__") else variables.get("__path__")
    if name == "__main__" or not places:  # such as a notebook's, or one made by `exec`
        return name.partition(".")[0] not in sys.stdlib_module_names
    return all(is_local(str(place)) for place in places)


def is_users(value: Any) -> bool:
    """Whether a module, function or class is the user's own, and not installed."""
    if type(value) is FunctionType:
        return is_users_namespace(value.__globals__)
    if is_a(value, type):
        module = sys.modules.get(str(value.__module__))
        if module is None:  # it was loaded from a path, or only claims that module
            return any(type(v) is FunctionType and is_users(v) for v in vars(value).values())
        value = module
    return is_a(value, ModuleType) and is_users_namespace(namespace(value))


def all_variables(variables: dict[str, Any]) -> list[Variable]:
    return [Variable(variables, name) for name in list(variables) if not is_special(name)]


def class_variables(kind: type) -> list[Variable]:
    """Its methods and values, without what Python or a framework's metaclass keeps there."""

    def is_own(name: str, value: Any) -> bool:
        if type(value) is FunctionType or type(value) in WRAPPERS:
            return True
        is_slot = is_a(value, MemberDescriptorType | GetSetDescriptorType)
        if is_slot or name == "_abc_impl" or (is_special(name) and not callable(value)):
            return False
        is_plain = type(value) in _PLAIN and not name.startswith("_")
        return is_plain or type(kind) in (type, abc.ABCMeta) or is_users(type(kind))

    return [Variable(kind, name) for name, value in vars(kind).items() if is_own(name, value)]


def variables_of(function: FunctionType, find_module: FindModule) -> Iterator[Variable]:
    """Those that it names: its globals, what it closes over, and those of the user's modules."""
    names, own = names_in(function.__code__), function.__globals__
    for name, *attributes in names.of_globals:
        yield from _follow(Variable(own, name), tuple(attributes))
        if name == "globals" or (name in ("eval", "exec") and own.get("__name__") != "__main__"):
            yield from all_variables(own)
    for name, *attributes in names.of_closure:
        yield from _follow(Variable(function, cell_key(name)), tuple(attributes))
    for imported in names.of_imports:
        if module := _imported(imported, own.get("__package__"), find_module):
            yield from _within(module, imported.attributes)


def _imported(imported: Import, package: str | None, find_module: FindModule) -> ModuleType | None:
    try:
        name = importlib.util.resolve_name(imported.module, package)
    except ImportError:  # the function fails in the same way, if it gets there
        return None
    module = find_module(name)
    if imported.is_top:
        module = find_module(name.partition(".")[0])
    elif "__path__" in namespace(module):
        for attribute in set(imported.attributes[:1]) - namespace(module).keys():
            find_module(f"{name}.{attribute}")
    return module if is_users(module) else None


def _follow(variable: Variable, attributes: Chain) -> Iterator[Variable]:
    value = variable.value
    is_module = is_a(value, ModuleType) and is_users(value)
    yield variable._replace(is_on_the_way=is_module)
    if is_module:
        yield from _within(value, attributes)
    elif value is ABSENT and member(variable.holder, "__getattr__") is not ABSENT:
        yield Variable(variable.holder, "__getattr__")


def _within(module: ModuleType, attributes: Chain) -> Iterator[Variable]:
    if attributes and not attributes[0].startswith("__"):
        yield from _follow(Variable(namespace(module), attributes[0]), attributes[1:])
    elif not attributes or attributes[0] in ("__dict__", "__getattribute__"):
        yield from all_variables(namespace(module))  # it is used whole, as by `getattr`

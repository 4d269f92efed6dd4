"""What the compiler knows of a value, and how two such things combine where paths meet."""

import functools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from types import NoneType
from typing import Any, NamedTuple

from raypipe.compiler.runtime.declaring import STAND_INS, is_runtime

_MOST_TUPLE_ITEMS = 64  # a longer constant is kept whole


class Type:
    """`parts` are the LLVM types of the registers that hold a value of it."""

    @property
    def parts(self) -> tuple[str, ...]:
        return ()

    @property
    def kind(self) -> Hashable:
        """Types of one kind combine into one type. Others are told apart by a tag."""
        return self


@dataclass(frozen=True, eq=False)
class Scalar(Type):
    python: type
    registers: tuple[str, ...]

    @property
    def parts(self) -> tuple[str, ...]:
        return self.registers


class Absent:
    """The value of a key that a dict lacks, or of a variable that is not set."""


NONE, ABSENT = Scalar(NoneType, ()), Scalar(Absent, ())
BOOL, INT, FLOAT = Scalar(bool, ("i1",)), Scalar(int, ("i64",)), Scalar(float, ("double",))
TEXT = Scalar(str, ("ptr", "i64", "i1"))  # its bytes, their number, and whether they are ASCII
OBJECT = Scalar(object, ("ptr",))  # one of Python's own, of any class, but not None
SCALARS: dict[Any, Type] = {t.python: t for t in (NONE, BOOL, INT, FLOAT, TEXT)}


@dataclass(frozen=True)
class ArrayOf(Type):
    dtype: str

    @property
    def parts(self) -> tuple[str, ...]:
        return "ptr", "i64"


BYTES = ArrayOf("uint8")


@dataclass(frozen=True)
class ListOf(Type):
    """Its items' type is that of all that is ever stored in the lists made at these sites."""

    sites: frozenset[Hashable]

    @property
    def parts(self) -> tuple[str, ...]:
        return ("ptr",)

    @property
    def kind(self) -> Hashable:
        return list


@dataclass(frozen=True)
class Composite(Type):
    items: tuple[Type, ...]

    @functools.cached_property
    def parts(self) -> tuple[str, ...]:
        return tuple(part for item in self.items for part in item.parts)


@dataclass(frozen=True)
class TupleOf(Composite):
    cls: Any = tuple

    @property
    def kind(self) -> Hashable:
        return self.cls, len(self.items)


@dataclass(frozen=True)
class Instance:
    """The `cls` of a tuple that holds a user's object. The runtime knows nothing of its class."""

    cls: type
    names: tuple[str, ...]


def instance_of(of: Type) -> Instance | None:
    return of.cls if isinstance(of, TupleOf) and isinstance(of.cls, Instance) else None


@dataclass(frozen=True)
class RecordOf(Composite):
    """A dict whose keys are known. An open one is what a `Handle` refers to."""

    names: tuple[str, ...]
    is_open: bool = False

    @property
    def kind(self) -> Hashable:
        return dict if self.is_open else self.names


@dataclass(frozen=True)
class OneOf(Composite):
    """A tag, and then registers for each of the types that it may be."""

    @functools.cached_property
    def parts(self) -> tuple[str, ...]:
        return ("i64", *(part for item in self.items for part in item.parts))


NEVER = OneOf(())


@dataclass(frozen=True)
class Handle(Type):
    """One dict that can be changed. Its fields are among a path's variables, under this handle."""

    site: int


@dataclass(frozen=True)
class Unread(Type):
    """The row's value in a column that has not been loaded."""

    name: str
    may_be_absent: bool


@dataclass(frozen=True)
class Opaque(Type):
    """A value that compiled code can only hand on."""

    what: str
    may_be_none: bool = False


class Internal:
    """A constant that stands for an object which compiled code made."""

    @property
    def may_hold_registers(self) -> bool:
        return True


class Fixed(Type):
    """A constant."""

    def __init__(self, value: Any) -> None:
        self.value = value
        exact = repr(value) if type(value) is float else value  # 0.0 is not -0.0
        self._identity = (type(value), exact) if type(value) in SCALARS else id(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fixed) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def kind(self) -> Hashable:
        return self if self.general is self else self.general.kind

    @functools.cached_property
    def stand_in(self) -> Type | None:
        """An immutable object as its stand-in, with constant fields."""
        for stand_in, original in STAND_INS.items():
            if (
                type(self.value) is original
                and issubclass(original, Hashable)
                and hasattr(stand_in, "of")
            ):
                try:
                    return constant(stand_in.of(self.value)).type
                except (ValueError, OverflowError):
                    return None
        return None

    @functools.cached_property
    def general(self) -> Type:
        """The type that holds this and others like it."""
        value = self.value
        if type(value) is int:
            return INT if -(2**63) <= value < 2**63 else self
        if type(value) is str:
            return TEXT if value.encode(errors="ignore").decode() == value else self
        if type(value) is bytes:
            return BYTES
        if type(value).__name__ == "ndarray" and value.ndim == 1 and value.flags.c_contiguous:
            return ArrayOf(value.dtype.name)
        if type(value) in SCALARS:
            return SCALARS[type(value)]
        return self if self.stand_in is None else general(self.stand_in)


class Value(NamedTuple):
    type: Type
    registers: tuple[str, ...] = ()

    @property
    def register(self) -> str:
        return self.registers[0]

    def items(self) -> list["Value"]:
        """The items of a tuple, the fields of a record, or what a `OneOf` may be."""
        assert isinstance(self.type, Composite)
        at, items = int(isinstance(self.type, OneOf)), []
        for item in self.type.items:
            items.append(Value(item, self.registers[at : at + len(item.parts)]))
            at += len(item.parts)
        return items

    def fields(self) -> dict[str, "Value"]:
        assert isinstance(self.type, RecordOf)
        return dict(zip(self.type.names, self.items()))


NO_VALUE, NOT_SET = Value(NONE), Value(ABSENT)
UNKNOWN: Any = object()


def constant(value: Any) -> Value:
    cls = type(value)
    is_tuple = cls is tuple or (issubclass(cls, tuple) and is_runtime(cls))
    if is_tuple and len(value) <= _MOST_TUPLE_ITEMS:
        return tuple_of(list(map(constant, value)), cls)
    return NO_VALUE if value is None else Value(Fixed(value))


def known(value: Value) -> Any:
    """The constant, or UNKNOWN."""
    if isinstance(value.type, Fixed):
        return value.type.value
    if isinstance(value.type, TupleOf) and not value.registers and value.type.cls not in STAND_INS:
        items = list(map(known, value.items()))
        if not (instance_of(value.type) or any(item is UNKNOWN for item in items)):
            return tuple.__new__(value.type.cls, items)
    return None if value.type is NONE else UNKNOWN


def _registers(items: Sequence[Value]) -> tuple[str, ...]:
    return tuple(register for item in items for register in item.registers)


def tuple_of(items: Sequence[Value], cls: Any = tuple) -> Value:
    return Value(TupleOf(tuple(item.type for item in items), cls), _registers(items))


def record_of(fields: dict[str, Value], is_open: bool = False) -> Value:
    items = list(fields.values())
    return Value(RecordOf(tuple(i.type for i in items), tuple(fields), is_open), _registers(items))


def members(of: Type) -> tuple[Type, ...]:
    return of.items if isinstance(of, OneOf) else (of,)


def inside(of: Type) -> Iterator[Type]:
    yield of
    for item in of.items if isinstance(of, Composite) else ():
        yield from inside(item)


def general(of: Type) -> Type:
    """The type with no constant left that it need not keep."""
    if isinstance(of, TupleOf):
        return TupleOf(tuple(map(general, of.items)), of.cls)
    return of.general if isinstance(of, Fixed) else of


def python_type(of: Type) -> type | None:
    match of:
        case Scalar():
            return None if of is OBJECT else of.python
        case Fixed():
            return type(of.value)
        case TupleOf():
            return None if instance_of(of) else STAND_INS.get(of.cls) or of.cls
        case ListOf():
            return list
        case RecordOf() | Handle():
            return dict
    return None


class KeyOrderDiffers(Exception):
    pass


def merged_names(first: Sequence[str], second: Sequence[str]) -> tuple[str, ...]:
    """All the names, in an order that keeps that of both."""
    places, names, passed = {name: at for at, name in enumerate(first)}, list[str](), 0
    waiting: list[str] = []
    for name in second:
        if name not in places:
            waiting.append(name)
        elif places[name] < passed:
            raise KeyOrderDiffers
        else:
            names += [*first[passed : places[name]], *waiting, name]
            passed, waiting = places[name] + 1, []
    return (*names, *first[passed:], *waiting)


def join(a: Type, b: Type) -> Type:
    """The type that holds both. It equals `a` if `a` does."""
    if a is b or a == b or b == NEVER:
        return a
    if a == NEVER:
        return b
    found = {member.kind: member for member in members(a)}
    for member in members(b):
        found[member.kind] = _join_alike(found.get(member.kind, member), member)
    joined = tuple(found.values())
    return OneOf(tuple(map(general, joined))) if len(joined) > 1 else joined[0]


def _join_alike(a: Type, b: Type) -> Type:
    if a == b:
        return a
    if isinstance(a, Fixed) or isinstance(b, Fixed):
        return join(general(a), general(b))
    if isinstance(a, ListOf) and isinstance(b, ListOf):
        return ListOf(a.sites | b.sites)
    if isinstance(a, TupleOf) and isinstance(b, TupleOf):
        return TupleOf(tuple(map(join, a.items, b.items)), a.cls)
    assert isinstance(a, RecordOf) and isinstance(b, RecordOf)
    names = merged_names(a.names, b.names)
    left, right = dict(zip(a.names, a.items)), dict(zip(b.names, b.items))
    items = (join(left.get(name, ABSENT), right.get(name, ABSENT)) for name in names)
    return RecordOf(tuple(items), names, a.is_open)

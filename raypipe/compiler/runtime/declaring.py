"""How the runtime tells the compiler what its functions and classes are."""

import functools
import itertools
import linecache
from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])
C = TypeVar("C", bound=type)

IMPLEMENTATIONS: dict[Any, list[Callable[..., Any]]] = {}
STAND_INS: dict[type, type] = {}
SEPARATE: set[Callable[..., Any]] = set()
AT_COMPILE_TIME: set[Callable[..., Any]] = set()
GENERATED_MODULE = "raypipe.compiler.generated"
_numbers = itertools.count()


def is_runtime(defined: Any) -> bool:
    """Whether a function or class is the compiler's own."""
    return str(defined.__module__).startswith("raypipe.compiler.")


def implements(*originals: Any) -> Callable[[F], F]:
    """Compile calls of these, such as `len`, `str.split`, `str.__add__` or `date.year`, as this.

    The signature must take no call that the original refuses. An original may have several
    implementations, and the first is used whose annotations fit the arguments. An argument that
    may have several types is taken one type at a time, unless its annotation is `Any`. `int` does
    not fit a bool, nor `float` an int, and `object` fits everything. A call whose arguments are all
    constant and immutable is made by Python, while compiling, if its result is immutable too.
    """

    def declare(fn: F) -> F:
        for original in originals:
            IMPLEMENTATIONS.setdefault(original, []).append(fn)
        return fn

    return declare


def stands_for(original: type) -> Callable[[C], C]:
    """This NamedTuple is how compiled code holds an instance of `original`.

    Its methods and operators are those that implement the original's, and their annotations name
    the stand-in. A static method `of(value)` makes one from a captured constant, or raises
    ValueError.
    """

    def declare(stand_in: C) -> C:
        STAND_INS[stand_in] = original
        return stand_in

    return declare


def separate(fn: F) -> F:
    """Compile it once in each process, and call it. Any other function is inlined at each call.

    Compiling counts in a job's time, so anything with a loop that need not be inlined is separate.
    It may call itself. Its annotations give its types: None, bool, int, float, str, the arrays of
    `primitives`, `Json`, and lists, tuples, NamedTuples and unions of those. Its changes to a list
    that it is given must keep to that list's annotation.
    """
    SEPARATE.add(fn)
    return fn


def at_each_compile(fn: F) -> F:
    """Like `at_compile_time`, for what may change between two jobs, such as the locale."""
    AT_COMPILE_TIME.add(fn)
    return fn


def at_compile_time(fn: F) -> F:
    """Python runs it, on constants, and its result is a constant: a table, a plan or a function.

    If an argument is not constant, or it raises NotImplementedError, the path does not compile.
    """
    cached: Any = functools.lru_cache(maxsize=256, typed=True)(fn)
    AT_COMPILE_TIME.add(cached)
    return cached  # type: ignore[no-any-return]


def from_source(source: str, names: dict[str, Any]) -> dict[str, Any]:
    """Run generated runtime code among these names, and give them with what it defined.

    Users' text belongs in `names`, and never in the source.
    """
    filename = f"<{GENERATED_MODULE} {next(_numbers)}>"
    linecache.cache[filename] = len(source), None, source.splitlines(True), filename
    defined = {**names, "__name__": GENERATED_MODULE}
    exec(compile(source, filename, "exec"), defined)
    return defined

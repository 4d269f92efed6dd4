"""Which of the standard library's functions compiled code may have Python call.

They give the same for the same arguments and change nothing, so a row that is declined after such
a call can start again in the interpreter.
"""

import builtins
import datetime
import re
from types import ModuleType, UnionType
from typing import Any

_MODULES = {
    *("hashlib", "_hashlib", "_blake2", "_sha3", "hmac", "zlib", "base64", "binascii"),
    *("unicodedata", "string", "textwrap", "html", "difflib", "fnmatch", "shlex"),
    *("urllib.parse", "ipaddress", "decimal", "_decimal", "fractions", "statistics", "math"),
    *("datetime", "zoneinfo", "calendar", "re", "json", "_struct"),
}
_SOME_OF = {
    "uuid": {"UUID", "uuid3", "uuid5"},
    "pathlib": {"PurePath", "PurePosixPath", "PureWindowsPath"},
    "email.utils": {"parseaddr", "parsedate", "parsedate_tz", "parsedate_to_datetime"},
    "_bisect": {"bisect_left", "bisect_right"},
    "heapq": {"nlargest", "nsmallest"},
    "ast": {"literal_eval"},
}
_GIVING_TEXT = {
    "html": {"escape", "unescape"},
    "json": {"dumps"},
    "string": {"capwords"},
    "textwrap": {"dedent", "fill", "indent", "shorten"},
    "urllib.parse": {"quote", "quote_plus", "unquote", "unquote_plus", "urlencode"},
}
_BUILT_IN = (
    "abs ascii bin bool bytes chr divmod float format hex int len oct ord pow repr round str"
)
_FUNCTIONS = {getattr(builtins, name) for name in _BUILT_IN.split()}
# These would copy native lists, so they are left to the runtime unless they are given an object.
_ON_OBJECTS = {min, max, sum, sorted, list, tuple, set, frozenset, dict, any, all, isinstance}
_TEXTS_AND_NUMBERS = {str, bytes, int, float}
_IMMUTABLE = {*_TEXTS_AND_NUMBERS, bool, type(None), re.Pattern, re.RegexFlag, range, type}
_IMMUTABLE |= {
    datetime.date,
    datetime.datetime,
    datetime.time,
    datetime.timedelta,
    datetime.timezone,
}
_IMMUTABLE_BY_NAME = {"Decimal", "Fraction", "UUID", "ZoneInfo", "IPv4Network", "IPv6Network"}
_IMPURE_NAMES = re.compile(
    r"_[^_]|(utc)?now$|today$|(get|set|local)context$|setfirst|pr(cal|month|week)$|main$|"
    r"(load|dump|purge)$|clear_cache$|reset_|from_file$|file_digest$|(pack|readline)_into$|"
    r"(en|de)code$|samples$|kde_random$|Locale|(Text|HTML)Calendar$|available_"
)


def is_pure_name(name: str) -> bool:
    """For an attribute of what a pure function gave."""
    return name in ("encode", "decode") or not (name.startswith("_") or _IMPURE_NAMES.match(name))


def is_pure(fn: Any, is_given_an_object: bool = False) -> bool:
    if fn in _FUNCTIONS or fn in _ON_OBJECTS:
        return fn in _FUNCTIONS or is_given_an_object
    name = str(getattr(fn, "__name__", ""))
    owner = getattr(fn, "__objclass__", None) or getattr(fn, "__self__", None)
    if not (owner is None or isinstance(owner, type | ModuleType)):
        return False
    if owner in _TEXTS_AND_NUMBERS:
        return True
    holder = fn if owner is None or isinstance(owner, ModuleType) else owner
    module = str(getattr(holder, "__module__", "")).removesuffix("._local")
    if module in _SOME_OF:
        return getattr(holder, "__name__", "") in _SOME_OF[module]
    return module in _MODULES and bool(name) and not _IMPURE_NAMES.match(name)


def gives_text(fn: Any) -> bool:
    """Whether its result is as good as always text, so that what follows can be native."""
    return getattr(fn, "__name__", "") in _GIVING_TEXT.get(getattr(fn, "__module__", ""), ())


def may_keep_arguments(fn: Any) -> bool:
    """Whether a list or dict that it is given may be in its result."""
    return fn in _ON_OBJECTS or getattr(fn, "__module__", "") in ("_operator", "heapq", "difflib")


def is_immutable(value: Any) -> bool:
    cls = type(value)
    if cls in (tuple, frozenset):
        return all(map(is_immutable, value))
    return cls in _IMMUTABLE or isinstance(value, type | UnionType) or is_library_value(value)


def is_library_value(value: Any) -> bool:
    return type(value).__name__ in _IMMUTABLE_BY_NAME and is_pure(type(value))

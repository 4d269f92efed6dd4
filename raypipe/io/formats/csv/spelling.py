"""Values as the text of CSV cells. A value is spelled the same in an Arrow column and in a list."""

import base64
import datetime
import decimal
import json
import uuid
from pathlib import PurePath
from types import NoneType
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raypipe.data import columns as cols
from raypipe.data import pandas_types, settling
from raypipe.data.columns import Column
from raypipe.data.loose import LooseBlock
from raypipe.data.loose_arrays import choices

_LEAST_WITH_EXPONENT = 1e10  # of the floats from 1 up, as Arrow writes them


def _spell_floats(numbers: pa.Array) -> pa.Array:
    """The shortest text that reads back the same, and never one that reads as an integer."""
    numbers = numbers.cast(pa.float64())
    texts = numbers.cast(pa.string())
    is_whole = pc.and_(pc.equal(pc.floor(numbers), numbers), pc.is_finite(numbers))
    if not is_whole.true_count:
        return texts
    if pc.max(pc.abs(numbers.filter(is_whole))).as_py() >= 1e9:
        is_whole = pc.and_not(is_whole, pc.match_substring(texts, "e"))
    return pc.binary_join_element_wise(texts, pc.if_else(is_whole, ".0", ""), "")


def _has_four_digit_years(times: pa.Array) -> bool:
    years = pc.min_max(pc.year(times)).as_py()
    return years["min"] is None or 1000 <= years["min"] <= years["max"] <= 9999


def _spell_times(times: pa.Array) -> pa.Array:
    """As `isoformat` does: with no fraction, or six digits, or nine."""
    unit = "ns" if times.type.unit == "ns" else "us"
    try:
        texts = times.cast(pa.timestamp("s")).cast(pa.string())
    except pa.ArrowInvalid:  # some have a fraction
        texts = times.cast(pa.timestamp(unit)).cast(pa.string())
        texts = pc.replace_substring_regex(texts, r"\.0+$|(\.\d{6})000$", r"\1")
    return pc.binary_join_element_wise(texts, "+00:00", "") if times.type.tz else texts


def _spell_numbers(numbers: pa.Array) -> pa.Array:
    return (
        _spell_floats(numbers) if pa.types.is_floating(numbers.type) else numbers.cast(pa.string())
    )


def spell_array(array: pa.Array, compiles: bool = False) -> pa.Array | None:
    """The array as text, or None if its values must be spelled one by one."""
    kind = array.type
    if compiles and array.null_count < len(array):
        from raypipe.compiler.writers import numbers

        if numbers.can_spell(kind):
            return numbers.spelled(array, _LEAST_WITH_EXPONENT, _spell_numbers)
    if pa.types.is_dictionary(kind):
        return spell_array(array.dictionary_decode())
    if pa.types.is_floating(kind):
        return _spell_floats(array)
    if pa.types.is_timestamp(kind) and kind.tz in (None, "UTC") and _has_four_digit_years(array):
        return _spell_times(array)
    casts = (pa.types.is_integer, pa.types.is_boolean, pa.types.is_null, cols.is_text_type)
    if any(test(kind) for test in casts) or (kind == pa.date32() and _has_four_digit_years(array)):
        return cols.as_type(array, pa.string())
    return None


def spell_mixed(block: LooseBlock, name: str, compiles: bool) -> Column | None:
    """As text, a column of several types that `spell_array` takes, such as 1 and 2.5."""
    union, odd = block.arrays.get(name), [row.get(name) for row in block.odd.values()]
    if not (isinstance(union, pa.UnionArray) and cols.types_in(odd) <= {int, float, NoneType}):
        return None
    usual = cols.take(union, block.usual_places)
    parts = [(one.rows, spell_array(one.taken(), compiles)) for one in choices(usual)]
    if any(texts is None for _, texts in parts):
        return None
    texts = settling.joined(parts, len(usual), False)
    if texts is None or not odd:
        return texts
    try:
        spelled = as_array(list(map(spell_value, odd))).to_pylist()
    except ValueError:  # an integer of more digits than Python writes
        return None
    return settling.with_values(texts, block.usual_places, spelled, block.odd_places, False)


def _simpler(value: Any) -> Any:
    """A value that JSON has no form for, as one that it has."""
    if cols.is_null(value):
        return None
    if isinstance(value, np.datetime64 | np.timedelta64):
        import pandas as pd

        return (pd.Timestamp if isinstance(value, np.datetime64) else pd.Timedelta)(value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "mM":
        return list(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ")
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        if getattr(value, "nanoseconds", 0):
            return value.isoformat()  # type: ignore[attr-defined]
        plain = datetime.timedelta(value.days, value.seconds, value.microseconds)
        return msgspec.to_builtins(plain)
    if isinstance(value, decimal.Decimal):
        return f"{value:f}"
    if isinstance(value, bytes | bytearray | memoryview):
        return base64.b64encode(value).decode()
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, uuid.UUID | PurePath) or pandas_types.is_value_type(type(value)):
        return str(value)
    raise TypeError(f"a value of type {type(value).__name__} cannot be written as CSV")


json_text = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_simpler).encode


def spell_value(value: Any) -> str | float | None:
    """The value as text. A float is given back, so that `spell_array` spells every float."""
    if value is None or isinstance(value, float):
        return value
    if not isinstance(value, str | int | list | tuple | dict):
        return spell_value(_simpler(value))
    text = value if isinstance(value, str) else json_text(value)
    if not text.isascii():
        text.encode()  # raises on a lone surrogate
    return text


def as_array(spelled: list[str | float | None]) -> pa.Array:
    floats = [value if isinstance(value, float) else None for value in spelled]
    texts = [value if isinstance(value, str) else None for value in spelled]
    return pc.coalesce(pa.array(texts, pa.string()), _spell_floats(pa.array(floats, pa.float64())))

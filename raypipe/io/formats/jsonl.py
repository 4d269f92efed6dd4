"""JSON Lines. msgspec does the work, and gives way to `json` wherever the two differ."""

import functools
import json
import re
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from raypipe.data import columns as cols
from raypipe.data import pandas_types
from raypipe.data.block import CACHE_ROWS, Block, Row
from raypipe.data.loose import LooseBlock, block_of
from raypipe.data.origins import PLACE, Ints, Origins
from raypipe.errors import GraphError
from raypipe.io.formats import compiling
from raypipe.io.formats.lines import LineSource, not_utf8, raw_records
from raypipe.io.storage.file_format import Format
from raypipe.operator.context import Errors, OperatorContext

if TYPE_CHECKING:
    from raypipe.compiler.readers.json_reader import JsonReader

# Well inside Python's recursion limit, which copying and pickling a row must also keep to.
MOST_NESTING = 200
_MOST_DECODED_COLUMNS = 512  # more keys than this are likely to be data, and to differ by line

_FEW_BYTES = 4096  # below which NumPy's cost for each call outweighs its speed
_ARRAY_START = re.compile(rb"\[\s*(?:\{|$)")
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')
_OBJECTS = msgspec.json.Decoder(dict)
_JSON_KINDS = {list: "an array", str: "a string", bool: "a boolean", type(None): "null"}


def _parse_line(line: bytes) -> Row:
    try:
        value = json.loads(line.decode())
    except UnicodeDecodeError as error:
        raise not_utf8(error) from None
    except json.JSONDecodeError as error:
        error.args = (f"{error.msg} at column {error.pos + 1}",)  # its own "line 1" would mislead
        raise
    if not isinstance(value, dict):
        raise TypeError(f"the line is {_JSON_KINDS.get(type(value), 'a number')}, not an object")
    return value


def _depths(data: bytes) -> tuple[Ints, Ints]:
    """Where each bracket is, and how many are open after it."""
    codes = np.frombuffer(data, np.uint8) | 0x20  # turns [ and ] into { and }
    places = np.flatnonzero((codes == ord("{")) | (codes == ord("}")))
    return places, np.cumsum(np.where(codes[places] == ord("{"), 1, -1))


def _too_deep(data: bytes, ends: Ints) -> Errors:
    """The lines that nest past the limit. Only those whose brackets suggest it are looked into."""
    if len(data) < _FEW_BYTES and data.count(b"{") + data.count(b"[") <= MOST_NESTING:
        return {}
    starts = np.concatenate([[0], ends[:-1]])
    if (ends - starts).max() <= 2 * MOST_NESTING:
        return {}
    places, depths = _depths(data)
    if not len(depths) or depths.max() - min(depths.min(), 0) <= MOST_NESTING:
        return {}
    line_of = np.searchsorted(ends, places, "right")
    before_line = np.append(0, depths)[np.searchsorted(places, starts)]
    errors: Errors = {}
    for line in np.unique(line_of[depths - before_line[line_of] > MOST_NESTING]).tolist():
        without_text = _STRING.sub(b"", data[starts[line] : ends[line]])
        if _depths(without_text)[1].max(initial=0) > MOST_NESTING:
            errors[line] = ValueError(f"the line is nested past the limit of {MOST_NESTING} levels")
    return errors


def _are_braced(data: bytes, ends: Ints) -> bool:
    """Whether each line starts with { and ends with }, so that no object can span two."""
    if len(data) < _FEW_BYTES and data.count(b"}\n{") == len(ends) - 1 and data.endswith(b"}\n"):
        return data.startswith(b"{")
    codes = np.frombuffer(data, np.uint8)
    last = ends - 2
    if data.endswith(b"\r\n"):
        last -= codes[last] == ord("\r")
    starts_well = data[0] == ord("{") and (codes[ends[:-1]] == ord("{")).all()
    return bool(starts_well and (codes[last] == ord("}")).all())


@functools.lru_cache(maxsize=64)
def _record_type(names: tuple[str, ...], no_others: bool = True) -> type[msgspec.Struct]:
    """A faster stand-in for dicts with these keys. Raises ValueError if JSON would escape one."""
    fields = {f"f{index}": name for index, name in enumerate(names)}
    return msgspec.defstruct(
        "Record", fields, rename=fields, gc=False, forbid_unknown_fields=no_others
    )


@functools.lru_cache(maxsize=64)
def _column_decoder(names: tuple[str, ...], no_others: bool) -> Callable[[bytes], list[list[Any]]]:
    """Gives a list for each name, after the records themselves. Raises if a line lacks one."""
    record = _record_type(names, no_others)
    decode = msgspec.json.Decoder(record).decode_lines
    # Faster than `attrgetter`. Only numbers go into this source.
    lists = "".join(
        f", [record.{field} for record in records]" for field in record.__struct_fields__
    )
    split = eval(compile(f"lambda records: [records{lists}]", __file__, "eval"))
    return lambda data: split(decode(data))


# What a worker has learnt about a source lasts from one task to the next, and is never pickled.
_READERS: "weakref.WeakKeyDictionary[JsonlSource, JsonReader]" = weakref.WeakKeyDictionary()


@dataclass(frozen=True, eq=False, kw_only=True)
class JsonlSource(LineSource):
    kind = "read_jsonl"
    extensions = frozenset({".jsonl", ".ndjson", ".json"})
    projects = True

    def check_head(self, head: bytes) -> None:
        first, _, rest = (part.strip() for part in head.lstrip().partition(b"\n"))
        runs_on = _ARRAY_START.match(first) and not first.endswith(b"]")
        if runs_on or (first.startswith(b"[") and first.endswith(b"]") and not rest):
            raise ValueError("the file is a JSON array, not JSON Lines (one object on each line)")
        if first == b"{" and rest.startswith(b'"'):
            raise ValueError("the file is indented JSON, not JSON Lines (one object on each line)")

    def is_compiled(self) -> bool:
        return self in _READERS

    def parse(self, data: bytes, ends: Ints, origins: Origins, context: OperatorContext) -> Block:
        as_columns = self.wanted is not None or context.prefers_columns
        saved = compiling.SECONDS_SAVED_A_BYTE * len(data) / len(ends)
        if context.feeds_compiled_code or (as_columns and context.compiles(saved)):
            found = self._read_compiled(data, ends, not as_columns, context.feeds_compiled_code)
            if found:
                return self._with_odd_lines(*found, data, ends, origins, context)
        return self._parse_plainly(data, ends, origins, context, as_columns)

    def _read_compiled(
        self, data: bytes, ends: Ints, keeps_order: bool, even_a_few: bool
    ) -> tuple[dict[str, cols.Column], Ints] | None:
        """A function is compiled for its columns' types, so even a few lines should have those."""
        if compiling.suits(len(data)):
            from raypipe.compiler.readers.json_reader import JsonReader

            return _READERS.setdefault(self, JsonReader(self.wanted)).read(data, ends, keeps_order)
        is_few = even_a_few and len(data) < compiling.LEAST_BYTES
        plan = _READERS[self].plan if is_few and self in _READERS else None
        return plan.read(data, ends, keeps_order) if plan else None

    def _with_odd_lines(
        self,
        columns: dict[str, cols.Column],
        odd: Ints,
        data: bytes,
        ends: Ints,
        origins: Origins,
        context: OperatorContext,
    ) -> Block:
        """The compiled reader's rows, and those of the lines that it left."""
        if self.wanted is not None:
            columns = dict(sorted(columns.items()))
        if not len(odd):
            return block_of(columns, origins, {})
        starts, stops = np.where(odd, ends[odd - 1], 0), ends[odd]
        text = b"".join(data[start:stop] for start, stop in zip(starts.tolist(), stops.tolist()))
        read = self._parse_plainly(text, np.cumsum(stops - starts), origins[odd], context, False)
        rows = read.rows()
        if self.wanted is not None:
            names = sorted(self.wanted)
            rows = [{name: row[name] for name in names if name in row} for row in rows]
        places = np.searchsorted(origins[:, PLACE], read.origins[:, PLACE])
        is_row = np.ones(len(ends), bool)
        is_row[odd], is_row[places] = False, True
        by_place: dict[int, Row] = {place: {} for place in odd.tolist()}
        by_place.update(zip(places.tolist(), rows))
        return block_of(columns, origins, by_place).keep(is_row)

    def _parse_plainly(
        self, data: bytes, ends: Ints, origins: Origins, context: OperatorContext, as_columns: bool
    ) -> Block:
        errors = _too_deep(data, ends)
        if not errors and _are_braced(data, ends):
            block = self._parse_columns(data, ends, origins) if as_columns else None
            if block := block or self._parse_rows(data, origins):
                return block
        lines = data.split(b"\n")[:-1]
        rows: list[Row] = []
        kept: list[int] = []
        for index, line in enumerate(lines):
            if index in errors:
                continue
            try:
                rows.append(_OBJECTS.decode(line))
            except (ValueError, RecursionError):
                if not line.strip():
                    continue
                try:
                    rows.append(_parse_line(line))
                except (ValueError, TypeError, RecursionError) as error:
                    errors[index] = error.with_traceback(None)
                    continue
            kept.append(index)
        if errors:
            errors = dict(sorted(errors.items()))
            bad = raw_records([lines[index] for index in errors], origins[list(errors)])
            context.reject(bad, dict(enumerate(errors.values())))
        return Block(rows, origins[kept])

    def _parse_rows(self, data: bytes, origins: Origins) -> Block | None:
        try:
            rows = _OBJECTS.decode_lines(data)
        except (ValueError, RecursionError):
            return None
        return Block(rows, origins) if len(rows) == len(origins) else None

    def _parse_columns(self, data: bytes, ends: Ints, origins: Origins) -> Block | None:
        """The wanted fields, or else the first line's, if every line has them."""
        try:
            if self.wanted is None:
                names = tuple(_OBJECTS.decode(data[: ends[0]]))
            else:
                names = tuple(sorted(self.wanted - {self.path_column}))
                data.isascii() or data.decode()  # skipped fields are not checked for bad bytes
            if len(names) > _MOST_DECODED_COLUMNS:
                return None
            records, *columns = _column_decoder(names, self.wanted is None)(data)
        except (ValueError, RecursionError):
            return None
        return Block(dict(zip(names, columns)), origins) if len(records) == len(origins) else None


def _plain(value: Any) -> Any:
    """A value that JSON has no type for, as one that it has."""
    if isinstance(value, np.ndarray | np.generic):
        return str(value) if isinstance(value, np.datetime64) else value.tolist()
    if cols.is_null(value):
        return None
    if pandas_types.is_value_type(type(value)):
        return str(value)
    if hasattr(value, "isoformat"):
        return value.isoformat()
    for kind in (str, int, float):
        if isinstance(value, kind):
            return kind(value)
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")


_ENCODER = msgspec.json.Encoder(enc_hook=_plain)
_PACKER = msgspec.msgpack.Encoder(enc_hook=_plain)
# In MessagePack: a 64-bit float whose exponent is all ones. Other data rarely looks like one.
_NOT_FINITE = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]")


def _encode_at_once(rows: list[Any], keeps_nan: bool) -> bytes | None:
    try:
        data = _ENCODER.encode_lines(rows)
        # msgspec writes NaN and the infinities as null.
        may_differ = keeps_nan and b"null" in data
        return None if may_differ and _NOT_FINITE.search(_PACKER.encode(rows)) else data
    except (TypeError, ValueError, OverflowError, RecursionError):
        return None


def _encode_columns(block: Block, keeps_nan: bool) -> bytes | None:
    try:
        record = _record_type(tuple(block.names()))
        records = list(map(record, *map(cols.to_list, block.columns().values())))
        return _encode_at_once(records, keeps_nan)
    except (TypeError, ValueError, OverflowError):
        return None


def _compiles_writing(block: Block, context: OperatorContext) -> bool:
    if not (block.is_columnar or isinstance(block, LooseBlock)):
        return False
    columns = (block.arrays if isinstance(block, LooseBlock) else block.columns()).values()
    arrays = [column for column in columns if not isinstance(column, list)]
    return (
        2 * len(arrays) >= len(columns)
        and context.compiles(compiling.SECONDS_SAVED_A_CELL * len(arrays))
        and compiling.suits(sum(array.nbytes for array in arrays))
    )


def _builtins(value: Any) -> Any:
    return msgspec.to_builtins(value, enc_hook=_plain)


_to_json = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, default=_builtins).encode


def _encode_row(keeps_nan: bool, row: Row) -> bytes:
    if (data := _encode_at_once([row], keeps_nan)) is not None:
        return data
    text = _to_json(row)
    if not keeps_nan:
        text = _to_json(json.loads(text, parse_constant=lambda name: None))
    return text.encode(errors="backslashreplace") + b"\n"  # a lone surrogate becomes its escape


@dataclass(frozen=True, kw_only=True)
class JsonlFormat(Format):
    name = "jsonl"

    nan: str = "keep"

    def __post_init__(self) -> None:
        if self.nan not in ("keep", "null"):
            raise GraphError(f'nan= is "keep" or "null", not {self.nan!r:.80}.')

    def rows_at_once(self, block: Block, context: OperatorContext) -> int:
        return compiling.WRITTEN_ROWS if _compiles_writing(block, context) else CACHE_ROWS

    def encode(self, block: Block, context: OperatorContext) -> tuple[bytes, Block]:
        keeps_nan = self.nan == "keep"
        if _compiles_writing(block, context):
            from raypipe.compiler.writers.json_text import lines_of

            encode = functools.partial(_encode_at_once, keeps_nan=keeps_nan)
            if (data := lines_of(block, encode)) is not None:
                return data, block
        if block.is_columnar and (data := _encode_columns(block, keeps_nan)) is not None:
            return data, block
        (rows,), block = context.values(block, None)
        if (data := _encode_at_once(rows, keeps_nan)) is not None:
            return data, block
        lines, block = context.check(functools.partial(_encode_row, keeps_nan), block, rows)
        return b"".join(lines), block

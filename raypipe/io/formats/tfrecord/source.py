"""The TFRecord source. A record does not say whether a feature is one value or a list of one.

raypipe's own outputs keep their types. For other files, a survey of every record decides.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import pyarrow as pa

from raypipe.data import columns as cols
from raypipe.data import origins as orig
from raypipe.data.block import Block, Chunk
from raypipe.data.known import KnownColumn, KnownColumns, united
from raypipe.errors import RaypipeError, SchemaError, suggest
from raypipe.io.formats.tfrecord import example, features, frames
from raypipe.io.formats.tfrecord.example import BYTES, FLOATS, INTEGERS
from raypipe.io.source import InputSplit, Planner, Scan
from raypipe.io.storage import manifest
from raypipe.io.storage.file_source import FileSource, file_of, file_split
from raypipe.io.storage.files import File, Location
from raypipe.operator.context import OperatorContext, survivors

Types = dict[str, pa.DataType]


@dataclass
class _Seen:
    """What some records show about one feature."""

    fields: Counter[str] = field(default_factory=Counter)
    most_values: int = 0

    @classmethod
    def of(cls, stored: list[bytes | None]) -> "_Seen":
        if single := example.single_values(stored):
            return cls(Counter({single[0]: len(stored)}), 1)
        fields, lists, _ = example.values_of(stored)
        return cls(Counter(filter(None, fields)), max(map(len, filter(None, lists)), default=0))

    def add(self, other: "_Seen") -> None:
        self.fields += other.fields
        self.most_values = max(self.most_values, other.most_values)

    def type(self) -> pa.DataType:
        """Where bytes and numbers are mixed, the rows with the rarer of the two will fail."""
        numbers = self.fields[FLOATS] + self.fields[INTEGERS]
        if not numbers and not self.fields[BYTES]:
            return pa.null()
        kind = features.TYPES[FLOATS if self.fields[FLOATS] else INTEGERS]
        if self.fields[BYTES] > numbers:
            kind = features.TYPES[BYTES]
        elif self.fields[FLOATS] and self.fields[INTEGERS]:
            kind = pa.float64()
        return kind if self.most_values == 1 else pa.list_(kind)


def _survey(file: File, is_open: Callable[[str], bool]) -> dict[str, _Seen]:
    """Each feature of a file. Only those whose type `is_open` are looked into."""
    seen: dict[str, _Seen] = defaultdict(_Seen)
    try:
        with file.open() as (stream, _):
            for records in frames.runs_of_records(stream):
                examples, _ = example.features_of(records)
                for name in Block(examples, orig.span(0, 0, 0)).names():
                    stored = [one.get(name) for one in examples] if is_open(name) else []
                    seen[name].add(_Seen.of(stored))
    except RaypipeError:
        raise
    except Exception:  # reading the file will say why
        pass
    return dict(seen)


class _OwnTypes:
    """The types that raypipe wrote a part with, from its output's manifest."""

    def __init__(self) -> None:
        self._by_folder: dict[str, Types | None] = {}

    def of(self, file: File) -> Types | None:
        return self._in(file.location.parent) if manifest.PART.search(file.location.path) else None

    def _in(self, folder: Location) -> Types | None:
        if folder.path not in self._by_folder:
            found = manifest.read(folder)
            types = found.types() if found and found.format == "tfrecord" else None
            is_partition = found is None and "=" in folder.name
            self._by_folder[folder.path] = self._in(folder.parent) if is_partition else types
        return self._by_folder[folder.path]


@dataclass(frozen=True, eq=False, kw_only=True)
class TfRecordSource(FileSource):
    """A split's `detail` is the type of each column to read."""

    kind: ClassVar[str] = "read_tfrecord"
    projects: ClassVar[bool] = True
    types_only_wanted: ClassVar[bool] = True
    reads_partitions: ClassVar[bool] = True
    extensions: ClassVar[frozenset[str]] = frozenset({".tfrecord", ".tfrecords"})

    types: Types | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        frames.checksummer()  # so that a missing extra shows before the job starts

    def declared_types(self) -> Mapping[str, pa.DataType]:
        return self.types or {}

    def _is_wanted(self, name: str) -> bool:
        return self.wanted is None or name in self.wanted

    def _is_open(self, name: str) -> bool:
        return self._is_wanted(name) and name not in self.declared_types()

    def _surveyed(self, files: list[File], scan: Scan) -> Types:
        seen: dict[str, _Seen] = defaultdict(_Seen)
        is_open = self.for_workers()._is_open  # type: ignore[attr-defined]
        for found in scan.planner.map(_survey, [(file, is_open) for file in files]):
            for name, one in found.items():
                seen[name].add(one)
        if scan.notes is not None:  # a list stays one when the new files have only short ones
            for name, one in seen.items():
                fields, most_values = scan.notes.get(name, ({}, 0))
                one.add(_Seen(Counter(fields), most_values))
                scan.notes[name] = [dict(one.fields), one.most_values]
        # Protocol buffers keep no order among features.
        return {name: seen[name].type() for name in sorted(seen)}

    def splits(self, scan: Scan) -> Sequence[InputSplit]:
        files, declared = scan.snapshot, dict(self.declared_types())
        own = list(map(_OwnTypes().of, files))
        is_settled = self.wanted is not None and not any(map(self._is_open, self.wanted))
        foreign = [file for file, types in zip(files, own) if types is None]
        surveyed = declared if is_settled else self._surveyed(foreign, scan)
        distinct = {id(types): types or surveyed for types in own}
        every = {name: kind for types in distinct.values() for name, kind in types.items()}
        every.pop(cols.EMPTY_STRUCT_FIELD, None)
        keys = {key for file in files for key, _, _ in file.keys}
        for name in sorted(declared.keys() - every.keys() - keys) if every else ():
            hint = suggest(name, every)
            raise SchemaError(f"schema= names the feature {name!r}, which no record has. {hint}")
        shapes = {features.shape_feature(name, kind) for name, kind in declared.items()}
        # A column that is declared and not used is still read, since it may fail its row.
        names = [n for n in every if n in declared or (self._is_wanted(n) and n not in shapes)]
        details = {
            key: {name: declared.get(name, types.get(name, every[name])) for name in names}
            for key, types in distinct.items()
        }
        return [
            file_split(file, file.size, 0, file.size, detail=details[id(types)])
            for file, types in zip(files, own)
        ]

    def known_columns(self, splits: Sequence[InputSplit], planner: Planner) -> KnownColumns:
        distinct = {id(split.detail): split.detail for split in splits}.values()
        own = united({n: _known(kind) for n, kind in types.items()} for types in distinct)
        return self.with_added_columns(own, splits)

    def chunks(self, split: InputSplit, context: OperatorContext) -> Iterator[Chunk]:
        file, first = file_of(split), 0
        with file.open() as (stream, raw):
            for records in frames.runs_of_records(stream):
                load = functools.partial(self._load, split, context, records, first)
                yield Chunk(len(records), load, raw.tell() / max(file.size, 1))
                first += len(records)

    def _load(
        self,
        split: InputSplit,
        context: OperatorContext,
        records: list[bytes | Exception],
        first: int,
        start: int,
        stop: int,
    ) -> Block:
        examples, errors = example.features_of(records[start:stop])
        columns = {}
        for name, kind in split.detail.items():
            columns[name], misfits = features.read(name, examples, kind)
            errors = misfits | errors
        block = Block(columns, orig.span(split.number, first + start, stop - start))
        if errors:
            context.reject(Block({}, block.origins), dict(sorted(errors.items())))
            block = block.keep(survivors(len(block), errors))
        return self.with_file_columns(block, file_of(split))


def _known(kind: pa.DataType) -> KnownColumn:
    """Values of an extension type may be read as their text."""
    return KnownColumn(None if "extension<" in str(kind) else kind)

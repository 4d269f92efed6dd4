"""JSON files: an array, or one object. Each item becomes a line, which is read as JSON Lines are.

msgspec finds where the items of valid text end. Around a malformed item, brackets and quotes do.
"""

import codecs
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any

import msgspec
import pyarrow as pa

from raypipe.io.formats import lines
from raypipe.io.formats.jsonl import JsonlSource
from raypipe.io.formats.lines import Lines, open_text, refuse_utf16
from raypipe.io.source import InputSplit, Scan
from raypipe.io.storage.file_source import FileSource, file_of
from raypipe.io.storage.files import REMOTE_READ_BYTES

_ITEMS = msgspec.json.Decoder(list[msgspec.Raw])
_ITEM = msgspec.json.Decoder(msgspec.Raw)

_AFTER_TEXT = rb"(?=\s*+[,:\]}])"
_TEXT = rb'"(?:[^"\\]++|\\.)*+"' + _AFTER_TEXT
# As in "5" nail". It may not run over what could be the start of another item.
_TEXT_WITH_QUOTES = rb'"(?:(?!\}\s*+,\s*+\{)(?:[^\\]|\\.)){0,10000}?"' + _AFTER_TEXT
_ANY_TEXT = _TEXT + b"|" + _TEXT_WITH_QUOTES
_TO_BRACKET = re.compile(rb'(?:[^"\[\]{},]++|,(?!\s*+[\[{])|%b)*+(,?)\s*+([\[\]{}])' % _ANY_TEXT)
_TO_COMMA = re.compile(rb'(?:[^"\[\]{},]++|%b)*+(?=[,\]])' % _ANY_TEXT)
_SPACE = re.compile(rb"\s*+")
_FIRST_KEY = re.compile(rb'\s*+(\{\s*+"[^"]{0,80})')
_CLOSERS = {b"{": b"}", b"[": b"]"}


def _after_space(data: bytes, start: int) -> int:
    return _SPACE.match(data, start).end()  # type: ignore[union-attr]


def _after_brackets(data: bytes, start: int) -> int | None:
    """Where the bracket at `start` is closed. None if it is not, or if that is in doubt."""
    due: list[bytes] = []
    while found := _TO_BRACKET.match(data, start):
        (comma, bracket), start = found.groups(), found.end()
        if bracket in _CLOSERS:
            if comma and due[-1] == b"}":  # a key is due, so an earlier item was left open
                return None
            due.append(_CLOSERS[bracket])
        elif due.pop() != bracket:
            return None
        elif not due:
            return start
    return None


def _item_end(data: bytes, start: int) -> int | None:
    """Where the comma or bracket after an item is, or the next item if the comma was left out."""
    if data[start : start + 1] in _CLOSERS:
        if (end := _after_brackets(data, start)) is None:
            return None
        start = _after_space(data, end)
        if data.startswith(b"{", start):
            return start
    found = _TO_COMMA.match(data, start)
    return found and found.end()


def _valid_items(data: bytes) -> tuple[list[Any], int]:
    """Most of the items at the start of the text, if all are valid, and the bytes that they take.

    The last is guessed to start as the first does. The text before a wrong guess is not valid.
    """
    first_key = _FIRST_KEY.match(data)
    last = data.rfind(first_key[1]) if first_key else 0
    comma = data.rfind(b",", 0, last)
    if comma < 1:
        return [], 0
    try:
        return _ITEMS.decode(b"".join([b"[", memoryview(data)[:comma], b"]"])), comma + 1
    except (ValueError, RecursionError):
        return [], 0


def _any_items(data: bytes) -> tuple[list[Any], int]:
    """The items that end in the text, and the bytes that they take, less the array's last `]`."""
    items, taken = [], 0
    while not data.startswith(b"]", start := _after_space(data, taken)):
        if (end := _item_end(data, start)) is None:
            break
        items.append(data[start:end].rstrip())
        taken = end + data.startswith(b",", end)
    return items, start


class _Text:
    """What has been read of a file and not yet used."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.data = stream.read(lines.READ_BYTES)
        refuse_utf16(self.data)
        self.data = self.data.removeprefix(codecs.BOM_UTF8)

    def grow(self) -> bool:
        """Read more. It doubles, so that a large item is not gone through many times."""
        room = lines.MOST_RECORD_BYTES - len(self.data)
        more = self._stream.read(min(max(lines.READ_BYTES, len(self.data)), max(room, 0)))
        self.data += more
        return bool(more)

    def next_mark(self) -> bytes:
        """Pass over white space, and give the byte after it."""
        self.data = self.data.lstrip()
        while not self.data and self.grow():
            self.data = self.data.lstrip()
        return self.data[:1]

    def unended(self, what: str) -> ValueError:
        if len(self.data) >= lines.MOST_RECORD_BYTES:
            cause = f"it is over the limit of {lines.MOST_RECORD_BYTES >> 20} MB"
        else:
            cause = "the file is cut off"
        return ValueError(f"{what} has no end: {cause}, or its brackets or quotes do not pair up")


def _refuse_more(text: _Text, kind: str) -> None:
    if mark := text.next_mark():
        fix = "If it has an object on each line, use read_jsonl" if mark == b"{" else text.data[:40]
        raise ValueError(f"the file goes on after its JSON {kind}. {fix!s}")


def _array(text: _Text) -> Iterator[list[Any]]:
    text.data, count = text.data[1:], 0
    while text.next_mark() != b"]":
        items, taken = _valid_items(text.data)
        if not items:
            items, taken = _any_items(text.data)
        text.data, count = text.data[taken:], count + len(items)
        if items:
            yield items
        if not text.grow() and not items:
            raise text.unended(f"item {count + 1:,}")
    text.data = text.data[1:]
    _refuse_more(text, "array")


def _object_end(data: bytes) -> int | None:
    try:
        return len(_ITEM.decode(data))
    except (ValueError, RecursionError):
        return _after_brackets(data, 0)


def _object(text: _Text) -> bytes:
    while (end := _object_end(text.data)) is None:
        if not text.grow():
            raise text.unended("the object")
    item, text.data = text.data[:end], text.data[end:]
    _refuse_more(text, "object")
    return item


def _runs_of_items(stream: IO[bytes]) -> Iterator[list[Any]]:
    text = _Text(stream)
    mark = text.next_mark()
    if mark == b"[":
        yield from _array(text)
    elif mark == b"{":
        yield [_object(text)]
    elif mark:
        start = text.data[:40].decode(errors="replace")
        raise ValueError(f"the file is not a JSON array or object. It starts with {start!r}")


def _as_lines(items: list[Any]) -> bytes:
    data = b"\n".join([*items, b""])
    if data.count(b"\n") == len(items):
        return data
    # Like a line feed, a tab is white space between values and is not allowed in text.
    return b"\n".join([*(bytes(item).replace(b"\n", b"\t") for item in items), b""])


@dataclass(frozen=True, eq=False, kw_only=True)
class JsonSource(JsonlSource):
    kind = "read_json"
    extensions = frozenset({".json"})

    def splits(self, scan: Scan) -> Sequence[InputSplit]:
        """Whole files, since an item's start can be known only from the items before it."""
        return FileSource.splits(self, scan)

    def lines(self, split: InputSplit) -> Iterator[Lines]:
        file = file_of(split)
        with open_text(file, self.encoding) as (stream, raw):
            if not file.location.is_local and stream is raw:
                stream = pa.BufferedInputStream(stream, REMOTE_READ_BYTES)
            for items in _runs_of_items(stream):
                yield Lines(_as_lines(items), raw.tell() / max(file.size, 1))

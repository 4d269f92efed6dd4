"""`encode`, for text that is then measured, or decoded again with only its ASCII left."""

import codecs
from typing import NamedTuple

import numpy as np

from raypipe.compiler.runtime.declaring import at_compile_time, implements, separate, stands_for
from raypipe.compiler.runtime.primitives import (
    Bytes,
    decline,
    known_ascii,
    new_array,
    part,
    text_of,
    utf8,
)


@stands_for(bytes)
class Encoded(NamedTuple):
    """Bytes that are UTF-8."""

    text: str


@implements(str.encode)
def encode(text: str, /, encoding: str = "utf-8", errors: str = "strict") -> Encoded:
    if _is_utf8(encoding, errors) or known_ascii(text):
        return Encoded(text)
    if errors != "strict":
        return Encoded(_only_ascii(utf8(text), errors == "replace"))
    if not text.isascii():
        raise UnicodeEncodeError  # type: ignore[call-arg]
    return Encoded(text)


@implements(bytes.decode)
def decode(encoded: Encoded, /, encoding: str = "utf-8", errors: str = "strict") -> str:
    return encoded.text if _is_utf8(encoding, errors) or encoded.text.isascii() else decline()


@implements(bytes.__len__)
def size(encoded: Encoded, /) -> int:
    return len(utf8(encoded.text))


@at_compile_time
def _is_utf8(encoding: str, errors: str) -> bool:
    """Otherwise it is ASCII."""
    try:
        name = codecs.lookup(encoding).name
    except (LookupError, ValueError):
        name = None
    if name not in ("utf-8", "ascii") or errors not in ("strict", "ignore", "replace"):
        raise NotImplementedError(f"the encoding {encoding!r} with errors={errors!r}")
    return name == "utf-8"


@separate
def _only_ascii(data: Bytes, marks_others: bool) -> str:
    out: Bytes = new_array(np.uint8, len(data))
    size = 0
    for at in range(len(data)):
        byte = data[at]
        out[size] = byte if byte < 0x80 else ord("?")
        size += byte < 0x80 or (marks_others and byte >= 0xC0)
    return text_of(part(out, 0, size), True)

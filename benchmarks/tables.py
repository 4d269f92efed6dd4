"""Seeded rows of each shape. Every maker takes a random generator and the ids of its rows."""

import io
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.random import Generator
from numpy.typing import NDArray

Ids = NDArray[np.int64]

USERS = 500_000
SHOPS = 1_000
WORDS = pa.array(["red", "green", "blue", "sale", "new", "used", "gift", "bulk", "rare", "local"])


def events(rng: Generator, ids: Ids, bad_share: float = 0, hot_share: float = 0) -> pa.Table:
    """Orders of seven fields. A bad row has a URL with no scheme; hot rows are all of shop 0."""
    count = len(ids)
    schemes = pa.array(["https://", ""]).take((rng.random(count) < bad_share).astype(np.int8))
    pages = pa.array(rng.integers(100_000, size=count)).cast(pa.string())
    url = pc.binary_join_element_wise(schemes, _words(rng, count), ".example/item/", pages, "")
    return pa.table(
        {
            "id": ids,
            "user": rng.integers(USERS, size=count),
            "shop": np.where(rng.random(count) < hot_share, 0, rng.integers(SHOPS, size=count)),
            "url": url,
            "tags": _phrases(rng, rng.integers(1, 5, size=count), ","),
            "price": _prices(rng, count),
            "quantity": rng.integers(1, 10, size=count),
        }
    )


def users(rng: Generator, ids: Ids) -> pa.Table:
    return pa.table({"user": ids, "segment": _words(rng, len(ids))})


def shops(rng: Generator, ids: Ids) -> pa.Table:
    return pa.table({"shop": ids, "region": _words(rng, len(ids))})


def lines(rng: Generator, ids: Ids) -> pa.Table:
    return pa.table({"text": _phrases(rng, rng.integers(5, 20, size=len(ids)), " ")})


def documents(rng: Generator, ids: Ids) -> pa.Table:
    """About 100 KB of text a row."""
    text = _phrases(rng, np.full(len(ids), 20_000), " ")
    return pa.table({"id": ids, "topic": ids % 100, "text": text})


def wide(rng: Generator, ids: Ids) -> pa.Table:
    """An event, padded to 200 columns."""
    table = events(rng, ids)
    for index in range(table.num_columns, 200):
        values = _words(rng, len(ids)) if index % 4 == 0 else _prices(rng, len(ids))
        table = table.append_column(f"extra_{index}", values)
    return table


def nested(rng: Generator, ids: Ids) -> pa.Table:
    """A struct within a struct, and a list of structs."""
    count = len(ids)
    offsets = offsets_of(rng.integers(1, 6, size=count))
    total = offsets[-1].as_py()
    items = struct_of(price=_prices(rng, total), quantity=rng.integers(1, 10, size=total))
    address = struct_of(city=_words(rng, count), floor=rng.integers(20, size=count))
    return pa.table(
        {
            "id": ids,
            "buyer": struct_of(address=address, name=_words(rng, count)),
            "items": pa.ListArray.from_arrays(offsets, items),
        }
    )


def images(rng: Generator, ids: Ids) -> pa.Table:
    """JPEG images of 256 by 256 pixels."""
    from PIL import Image

    def image() -> bytes:
        buffer = io.BytesIO()
        coarse = Image.fromarray(rng.integers(256, size=(16, 16, 3), dtype=np.uint8))
        coarse.resize((256, 256)).save(buffer, "JPEG")
        return buffer.getvalue()

    return pa.table({"bytes": [image() for _ in ids]})


def _prices(rng: Generator, count: int) -> pa.Array:
    # Quarters add up exactly, so a sum does not depend on the order that an engine takes.
    return pa.array(rng.integers(1, 400, size=count) / 4)


def _words(rng: Generator, count: int) -> pa.Array:
    return WORDS.take(rng.integers(len(WORDS), size=count))


def _phrases(rng: Generator, lengths: Ids, separator: str) -> pa.Array:
    words = pa.ListArray.from_arrays(offsets_of(lengths), _words(rng, int(lengths.sum())))
    return pc.binary_join(words, separator)


def offsets_of(lengths: Ids) -> pa.Array:
    return pa.array(np.concatenate([[0], lengths.cumsum()]), pa.int32())


def struct_of(**fields: Any) -> pa.StructArray:
    return pa.StructArray.from_arrays(list(fields.values()), names=list(fields))

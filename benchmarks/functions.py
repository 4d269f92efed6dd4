"""The plain Python functions that every engine runs, unchanged."""

import ctypes
import io
import re
import resource
import time
from typing import Any

Row = dict[str, Any]
Sales = tuple[int, float]

HOST = re.compile(r"https://([^/]+)/")
CRASHING_IDS = (1_001, 5_002, 9_003, 13_004, 17_005)
HANGING_ID = 11_006


def enrich(row: Row) -> Row:
    """A regex, a split and a product. Raises on a URL with no scheme."""
    row["host"] = HOST.match(row["url"]).group(1)  # type: ignore[union-attr]
    row["tag_count"] = len(row["tags"].split(","))
    row["total"] = row["price"] * row["quantity"]
    return row


def enrich_by_helper(row: Row) -> Row:
    """It hands its row on, so raypipe too has to make a dict of each."""
    return enrich(row)


def is_large(row: Row) -> bool:
    return bool(row["total"] > 50)


def host_of(url: str) -> str:
    return url.split("/")[2]


def total_of(price: Any, quantity: Any) -> Any:
    """Takes numbers or whole NumPy arrays."""
    return price * quantity


def one_row_per_tag(row: Row) -> list[Row]:
    return [{"id": row["id"], "tag": tag} for tag in row["tags"].split(",")]


def total_basket(row: Row) -> Row:
    row["total"] = sum(item["price"] * item["quantity"] for item in row["items"])
    row["city"] = row["buyer"]["address"]["city"]
    return row


def clean_document(row: Row) -> Row:
    words = row["text"].split()
    return {"id": row["id"], "words": len(words), "text": " ".join(words).upper()}


def make_thumbnail(row: Row) -> Row:
    from PIL import Image

    image = Image.open(io.BytesIO(row["bytes"]))
    return {"width": image.width, "thumbnail": image.convert("L").resize((32, 32)).tobytes()}


def work_20_ms(row: Row) -> Row:
    # Burns CPU time: a sleep would reward an engine for running more threads than cores.
    deadline = time.thread_time() + 0.020
    while time.thread_time() < deadline:
        sum(range(500))
    return row


def crash_or_hang(row: Row) -> Row:
    if row["id"] in CRASHING_IDS:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Writing a core file would be timed.
        ctypes.string_at(0)
    if row["id"] == HANGING_ID:
        time.sleep(3600)
    return row


def no_sales(key: Any) -> Sales:
    return 0, 0.0


def add_sale(sales: Sales, row: Row) -> Sales:
    return sales[0] + 1, sales[1] + row["price"] * row["quantity"]


def merge_sales(left: Sales, right: Sales) -> Sales:
    return left[0] + right[0], left[1] + right[1]


def describe_sales(sales: Sales) -> Row:
    return {"orders": sales[0], "revenue": sales[1]}


def no_length(key: Any) -> int:
    return 0


def add_length(length: int, row: Row) -> int:
    return length + len(row["text"])


def describe_length(length: int) -> Row:
    return {"length": length}

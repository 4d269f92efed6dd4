"""Pure calls that compiled code leaves to Python."""

import base64
import hashlib
import html
import json
import random
import statistics
import sys
import time
import unicodedata
import uuid
from datetime import datetime
from decimal import ROUND_HALF_UP, Decimal, InvalidOperation, getcontext
from pathlib import Path, PurePosixPath
from urllib.parse import parse_qs, quote, urlparse
from zoneinfo import ZoneInfo

import pytest

from tests.support.compiled import agrees

ROWS = [
    {
        "text": "Crème  brûlée",
        "url": "https://a.example/x.gz?s=1&t=2",
        "price": "1.255",
        "ns": [1, 2],
    },
    {"text": "", "url": "/b", "price": "n/a", "ns": [4, 4, 9]},
]
CENT, BERLIN = Decimal("0.01"), ZoneInfo("Europe/Berlin")
SOURCES = {"1": "mail"}


def rounds_money(row):
    try:
        total = Decimal(row["price"]).quantize(CENT, rounding=ROUND_HALF_UP)
    except InvalidOperation:
        return None
    total += 1
    return total if total > 2 else f"{total:>8}"


def hashes_in_steps(row):
    digest = hashlib.md5()
    for word in row["text"].split():
        digest.update(word.encode())
    return digest.hexdigest()[:8]


def reads_a_query(row):
    url = urlparse(row["url"])
    query = parse_qs(url.query)
    keys = [key.upper() for key in query]
    return url.hostname or "none", SOURCES.get(query.get("s", ["-"])[0]), keys, "t" in query


@pytest.mark.parametrize(
    "fn",
    [
        rounds_money,
        hashes_in_steps,
        reads_a_query,
        lambda r: "".join(c for c in unicodedata.normalize("NFKD", r["text"]) if c.isascii()),
        lambda r: base64.b64encode(r["text"].encode("utf-16")),
        lambda r: (len(r["text"].encode()), statistics.median(r["ns"]) + 1),
        lambda r: str(uuid.uuid5(uuid.NAMESPACE_URL, r["url"])) + PurePosixPath(r["url"]).suffix,
        lambda r: datetime(2020, r["ns"][0], 1, tzinfo=BERLIN).isoformat(),
        lambda r: isinstance(statistics.mean(r["ns"]), int),
        lambda r: json.dumps({"n": r["ns"], "text": html.unescape(r["text"] + "&amp;")}),
        lambda r: json.dumps({"n": r["ns"], "url": {"host": urlparse(r["url"]).hostname}}),
        lambda r: json.dumps([statistics.mean(r["ns"]), (urlparse(r["url"]).path, 1)]),
        lambda r: str([Decimal(n) for n in r["ns"]]) + repr((Decimal(len(r["text"])), 1)),
        lambda r: "/".join([urlparse(r["url"]).scheme, quote(r["text"])]).upper(),
        lambda r: len([Decimal(n) for n in r["ns"]]),
    ],
)
def test_pure_library_calls_compile(fn):
    assert agrees(fn, ROWS) == 1


@pytest.mark.parametrize(
    "fn",
    [
        lambda r: datetime.now().year,
        lambda r: datetime(2020, r["ns"][0], 1, tzinfo=BERLIN).now().year,
        lambda r: str(uuid.uuid4()),
        lambda r: getcontext().prec,
        lambda r: Path(r["url"]).exists(),
        lambda r: random.random(),
        lambda r: time.time(),
        lambda r: parse_qs(r["url"]).setdefault("a", r["ns"]),
    ],
)
def test_other_calls_do_not(fn):
    assert agrees(fn, ROWS) == 0


def test_no_reference_is_lost_or_left():
    def constant(row):
        return CENT.canonical().as_tuple().exponent + len(row["text"])

    agrees(constant, ROWS)
    before = sys.getrefcount(CENT)
    assert agrees(constant, ROWS * 500) == 1
    assert abs(sys.getrefcount(CENT) - before) < 50

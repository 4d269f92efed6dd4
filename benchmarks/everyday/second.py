"""Thirty functions that were written once the compiler worked, without looking at it."""

import base64
import html
import json
import logging
import math
import os
import re
import statistics
import string
import uuid
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from ipaddress import ip_address, ip_network
from typing import Any

from benchmarks.everyday.case import BEYOND, Case
from benchmarks.everyday.tables import orders, people, requests, reviews

logger = logging.getLogger(__name__)

Row = dict[str, Any]

MEDIAN_INCOME = 52_000
PROMPT = "### Review:\n{title}\n{text}\n\n### Rating:\n{stars}"
EOS_TOKEN = "</s>"
EU_COUNTRIES = {"DE", "FR", "ES", "IT", "NL"}
COUNTRY_ALIASES = {"GERMANY": "DE", "UK": "GB", "USA": "US"}
REQUIRED_FIELDS = ["name", "email", "age", "country"]
EMAIL_RE = re.compile(r"^(?P<user>[\w.+-]+)@(?P<domain>[a-z0-9-]+(?:\.[a-z0-9-]+)+)$", re.I)
NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
IMAGE_EXTENSIONS = (".png", ".jpg", ".jpeg", ".gif")
TIME_FORMAT = "%Y-%m-%dT%H:%M:%S"
OFFICE_NETWORK = ip_network("10.0.0.0/20")


def add_label(example):
    """0 is negative, 1 is neutral and 2 is positive."""
    if example["stars"] in (1, 2):
        example["label"] = 0
    elif example["stars"] == 3:
        example["label"] = 1
    else:
        example["label"] = 2
    example["helpful"] = example["votes"] >= 10
    return example


def impute_income(record: Row) -> Row:
    assert record["id"] >= 0, "ids are never negative"
    missing: bool = record["income"] is None
    income: float = MEDIAN_INCOME if missing else record["income"]
    record.update(income_scaled=(income - 8_000) / (220_000 - 8_000), income_missing=missing)
    return record


def format_prompt(example, eos=EOS_TOKEN):
    prompt = PROMPT.format(**example) + eos
    return {"prompt": prompt, "length": len(prompt)}


def mask_email(row: Row) -> Row:
    if not row["email"] or row["email"] == "n/a":
        logger.debug("Row %s has no email", row["id"])
        return row | {"email": None}
    user, _, domain = row["email"].strip().partition("@")
    return row | {"email": user[0] + "*" * (len(user) - 1) + "@" + domain.casefold()}


def parse_access_log(element):
    ip, _, _, stamp, _, *request, status, size = element["line"].split(" ")
    day, month, year = stamp.lstrip("[").split(":", 1)[0].split("/")
    return dict(  # noqa: C408
        subnet=ip.rsplit(".", 1)[0] + ".0/24",
        date="%s %s %s" % (year, month, day),  # noqa: UP031
        method=request[0][1:],
        status=int(status),
        kilobytes=int(size) // 1024 if size.isdigit() else 0,
    )


def browser_family(x):
    ua = str(x["agent"])
    family, version = "Other", None
    if "Firefox/" in ua:
        family, version = "Firefox", ua.split("Firefox/")[1]
    elif "Chrome/" in ua:
        family, version = "Chrome", ua[ua.index("Chrome/") + len("Chrome/") :].split()[0]
    x["browser"] = family
    x["major_version"] = int(float(version)) if version is not None else -1
    return x


def receipt_line(order: Row) -> dict[str, str]:
    dollars, cents = divmod(order["cents"], 100)
    speed = "express" if order["express"] else "standard"
    line = "{:<10}{:>6}.{:02d} {}".format(speed.capitalize(), dollars, cents, order["currency"])
    return {"partition": "dt=" + order["placed_at"][:10].replace("-", ""), "line": line}


@dataclass(frozen=True)
class LengthConfig:
    column: str = "text"
    min_chars: int = 40
    max_chars: int = 200
    banned: str | None = "http://"


def has_good_length(example: Row, config: LengthConfig) -> bool:
    text = example.get(config.column)
    if text is None or text.isspace():
        return False
    if config.banned and config.banned in text:
        return False
    return config.min_chars <= len(text) <= config.max_chars and text.count("!") < 3


class LatencyStats:
    """Welford's running mean and variance."""

    def init(self, key):
        return (0, 0.0, 0.0)

    def reduce(self, accumulator, element):
        (n, mean, m2) = accumulator
        n += 1
        delta = element["seconds"] - mean
        mean += delta / n
        return n, mean, m2 + delta * (element["seconds"] - mean)

    def merge(self, a, b):
        n, delta = a[0] + b[0], b[1] - a[1]
        return n, a[1] + delta * b[0] / n, a[2] + b[2] + delta**2 * a[0] * b[0] / n

    def finalize(self, accumulator):
        n, mean, m2 = accumulator
        return {"n": n, "mean": round(mean, 4), "std": round(math.sqrt(m2 / n), 4)}


def _country_code(value: str | None) -> str:
    if not value:
        return "UNKNOWN"
    code = value.strip().upper()
    return COUNTRY_ALIASES.get(code, code)


class IncomeRange:
    def init(self, key):
        return [float("inf"), float("-inf"), 0]

    def reduce(self, acc, row):
        if (income := row.get("income")) is None:
            acc[2] += 1
        else:
            acc[0] = min(acc[0], float(income))
            acc[1] = max(acc[1], float(income))
        return acc

    def merge(self, a, b):
        return [min(a[0], b[0]), max(a[1], b[1]), a[2] + b[2]]

    def finalize(self, acc):
        return dict(zip(("lowest", "highest", "missing"), acc))


@dataclass
class Totals:
    orders: int = 0
    express: int = 0
    last_order: str = ""


class CityTotals:
    def init(self, key: str) -> Totals:
        return Totals()

    def reduce(self, totals: Totals, order: Row) -> Totals:
        totals.orders += 1
        totals.express += int(order["express"])
        if order["placed_at"] > totals.last_order:
            totals.last_order = order["placed_at"]
        return totals

    def merge(self, a: Totals, b: Totals) -> Totals:
        return Totals(a.orders + b.orders, a.express + b.express, max(a.last_order, b.last_order))

    def finalize(self, totals: Totals) -> Row:
        return vars(totals)


def city_key(order: Row) -> str:
    address = order.get("customer", {}).get("address", {})
    return f"{_country_code(address.get('country'))}/{(address.get('city') or '').strip().title()}"


def to_chat(example):
    answer = ["terrible", "bad", "okay", "good", "great"][example["stars"] - 1]
    return {
        "messages": [
            {"role": "system", "content": "Say how the customer feels."},
            {"role": "user", "content": example["text"].strip()},
            {"role": "assistant", "content": answer},
        ],
        "meta": {"source": "reviews", "weight": round(math.log1p(example["votes"]), 3)},
    }


def make_tiler(zoom: int):
    tiles = 1 << zoom

    def clip(value, low=0, high=tiles - 1):
        return max(low, min(value, high))

    def add_tile(point):
        if point["lat"] is None or math.isnan(point["lat"]):
            return {**point, "tile": None}
        x = math.floor((point["lon"] + 180.0) / 360.0 * tiles)
        y = int((1.0 - math.asinh(math.tan(math.radians(point["lat"]))) / math.pi) / 2.0 * tiles)
        return {**point, "tile": [clip(x), clip(y)]}

    return add_tile


@dataclass
class ConsentFilter:
    adult_age: int = 18
    eu_age: int = 16

    @staticmethod
    def _is_plausible(age) -> bool:
        return age is not None and 0 < age < 120

    def _threshold(self, country: str) -> int:
        return self.eu_age if country in EU_COUNTRIES else self.adult_age

    def __call__(self, person: Row) -> bool:
        if not self._is_plausible(person["age"]):
            logger.debug(f"Dropping {person['id']}: age is {person['age']!r}")
            return False
        return person["age"] >= self._threshold(_country_code(person["country"]))


def validate_person(record: Row) -> Row:
    errors: list[str] = []
    for field in REQUIRED_FIELDS:
        if record.get(field) in (None, ""):
            errors.append(f"{field} is missing")
    domain = None
    if record["email"]:
        if m := EMAIL_RE.match(record["email"].strip()):
            domain = m.group("domain").lower()
        else:
            errors.append("email is invalid")
    return {"id": record["id"], "domain": domain, "valid": not errors, "errors": "; ".join(errors)}


def strip_strings(row):
    cleaned = {k: v.strip() if isinstance(v, str) else v for k, v in row.items()}
    for column in ("lat", "lon"):
        cleaned.pop(column, None)
    cleaned["n_missing"] = sum(v is None or v == "" for v in cleaned.values())
    return cleaned


def chunk_text(doc: Row, size: int = 16, overlap: int = 4) -> Iterator[Row]:
    tokens = doc["text"].split() if doc["text"] else []
    for i, start in enumerate(range(0, len(tokens), size - overlap)):
        window = tokens[start : start + size]
        if len(window) < overlap:
            break
        yield {"chunk_id": f"{doc['id']}-{i}", "text": " ".join(window), "n_tokens": len(window)}


def summarize_basket(order):
    priced = [item for item in order["items"] if item.get("price") is not None]
    dearest = max(priced, key=lambda item: item["price"], default=None)
    return {
        "order_id": order["id"],
        "subtotal": round(sum((i["price"] * i["quantity"] for i in priced), 0.0), 2),
        "top_sku": dearest["sku"] if dearest else None,
        "skus": sorted(item["sku"] for item in order["items"]),
        "bulk": any(item["quantity"] >= 5 for item in order["items"]),
    }


def parse_purchases(element):
    try:
        event = json.loads(element["payload"] or "{}")
    except json.JSONDecodeError as e:
        logger.info("Skipping request %d: %s", element["id"], e)
        return []
    if not isinstance(event, dict) or event.get("event") not in {"buy", "click"}:
        return []
    user_id = event.get("user", {}).get("id")
    return [{"user_id": user_id, "kind": event["event"], "value": float(event["value"] or 0)}]


def normalize_text(example):
    text = example["text"].lower()
    for pattern, replacement in [(r"<.*?>", " "), (r"[@#]\w+", ""), (r"\d+", "0")]:
        text = re.sub(pattern, replacement, text)
    example["tokens"] = [t for t in text.translate(NO_PUNCTUATION).split() if len(t) > 2]
    del example["text"]
    return example


def to_float(value, default=None):
    try:
        return float(re.sub(r"[^\d.\-]", "", value))
    except (TypeError, ValueError):
        return default


def amounts_disagree(row) -> bool:
    stated = to_float(row["amount"])
    if stated is None:
        return True
    total = 0
    for item in row["items"]:
        total += item["quantity"] * (item["price"] or 0)
    return abs(stated - total) > 0.25 * stated


def promised_date(row):
    placed = datetime.strptime(row["placed_at"], TIME_FORMAT)
    due = placed.date() + timedelta(days=2 if row["express"] else 5)
    while due.isoweekday() > 5:
        due += timedelta(days=1)
    row["due"] = due.isoformat()
    row["quarter"] = f"{placed.year}Q{(placed.month - 1) // 3 + 1}"
    row["late"] = row["shipped_at"] is None or row["shipped_at"][:10] > row["due"]
    return row


def describe_asset(request: Row) -> Row:
    location, _, query = request["url"].split("#")[0].partition("?")
    stem, extension = os.path.splitext(os.path.basename(location))
    params = {}
    for pair in filter(None, query.split("&")):
        name, value = pair.split("=", 1)
        params[name] = value
    return {
        "stem": stem,
        "is_image": extension.lower() in IMAGE_EXTENSIONS,
        "page": int(params.get("page", 1)),
        "n_params": len(params),
    }


def assign_split(example, test_percent=10):
    bucket = zlib.crc32(example["product"].encode()) % 100
    example["split"] = "test" if bucket < test_percent else "train"
    return example


def pseudonymize(person):
    key = uuid.uuid5(uuid.NAMESPACE_DNS, (person["email"] or "").strip().lower())
    cursor = base64.urlsafe_b64encode(str(person["id"]).encode("ascii")).decode("ascii")
    return {"user_key": str(key), "cursor": cursor, "country": person["country"]}


def to_search_document(review):
    body = {"title": review["title"], "body": html.unescape(review["text"] or "")}
    return {"_id": review["id"], "_source": json.dumps(body, ensure_ascii=False)}


def is_external(request):
    try:
        return ip_address(request["line"].split(" ", 1)[0]) not in OFFICE_NETWORK
    except ValueError:
        return False


def word_length_features(row):
    lengths = list(map(len, (row["text"] or "").split()))
    if not lengths:
        return {"id": row["id"], "median": None, "longest": 0}
    return {"id": row["id"], "median": float(statistics.median(lengths)), "longest": max(lengths)}


CASES = [
    Case("add_label", 1, reviews, "map", add_label),
    Case("impute_income", 1, people, "map", impute_income),
    Case("heavy_parcel", 1, orders, "filter",
         lambda o: not o["express"] and o["weight"] is not None and 5 < o["weight"] <= 31.5),
    Case("format_prompt", 2, reviews, "map", format_prompt),
    Case("mask_email", 2, people, "map", mask_email),
    Case("parse_access_log", 2, requests, "map", parse_access_log),
    Case("browser_family", 2, requests, "map", browser_family),
    Case("receipt_line", 2, orders, "map", receipt_line),
    Case("good_length", 2, reviews, "filter", partial(has_good_length, config=LengthConfig())),
    Case("sort_name", 2, people, "map",
         lambda x: dict(x, sort_name=", ".join(x["name"].lower().rsplit(None, 1)[::-1]))),
    Case("latency_stats", 3, requests, "group_by_reducer", LatencyStats,
         lambda e: f"{(e['status'] or 0) // 100}xx", reads=("status", "seconds")),
    Case("income_range", 3, people, "group_by_reducer", IncomeRange,
         lambda row: _country_code(row["country"]), reads=("country", "income")),
    Case("city_totals", 3, orders, "group_by_reducer", CityTotals, city_key,
         reads=("customer", "express", "placed_at")),
    Case("to_chat", 3, reviews, "map", to_chat),
    Case("add_tile", 3, people, "map", make_tiler(zoom=12)),
    Case("can_consent", 3, people, "filter", ConsentFilter()),
    Case("validate_person", 4, people, "map", validate_person),
    Case("strip_strings", 4, people, "map", strip_strings),
    Case("chunk_text", 4, reviews, "flat_map", chunk_text),
    Case("summarize_basket", 4, orders, "map", summarize_basket),
    Case("parse_purchases", 4, requests, "flat_map", parse_purchases),
    Case("normalize_text", 4, reviews, "map", normalize_text),
    Case("amounts_disagree", 4, orders, "filter", amounts_disagree),
    Case("promised_date", 5, orders, "map", promised_date),
    Case("describe_asset", 5, requests, "map", describe_asset),
    Case("assign_split", BEYOND, reviews, "map", assign_split),
    Case("pseudonymize", BEYOND, people, "map", pseudonymize),
    Case("search_document", BEYOND, reviews, "map", to_search_document),
    Case("is_external", BEYOND, requests, "filter", is_external),
    Case("word_length_features", BEYOND, reviews, "map", word_length_features),
]  # fmt: skip

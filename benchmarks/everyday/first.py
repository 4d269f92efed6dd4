"""Thirty functions that were written before the compiler was."""

import hashlib
import json
import math
import re
import unicodedata
from collections import Counter
from datetime import datetime
from decimal import ROUND_HALF_UP, Decimal
from urllib.parse import parse_qs, urlparse

from benchmarks.everyday.case import BEYOND, Case
from benchmarks.everyday.tables import orders, people, requests, reviews

REGIONS = {"US": "Americas", "BR": "Americas", "GB": "Europe", "DE": "Europe", "FR": "Europe"}
LOG_LINE = re.compile(r'(\S+) \S+ \S+ \[([^\]]+)\] "(\w+) (\S+) [^"]*" (\d{3}) (\d+|-)')
TAG = re.compile(r"<[^>]+>")
EARTH_RADIUS_KM = 6371.0


def age_band(row):
    age = row["age"]
    if age is None or age < 0 or age > 120:
        return {"id": row["id"], "band": "unknown"}
    if age < 18:
        return {"id": row["id"], "band": "minor"}
    return {"id": row["id"], "band": "adult" if age < 65 else "senior"}


def shipping_fee(row):
    weight = row["weight"] or 0.5
    fee = 4.99 if weight <= 2 else 4.99 + (weight - 2) * 1.25
    if row["express"]:
        fee *= 2
    elif row["cents"] >= 50_000:
        fee = 0.0
    row["fee"] = fee
    return row


def normalize_email(row):
    email = (row.get("email") or "").strip().lower()
    row["email"] = email if "@" in email else None
    row["domain"] = email.split("@")[-1] if "@" in email else None
    return row


def split_name(row):
    parts = row["name"].replace("Dr. ", "").split()
    return {"id": row["id"], "first": parts[0].title(), "last": " ".join(parts[1:]).upper()}


def parse_amount(row):
    amount = float(row["amount"].strip().replace("$", "").replace(",", ""))
    return {"order": f"ORD-{row['id']:08d}", "amount": amount, "label": f"{amount:,.2f} USD"}


def preview(row):
    text = (row["text"] or "").strip()
    if len(text) > 60:
        text = text[: text.rfind(" ", 0, 60)] + "…"
    return {"id": row["id"], "preview": f"{row['title'] or 'Untitled'}: {text}"}


def is_person(row):
    agent = (row["agent"] or "").lower()
    return agent.startswith("mozilla") and "bot" not in agent and not row["url"].endswith(".PNG")


def page_of(row):
    url = row["url"]
    start = url.find("/", url.find("//") + 2)
    end = url.find("?")
    path = url[start:end] if end != -1 else url[start:]
    return {"id": row["id"], "path": path.rstrip("/"), "secure": url[:5] == "https"}


class Ratings:
    def init(self, key):
        return {"count": 0, "stars": 0, "most_votes": 0}

    def reduce(self, state, row):
        if row["stars"] is not None:
            state["count"] += 1
            state["stars"] += row["stars"]
        state["most_votes"] = max(state["most_votes"], row["votes"])
        return state

    def merge(self, left, right):
        return {
            "count": left["count"] + right["count"],
            "stars": left["stars"] + right["stars"],
            "most_votes": max(left["most_votes"], right["most_votes"]),
        }

    def finalize(self, state):
        mean = round(state["stars"] / state["count"], 2) if state["count"] else None
        return {"ratings": state["count"], "mean": mean, "most_votes": state["most_votes"]}


def host_of(row):
    url = row["url"]
    return url.split("/")[2].lower().removeprefix("www.") if "://" in url else "none"


class Traffic:
    def init(self, key):
        return 0, 0, 0

    def reduce(self, state, row):
        hits, size, errors = state
        failed = row["status"] is None or row["status"] >= 500
        return hits + 1, size + (row["bytes"] or 0), errors + failed

    def merge(self, left, right):
        return left[0] + right[0], left[1] + right[1], left[2] + right[2]

    def finalize(self, state):
        return {"hits": state[0], "megabytes": state[1] / 1e6, "error_rate": state[2] / state[0]}


class Spending:
    def init(self, key):
        return 0

    def reduce(self, total, row):
        return total + row["cents"] if row["currency"] == "USD" else total

    def merge(self, left, right):
        return left + right

    def finalize(self, total):
        return {"dollars": total / 100}


def destination(row):
    address = row["customer"]["address"]
    country = address["country"].strip().upper()
    return {
        "order": row["id"],
        "to": {"city": address["city"] or "?", "region": REGIONS.get(country, "Other")},
        "lines": len(row["items"]),
    }


class ToDollars:
    def __init__(self, rates):
        self.rates = rates

    def __call__(self, row):
        row["dollars"] = round(row["cents"] / 100 * self.rates[row["currency"].upper()], 2)
        return row


def haversine(lat1, lon1, lat2, lon2):
    lat1, lat2 = math.radians(lat1), math.radians(lat2)
    across = math.sin(math.radians(lon2 - lon1) / 2) ** 2
    a = math.sin((lat2 - lat1) / 2) ** 2 + math.cos(lat1) * math.cos(lat2) * across
    return 2 * EARTH_RADIUS_KM * math.asin(math.sqrt(a))


class Depot:
    def __init__(self, lat, lon, reach_km):
        self.lat, self.lon, self.reach_km = lat, lon, reach_km

    def serves(self, row):
        if row["lat"] is None:
            return False
        return haversine(self.lat, self.lon, row["lat"], row["lon"]) <= self.reach_km


def order_lines(row):
    for position, item in enumerate(row["items"], start=1):
        if item["price"] is None:
            continue
        yield {
            "order": row["id"],
            "position": position,
            "sku": item["sku"].upper(),
            "total": item["price"] * item["quantity"],
        }


def parse_log_line(row):
    match = LOG_LINE.match(row["line"])
    if not match:
        raise ValueError(f"not a log line: {row['line']!r}")
    ip, when, method, path, status, size = match.groups()
    size = 0 if size == "-" else int(size)
    return {"ip": ip, "when": when, "call": f"{method} {path}", "status": int(status), "size": size}


def unpack_payload(row):
    try:
        payload = json.loads(row["payload"])
        event, value, user = payload["event"], payload.get("value"), payload["user"]["id"]
    except (TypeError, ValueError):
        return {"id": row["id"], "event": "invalid", "value": None, "user": None}
    value = float(value) if isinstance(value, (int, float)) else None
    return {"id": row["id"], "event": event, "value": value, "user": user}


def strip_markup(row):
    text = TAG.sub(" ", row["text"] or "").replace("&amp;", "&")
    text = re.sub(r"https?://\S+", "", text)
    return {**row, "text": re.sub(r"\s+", " ", text).strip()}


def anonymize(row):
    result = dict(row)
    del result["name"]
    phone = result.pop("phone")
    digits = "".join(c for c in phone if c.isdigit()) if phone else ""
    result["phone_ending"] = digits[-4:] or None
    result["has_email"] = bool(result.pop("email", None))
    return result


class WordCounts:
    def __init__(self, stop_words):
        self.stop_words = frozenset(stop_words)

    def __call__(self, row):
        words = [word.strip(".,!()").lower() for word in (row["text"] or "").split()]
        kept = [word for word in words if word and word not in self.stop_words]
        row["words"] = len(kept)
        row["mean_length"] = sum(len(word) for word in kept) / len(kept) if kept else 0.0
        return row


def delivery_time(row):
    placed = datetime.fromisoformat(row["placed_at"])
    hours = None
    if row["shipped_at"]:
        hours = (datetime.fromisoformat(row["shipped_at"]) - placed).total_seconds() / 3600
    month = placed.strftime("%Y-%m")
    return {"id": row["id"], "month": month, "weekend": placed.weekday() >= 5, "hours": hours}


def is_varied(row):
    words = (row["text"] or "").lower().split()
    return len(words) >= 5 and len(set(words)) / len(words) > 0.8


def fingerprint(row):
    text = " ".join((row["text"] or "").lower().split())
    return {"id": row["id"], "fingerprint": hashlib.sha1(text.encode("utf-8")).hexdigest()}


def slug(row):
    plain = unicodedata.normalize("NFKD", row["name"] or "").encode("ascii", "ignore").decode()
    row["slug"] = "-".join(plain.lower().split())
    return row


def campaign(row):
    url = urlparse(row["url"])
    source = parse_qs(url.query).get("utm_source", ["direct"])[0]
    return {"id": row["id"], "host": url.hostname, "source": source}


def commonest_words(row):
    counts = Counter((row["title"] or "").lower().split())
    return [{"id": row["id"], "word": word, "count": n} for word, n in counts.most_common(2)]


def add_tax(row):
    tax = (Decimal(row["cents"]) * Decimal("0.0019")).quantize(Decimal("0.01"), ROUND_HALF_UP)
    return {"id": row["id"], "tax": str(tax)}


CASES = [
    Case("age_band", 1, people, "map", age_band),
    Case("shipping_fee", 1, orders, "map", shipping_fee),
    Case("slow_or_failed", 1, requests, "filter",
         lambda r: r["status"] >= 500 or r["seconds"] > 1.5),
    Case("normalize_email", 2, people, "map", normalize_email),
    Case("split_name", 2, people, "map", split_name),
    Case("parse_amount", 2, orders, "map", parse_amount),
    Case("preview", 2, reviews, "map", preview),
    Case("is_person", 2, requests, "filter", is_person),
    Case("page_of", 2, requests, "map", page_of),
    Case("short_zip", 2, people, "map",
         lambda r: {"id": str(r["id"]), "zip": r["zip"][:5].zfill(5) if r["zip"] else None}),
    Case("ratings", 3, reviews, "group_by_reducer", Ratings, "product",
         reads=("product", "stars", "votes")),
    Case("traffic", 3, requests, "group_by_reducer", Traffic, host_of,
         reads=("url", "status", "bytes")),
    Case("spending", 3, orders, "group_by_reducer", Spending, lambda r: r["customer"]["id"],
         reads=("customer", "cents", "currency")),
    Case("destination", 3, orders, "map", destination),
    Case("to_dollars", 3, orders, "map",
         ToDollars({"USD": 1.0, "EUR": 1.08, "GBP": 1.27, "JPY": 0.0064})),
    Case("near_depot", 3, people, "filter", Depot(52.52, 13.40, reach_km=5_000).serves),
    Case("order_lines", 4, orders, "flat_map", order_lines),
    Case("parse_log_line", 4, requests, "map", parse_log_line),
    Case("unpack_payload", 4, requests, "map", unpack_payload),
    Case("strip_markup", 4, reviews, "map", strip_markup),
    Case("anonymize", 4, people, "map", anonymize),
    Case("word_counts", 4, reviews, "map", WordCounts(["the", "a", "of", "and", "to", "is"])),
    Case("hashtags", 4, reviews, "flat_map",
         lambda r: [{"id": r["id"], "tag": t.lower()} for t in re.findall(r"#(\w+)", r["text"])]),
    Case("delivery_time", 5, orders, "map", delivery_time),
    Case("is_varied", 5, reviews, "filter", is_varied),
    Case("fingerprint", BEYOND, reviews, "map", fingerprint),
    Case("slug", BEYOND, people, "map", slug),
    Case("campaign", BEYOND, requests, "map", campaign),
    Case("commonest_words", BEYOND, reviews, "flat_map", commonest_words),
    Case("add_tax", BEYOND, orders, "map", add_tax),
]  # fmt: skip

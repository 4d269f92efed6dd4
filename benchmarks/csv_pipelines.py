"""The CSV jobs that raypipe and Tuplex both run.

Tuplex cannot assign to a row or call a helper, so each job is put together twice, in the way that
each engine teaches, from the same functions. These keep to what Tuplex compiles.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from numpy.random import Generator

from benchmarks.everyday.tables import Draw, join
from benchmarks.tables import Ids


@dataclass(frozen=True)
class Pipeline:
    on_raypipe: Callable[[Any], Any]
    on_tuplex: Callable[[Any], Any]


def listings(rng: Generator, ids: Ids) -> pa.Table:
    """Homes as a scraper saves them. A few have no number of rooms, and so fail."""
    draw = Draw(rng, len(ids))
    kinds = ["House", "House", "Condo", "Apartment", "Townhouse", "Lot/Land"]
    facts = join(
        *(draw.digits(1, 13), " bds , ", draw.digits(1, 5), " ba , "),
        *(draw.digits(1, 5), ",", draw.digits(100, 999), " sqft"),
    )
    offer = draw.of([" for sale", " for sale", " For Sale", " for rent", " sold"])
    return pa.table(
        {
            "id": ids,
            "title": join(draw.of(kinds), offer),
            "address": join(draw.digits(1, 999), draw.of([" Main St", " Oak Ave, Unit 2"])),
            "city": draw.of(["boston", "WOBURN", "Salem", "cambridge", "Newton"]),
            "zip": draw.numbers(1_001, 2_800),
            "price": join("$", draw.digits(50, 999), ",", draw.digits(100, 999)),
            "facts": draw.dirty(facts, 0.002, "Studio , 1 ba , 480 sqft", "-- bds , -- ba"),
            "broker": draw.dirty(draw.of(["North Realty", "Harbor & Co."]), 0.1, None),
            "url": join("https://homes.example/details/", draw.digits(10**7, 10**8), "_id/"),
        }
    )


def enrich(row):
    return {
        "id": row["id"],
        "user": row["user"],
        "url": row["url"],
        "host": re.search("^https://([^/]+)/", row["url"])[1],
        "tag_count": len(row["tags"].split(",")),
        "total": row["price"] * row["quantity"],
    }


def is_large(row):
    return row["total"] > 50


def is_on_sale(row):
    return "sale" in row["tags"] and row["quantity"] > 2


def describe_item(row):
    url = row["url"]
    item = int(url[url.rfind("/") + 1 :])
    return {"id": row["id"], "item": item, "tags": row["tags"].replace(",", " ").upper()}


def bedrooms(row):
    facts = row["facts"]
    return int(facts[: facts.find(" bd")])


def bathrooms(row):
    head = row["facts"][: row["facts"].find(" ba")]
    return int(head[head.rfind(",") + 2 :])


def square_feet(row):
    head = row["facts"][: row["facts"].find(" sqft")]
    return int(head[head.rfind("ba ,") + 5 :].replace(",", ""))


def kind(row):
    title = row["title"].lower()
    if "condo" in title or "apartment" in title:
        return "condo"
    if "house" in title:
        return "house"
    return "unknown"


def offer(row):
    title = row["title"].lower()
    if "sale" in title:
        return "sale"
    if "rent" in title:
        return "rent"
    return "sold"


def zip_code(row):
    return "%05d" % row["zip"]  # noqa: UP031


def city(row):
    return row["city"][0].upper() + row["city"][1:].lower()


def dollars(row):
    return int(row["price"][1:].replace(",", ""))


def has_few_rooms(row):
    return row["bedrooms"] < 10


def is_house(row):
    return row["kind"] == "house"


def is_plausible_sale(row):
    # With 100_000 here, Tuplex keeps rows that Python drops.
    return row["offer"] == "sale" and 100000 < row["dollars"] < 20000000


def add_bedrooms(row):
    row["bedrooms"] = bedrooms(row)
    return row


def add_kind(row):
    row["kind"] = kind(row)
    return row


def add_details(row):
    row["zip_code"] = zip_code(row)
    row["city"] = city(row)
    row["bathrooms"] = bathrooms(row)
    row["square_feet"] = square_feet(row)
    row["offer"] = offer(row)
    row["dollars"] = dollars(row)
    return row


KEPT = ["url", "zip_code", "address", "city", "bedrooms", "bathrooms", "square_feet", "dollars"]


def _clean_on_raypipe(rows):
    houses = rows.map(add_bedrooms).filter(has_few_rooms).map(add_kind).filter(is_house)
    return houses.map(add_details).filter(is_plausible_sale).select(*KEPT)


def _clean_on_tuplex(rows):
    rows = rows.withColumn("bedrooms", bedrooms).filter(has_few_rooms)
    rows = rows.withColumn("kind", kind).filter(is_house)
    for function in (zip_code, city, bathrooms, square_feet, offer, dollars):
        rows = rows.withColumn(function.__name__, function)
    return rows.filter(is_plausible_sale).selectColumns(KEPT)


def _enrich(rows):
    return rows.map(enrich).filter(is_large)


def _items_on_sale(rows):
    return rows.filter(is_on_sale).map(describe_item)


PIPELINES = {
    "csv_row_map": Pipeline(_enrich, _enrich),
    "csv_filter_first": Pipeline(_items_on_sale, _items_on_sale),
    "csv_cleaning": Pipeline(_clean_on_raypipe, _clean_on_tuplex),
}

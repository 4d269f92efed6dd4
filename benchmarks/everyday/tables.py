"""Seeded tables with the dirt of real ones: nulls, stray spaces, other scripts and bad values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.random import Generator

from benchmarks.tables import Ids, offsets_of, struct_of

FIRST_NAMES = [
    *["Anna", "James", "Maria", "Wei", "Omar", "Priya", "john", "SARAH", "Lucas", "Emma", "Noah"],
    *["Olivia", "Mary Jane", "Dr. Paul", "Chen", "José", "Zoë", "Søren", "Иван", "İpek"],
]
LAST_NAMES = [
    *["Smith", "Garcia", "Khan", "Patel", "Brown", "O'Neil", "van der Berg", "LEE", "jones"],
    *["Miller", "Silva", "Cohen", "Smith-Jones", "Kim", "Müller", "Weiß", "Nguyễn", "山田"],
]
COUNTRIES = ["US", "US", "US", "GB", "DE", "FR", "BR", "IN", "JP", "us", "Germany", " GB", "ES"]
CITIES = ["New York", "London", "Berlin", "paris", "Austin ", "Leeds", "Pune", "São Paulo", "東京"]
ENGLISH = (
    "the of and to a in is that it for was with as on be at this have not but they from which "
    "product quality delivery great price works battery arrived month would recommend screen "
    "small better money service again ordered really because after good, well. broken! time. "
    "The It I This don't 5 2024 10% well-made (mostly) e.g. disappointing comfortable"
)
RUSSIAN = (
    "и в не на что с как это по но из за для был они товар качество доставка цена работает "
    "батарея месяц рекомендую экран лучше деньги снова заказал очень потому после хорошо, "
    "время. сломался! Это Я Всё 5 2024 10% какой-то (почти) разочарование удобный"
)
CHINESE = (
    "的 了 和 是 在 我 有 这 不 也 很 都 产品 质量 快递 价格 电池 一个月 推荐 屏幕 更好 服务 再次 "
    "购买 真的 因为 之后 不错， 时间。 坏了！ 非常 5 2024 10% （基本） 令人失望 舒适 客服 包装"
)
ODD_WORDS = (
    "café naïve 👍 très <b>very</b> <br/> &amp; #fail #Deal @shop … STRAẞE \t \n http://x.example"
)
AGENTS = [
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) Chrome/126.0 Safari/537.36",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 17_5 like Mac OS X) Mobile/15E148",
    "Mozilla/5.0 (X11; Linux x86_64; rv:127.0) Gecko/20100101 Firefox/127.0",
    "Mozilla/5.0 (compatible; SearchBot/2.1)",
    "curl/8.5.0",
    "",
]


def people(rng: Generator, ids: Ids) -> pa.Table:
    draw = Draw(rng, len(ids))
    name = join(draw.of(FIRST_NAMES), draw.of([" "] * 9 + ["  "]), draw.of(LAST_NAMES))
    hosts = ["mail.example", "Mail.Example", "corp.example", "uni.example ", "bücher.example"]
    mailbox = join(draw.of(["anna", "J.Smith", " wei", "info+news", "o_k"]), draw.digits(1, 9999))
    phone = join(
        draw.of(["+1 ", "", "(0) "]), draw.digits(200, 999), "-", draw.digits(10**6, 10**7)
    )
    return pa.table(
        {
            "id": ids,
            "name": draw.dirty(name, 0.01, "", " ", "Cher", None),
            "email": draw.dirty(join(mailbox, "@", draw.of(hosts)), 0.05, None, None, "n/a", ""),
            "phone": draw.dirty(phone, 0.1, None),
            "age": draw.dirty(draw.numbers(14, 90), 0.04, None, None, -1, 999),
            "income": draw.dirty(draw.numbers(8_000, 220_000), 0.08, None),
            "country": draw.dirty(draw.of(COUNTRIES), 0.02, None),
            "zip": draw.dirty(draw.digits(501, 99_950), 0.05, None, "02139-4307", "SW1A 1AA"),
            "lat": draw.dirty(pa.array(rng.uniform(-60, 70, len(ids)).round(5)), 0.02, None),
            "lon": rng.uniform(-180, 180, len(ids)).round(5),
        }
    )


def orders(rng: Generator, ids: Ids) -> pa.Table:
    draw = Draw(rng, len(ids))
    offsets = offsets_of(rng.integers(0, 5, size=len(ids)))
    each = Draw(rng, offsets[-1].as_py())
    items = struct_of(
        sku=join(each.of(["AB-", "kx-", "Z"]), each.digits(100, 9999)),
        quantity=each.numbers(1, 6),
        price=each.dirty(pc.divide(each.numbers(99, 20_000), 100.0), 0.01, None),
    )
    address = struct_of(city=draw.dirty(draw.of(CITIES), 0.03, None), country=draw.of(COUNTRIES))
    amount = join(
        draw.of(["$", "$", "", " $", "$1,"]), draw.digits(100, 999), ".", draw.digits(10, 99)
    )
    placed = rng.integers(1_700_000_000, 1_730_000_000, size=len(ids))
    return pa.table(
        {
            "id": ids,
            "customer": struct_of(id=draw.numbers(1, 50_000), address=address),
            "items": pa.ListArray.from_arrays(offsets, items),
            "amount": draw.dirty(amount, 0.003, None, "N/A", "12,50 €"),
            "cents": draw.numbers(100, 90_000),
            "currency": draw.dirty(
                draw.of(["USD", "USD", "EUR", "GBP", "JPY"]), 0.002, "usd", "XXX"
            ),
            "weight": draw.dirty(pa.array(rng.exponential(3, len(ids)).round(2)), 0.02, None),
            "express": rng.random(len(ids)) < 0.2,
            "placed_at": draw.dirty(_iso(placed), 0.001, "0000-00-00", ""),
            "shipped_at": draw.dirty(_iso(placed + rng.integers(10**6, size=len(ids))), 0.1, None),
        }
    )


def requests(rng: Generator, ids: Ids) -> pa.Table:
    draw = Draw(rng, len(ids))
    folders = ["/shop/", "/shop/item/", "/api/v2/users/", "/static/img/", "/wiki/Köln_"]
    path = join(draw.of(folders), draw.digits(1, 99_999), draw.of(["", "", ".html", ".PNG", "/"]))
    query = draw.of(["", "", "?page=2", "?utm_source=mail&q=red+shoes", "?q=caf%C3%A9#top"])
    hosts = ["https://www.shop.example", "https://api.shop.example", "http://Blog.example:8080"]
    status = draw.of([200] * 12 + [301, 304, 404, 404, 500, 503])
    size = draw.dirty(draw.numbers(0, 500_000), 0.05, None)
    line = join(
        *("10.0.", draw.digits(0, 255), ".", draw.digits(1, 255), " - - [", draw.digits(10, 29)),
        *('/Mar/2024:10:15:32 +0000] "', draw.of(["GET", "GET", "GET", "POST"]), " ", path),
        *(' HTTP/1.1" ', status.cast(pa.string()), " ", size.cast(pa.string()).fill_null("-")),
    )
    payload = join(
        *('{"event": "', draw.of(["click", "view", "buy", "r\\u00e9sum\\u00e9"]), '", "value": '),
        *(draw.of(["1", "25", "3.5", "null", '"7"']), ', "user": {"id": ', draw.digits(1, 10**5)),
        "}}",
    )
    return pa.table(
        {
            "id": ids,
            "url": draw.dirty(join(draw.of(hosts), path, query), 0.002, "", "about:blank"),
            "status": draw.dirty(status, 0.002, None),
            "bytes": size,
            "seconds": rng.exponential(0.4, len(ids)).round(3),
            "agent": draw.dirty(draw.of(AGENTS), 0.03, None),
            "line": draw.dirty(line, 0.005, "", "\x16\x03\x01 bad request"),
            "payload": draw.dirty(payload, 0.01, None, '{"event": "cli', "[]"),
        }
    )


def reviews(rng: Generator, ids: Ids) -> pa.Table:
    draw = Draw(rng, len(ids))
    words = ENGLISH.split() * 4 + ODD_WORDS.split(" ")
    text = draw.phrases(words, rng.integers(3, 45, size=len(ids)))
    title = draw.phrases(words, rng.integers(1, 7, size=len(ids)))
    return pa.table(
        {
            "id": ids,
            "product": join("P", draw.digits(1, 2_000)),
            "stars": draw.dirty(draw.numbers(1, 6), 0.02, None),
            "title": draw.dirty(title, 0.05, None, "", "  Отлично!  ", "很好用"),
            "text": draw.dirty(text, 0.02, "", " ", RUSSIAN[:120], CHINESE[:60], None),
            "votes": draw.numbers(0, 40),
        }
    )


def english(rng: Generator, ids: Ids) -> pa.Table:
    return _documents(rng, ids, ENGLISH)


def russian(rng: Generator, ids: Ids) -> pa.Table:
    return _documents(rng, ids, RUSSIAN)


def chinese(rng: Generator, ids: Ids) -> pa.Table:
    """Already cut into words, as it is before such a filter."""
    return _documents(rng, ids, CHINESE)


def _documents(rng: Generator, ids: Ids, vocabulary: str) -> pa.Table:
    """About 2 KB of UTF-8 each. One in ten is short, and one in five is mostly signs."""
    draw, words = Draw(rng, len(ids)), vocabulary.split()
    usual = 2_200 * len(words) / len(vocabulary.encode())
    shares = np.where(rng.random(len(ids)) < 0.1, 0.1, rng.uniform(0.5, 1.5, len(ids)))
    lengths = (usual * shares).astype(np.int64)
    prose = draw.phrases([*words, words[0] + "\n"], lengths)
    junk = draw.phrases([*words, *["###", "|", "...", "$9.99", ">>"] * 8], lengths)
    return pa.table({"id": ids, "text": pc.if_else(rng.random(len(ids)) < 0.2, junk, prose)})


class Draw:
    """Random columns of one length."""

    def __init__(self, rng: Generator, count: int) -> None:
        self.rng, self.count = rng, count

    def of(self, values: Sequence[Any]) -> pa.Array:
        return pa.array(values).take(self.numbers(0, len(values)))

    def numbers(self, start: int, stop: int) -> pa.Array:
        return pa.array(self.rng.integers(start, stop, size=self.count))

    def digits(self, start: int, stop: int) -> pa.Array:
        return self.numbers(start, stop).cast(pa.string())

    def phrases(self, words: Sequence[str], lengths: Ids) -> pa.Array:
        drawn = Draw(self.rng, int(lengths.sum())).of(words)
        return pc.binary_join(pa.ListArray.from_arrays(offsets_of(lengths), drawn), " ")

    def dirty(self, column: pa.Array, share: float, *dirt: Any) -> pa.Array:
        """The column, with that share of its values replaced by some of `dirt`."""
        is_dirty = self.rng.random(self.count) < share
        return pc.if_else(is_dirty, self.of(dirt).cast(column.type), column)


def join(*pieces: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*pieces, "")


def _iso(seconds: Ids) -> pa.Array:
    return pa.array(np.datetime_as_string(seconds.astype("datetime64[s]")))

"""Compiled dates, times and durations against the real ones."""

import random
from datetime import UTC, date, datetime, time, timedelta, timezone
from time import tzset

import pytest

from tests.support.compiled import agrees
from tests.support.random_dates import damaged, random_iso_text, random_time

pytestmark = pytest.mark.slow

START = datetime(2020, 2, 29, 12, 30)
INDIA = timezone(timedelta(hours=5, minutes=30))


def rows_of(make, count=1500):
    chance = random.Random(0)
    return [make(chance) for _ in range(count)]


def from_iso(row):
    try:
        day = date.fromisoformat(row["text"][:10]).isoformat()
    except ValueError:
        day = None
    try:
        return {"day": day, "time": str(datetime.fromisoformat(row["text"]))}
    except ValueError:
        return {"day": day, "time": None}


def test_iso_text_whole_and_damaged():
    rows = rows_of(lambda chance: {"text": damaged(chance, random_iso_text(chance))}, 5000)
    assert agrees(from_iso, rows) > 0.8


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%m/%d/%y %I:%M %p",
        "%a, %d %b %Y %H:%M:%S %z",
        "%Y%m%d%H%M%S",
        "%d %b %Y %H:%M %Z",
        "%A %B %d %% %Y年 %S.%f",
    ],
)
def test_strptime_whole_and_damaged(form):
    def parse(row):
        try:
            return {"time": datetime.strptime(row["text"], form).isoformat()}
        except ValueError:
            return {"time": None}

    written = form.replace("%Z", "GMT")
    rows = rows_of(lambda r: {"text": damaged(r, random_time(r, True).strftime(written))})
    assert agrees(parse, rows) > 0.95


def as_text(row):
    moment = datetime.fromisoformat(row["a"])
    return {
        "numbers": moment.strftime("%Y-%m-%d %H:%M:%S.%f %y %I %j %u %w %G-%V %U %W %% é"),
        "names": moment.strftime("%a %A %b %B %p %z %Z"),
        "short": f"{moment:%F %T %D %R %-d %-m %-j %-I} {moment.date():%d %H%z} {moment.date()}",
        "iso": [moment.isoformat(" ", "minutes"), moment.isoformat(timespec="milliseconds")],
        "span": str(moment.replace(tzinfo=None) - START),
    }


def fields(row):
    moment = datetime.fromisoformat(row["a"])
    day, span = moment.date(), moment.replace(tzinfo=None) - START
    year, week, weekday = day.isocalendar()
    return {
        "date": [moment.year, day.month, day.day, day.weekday(), moment.isoweekday()],
        "clock": [moment.hour, moment.minute, moment.second, moment.microsecond],
        "iso": [year, week, weekday, moment.isocalendar()[1], moment.isocalendar().week],
        "span": [span.days, span.seconds, span.microseconds],
        "zone": [moment.tzinfo is None, moment.tzinfo == UTC, not moment.utcoffset()],
        "again": date.fromordinal(moment.toordinal()),
        "midnight": moment.replace(hour=0, minute=0, second=0, microsecond=0, tzinfo=None),
        "first": day.replace(day=1),
    }


def arithmetic(row):
    a, b = datetime.fromisoformat(row["a"]), datetime.fromisoformat(row["b"])
    try:
        span, order = a - b, [a < b, a <= b, a > b, a >= b, max(a, b) == a]
    except TypeError:
        return {"same": a == b}
    return {
        "same": a != b,
        "order": [*order, a.date() < b.date(), span > timedelta(days=30), a.date() == a],
        "spans": [-span, abs(span), span / 2, span // 7, 3 * span, span % timedelta(hours=1)],
        "days": [(a.date() - b.date()).days, span // timedelta(days=1)],
        "moved": [str(b + span), str(a - span), str(timedelta(hours=-1) + a.date())],
    }


def instants(row):
    moment = datetime.fromisoformat(row["a"])
    moment = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return {
        "stamp": moment.timestamp(),
        "back": datetime.fromtimestamp(moment.timestamp() / 3, tz=UTC).isoformat(),
        "india": moment.astimezone(INDIA).isoformat(),
        "hours": (moment - START.replace(tzinfo=INDIA)) / timedelta(hours=1),
        "seconds": (moment - START.replace(tzinfo=UTC)).total_seconds(),
    }


def times_of_day(row):
    a, b = datetime.fromisoformat(row["a"]), datetime.fromisoformat(row["b"])
    clock = a.time()
    return {
        "order": [time(9) <= clock < b.time(), clock == time(a.hour, a.minute, clock.second)],
        "text": f"{clock} {clock:%I:%M %p %Y} {clock.isoformat('minutes')}",
        "combined": [datetime.combine(b, clock), datetime.combine(a.date(), time.max)],
    }


@pytest.mark.parametrize("fn", [as_text, fields, arithmetic, instants, times_of_day])
def test_times_with_and_without_offsets(fn):
    rows = rows_of(lambda r: {name: random_time(r, r.random() < 0.5).isoformat() for name in "ab"})
    assert agrees(fn, rows) > 0.8


def test_constructors_check_their_fields():
    def make(row):
        try:
            return {"at": datetime(row["year"], row["month"], row["day"], minute=row["minute"])}
        except ValueError:
            return {"at": None}

    choices = {
        "year": [0, 1, 1900, 2000, 2023, 2024, 9999, 10_000],
        "month": [0, 1, 2, 2, 4, 12, 13],
        "day": [0, 1, 28, 29, 30, 31, 32],
        "minute": [-1, 0, 0, 59, 60],
    }
    assert agrees(make, rows_of(lambda r: {k: r.choice(v) for k, v in choices.items()})) == 1


def test_fractions_of_durations_round_as_in_python():
    def make(row):
        return {"span": timedelta(row["a"], row["b"], row["c"], hours=row["a"], weeks=row["n"])}

    def row(chance):
        amounts = [0.0, chance.randrange(-9, 9) / 2, chance.uniform(-9, 9)]
        return {name: chance.choice(amounts) for name in "abc"} | {"n": chance.randrange(-3, 3)}

    assert agrees(make, rows_of(row)) == 1


def test_a_duration_times_a_float():
    def row(chance):
        micros = chance.randrange(10 ** chance.randrange(1, 17))
        return {"micros": micros, "by": chance.choice([0.5, -1.5, 0.1, 1 / 3, 2.0])}

    assert (
        agrees(lambda row: {"span": timedelta(0, 0, row["micros"]) * row["by"]}, rows_of(row)) > 0.6
    )


@pytest.mark.parametrize(("zone", "share"), [("UTC", 1), ("Europe/London", 0)])
def test_local_time_compiles_only_in_utc(zone, share, monkeypatch):
    def local(row):
        moment = datetime.fromtimestamp(row["at"]).replace(hour=1)
        return {
            "at": moment.timestamp(),
            "day": date.fromtimestamp(row["at"] // 86400 * 86400 - 1e-7),
        }

    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", zone)
            tzset()
            assert agrees(local, rows_of(lambda r: {"at": r.uniform(0, 2e9)}, 50)) == share
    finally:
        tzset()

"""Making dates and times, and reading their fields."""

import sys
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, timezone
from time import localtime
from typing import Any, NamedTuple, TypeAlias

from raypipe.compiler.runtime import primitives as p
from raypipe.compiler.runtime.date_arithmetic import Number, duration, total_seconds
from raypipe.compiler.runtime.dates import (
    DAY,
    EPOCH,
    EPOCH_ORDINAL,
    FIRST_DAY,
    LAST_DAY,
    SECOND,
    Date,
    DateTime,
    TimeDelta,
    TimeOfDay,
    Zone,
    checked_clock,
    checked_days,
    civil,
    clock,
    days_of,
    iso_week,
    named_utc,
    weekday_of,
)
from raypipe.compiler.runtime.declaring import at_each_compile, implements, stands_for

Day: TypeAlias = Date | DateTime

_IsoCalendarDate: Any = type(date.min.isocalendar())
_KEPT = object()


@stands_for(_IsoCalendarDate)
class IsoDate(NamedTuple):
    year: int
    week: int
    weekday: int


def _offset(zone: object) -> int | None:
    if zone is None:
        return None
    if not isinstance(zone, Zone):
        p.unsupported("a time zone that is not a fixed offset")
    return zone.offset


@at_each_compile
def _local_zone_is_utc() -> bool:
    # Zones that were once on another time say so in an early year, or in a summer.
    moments = (-(2**33), 0, 1_750_000_000, 1_765_000_000)
    return all(
        localtime(moment).tm_zone == "UTC"
        and datetime.fromtimestamp(moment) == EPOCH + timedelta(seconds=moment)
        for moment in moments
    )


def _offset_at(micros: int, offset: int | None) -> int:
    """In microseconds. A naive time is local."""
    # Near the calendar's ends, Python's steps may overflow though their result would not.
    if not (FIRST_DAY + 3) * DAY < micros < (LAST_DAY - 3) * DAY:
        p.decline()
    if offset is not None:
        return offset * SECOND
    return 0 if _local_zone_is_utc() else p.unsupported("local time, outside UTC")


def _utc_micros(value: DateTime) -> int:
    return value.micros - _offset_at(value.micros, value.offset)


def _in_zone(utc_micros: int, offset: int | None) -> DateTime:
    return DateTime(utc_micros + _offset_at(utc_micros, offset), offset)


# Making them


def _field(value: int) -> int:
    """Past 32 bits Python raises another error than for other values out of range."""
    return value if -(2**31) <= value < 2**31 else p.decline()


@implements(date)
def _date(year: int, month: int, day: int) -> Date:
    return Date(checked_days(_field(year), _field(month), _field(day)))


@implements(datetime)
def _datetime(
    year: int,
    month: int,
    day: int,
    hour: int = 0,
    minute: int = 0,
    second: int = 0,
    microsecond: int = 0,
    tzinfo: object = None,
) -> DateTime:
    offset = _offset(tzinfo)
    fields = _field(hour), _field(minute), _field(second), _field(microsecond)
    return DateTime(_date(year, month, day).days * DAY + checked_clock(*fields), offset)


@implements(time)
def _time(hour: int = 0, minute: int = 0, second: int = 0, microsecond: int = 0) -> TimeOfDay:
    return TimeOfDay(
        checked_clock(_field(hour), _field(minute), _field(second), _field(microsecond))
    )


@implements(datetime.combine)
def _combine(date: Day, time: TimeOfDay, tzinfo: object = None) -> DateTime:
    return DateTime(days_of(date) * DAY + time.micros, _offset(tzinfo))


@implements(timezone)
def _timezone(offset: TimeDelta, /) -> Zone:
    if offset.micros % SECOND or not -DAY < offset.micros < DAY:
        p.decline()
    return Zone(offset.micros // SECOND)


@implements(datetime.fromtimestamp)
def _from_timestamp(timestamp: Number, tz: object = None) -> DateTime:
    return _in_zone(duration(seconds=timestamp).micros, _offset(tz))


@implements(date.fromtimestamp)
def _date_from_timestamp(timestamp: Number, /) -> Date:
    whole = p.truncated(p.c_math("floor", timestamp)) if isinstance(timestamp, float) else timestamp
    return _date_of(_from_timestamp(whole))


# Later versions warn of it.
if sys.version_info < (3, 12):

    @implements(datetime.utcfromtimestamp)
    def _utc_from_timestamp(timestamp: Number, /) -> DateTime:
        return DateTime(_from_timestamp(timestamp, UTC).micros, None)


@implements(date.fromordinal)
def _from_ordinal(ordinal: int, /) -> Date:
    if not FIRST_DAY <= _field(ordinal) - EPOCH_ORDINAL <= LAST_DAY:
        raise ValueError
    return Date(ordinal - EPOCH_ORDINAL)


def _or_kept(value: object, kept: int) -> int:
    if value is _KEPT:
        return kept
    return value if isinstance(value, int) and not isinstance(value, bool) else p.decline()


@implements(date.replace)
def _replace_in_date(
    value: Date, /, year: object = _KEPT, month: object = _KEPT, day: object = _KEPT
) -> Date:
    old = civil(value.days)
    return _date(_or_kept(year, old[0]), _or_kept(month, old[1]), _or_kept(day, old[2]))


@implements(datetime.replace)
def _replace(
    value: DateTime,
    /,
    year: object = _KEPT,
    month: object = _KEPT,
    day: object = _KEPT,
    hour: object = _KEPT,
    minute: object = _KEPT,
    second: object = _KEPT,
    microsecond: object = _KEPT,
    tzinfo: object = _KEPT,
) -> DateTime:
    offset = value.offset if tzinfo is _KEPT else _offset(tzinfo)
    old, days = clock(value.micros), days_of(value)
    hour, minute = _field(_or_kept(hour, old[0])), _field(_or_kept(minute, old[1]))
    second, microsecond = _field(_or_kept(second, old[2])), _field(_or_kept(microsecond, old[3]))
    if year is not _KEPT or month is not _KEPT or day is not _KEPT:
        days = _replace_in_date(Date(days), year, month, day).days
    micros = days * DAY + checked_clock(hour, minute, second, microsecond)
    return DateTime(micros, offset, value.is_named if tzinfo is _KEPT else False)


@implements(datetime.astimezone)
def _as_timezone(value: DateTime, /, tz: Zone) -> DateTime:
    return _in_zone(_utc_micros(value), tz.offset)


# Fields


def _reads(original: Any, index: int, fields: Callable[[Any], tuple[int, ...]]) -> None:
    @implements(original)
    def field(value: object, /) -> int:
        return fields(value)[index]


def _calendar_fields(value: Day) -> tuple[int, ...]:
    return civil(days_of(value))


def _clock_fields(value: DateTime | TimeOfDay) -> tuple[int, ...]:
    return clock(value.micros)


def _duration_fields(value: TimeDelta) -> tuple[int, ...]:
    return value.micros // DAY, value.micros % DAY // SECOND, value.micros % SECOND


def _iso_fields(value: IsoDate) -> tuple[int, ...]:
    return value.year, value.week, value.weekday


for _owner, _names, _fields in (
    (date, "year month day", _calendar_fields),
    (datetime, "hour minute second microsecond", _clock_fields),
    (time, "hour minute second microsecond", _clock_fields),
    (timedelta, "days seconds microseconds", _duration_fields),
    (_IsoCalendarDate, "year week weekday", _iso_fields),
):
    for _index, _name in enumerate(_names.split()):
        _reads(getattr(_owner, _name), _index, _fields)


@implements(datetime.tzinfo)
def _tzinfo(value: DateTime, /) -> Any:
    if value.offset is None:
        return None
    return named_utc() if value.is_named else Zone(value.offset)


@implements(datetime.utcoffset)
def _utc_offset(value: DateTime, /) -> TimeDelta | None:
    return None if value.offset is None else TimeDelta(value.offset * SECOND)


@implements(datetime.date)
def _date_of(value: DateTime, /) -> Date:
    return Date(days_of(value))


@implements(datetime.time)
def _time_of(value: DateTime, /) -> TimeOfDay:
    return TimeOfDay(value.micros % DAY)


@implements(date.weekday)
def _weekday(value: Day, /) -> int:
    return weekday_of(days_of(value))


@implements(date.isoweekday)
def _iso_weekday(value: Day, /) -> int:
    return _weekday(value) + 1


@implements(date.isocalendar)
def _iso_calendar(value: Day, /) -> IsoDate:
    year, week = iso_week(days_of(value))
    return IsoDate(year, week, _iso_weekday(value))


@implements(date.toordinal)
def _ordinal(value: Day, /) -> int:
    return days_of(value) + EPOCH_ORDINAL


@implements(datetime.timestamp)
def _timestamp(value: DateTime, /) -> float:
    micros = _utc_micros(value)
    if value.offset is None:
        return p.to_float(micros // SECOND) + p.to_float(micros % SECOND) / 1e6
    return total_seconds(TimeDelta(micros))

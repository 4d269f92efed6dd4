"""How compiled code holds dates and times, and the calendar that they follow."""

from datetime import date, datetime, time, timedelta, timezone
from typing import Any, NamedTuple

import pyarrow as pa

from raypipe.compiler.runtime.declaring import at_compile_time, separate, stands_for
from raypipe.compiler.runtime.primitives import wrapped

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
EPOCH = datetime(1970, 1, 1)
EPOCH_ORDINAL = EPOCH.toordinal()
FIRST_DAY = date.min.toordinal() - EPOCH_ORDINAL
LAST_DAY = date.max.toordinal() - EPOCH_ORDINAL

# Years are counted from March here, so that a leap day is the last of its year.
_MARCH_OF_YEAR_0 = -719_468
_DAYS_IN_400_YEARS = 146_097
_DAYS_IN_4_YEARS = 1_461
_MONTH_LENGTHS = bytes([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])


@stands_for(date)
class Date(NamedTuple):
    days: int  # Since 1970.

    @staticmethod
    def of(value: date) -> "Date":
        return Date(value.toordinal() - EPOCH_ORDINAL)


@stands_for(timedelta)
class TimeDelta(NamedTuple):
    micros: int

    @staticmethod
    def of(value: timedelta) -> "TimeDelta":
        micros = value // timedelta.resolution
        if wrapped(micros) != micros:
            raise ValueError("the duration does not fit 64 bits")
        return TimeDelta(micros)


@stands_for(timezone)
class Zone(NamedTuple):
    offset: int  # In seconds.

    @staticmethod
    def of(value: object) -> "Zone":
        if type(value) is not timezone:
            raise ValueError("the time zone is not a fixed offset")
        seconds = value.utcoffset(None) // timedelta(seconds=1)
        if repr(value) != repr(timezone(timedelta(seconds=seconds))):
            raise ValueError("the time zone has a name, or a fraction of a second")
        return Zone(seconds)


@stands_for(datetime)
class DateTime(NamedTuple):
    micros: int  # Of the wall clock, since 1970.
    offset: int | None  # In seconds. None for a naive time.
    is_named: bool = False  # Whether its zone is `named_utc()`, and not a `timezone`.

    @staticmethod
    def of(value: datetime) -> "DateTime":
        if value.fold:
            raise ValueError("the time is the second of two that read alike")
        micros = (value.replace(tzinfo=None) - EPOCH) // timedelta.resolution
        return DateTime(micros, None if value.tzinfo is None else Zone.of(value.tzinfo).offset)


@stands_for(time)
class TimeOfDay(NamedTuple):
    micros: int

    @staticmethod
    def of(value: time) -> "TimeOfDay":
        if value.tzinfo is not None or value.fold:
            raise ValueError("the time of day is not naive")
        return TimeOfDay(DateTime.of(datetime.combine(EPOCH, value)).micros)


def zone_of_column(name: str) -> Any:
    """The `tzinfo` of its values, which depends on what is installed. None if it is unknown."""
    try:
        return pa.scalar(0, pa.timestamp("us", name)).as_py().tzinfo
    except (ValueError, LookupError, ImportError):
        return None


@at_compile_time
def named_utc() -> Any:
    return zone_of_column("UTC")


def zone_fields(name: str | None) -> tuple[int | None, bool] | None:
    """The last two of a `DateTime` from a column in this zone, if they can hold the zone."""
    if name is None:
        return None, False
    zone = zone_of_column(name)
    if name == "UTC" and type(zone).__name__ == "ZoneInfo":
        return 0, True
    try:
        return Zone.of(zone).offset, False
    except ValueError:
        return None


def days_of(value: Date | DateTime) -> int:
    return value.days if isinstance(value, Date) else value.micros // DAY


def civil(days: int) -> tuple[int, int, int]:
    """The year, the month and the day."""
    # The mask changes no valid day. It tells the optimizer that nothing below is negative.
    quarters = 4 * ((days - _MARCH_OF_YEAR_0) & 0xFFFFFF) + 3
    century = quarters // _DAYS_IN_400_YEARS
    quarters = quarters % _DAYS_IN_400_YEARS | 3
    year = 100 * century + quarters // _DAYS_IN_4_YEARS
    fifths = 5 * (quarters % _DAYS_IN_4_YEARS // 4) + 461
    month, day = fifths // 153, fifths % 153 // 5 + 1
    return (year + 1, month - 12, day) if month > 12 else (year, month, day)


@separate
def days_from_civil(year: int, month: int, day: int) -> int:
    """For a valid date."""
    if month < 3:
        year, month = year - 1, month + 12
    year &= 0x3FFF
    leap_days = year // 4 - year // 100 + year // 400
    return _MARCH_OF_YEAR_0 + 365 * year + leap_days + (153 * (month & 15) + 3) // 5 - 93 + day


@separate
def is_valid_date(year: int, month: int, day: int) -> bool:
    if not (1 <= year <= 9999 and 1 <= month <= 12 and day >= 1):
        return False
    if month == 2 and day == 29:
        return year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
    return day <= _MONTH_LENGTHS[month]


def clock(micros: int) -> tuple[int, int, int, int]:
    """The hour, the minute, the second and the microsecond."""
    seconds = micros % DAY // SECOND
    return seconds // 3600, seconds // 60 % 60, seconds % 60, micros % SECOND


def checked_days(year: int, month: int, day: int) -> int:
    if not is_valid_date(year, month, day):
        raise ValueError
    return days_from_civil(year, month, day)


def checked_clock(hour: int, minute: int, second: int, microsecond: int) -> int:
    """Microseconds since midnight."""
    if not (0 <= hour < 24 and 0 <= minute < 60 and 0 <= second < 60 and 0 <= microsecond < SECOND):
        raise ValueError
    return hour * HOUR + minute * MINUTE + second * SECOND + microsecond


def weekday_of(days: int) -> int:
    return (days + 3) % 7


@separate
def iso_week(days: int) -> tuple[int, int]:
    """The year and the week, which are those of the week's Thursday."""
    thursday = days - weekday_of(days) + 3
    year = civil(thursday)[0]
    return year, (thursday - days_from_civil(year, 1, 1)) // 7 + 1

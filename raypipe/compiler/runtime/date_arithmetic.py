"""Durations, and adding, subtracting and comparing dates and times."""

from datetime import date, datetime, time, timedelta, timezone
from typing import TypeAlias

from raypipe.compiler.runtime import primitives as p
from raypipe.compiler.runtime.dates import (
    DAY,
    FIRST_DAY,
    HOUR,
    LAST_DAY,
    MINUTE,
    SECOND,
    Date,
    DateTime,
    TimeDelta,
    TimeOfDay,
    Zone,
)
from raypipe.compiler.runtime.declaring import implements, separate

Number: TypeAlias = int | float
Ordered: TypeAlias = Date | DateTime | TimeOfDay | TimeDelta

_EXACT_IN_FLOAT = 2**53

# Durations


@separate
def _whole_micros(amount: float, unit: int) -> tuple[int, float]:
    """And the fraction that is left, by the same steps as Python's, which round as they go."""
    whole = p.truncated(amount)
    scaled = (amount - p.to_float(whole)) * p.to_float(unit)
    more = p.truncated(scaled)
    return p.checked_add(p.checked_multiply(whole, unit), more), scaled - p.to_float(more)


def _rounded(micros: int, fraction: float) -> int:
    """The sum, with a half going to the even one."""
    nearest = p.c_math("rint", fraction)
    if abs(nearest - fraction) == 0.5 and micros & 1:
        nearest = 2.0 * fraction - nearest
    return p.checked_add(micros, p.truncated(nearest))


@implements(timedelta)
def duration(
    days: Number = 0,
    seconds: Number = 0,
    microseconds: Number = 0,
    milliseconds: Number = 0,
    minutes: Number = 0,
    hours: Number = 0,
    weeks: Number = 0,
) -> TimeDelta:
    amounts = microseconds, milliseconds, seconds, minutes, hours, days, weeks
    units = 1, 1000, SECOND, MINUTE, HOUR, DAY, 7 * DAY
    total, fraction = 0, 0.0
    for index in p.unrolled((0, 1, 2, 3, 4, 5, 6)):
        amount = amounts[index]
        if isinstance(amount, float):
            micros, left = _whole_micros(amount, units[index])
            total, fraction = p.checked_add(total, micros), fraction + left
        elif not p.is_constant(amount) or amount != 0:
            total = p.checked_add(total, p.checked_multiply(amount, units[index]))
    return TimeDelta(total if fraction == 0.0 else _rounded(total, fraction))


@implements(timedelta.total_seconds)
def total_seconds(value: TimeDelta, /) -> float:
    return _ratio(value, TimeDelta(SECOND))


@implements(timedelta.__bool__)
def _is_not_zero(value: TimeDelta, /) -> bool:
    return value.micros != 0


@implements(timedelta.__neg__)
def _negated(value: TimeDelta, /) -> TimeDelta:
    return _times(value, -1)


@implements(abs)
def _absolute(value: TimeDelta, /) -> TimeDelta:
    return _negated(value) if value.micros < 0 else value


@implements(timedelta.__add__)
def _plus(value: TimeDelta, other: TimeDelta, /) -> TimeDelta:
    return TimeDelta(p.checked_add(value.micros, other.micros))


@implements(timedelta.__sub__)
def _minus(value: TimeDelta, other: TimeDelta, /) -> TimeDelta:
    return _plus(value, _negated(other))


@implements(timedelta.__mul__, timedelta.__rmul__)
def _times(value: TimeDelta, factor: int, /) -> TimeDelta:
    return TimeDelta(p.checked_multiply(value.micros, factor))


@implements(timedelta.__mul__, timedelta.__rmul__)
def _scaled(value: TimeDelta, factor: float, /) -> TimeDelta:
    """Python rounds the exact product, which is near enough to this one unless by a half."""
    product = _exactly(value.micros) * factor
    nearest = p.c_math("rint", product)
    if not abs(product - nearest) + abs(product) / _EXACT_IN_FLOAT < 0.5:
        p.decline()
    return TimeDelta(p.truncated(nearest))


def _positive(divisor: int) -> int:
    return divisor if divisor > 0 else p.decline()


@implements(timedelta.__floordiv__)
def _floored(value: TimeDelta, other: TimeDelta | int, /) -> int | TimeDelta:
    if isinstance(other, TimeDelta):
        return value.micros // _positive(other.micros)
    return TimeDelta(value.micros // _positive(other))


@implements(timedelta.__mod__)
def _remainder(value: TimeDelta, other: TimeDelta, /) -> TimeDelta:
    return TimeDelta(value.micros % _positive(other.micros))


@implements(timedelta.__truediv__)
def _share(value: TimeDelta, divisor: int, /) -> TimeDelta:
    whole, left = value.micros // _positive(divisor), value.micros % divisor
    return TimeDelta(whole + 1 if left + (whole & 1) > divisor - left else whole)


def _exactly(micros: int) -> float:
    # Whole seconds end in six zero bits, so they fit for the whole calendar.
    fits = -_EXACT_IN_FLOAT <= micros >> p.trailing_zeros(micros | 64) <= _EXACT_IN_FLOAT
    return p.to_float(micros) if fits else p.decline()


@implements(timedelta.__truediv__)
def _ratio(value: TimeDelta, other: TimeDelta, /) -> float:
    return _exactly(value.micros) / _exactly(_positive(other.micros))


# Dates and times


def _checked_date(days: int) -> Date:
    if not FIRST_DAY <= days <= LAST_DAY:
        raise OverflowError
    return Date(days)


@implements(date.__add__, date.__radd__)
def _date_plus(value: Date, span: TimeDelta, /) -> Date:
    return _checked_date(value.days + span.micros // DAY)


@implements(date.__sub__)
def _date_minus(value: Date, other: Date | TimeDelta, /) -> TimeDelta | Date:
    if isinstance(other, Date):
        return TimeDelta((value.days - other.days) * DAY)
    return _checked_date(value.days - other.micros // DAY)


@implements(datetime.__add__, datetime.__radd__)
def _time_plus(value: DateTime, span: TimeDelta, /) -> DateTime:
    micros = p.checked_add(value.micros, span.micros)
    if not FIRST_DAY * DAY <= micros < (LAST_DAY + 1) * DAY:
        raise OverflowError
    return DateTime(micros, value.offset, value.is_named)


@implements(datetime.__sub__)
def _time_minus(value: DateTime, other: DateTime | TimeDelta, /) -> TimeDelta | DateTime:
    if isinstance(other, DateTime):
        return TimeDelta(_difference(value, other))
    return _time_plus(value, _negated(other))


def _difference(a: DateTime, b: DateTime) -> int:
    if a.offset is None and b.offset is None:
        return a.micros - b.micros
    if a.offset is None or b.offset is None:
        raise TypeError
    return a.micros - b.micros - (a.offset - b.offset) * SECOND


# Comparing


def _order(a: object, b: object) -> int:
    """Below, at or above zero."""
    if isinstance(a, Date) and isinstance(b, Date):
        return a.days - b.days
    if isinstance(a, DateTime) and isinstance(b, DateTime):
        return _difference(a, b)
    if isinstance(a, TimeOfDay) and isinstance(b, TimeOfDay):
        return a.micros - b.micros
    if isinstance(a, TimeDelta) and isinstance(b, TimeDelta):
        return -1 if a.micros < b.micros else 1 if a.micros > b.micros else 0
    p.decline()


@implements(date.__eq__, datetime.__eq__, time.__eq__, timedelta.__eq__)
def _equal(a: Ordered, b: Ordered, /) -> bool:
    if isinstance(a, DateTime) and isinstance(b, DateTime):
        return (a.offset is None) == (b.offset is None) and _difference(a, b) == 0
    return type(a) is type(b) and _order(a, b) == 0


@implements(timezone.__eq__)
def _same_zone(a: Zone, b: Zone, /) -> bool:
    return a.offset == b.offset


@implements(date.__lt__, datetime.__lt__, time.__lt__, timedelta.__lt__)
def _before(a: Ordered, b: Ordered, /) -> bool:
    return _order(a, b) < 0


@implements(date.__le__, datetime.__le__, time.__le__, timedelta.__le__)
def _not_after(a: Ordered, b: Ordered, /) -> bool:
    return _order(a, b) <= 0


@implements(date.__gt__, datetime.__gt__, time.__gt__, timedelta.__gt__)
def _after(a: Ordered, b: Ordered, /) -> bool:
    return _order(a, b) > 0


@implements(date.__ge__, datetime.__ge__, time.__ge__, timedelta.__ge__)
def _not_before(a: Ordered, b: Ordered, /) -> bool:
    return _order(a, b) >= 0

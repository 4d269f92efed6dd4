"""What a kernel does to values as it loads them from columns."""

from raypipe.compiler.runtime.dates import DAY, FIRST_DAY, LAST_DAY, SECOND, Date, DateTime
from raypipe.compiler.runtime.declaring import separate
from raypipe.compiler.runtime.primitives import Bytes, among, decline
from raypipe.compiler.runtime.text.scanning import chunks
from raypipe.compiler.runtime.text.validity import surely_utf8_until


@separate
def is_ascii(data: Bytes) -> bool:
    """It declines what is not UTF-8, as a Parquet file may hold any bytes."""
    for at, chunk in chunks(data):
        if among(chunk, 0x80, 0xFF):
            return False if surely_utf8_until(data, at) == len(data) else decline()
    return True


def date_of(days: int) -> Date:
    return Date(days) if FIRST_DAY <= days <= LAST_DAY else decline()


def _in_calendar(micros: int) -> int:
    return micros if FIRST_DAY * DAY <= micros < (LAST_DAY + 1) * DAY else decline()


def time_of(micros: int, offset: int | None, is_named: bool) -> DateTime:
    if offset is not None:
        micros = _in_calendar(micros) + offset * SECOND
    return DateTime(_in_calendar(micros), offset, is_named)

"""What a kernel does to values as it loads them from columns."""

from raypipe.compiler.runtime.dates import DAY, FIRST_DAY, LAST_DAY, Date, DateTime
from raypipe.compiler.runtime.declaring import separate
from raypipe.compiler.runtime.primitives import MASK_BYTES, Bytes, decline, matching_before_end


@separate
def is_ascii(data: Bytes) -> bool:
    at = 0
    while at < len(data):
        if matching_before_end(data, at, 128, 255):
            return False
        at += MASK_BYTES
    return True


def date_of(days: int) -> Date:
    return Date(days) if FIRST_DAY <= days <= LAST_DAY else decline()


def naive_time_of(micros: int) -> DateTime:
    return DateTime(micros, None) if FIRST_DAY * DAY <= micros < (LAST_DAY + 1) * DAY else decline()

"""Trying a request to a remote store again, while its error may pass."""

import errno
import re
import time
from collections.abc import Callable
from typing import Any, TypeVar

from raypipe.failures.records import redact
from raypipe.support import retrying

T = TypeVar("T")

PATIENCE_SECONDS = 60.0
# Once a request was given up, tidying up after it must not wait as long at each step.
_SHORT_PATIENCE_SECONDS = 5.0
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.15, 4.0

_MISTAKES = (ValueError, TypeError, LookupError, AttributeError, ImportError, NotImplementedError)
_REFUSALS = (
    FileNotFoundError,
    FileExistsError,
    IsADirectoryError,
    NotADirectoryError,
    PermissionError,
)
_LASTING_CODES = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.ENAMETOOLONG, errno.EINVAL)
# Arrow gives the stores' errors only as text.
_STATUS = re.compile(r"(?:HTTP status|Azure Error: \[\w*\]) (\d{3})")
_LASTING_TEXT = re.compile(
    r"AWS Error (?:ACCESS_DENIED|NO_SUCH_|RESOURCE_NOT_FOUND|INVALID_|SIGNATURE_|MISSING_)"
    r"|Status\((?:NOT_FOUND|PERMISSION_DENIED|UNAUTHENTICATED|INVALID_ARGUMENT)"
    r"|Not a (?:regular file|directory)|Path does not exist|allow_bucket_creation"
    r"|Unable to locate credentials|Failed to get token"
)
_PASSING_TEXT = re.compile(
    r"Request_?Timeout|Slow_?Down|Throttl|OperationAborted|ConditionNotMet", re.IGNORECASE
)

_gave_up_at = float("-inf")


class Unavailable(OSError):
    """The store kept failing. That says nothing about the file."""


def status_of(error: BaseException) -> int | None:
    """The HTTP status behind an error of Arrow, aiohttp, botocore, httpx or requests."""
    response = getattr(error, "response", None)
    found = (
        response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        if isinstance(response, dict)
        else getattr(response, "status_code", None) or getattr(error, "status", None)
    )
    if isinstance(found, int):
        return found
    match = _STATUS.search(str(error))
    return int(match[1]) if match else None


def may_pass(error: BaseException) -> bool:
    """An error that nothing shows to be lasting is taken to pass, so it is never bad data."""
    if isinstance(error, (*_REFUSALS, *_MISTAKES, MemoryError, SystemExit)):
        return False
    # s3fs gives EINVAL or EIO for what it does not know, with the real error as the cause.
    status = status_of(error) or status_of(error.__cause__ or error)
    if _PASSING_TEXT.search(str(error)) or (status and (status >= 500 or status in (408, 429))):
        return True
    is_refused = (status or 0) >= 400 or getattr(error, "errno", None) in _LASTING_CODES
    return not (is_refused or _LASTING_TEXT.search(str(error)))


def retried(request: Callable[..., T], *arguments: Any) -> T:
    """The request's result. Every error of the store comes out as an OSError."""
    global _gave_up_at
    began, failing_since = time.monotonic(), None
    patience = PATIENCE_SECONDS
    if began - _gave_up_at < patience:
        patience = min(patience, _SHORT_PATIENCE_SECONDS)

    def pause(failed_before: int, error: BaseException) -> float | None:
        nonlocal failing_since
        failing_since = failing_since or time.monotonic()
        if not may_pass(error) or time.monotonic() - failing_since >= patience:
            return None
        return retrying.backoff(failed_before, _FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS)

    try:
        result: T = retrying.last_result(lambda _: request(*arguments), pause)
    except Exception as error:
        reason = redact(str(error)) or type(error).__name__
        if may_pass(error):
            _gave_up_at = time.monotonic()
            seconds = _gave_up_at - began
            raise Unavailable(f"it failed for {seconds:.0f} s, with: {reason}") from error
        if isinstance(error, OSError):
            raise
        raise OSError(reason) from error
    _gave_up_at = float("-inf")
    return result

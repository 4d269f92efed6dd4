"""Log events: through structlog when the application has configured it, else as lines on stderr."""

import contextlib
import sys
from collections.abc import Mapping
from typing import Any, Literal

from raypipe.errors import GraphError, suggest
from raypipe.failures.records import printable

MOST_ITEMS = 20
_WHOLE = ("steps", "stages")  # lists that a line does not cut to their first few
FORMATS = ("json", "console")


def configure_logging(format: Literal["json", "console"] = "console") -> None:
    """Configure structlog for the whole process, to write to stderr.

    An application that configures structlog itself has no need of this.

    Args:
        format: "console" for people, or "json" for one object on each line.

    Example:
        >>> rp.configure_logging("json")
    """
    if format not in FORMATS:
        raise GraphError(f"There is no log format {format!r}. {suggest(format, FORMATS)}")
    import structlog

    renderers: list[Any] = (
        [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
        if format == "json"
        else [structlog.dev.ConsoleRenderer(colors=is_terminal(sys.stderr), sort_keys=False)]
    )
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            *renderers,
        ],
        wrapper_class=structlog.make_filtering_bound_logger("info"),
        logger_factory=lambda *_: structlog.WriteLogger(sys.stderr),
    )


def log(event: str, level: str = "info", **fields: Any) -> None:
    """Log one event, with no control characters or URI credentials."""
    emit(event, level, clean(fields))


def emit(event: str, level: str, fields: Mapping[str, Any], **context: Any) -> None:
    """Log fields that are already clean. `context` is for machines: plain lines leave it out."""
    # Importing structlog takes as long as a small job, and unimported it cannot be configured.
    structlog = sys.modules.get("structlog")
    if structlog is not None and getattr(structlog, "is_configured", bool)():
        getattr(structlog.get_logger("raypipe"), level)(event, **{**fields, **context})
    elif level != "debug" and sys.stderr is not None:
        label = "raypipe" if level == "info" else f"raypipe {level}"
        with contextlib.suppress(OSError, ValueError):  # a closed pipe must not end the run
            sys.stderr.write(f"{label}: {as_line(event, fields)}\n")
            sys.stderr.flush()


def clean(value: Any) -> Any:
    """A bounded, printable, JSON-ready copy."""
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        return round(float(value), 3)
    if isinstance(value, Mapping):
        return {printable(str(key)): clean(item) for key, item in list(value.items())[:MOST_ITEMS]}
    if isinstance(value, list | tuple | set | frozenset):
        return [clean(item) for item in list(value)[:MOST_ITEMS]]
    return printable(str(value))


def as_line(event: str, fields: Mapping[str, Any]) -> str:
    shown = ((key, value) for key, value in fields.items() if value not in (None, []))
    pairs = (f"{key}={_as_word(value, MOST_ITEMS if key in _WHOLE else 3)}" for key, value in shown)
    return " ".join([printable(event), *pairs])


def _as_word(value: Any, most: int) -> str:
    text = str(value)
    if isinstance(value, list):
        text = ", ".join([*map(str, value[:most]), *["..."] * (len(value) > most)])
    return f'"{text}"' if " " in text or not text else text


def is_terminal(stream: Any) -> bool:
    try:
        return bool(stream.isatty())
    except (AttributeError, ValueError):
        return False

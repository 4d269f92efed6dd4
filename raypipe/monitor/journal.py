"""A run's JSON log, in its folder and in Ray's."""

import contextlib
import os
import time
from collections import deque
from collections.abc import Callable
from typing import Any, BinaryIO

import msgspec

from raypipe.core.errors import OutputError
from raypipe.core.failures import printable
from raypipe.io.files import Location
from raypipe.monitor.logs import as_line, log

MOST_HELD_EVENTS = 10_000

Record = dict[str, Any]
Encoder = Callable[[Record], bytes]


def as_json(record: Record) -> bytes:
    return msgspec.json.encode(record) + b"\n"


def as_ray_json(record: Record) -> bytes:
    """With the three keys that the Ray dashboard's log viewer shows."""
    fields = dict(record)
    stamp, level, event = (fields.pop(key) for key in ("timestamp", "level", "event"))
    shown = {
        "asctime": stamp.replace("T", " "),
        "levelname": level.upper(),
        "message": as_line(event, {**fields, "run_id": None}),
    }
    return as_json({**fields, "event": event, **shown})


class Journal:
    """Appends, because several actions may be given one folder."""

    def __init__(self, run_id: str, run_dir: Location) -> None:
        self._run_id = run_id
        self._target = run_dir / "log.jsonl"
        self._records: deque[Record] = deque(maxlen=MOST_HELD_EVENTS)
        self._files: list[tuple[BinaryIO, Encoder]] = []
        self._earlier_runs = b""
        try:
            if run_dir.is_local:
                os.makedirs(run_dir.path, exist_ok=True)
                self.copy_to(self._target.path, as_json)
            elif self._target.exists():
                self._earlier_runs = self._target.read()
        except OSError as error:
            reason = printable(str(error))
            raise OutputError(f"The run_dir {run_dir.shown} cannot be written: {reason}") from None

    def copy_to(self, path: str, encode: Encoder) -> None:
        """Keep this local file up to date too, starting with the events so far."""
        file = open(path, "ab", buffering=0)  # noqa: SIM115
        self._files.append((file, encode))
        file.write(b"".join(map(encode, list(self._records))))

    def add(self, event: str, level: str, fields: dict[str, Any]) -> None:
        now = time.time()
        stamp = f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(now))}.{int(now % 1 * 1000):03}Z"
        record = {"timestamp": stamp, "level": level, "event": event, "run_id": self._run_id}
        record |= fields
        self._records.append(record)
        for file, encode in self._files:
            # Neither a full disk nor a thread that logs after `close` may end the run.
            with contextlib.suppress(OSError, ValueError):
                file.write(encode(record))

    def upload(self) -> None:
        """Object stores cannot append, so there the whole log is written now and then."""
        if not self._target.is_local:
            try:
                self._target.write(self._earlier_runs + b"".join(map(as_json, list(self._records))))
            except OSError as error:
                log("log not saved", "warning", path=self._target.shown, reason=error)

    def close(self) -> None:
        self.upload()
        while self._files:
            self._files.pop()[0].close()

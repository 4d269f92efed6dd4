"""A run's JSON log, in its folder and in Ray's."""

import contextlib
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import msgspec

from raypipe.io.storage.files import Location, locate
from raypipe.monitor.growing_file import GrowingFile
from raypipe.monitor.logs import as_line
from raypipe.monitor.run_folder import LOG_FILE

MOST_HELD_EVENTS = 1000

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
        self._own = GrowingFile(run_dir / LOG_FILE, keeps_content=True)
        self._files: list[tuple[GrowingFile, Encoder]] = [(self._own, as_json)]
        self._records: deque[Record] = deque(maxlen=MOST_HELD_EVENTS)

    def copy_to_ray(self, path: str) -> None:
        """Keep this local file up to date too, starting with the events so far."""
        file = GrowingFile(locate(path), keeps_content=True)
        file.append(b"".join(map(as_ray_json, list(self._records))))
        self._files.append((file, as_ray_json))

    def add(self, event: str, level: str, fields: dict[str, Any]) -> None:
        now = time.time()
        stamp = f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(now))}.{int(now % 1 * 1000):03}Z"
        record = {"timestamp": stamp, "level": level, "event": event, "run_id": self._run_id}
        record |= fields
        self._records.append(record)
        for file, encode in self._files:
            # Neither a full disk nor a thread that logs after `close` may end the run.
            with contextlib.suppress(OSError, ValueError):
                file.append(encode(record))

    def upload(self) -> None:
        self._own.upload()

    def close(self) -> None:
        while self._files:
            self._files.pop()[0].close()

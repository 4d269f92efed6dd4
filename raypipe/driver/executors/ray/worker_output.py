"""Showing what users' functions print in an embedded Ray's workers, without Ray's own notices."""

import contextlib
import os
import re
import sys
import threading

_POLL_SECONDS = 0.1
_WORKER_FILE = re.compile(r"worker-.*\.(out|err)")
_RAYS_LINE = re.compile(rb"^:(job_id|actor_name|task_name):.*\n", re.MULTILINE)


class Follower:
    """Reads the workers' files in the driver: no process to start, and no line lost at exit."""

    def __init__(self, logs_folder: str) -> None:
        self._folder = logs_folder
        self._shown: dict[str, int] = {}  # bytes, by file
        self._reading = threading.Lock()
        self._stopped = threading.Event()
        _followers.add(self)
        threading.Thread(target=self._follow, name="raypipe-worker-output", daemon=True).start()

    def flush(self) -> None:
        with self._reading, contextlib.suppress(OSError), os.scandir(self._folder) as entries:
            for entry in entries:
                if _WORKER_FILE.fullmatch(entry.name):
                    self._show(entry.path, entry.stat().st_size)

    def _show(self, path: str, size: int) -> None:
        start = self._shown.get(path, 0)
        if size == start:
            return
        start *= size > start  # else Ray has rotated it
        with open(path, "rb") as file:
            file.seek(start)
            new = file.read(size - start)
        whole_lines = new[: max(new.rfind(b"\n"), new.rfind(b"\r")) + 1]
        self._shown[path] = start + len(whole_lines)
        if text := _RAYS_LINE.sub(b"", whole_lines).decode(errors="replace"):
            stream = sys.stderr if path.endswith(".err") else sys.stdout
            with contextlib.suppress(ValueError):  # it is closed, or cannot encode this
                print(text, end="", file=stream, flush=True)

    def stop(self) -> None:
        self._stopped.set()
        _followers.discard(self)
        self.flush()

    def _follow(self) -> None:
        while not self._stopped.wait(_POLL_SECONDS):
            self.flush()


_followers: set[Follower] = set()


def flush() -> None:
    """Print what an embedded Ray's workers have printed so far. A cluster sends it by itself."""
    for follower in list(_followers):
        follower.flush()

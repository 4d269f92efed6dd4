"""Showing what users' functions print in workers, without Ray's own notices."""

import sys
import threading
from typing import Any

_POLL_SECONDS = 0.1


def show(batch: dict[str, Any], ignore_prefix: bool = True) -> None:
    """Print one batch of forwarded lines as they were written. Takes the place of Ray's printer."""
    from ray._private.worker import print_worker_logs

    # Ray's own processes go by a name here. What they say stays in Ray's log folder.
    if str(batch.get("pid")).isdigit():
        print_worker_logs(batch, sys.stderr if batch["is_err"] else sys.stdout, ignore_prefix=True)


class Follower:
    """Ray's log monitor, run in the driver: no process to start, and no line lost at exit."""

    publish_logs = staticmethod(show)

    def __init__(self, logs_folder: str) -> None:
        from ray._private.log_monitor import LogMonitor, is_proc_alive

        self._monitor = LogMonitor("", logs_folder, self, is_proc_alive)
        self._reading = threading.Lock()
        self._stopped = threading.Event()
        _followers.add(self)
        threading.Thread(target=self._follow, name="raypipe-worker-output", daemon=True).start()

    def flush(self) -> None:
        with self._reading:
            self._monitor.update_log_filenames()
            self._monitor.open_closed_files()
            while self._monitor.check_log_files_and_publish_updates():
                pass

    def stop(self) -> None:
        self._stopped.set()
        _followers.discard(self)
        self.flush()

    def _follow(self) -> None:
        while not self._stopped.wait(_POLL_SECONDS):
            self.flush()


_followers: set[Follower] = set()


def flush() -> None:
    for follower in list(_followers):
        follower.flush()

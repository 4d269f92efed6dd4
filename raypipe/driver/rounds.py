"""Which thread runs the driver's loop.

A thread that waits for something from the run does the loop's rounds itself, so in-process users'
functions run in the caller's thread. While workers are elsewhere and every consumer is busy with a
block, a thread in the background does them.
"""

import atexit
import threading
from collections.abc import Callable

from raypipe.driver.executors.base import Executor


class Rounds:
    def __init__(
        self, executor: Executor, receive: Callable[[], None], schedule: Callable[[], None]
    ) -> None:
        """Neither callback is ever run by two threads at once."""
        self._executor, self._receive, self._schedule = executor, receive, schedule
        self._changed = threading.Condition()
        self._is_listening = False  # whether some thread is waiting on the executor
        self._error: BaseException | None = None  # which every thread then raises
        self._background: threading.Thread | None = None

    def run_until(self, is_met: Callable[[], bool], *first: Callable[[], object]) -> None:
        """Do `first`, and then rounds until the condition is met, by this thread or another."""
        with self._changed:
            self._run(*first, self._schedule)
        self._continue_until(is_met)

    def _continue_until(self, is_met: Callable[[], bool], in_background: bool = False) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._error or is_met() or not self._is_listening)
                if self._error:
                    raise self._error
                if is_met():
                    return
                self._is_listening = True
            try:
                self._executor.wait()
            finally:
                with self._changed:
                    self._is_listening = False
                    self._changed.notify_all()
            with self._changed:
                if not (in_background and self._executor.needs_caller):
                    self._run(self._receive, self._schedule)

    def _run(self, *steps: Callable[[], object]) -> None:
        if self._error:
            raise self._error
        try:
            for step in steps:
                step()
        except BaseException as error:
            self._error = error
            raise
        finally:
            self._changed.notify_all()

    def continue_in_background(self, is_done: Callable[[], bool]) -> None:
        with self._changed:
            is_running = self._background and self._background.is_alive()
            if not (is_running or self._executor.needs_caller or is_done()):
                self._background = threading.Thread(
                    target=self._keep_going, args=[is_done], name="raypipe-driver", daemon=True
                )
                self._background.start()
                atexit.register(self.close)  # an iterator that is never finished ends after Ray

    def _keep_going(self, is_done: Callable[[], bool]) -> None:
        try:
            self._continue_until(lambda: self._executor.needs_caller or is_done(), True)
        except BaseException as error:
            with self._changed:
                self._error = self._error or error
                self._changed.notify_all()

    def close(self) -> None:
        """When this returns, no round is under way, and none will begin."""
        with self._changed:
            self._error = self._error or RuntimeError("The run has ended.")
            self._changed.notify_all()
        if self._background:
            atexit.unregister(self.close)

"""Ending a run cleanly when its process is asked to stop."""

import contextlib
import signal
import threading
from collections.abc import Iterator


class Terminated(KeyboardInterrupt):
    """SIGTERM, as an exception that no row loop catches."""


@contextlib.contextmanager
def stopping_on_sigterm() -> Iterator[None]:
    """Let SIGTERM unwind the run as Ctrl-C does, unless the program has a handler of its own."""

    def stop(*_: object) -> None:
        raise Terminated

    handler = signal.getsignal(signal.SIGTERM)
    is_ours = handler == signal.SIG_DFL or getattr(handler, "__module__", "").startswith("ray.")
    if not is_ours or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGTERM, stop)
    try:
        yield
    except Terminated:
        raise SystemExit(128 + signal.SIGTERM) from None
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)

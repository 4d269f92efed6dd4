"""Naming this process, so that another can tell whether it still runs."""

import contextlib
import functools
import hashlib
import os
from pathlib import Path


@functools.cache
def _machine() -> str:
    """The same only where process ids mean the same: in one container, since one boot."""
    facts = os.uname().nodename
    with contextlib.suppress(OSError):  # only Linux tells these
        facts += Path("/proc/sys/kernel/random/boot_id").read_text()
        facts += os.readlink("/proc/self/ns/pid")
    return hashlib.blake2b(facts.encode(), digest_size=6).hexdigest()


def _started(pid: int) -> str | None:
    """When a process started, which tells it from a later one with its id. "" for a zombie."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (OSError, ValueError):
        return None
    return "" if state == b"Z" else fields[18].decode()


def name() -> str:
    return f"{_machine()}_{os.getpid()}_{_started(os.getpid()) or 0}"


def is_alive(named: str) -> bool | None:
    """None for a process on another machine."""
    machine, _, rest = named.partition("_")
    if machine != _machine():
        return None
    pid, _, started = rest.partition("_")
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return False
    except PermissionError:  # another user's
        pass
    return _started(int(pid)) in (None, started)

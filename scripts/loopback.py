"""Run a command where the only network is loopback: python scripts/loopback.py COMMAND...

Left to its defaults, Ray asks cloud metadata addresses which cloud it is on, and some of the
benchmarks' peers report each import. In a network namespace nothing can leave the machine. Where
the system grants none, the command runs as it is, with those reports switched off.
"""

import ctypes
import fcntl
import os
import socket
import struct
import sys
from pathlib import Path

CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000
GET_FLAGS, SET_FLAGS, UP = 0x8913, 0x8914, 1
INTERFACE_REQUEST = struct.Struct("16sH22x")
NO_REPORTS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "DO_NOT_TRACK": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def interface_flags(name: str, request: int = GET_FLAGS, flags: int = 0) -> int:
    with socket.socket() as handle:
        answer = fcntl.ioctl(handle, request, INTERFACE_REQUEST.pack(name.encode(), flags))
    return int(INTERFACE_REQUEST.unpack(answer)[1])


def is_isolated() -> bool:
    """Whether loopback is the one interface that is up."""
    if sys.platform != "linux":
        return False
    return [name for _, name in socket.if_nameindex() if interface_flags(name) & UP] == ["lo"]


def isolate() -> None:
    """Move this process, which must have one thread, into a new network namespace."""
    unshare = ctypes.CDLL(None, use_errno=True).unshare
    if unshare(CLONE_NEWNET) != 0:
        user, group = os.getuid(), os.getgid()
        if unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    interface_flags("lo", SET_FLAGS, interface_flags("lo") | UP)


def can_isolate() -> bool:
    """Tried in a child: some systems grant the namespace but not the right to use it."""
    if sys.platform != "linux":
        return False
    child = os.fork()
    if child == 0:
        try:
            isolate()
        finally:
            os._exit(0 if is_isolated() else 1)
    return os.waitpid(child, 0)[1] == 0


def main(command: list[str]) -> None:
    if not command:
        sys.exit(__doc__)
    if not is_isolated():
        if can_isolate():
            isolate()
        else:
            print("loopback: no network namespace is to be had; going on without", file=sys.stderr)
    os.execvpe(command[0], command, os.environ | NO_REPORTS | {"LOOPBACK_TRIED": "1"})


if __name__ == "__main__":
    main(sys.argv[1:])

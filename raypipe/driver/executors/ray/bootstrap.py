"""What runs in a worker before raypipe can be imported there.

This module travels by value, so of raypipe's it may import only `ray_private`, which does too.
"""

import contextlib
import faulthandler
import importlib
import linecache
import os
import shutil
import signal
import socket
import sys
import tempfile
from collections.abc import Mapping
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any, TypedDict

from raypipe.support.ray_private import session_folder

_THREAD_COUNTS = ("OMP", "OPENBLAS", "MKL", "NUMEXPR")


class Package(TypedDict):
    """One top-level module or package."""

    folders: list[str]  # the folders that it is imported from on the driver
    files: dict[str, bytes]  # by path within one of those


class Bundle(TypedDict):
    packages: dict[str, Package]
    scripts: dict[str, bytes]  # files whose functions travel by value, for tracebacks
    import_path: list[str]
    working_folder: str | None


class Bootstrap:
    """Makes the driver's code importable, then stands in front of a raypipe actor."""

    def __init__(self, bundle: Bundle, digest: str, threads: int) -> None:
        self.problem: ImportError | None = None
        for library in _THREAD_COUNTS:
            os.environ[f"{library}_NUM_THREADS"] = str(threads)
        _crash_quietly()
        # Ray reports an error in a constructor as a death, so it is kept for the first call.
        try:
            _install(bundle, digest)
            importlib.import_module("pyarrow").set_cpu_count(threads)
            self.actor = importlib.import_module("raypipe.actors.actor").Actor()
        except Exception as error:
            self.problem = ImportError(
                f"raypipe cannot be loaded by {sys.executable} on {socket.gethostname()}: "
                f"{type(error).__name__}: {error}",
                name=getattr(error, "name", None),
            )

    def call(self, method: str = "", *arguments: Any) -> Any:
        if self.problem:
            raise self.problem
        return getattr(self.actor, method)(*arguments)


def read_file(path: str) -> bytes | None:
    try:
        return Path(path).read_bytes()
    except OSError:
        return None


class _Finder:
    """Finds the shipped names, and only those, ahead of whatever this node has under them."""

    def __init__(self, folders: Mapping[str, list[str]]) -> None:
        self.folders = folders

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, self.folders[name]) if name in self.folders else None
        if spec and spec.submodule_search_locations:
            # A namespace package would look itself up again on sys.path.
            spec.submodule_search_locations = list(spec.submodule_search_locations)
        return spec


def _install(bundle: Bundle, digest: str) -> None:
    packages = bundle["packages"]
    # The real folders come first, because data files may lie beside the modules.
    folders = {name: p["folders"] for name, p in packages.items() if _is_here(p)}
    if len(folders) < len(packages):
        unpacked = _unpack(packages, digest)
        folders = {name: folders.get(name, [unpacked]) for name in packages}
    # This process may have run other tasks, with other versions of these modules.
    for name in [name for name in sys.modules if name.partition(".")[0] in packages]:
        del sys.modules[name]
    sys.meta_path.insert(0, _Finder(folders))
    sys.path += [folder for folder in bundle["import_path"] if folder not in sys.path]
    importlib.invalidate_caches()
    for path, source in bundle["scripts"].items():
        lines = source.decode(errors="replace").splitlines(keepends=True)
        linecache.cache[path] = (len(source), None, lines, path)
    with contextlib.suppress(OSError):
        os.chdir(bundle["working_folder"] or ".")


def _is_here(package: Package) -> bool:
    return all(
        any(read_file(os.path.join(folder, path)) == content for folder in package["folders"])
        for path, content in package["files"].items()
    )


def _unpack(packages: Mapping[str, Package], digest: str) -> str:
    """Write the code once per node, in Ray's own folder: a killed actor cannot clean up."""
    shared = Path(session_folder(), f"raypipe-{digest}")
    own = Path(tempfile.mkdtemp(prefix="raypipe-", dir=shared.parent))
    for package in packages.values():
        for path, content in package["files"].items():
            (own / path).parent.mkdir(parents=True, exist_ok=True)
            (own / path).write_bytes(content)
    try:
        own.rename(shared)
    except OSError:
        if shared.lstat().st_uid != os.getuid():
            return str(own)
        shutil.rmtree(own)
    return str(shared)


def _crash_quietly() -> None:
    """The driver reports a crash, with its row. Stack dumps would only bury that."""
    faulthandler.disable()
    with contextlib.suppress(ValueError):  # off the main thread
        for crash in (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL):
            signal.signal(crash, signal.SIG_DFL)

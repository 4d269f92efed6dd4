"""Which of a source's files an incremental write has not taken yet.

A file's record is its size, its time, and its inode or else its store's tag, such as an ETag. One
that changed is refused, and so is one that holds taken rows under a new name.
"""

import os
import time
from collections.abc import Collection, Mapping
from typing import Any

from raypipe.errors import SourceError, shortlist
from raypipe.io.storage import manifest
from raypipe.io.storage.files import File, Location

_SECOND = 10**9
_START_AGAIN = "To take everything again, write to a new output."


def since(files: list[File], taken: Mapping[str, Any]) -> tuple[list[File], dict[str, Any]]:
    """As `Source.since`."""
    names = _quick_names(files)
    records = map(taken.get, names)
    # Nearly all files are as they were, and this is all the work that those cost.
    named = [
        (_exact_name(file, name), file)
        for name, file, old in zip(names, files, records)
        if old is None
        or old[0] != file.size
        or old[1] != file.modified
        or not (type(old[2]) is int or old[2] == _tag(file.version))
    ]
    known = [(name, file) for name, file in named if name in taken]
    _refuse_changed(known, taken)
    new = [(name, file) for name, file in named if name not in taken]
    added = {name: _record(file) for name, file in named}
    added = {name: record for name, record in added.items() if record != taken.get(name)}
    if new and len(files) - len(new) != len(taken):
        unlisted = taken.keys() - names - {name for name, _ in known}
        _refuse_rewritten(dict(new), unlisted)
        moved = _moved(dict(new), {name: taken[name] for name in unlisted})
        new = [(name, file) for name, file in new if name not in moved]
    return [file for _, file in new], added


def _quick_names(files: list[File]) -> list[str]:
    """Each file's identity, unless there is a link below the folder that was given."""
    names, prefix, real = [], "\0", ""
    for file in files:
        place = file.location
        if not place.path.startswith(prefix):
            prefix = place.path[: len(place.path) - len(file.below)] if file.below else "\0"
            real = f"{Location(place.filesystem, prefix, '').identity}/" if file.below else ""
        names.append(real + place.path.removeprefix(prefix))
    return names


def _exact_name(file: File, quick: str) -> str:
    place = file.location
    is_exact = place.is_local and file.below and "/" not in file.below and not os.path.islink(quick)
    # A name on a disk need not be UTF-8, and a record must be.
    return os.fsencode(quick if is_exact else place.identity).decode(errors="backslashreplace")


def _tag(version: Any) -> str | None:
    text = version.decode() if isinstance(version, bytes) else version
    return text.strip('"') if isinstance(text, str) else None


def _record(file: File) -> list[Any]:
    mark = file.version[2] if file.location.is_local else _tag(file.version)
    return [file.size, file.modified, mark]


def _has_changed(file: File, old: list[Any]) -> bool:
    size, modified, mark = old
    place, tag = file.location, _tag(file.version)
    # It was taken so fresh that another could have replaced it within the same second.
    if isinstance(mark, str) and tag is None and place.store.needs_pinning(time.time_ns()):
        tag = _tag(place.ask(place.store.pin))
    if isinstance(mark, str) and tag is not None:
        return bool(size != file.size or mark != tag)
    return bool(size != file.size or place.store.times_differ(modified, file.modified))


def _refuse_changed(known: list[tuple[str, File]], taken: Mapping[str, Any]) -> None:
    if not known:
        return
    answers = known[0][1].location.each(lambda one: _has_changed(one[1], taken[one[0]]), known)
    if changed := [file.location.shown for (_, file), answer in zip(known, answers) if answer]:
        raise SourceError(
            f"{shortlist(changed)} changed since an incremental run took it, and the rows that it "
            "had then are in the output. Nothing was written.\n"
            f"  To go on without the change, move it out of the input. {_START_AGAIN}"
        )


def _output_of(part: str) -> str:
    folder = part.rpartition("/")[0]
    return _output_of(folder) if "=" in folder.rpartition("/")[2] else folder


def _refuse_rewritten(new: Mapping[str, File], unlisted: Collection[str]) -> None:
    """An input that is itself an output may have been overwritten, with parts of new names."""
    outputs = {_output_of(name): file for name, file in new.items() if manifest.is_part(name)}
    gone: dict[str, list[str]] = {}
    for name in filter(manifest.is_part, unlisted) if outputs else ():
        if (output := _output_of(name)) in outputs:
            gone.setdefault(output, []).append(name.removeprefix(f"{output}/"))
    for output, parts in gone.items():
        current = manifest.read(Location(outputs[output].location.filesystem, output, output))
        if current and (replaced := current.replaced(parts)):
            raise SourceError(
                f"{output} was overwritten since an incremental run took "
                f"{shortlist(sorted(replaced), 3)}, whose rows are in the output. Nothing was "
                f"written.\n  {_START_AGAIN}"
            )


def _moved(new: Mapping[str, File], unlisted: Mapping[str, Any]) -> set[str]:
    """The local files that were taken before their folder moved. Raises where that is in doubt."""
    alike: dict[tuple[Any, ...], list[str]] = {}
    for name, file in new.items():
        if file.location.is_local:
            size, modified, inode = _record(file)
            for mark in (inode, os.path.basename(name)):
                alike.setdefault((size, modified, mark), []).append(name)
    moved = set()
    for old, record in unlisted.items() if alike else ():
        if not (isinstance(record, list) and len(record) == 3):  # another kind of source's
            continue
        size, modified, inode = record
        same_inode = alike.get((size, modified, inode), [])
        same_name = alike.get((size, modified, old.rpartition("/")[2]), [])
        if not (same_inode or same_name) or os.path.exists(old):
            continue
        # Archives give many files one time in whole seconds, and inodes are used again.
        if modified % _SECOND and (surely := set(same_inode) & set(same_name)):
            moved |= surely
        else:
            raise SourceError(
                f"{new[(same_inode or same_name)[0]].location.shown} seems to be {old}, which an "
                "incremental run has taken, under a new name. Nothing was written.\n"
                "  If it is, move it back or out of the input. If it is new, touch it."
            )
    return moved

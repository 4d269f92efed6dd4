"""What a file, folder or glob holds, listing no folder that cannot match."""

import fnmatch
import re
from collections.abc import Sequence
from operator import attrgetter

from raypipe.io.storage.files import File, Location
from raypipe.io.storage.stores import Entry

_WILDCARD = re.compile(r"[*?\[]")
# What tools leave beside data. It is no data itself, so passing it over is not worth telling.
_MARKER = re.compile(
    r"(?:^|/)(?:_SUCCESS|_(?:common_)?metadata|_(?:started|committed)_\w+|\.DS_Store|\.git\w*"
    r"|\._[^/]*|_raypipe-[^/]*|\.[^/]*\.(?:crc|raypipe-[0-9a-f]{12}))(?:/|$)"
)
FOLDER_MARKER = "_$folder$"  # how EMR's empty stand-in for a folder ends


def _is_hidden(name: str) -> bool:
    """As in Spark and Hive, where `_day=1` is a partition like any other."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _matches(parts: Sequence[str], patterns: Sequence[str], hides: bool = True) -> bool:
    """Whether a path, or a folder that holds it, matches a glob."""
    if not patterns:
        return not (hides and any(map(_is_hidden, parts)))
    if not parts:
        return False
    if hides and _is_hidden(parts[0]) and not patterns[0].startswith((".", "_")):
        return False
    if patterns[0] == "**":
        return _matches(parts, patterns[1:], hides) or _matches(parts[1:], patterns, hides)
    is_match = fnmatch.fnmatchcase(parts[0], patterns[0])
    return is_match and _matches(parts[1:], patterns[1:], hides)


def split_glob(location: Location) -> tuple[Location, list[str]]:
    """The folder before the first wildcard, and the patterns from there on."""
    parts, shown = location.path.rstrip("/").split("/"), location.shown.rstrip("/").split("/")
    wild = [i for i in range(-min(len(parts), len(shown)), 0) if _WILDCARD.search(parts[i])]
    if not wild:
        return location, []
    path = "/".join(parts[: wild[0]]) or "/"
    return Location(location.filesystem, path, "/".join(shown[: wild[0]])), parts[wild[0] :]


class Listing:
    def __init__(self, location: Location) -> None:
        self.location = self.base = location  # `below` is counted from the base
        self.named: list[File] = []  # outright, or by a glob
        self.inside: list[File] = []  # a folder that was named
        self.hidden: list[str] = []  # what would have been taken under another name
        self._patterns: list[str] = []
        self._entries: dict[str, Entry] = {}
        self._listed: set[str] = set()
        self._listed_deeply: set[str] = set()
        info = location.info()
        if info.is_file and not (info.size or location.store.has_folders) and location.entries():
            info = Entry(info.path, is_folder=True)
        self.is_one_file = info.is_file
        if info.is_file:
            self.named.append(File(location, info.size, info.modified, "", info.version))
            return
        if not info.is_folder:
            self.base, self._patterns = split_glob(location)
        if info.is_folder or self._patterns:
            self._walk()
            self._sort_entries()

    def _folder(self, below: str) -> Location:
        return self.base / below.rstrip("/") if below else self.base

    def _list(self, folders: list[str], recursive: bool) -> dict[str, Entry]:
        (self._listed_deeply if recursive else self._listed).update(folders)
        listings = self.base.each(lambda below: self._folder(below).entries(recursive), folders)
        # Some tools mark a folder with an empty object of the same name, and the folder counts.
        entries = sorted((e for some in listings for e in some), key=attrgetter("is_folder"))
        found = {self.base.relative(entry.path): entry for entry in entries}
        self._entries |= found
        return found

    def _walk(self) -> None:
        folders = [""]
        for depth, pattern in enumerate(self._patterns, 1):
            if pattern == "**":
                break
            if depth < len(self._patterns) and not _WILDCARD.search(pattern):
                folders = [f"{below}{pattern}/" for below in folders]
                continue
            listed, folders = self._list(folders, False), []
            for below, entry in listed.items():
                if entry.is_folder and _matches([entry.base_name], [pattern]):
                    folders.append(f"{below}/")
                elif entry.is_folder and _matches([entry.base_name], [pattern], hides=False):
                    self._pass_over(below)
        self._list(folders, True)

    def _pass_over(self, below: str) -> None:
        if not _MARKER.search(below):
            self.hidden.append((self.base / below).shown)

    def _sort_entries(self) -> None:
        patterns = self._patterns
        for below, entry in self._entries.items():
            if entry.is_folder or (not entry.size and below.endswith(FOLDER_MARKER)):
                continue
            parts = below.split("/")
            is_plain = not patterns and len(parts) == 1 and not below.startswith((".", "_"))
            if entry.is_file and (is_plain or _matches(parts, patterns)):
                by_name = patterns and patterns[-1] != "**" and not _matches(parts[:-1], patterns)
                file = File(self.base / below, entry.size, entry.modified, below, entry.version)
                (self.named if by_name else self.inside).append(file)
            elif (entry.size or not entry.is_file) and _matches(parts, patterns, hides=False):
                self._pass_over(below)

    def _below(self, path: str) -> str | None:
        is_within = f"{path.strip('/')}/".startswith(f"{self.base.path.strip('/')}/".lstrip("/"))
        return self.base.relative(path) if is_within else None

    def holds(self, folder: Location, name: str) -> bool:
        """Whether a folder has this in it. The store is asked only if the folder was not listed."""
        below = self._below(folder.path)
        if below is not None:
            parts = below.split("/") if below else []
            above = ["".join(f"{part}/" for part in parts[:n]) for n in range(len(parts) + 1)]
            if above[-1] in self._listed or not self._listed_deeply.isdisjoint(above):
                return above[-1] + name in self._entries
        return (folder / name).exists()

    def lacks(self, path: str) -> bool:
        """Whether a file at this path would have been taken, and was not there."""
        below = self._below(path)
        is_absent = below is not None and below not in self._entries
        return is_absent and _matches((below or "").split("/"), self._patterns)

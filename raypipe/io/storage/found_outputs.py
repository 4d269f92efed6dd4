"""raypipe's own outputs among an input's files, which give just the parts that were committed."""

from collections.abc import Callable
from typing import NamedTuple

from raypipe.errors import SourceError, shortlist
from raypipe.io.storage import manifest
from raypipe.io.storage.files import File, Location
from raypipe.io.storage.listing import Listing
from raypipe.io.storage.manifest import PENDING_PREFIX, Manifest, is_part

_MOST_LISTINGS = 5


class Found(NamedTuple):
    folder: Location
    manifest: Manifest | None


class FoundOutputs:
    """Finds the output that a part belongs to, reading each manifest once."""

    def __init__(self) -> None:
        self._roots: dict[str, Location] = {}  # by the folder of a part
        self._manifests: dict[str, Manifest | None] = {}

    def of(self, file: File) -> Found | None:
        path = file.location.path
        root = self._roots.get(path.rpartition("/")[0]) if is_part(path) else None
        return Found(root, self._manifests[root.path]) if root else None

    def is_one(self, folder: Location) -> bool:
        return self._manifests.get(folder.path) is not None

    def look_above(self, listing: Listing) -> None:
        """For a file that was named outright, whose output matters only for its partitions."""
        if is_part(listing.base.path) and "=" in listing.base.parent.name:
            self._root_of(listing.base.parent, listing)

    def _root_of(self, folder: Location, listing: Listing) -> Location:
        if folder.path not in self._roots:
            found = manifest.read(folder) if listing.holds(folder, manifest.NAME) else None
            if found is None and "=" in folder.name:
                self._roots[folder.path] = self._root_of(folder.parent, listing)
            else:
                self._roots[folder.path], self._manifests[folder.path] = folder, found
        return self._roots[folder.path]

    def committed(
        self,
        listing: Listing,
        choose: Callable[[Listing], list[File]],
        allow_missing: bool,
        log: Callable[..., None],
    ) -> list[File]:
        """The chosen files, without the parts of commits that were cut off or replaced."""
        before = None
        for attempt in range(_MOST_LISTINGS):
            files = choose(listing)
            if not (roots := self._roots_of(files, listing)):
                return files
            if attempt % 2 == 0 and (attempt or not all(map(self._is_committed, files))):
                for root in roots:
                    self._manifests[root.path] = manifest.read_latest(root, root.names())
            missing = {root.path: self._missing(root, listing) for root in roots}
            if not any(missing.values()) or (attempt > 1 and missing == before):
                break
            # A job may have committed since the listing. The next is newer than the manifest.
            listing, before = Listing(listing.location), missing
        for root in roots:
            self._check_whole(root, missing[root.path], allow_missing, log)
        if left_out := [file.location.shown for file in files if not self._is_committed(file)]:
            log("uncommitted parts passed over", "warning", count=len(left_out), paths=left_out[:5])
            return list(filter(self._is_committed, files))
        return files

    def _roots_of(self, files: list[File], listing: Listing) -> list[Location]:
        parts = {f.location.path.rpartition("/")[0]: f for f in files if is_part(f.location.path)}
        folders = [file.location.parent for file in parts.values()] if files else [listing.base]
        roots = (self._root_of(folder, listing) for folder in folders)
        return list({root.path: root for root in roots}.values())

    def _is_committed(self, file: File) -> bool:
        found = self.of(file)
        if found is None or found.manifest is None:
            return True
        return found.folder.relative(file.location.path) in found.manifest.files

    def _missing(self, root: Location, listing: Listing) -> list[str]:
        found = self._manifests[root.path]
        names = [name for name, rows in found.files.items() if rows] if found else []
        return [name for name in names if listing.lacks(f"{root.path.rstrip('/')}/{name}")]

    def _check_whole(
        self, root: Location, missing: list[str], allow_missing: bool, log: Callable[..., None]
    ) -> None:
        found = self._manifests[root.path]
        if found is None and any(name.startswith(PENDING_PREFIX) for name in root.names()):
            raise SourceError(
                f"{root.shown} is not whole: the job that writes it has not finished its commit."
            )
        if found is None or not missing:
            return
        rows = sum(found.files[name] for name in missing)
        kept = {name.rpartition("/")[0] for name in found.files.keys() - set(missing)} | {""}
        # A partition that is wholly gone is named in place of its parts.
        gone = sorted({n if (f := n.rpartition("/")[0]) in kept else f"{f}/" for n in missing})
        if not allow_missing:
            raise SourceError(
                f"{root.shown} lacks parts that its {manifest.NAME} lists, with {rows:,} "
                f"row{'s' * (rows != 1)}: {shortlist(gone, 5)}.\n"
                f"  If they were deleted on purpose, run once: rp.forget_missing({root.shown!r})\n"
                "  To read what is left and change nothing, pass allow_missing=True."
            )
        log("missing parts passed over", "warning", folder=root.shown, rows=rows, paths=gone[:5])

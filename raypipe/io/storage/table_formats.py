"""Tables whose Parquet files must not be read as a folder: it holds deleted and old rows too."""

import re
from collections.abc import Callable, Iterable

from raypipe.errors import SourceError
from raypipe.io.storage.files import Location
from raypipe.io.storage.listing import Listing

_ICEBERG_METADATA = re.compile(r"\.metadata\.json(?:\.gz)?$")
_HOW_TO_READ = {
    "a Delta Lake": "rp.read_delta(path)",
    "an Iceberg": "rp.read_iceberg(table), where table is pyiceberg's",
    "a Hudi": 'Spark\'s format("hudi") or the hudi package, and pass the rows to rp.from_arrow',
}


def table_at(folder: Location, holds: Callable[[Location, str], bool]) -> str | None:
    """The kind of table that this folder is, with its article."""
    if holds(folder, "_delta_log"):
        return "a Delta Lake"
    if holds(folder, ".hoodie") or holds(folder, ".hoodie_partition_metadata"):
        return "a Hudi"
    if holds(folder, "metadata") and any(
        entry.is_file and _ICEBERG_METADATA.search(entry.path)
        for entry in (folder / "metadata").entries(recursive=False)
    ):
        return "an Iceberg"
    return None


def refuse_tables(listing: Listing, folders: Iterable[Location]) -> None:
    """Raise if one of the folders in which files were found belongs to a table."""
    candidates: dict[str, Location] = {}
    seen: set[str] = set()
    for folder in folders:
        while folder.name and folder.path not in seen:
            seen.add(folder.path)
            if "=" not in folder.name:
                candidates[folder.path] = folder
            is_above = len(folder.path) <= len(listing.base.path)
            if is_above and "=" not in folder.name and folder.name != "data":
                break
            folder = folder.parent
    candidates[listing.base.path] = listing.base
    ordered = [candidates[path] for path in sorted(candidates)]
    kinds = listing.base.each(lambda folder: table_at(folder, listing.holds), ordered)
    for folder, kind in zip(ordered, kinds):
        if kind:
            raise SourceError(
                f"{folder.shown} is {kind} table. Its files also hold rows that were deleted or "
                f"replaced, so they cannot be read as a folder. Read it with {_HOW_TO_READ[kind]}."
            )

"""The columns that files get from their `key=value` folders."""

from collections.abc import Mapping, Sequence
from itertools import takewhile

import pyarrow as pa

from raypipe.data.schema import type_name
from raypipe.errors import SchemaError
from raypipe.io.storage import hive
from raypipe.io.storage.files import File
from raypipe.io.storage.found_outputs import Found, FoundOutputs
from raypipe.io.storage.listing import Listing
from raypipe.io.storage.manifest import PART, Manifest

_KEEP_KEYS_IN_FILES = ("jsonl", "csv", "tfrecord", "webdataset")


def common_start(listings: Sequence[Listing]) -> int:
    """How many of a path's folders lie above the table that these are files or partitions of."""
    folders = [one.base.parent if one.is_one_file else one.base for one in listings]
    levels = zip(*(folder.path.strip("/").split("/") for folder in folders))
    shared = [names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)]
    while shared and "=" in shared[-1]:
        shared.pop()
    return len(shared)


def _texts(file: File, found: Found | None, start: int | None) -> dict[str, str | None]:
    path = file.location.path
    texts = hive.parse(file.below if start is None else path.strip("/").split("/", start)[-1])
    if found is not None:
        own = hive.parse(found.folder.relative(path))
        part = PART.search(path)
        empty = set(map(int, ((part and part["empty"]) or "").split("_")[1:]))
        texts |= {key: "" if level in empty else own[key] for level, key in enumerate(own)}
        if found.manifest and found.manifest.format in _KEEP_KEYS_IN_FILES:
            return {key: text for key, text in texts.items() if key not in own}
    return texts


def _key_types(manifest: Manifest) -> dict[str, pa.DataType]:
    types = manifest.types() if manifest.partition_by else {}
    return {key: types[key] for key in manifest.partition_by if key in types}


def give_keys(
    files: Sequence[File],
    outputs: FoundOutputs,
    start: int | None,
    declared: Mapping[str, pa.DataType],
) -> None:
    """Set each file's `keys`, from the folders below `start`, or else below the given path."""
    files = [file for file in files if "=" in file.location.path]
    found = list(map(outputs.of, files))
    texts = [_texts(file, output, start) for file, output in zip(files, found)]
    by_folder = {output.folder.path: output.manifest for output in found if output}
    stored = {path: _key_types(manifest) for path, manifest in by_folder.items() if manifest}
    known = [stored.get(output.folder.path, {}) if output else {} for output in found]
    guessed = hive.guess_types(
        {key: text for key, text in own.items() if key not in types}
        for own, types in zip(texts, known)
    )
    for file, own, written in zip(files, texts, known):
        types = guessed | written | dict(declared)
        file.keys = tuple((key, text, types[key]) for key, text in own.items())
        for key in own.keys() & declared.keys():
            try:
                hive.value(own[key], declared[key])
            except pa.ArrowException:
                raise SchemaError(
                    f"{file.location.shown} is in a folder whose {key!r} is {own[key]!r}, which "
                    f"does not fit {type_name(declared[key])}."
                ) from None

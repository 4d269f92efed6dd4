"""WebDataset shards: tar files in which `a/1.jpg` and `a/1.txt`, side by side, are one sample."""

import re
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import IO, Any, ClassVar, Self

from raypipe.io.formats import lines
from raypipe.io.formats.streamed import StreamedSource
from raypipe.io.records import Record

ABOUT_THE_SHARD = re.compile(r"__[^/]*__(?:$|/)")  # such as __meta__/


class _StrictMember(tarfile.TarInfo):
    """`tarfile` takes a cut-off or damaged header for the end of the archive. This does not."""

    @classmethod
    def fromtarfile(cls, archive: Any) -> Self:
        try:
            member = super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if isinstance(error, tarfile.EOFHeaderError):  # type: ignore[attr-defined]
                archive.is_at_end_mark = True
            elif isinstance(error, tarfile.InvalidHeaderError):  # type: ignore[attr-defined]
                raise tarfile.ReadError(f"not a tar file, or a damaged one: {error}") from None
            elif not getattr(archive, "is_at_end_mark", False):
                raise tarfile.ReadError("the tar file is cut off: it has no end mark") from None
            raise
        archive.is_at_end_mark = False
        return member


def _content(archive: Any, member: tarfile.TarInfo) -> bytes | Exception:
    if not member.isfile():
        return ValueError(f"{member.name} is a link. Pack with tar's -h and --hard-dereference")
    if member.size > lines.MOST_RECORD_BYTES:
        return lines.RecordTooLarge()
    # The archive stands at the member's data, and `extractfile` costs more than a small read.
    source = archive.extractfile(member) if member.issparse() else archive.fileobj
    data: bytes = source.read(member.size)
    if len(data) < member.size:
        raise tarfile.ReadError(f"the tar file is cut off inside {member.name}")
    return data


def _members(stream: IO[bytes]) -> Iterator[tuple[str, str, bytes | Exception]]:
    """The key, extension and content of each member that belongs to a sample."""
    # Reading on past the end mark finds shards that were joined, and a compressor's checksum.
    with tarfile.open(
        fileobj=stream, mode="r|", tarinfo=_StrictMember, ignore_zeros=True
    ) as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]
            path = member.name.removeprefix("./")
            folder, slash, name = path.rpartition("/")
            stem, _, extension = name.partition(".")
            if stem and extension and not member.isdir() and not ABOUT_THE_SHARD.match(path):
                yield folder + slash + stem, extension.lower(), _content(archive, member)


@dataclass(frozen=True, eq=False, kw_only=True)
class WebDatasetSource(StreamedSource):
    kind: ClassVar[str] = "read_webdataset"
    extensions: ClassVar[frozenset[str]] = frozenset({".tar"})

    def records(self, stream: IO[bytes], path: str) -> Iterator[Record]:
        if not stream.peek(1):  # type: ignore[attr-defined]
            return
        for key, members in groupby(_members(stream), itemgetter(0)):
            sample: dict[str, Any] = {"__key__": key}
            error: Exception | None = None
            for _, extension, content in members:
                if extension in sample:
                    error = ValueError(f"the shard holds {key}.{extension} twice")
                elif isinstance(content, Exception):
                    error = content
                sample[extension] = content
            yield error or sample

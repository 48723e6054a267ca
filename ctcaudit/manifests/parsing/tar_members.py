"""Read the files of a tar archive in order, checking the sizes that its headers claim."""

import gzip
import tarfile
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ctcaudit.errors import InputError
from ctcaudit.manifests.parsing.input_file import InputFile
from ctcaudit.manifests.parsing.roles import media_kind
from ctcaudit.util.limits import MAX_EMBEDDED_MEDIA_BYTES, MAX_ROW_BYTES, size_in_words


class TarMember(NamedTuple):
    """A regular file in an archive. `position` is how far into the archive's file it ends."""

    name: str
    data: bytes | None  # None if it was not wanted
    position: int


def tar_members(file: InputFile, wanted: Callable[[str], object]) -> Iterator[TarMember]:
    """Yield each regular file of an archive, with its content if `wanted(name)` is true."""
    try:
        with open(file.path, "rb") as handle:
            stream = _BoundedStream(gzip.GzipFile(fileobj=handle) if file.gzipped else handle, file)
            with tarfile.open(fileobj=stream, mode="r:") as archive:  # type: ignore[call-overload]
                while info := archive.next():
                    archive.members.clear()
                    if info.size < 0 or info.issparse():
                        raise tarfile.ReadError(f"{info.name} is sparse or has a bad size")
                    if info.isfile():
                        data = _content(stream, info) if wanted(info.name) else None
                        yield TarMember(info.name.removeprefix("./"), data, handle.tell())
                stream.seek(archive.offset)  # tarfile takes a cut or damaged header for the end
                if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                    raise tarfile.ReadError("it has no end marker")
    except InputError:
        raise
    except (tarfile.TarError, EOFError, zlib.error, OSError, ValueError, RecursionError) as error:
        raise InputError(
            f"{file.name} is a damaged or cut tar file: {error}", "Copy or download it again."
        ) from error


def _content(stream: "_BoundedStream", info: tarfile.TarInfo) -> bytes:
    stream.seek(info.offset_data)
    limit = MAX_EMBEDDED_MEDIA_BYTES if media_kind(info.name) else MAX_ROW_BYTES
    data = stream.read(info.size, limit)
    if len(data) < info.size:
        raise tarfile.ReadError(f"it ends inside {info.name}")
    return data


class _BoundedStream:
    """A stream that refuses oversized reads, since tarfile reads as much as a header claims."""

    def __init__(self, stream: Any, file: InputFile) -> None:
        self._stream, self._file = stream, file
        self.tell = stream.tell

    def read(self, size: int, limit: int = MAX_ROW_BYTES) -> bytes:
        if not 0 <= size <= limit:
            raise InputError(
                f"{self._file.name} has a member larger than {size_in_words(limit)}",
                "Check that it is a shard of samples.",
            )
        self._file.check_unpacked(self.tell() + size, self._file.size)
        return self._stream.read(size)

    def seek(self, position: int) -> int:
        self._file.check_unpacked(position, self._file.size)
        return self._stream.seek(position)

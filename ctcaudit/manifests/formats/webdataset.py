"""WebDataset tar shards: neighbouring members with one key form a sample."""

import gzip
import tarfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from itertools import groupby, islice
from typing import Any, NamedTuple

from ctcaudit.errors import InputError
from ctcaudit.files.text import decode_text
from ctcaudit.manifests.formats.line_files import require_a_row
from ctcaudit.manifests.manifest import Manifest, Shard
from ctcaudit.manifests.parsing.converter import Converter
from ctcaudit.manifests.parsing.input_file import InputFile
from ctcaudit.manifests.parsing.json_text import parse_object
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.python_rows import BadRow, Row, first_values, row_shards
from ctcaudit.manifests.parsing.roles import media_kind
from ctcaudit.support.limits import MAX_EMBEDDED_MEDIA_BYTES, MAX_ROW_BYTES, size_in_words

_ROWS_SEEN = 100
# Times in a member's JSON refer to the recording that the clip was cut from.
_PREFERRED: dict[str, list[str]] = {
    "id": ["__key__"],
    "text": ["txt"],
    "audio": ["__audio__"],
    "image": ["__image__"],
    "offset": [],
    "start": [],
    "end": [],
}


class _Member(NamedTuple):
    key: str
    name: str
    data: bytes | None  # None if it is not needed
    position: int


def is_webdataset(probe: Probe) -> bool:
    """Any tar file."""
    return probe.raw_head[257:263] in (b"ustar\0", b"ustar ") and b"\0" in probe.raw_head[:257]


def open_webdataset(probe: Probe, format: str) -> Manifest:
    """The media is embedded."""
    file, options = probe.binary, probe.options
    with closing(_rows(file, options.encoding, with_media=False)) as first_rows:
        rows = [row for row, _ in islice(first_rows, _ROWS_SEEN)]
    require_a_row(probe.name, format, rows)
    converter = Converter.bind(probe.name, first_values(rows), options, _PREFERRED)
    converter = converter.with_embedded("__media__" if options.load_media else None)
    return probe.manifest(format, converter, partial(_shards, file, options.encoding, converter))


def _shards(file: InputFile, encoding: str | None, converter: Converter) -> Iterator[Shard]:
    return row_shards(_rows(file, encoding, "media" in converter.roles), converter)


def _rows(
    file: InputFile, encoding: str | None, with_media: bool
) -> Generator[tuple[Row, int], None, None]:
    done = 0
    for key, members in groupby(_members(file, with_media), key=lambda member: member.key):
        values: dict[str, Any] = {}
        problem = None
        for member in members:
            try:
                values = _columns(member, encoding) | values
            except BadRow as error:
                problem = f"has a member {member.name} that {error}"
        if not values.keys() & {"__audio__", "__image__"}:
            problem = problem or "has no audio or image next to it in the tar file"
        yield Row(None, values | {"__key__": key}, problem), member.position - done
        done = member.position


def _columns(member: _Member, encoding: str | None) -> dict[str, Any]:
    if kind := media_kind(member.name):
        return {f"__{kind}__": member.name, "__media__": member.data}
    if member.data is None:
        return {}
    try:
        text, _ = decode_text(member.data, member.name, encoding or "utf-8")  # as trainers do
    except InputError as error:
        raise BadRow("is not valid text (see --encoding)") from error
    if member.name.lower().endswith(".json"):
        return parse_object(text)
    return {member.name[len(member.key) + 1 :]: text.removesuffix("\n").removesuffix("\r")}


def _members(file: InputFile, with_media: bool) -> Iterator[_Member]:
    try:
        with open(file.path, "rb") as handle:
            stream = _Guarded(gzip.GzipFile(fileobj=handle) if file.gzipped else handle, file)
            with tarfile.open(fileobj=stream, mode="r:") as archive:  # type: ignore[call-overload]
                while info := archive.next():
                    archive.members.clear()
                    if info.size < 0 or info.issparse():
                        raise tarfile.ReadError(f"{info.name} is sparse or has a bad size")
                    folder, slash, base = info.name.removeprefix("./").rpartition("/")
                    if info.isfile() and "." in base and not base.startswith((".", "__")):
                        key = folder + slash + base.partition(".")[0]
                        data = _content(stream, info, with_media)
                        yield _Member(key, folder + slash + base, data, handle.tell())
                stream.seek(archive.offset)  # tarfile takes a cut or damaged header for the end
                if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                    raise tarfile.ReadError("it has no end marker")
    except InputError:
        raise
    except (tarfile.TarError, EOFError, zlib.error, OSError, ValueError, RecursionError) as error:
        raise InputError(
            f"{file.name} is a damaged or cut tar file: {error}", "Copy or download it again."
        ) from error


def _content(stream: "_Guarded", info: tarfile.TarInfo, with_media: bool) -> bytes | None:
    is_media = bool(media_kind(info.name))
    if not (with_media if is_media else info.name.lower().endswith((".txt", ".text", ".json"))):
        return None
    stream.seek(info.offset_data)
    data = stream.read(info.size, MAX_EMBEDDED_MEDIA_BYTES if is_media else MAX_ROW_BYTES)
    if len(data) < info.size:
        raise tarfile.ReadError(f"it ends inside {info.name}")
    return data


class _Guarded:
    """A stream that checks sizes first: tarfile reads as much as any header claims."""

    def __init__(self, stream: Any, file: InputFile) -> None:
        self._stream, self._file = stream, file
        self.tell = stream.tell

    def read(self, size: int, limit: int = MAX_ROW_BYTES) -> bytes:
        if not 0 <= size <= limit:
            raise InputError(
                f"{self._file.name} has a member larger than {size_in_words(limit)}",
                "Check that it is a WebDataset shard.",
            )
        self._file.check_unpacked(self.tell() + size, self._file.size)
        return self._stream.read(size)

    def seek(self, position: int) -> int:
        self._file.check_unpacked(position, self._file.size)
        return self._stream.seek(position)

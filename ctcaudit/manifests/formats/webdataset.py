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
from ctcaudit.files.text import detect_encoding
from ctcaudit.manifests.convert import Converter
from ctcaudit.manifests.jsontext import parse_object
from ctcaudit.manifests.linefile import require_a_row
from ctcaudit.manifests.probe import Probe
from ctcaudit.manifests.roles import media_kind
from ctcaudit.manifests.rows import BadRow, Row, RowShard, row_shards, sample_of
from ctcaudit.manifests.schema import Manifest
from ctcaudit.manifests.source import Source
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
    return probe.raw_head[257:263] in (b"ustar\0", b"ustar ") and b"\0" in probe.raw_head[:257]


def open_webdataset(probe: Probe, format: str) -> Manifest:
    source, options = probe.binary, probe.options
    with closing(_rows(source, options.encoding, with_media=False)) as first_rows:
        rows = [row for row, _ in islice(first_rows, _ROWS_SEEN)]
    require_a_row(probe.name, format, rows)
    converter = Converter.bind(probe.name, sample_of(rows), options, _PREFERRED)
    converter = converter.with_embedded("__media__" if options.load_media else None)
    return probe.manifest(format, converter, partial(_shards, source, options.encoding, converter))


def _shards(source: Source, encoding: str | None, converter: Converter) -> Iterator[RowShard]:
    return row_shards(_rows(source, encoding, "media" in converter.roles), converter)


def _rows(
    source: Source, encoding: str | None, with_media: bool
) -> Generator[tuple[Row, int], None, None]:
    done = 0
    for key, members in groupby(_members(source, with_media), key=lambda member: member.key):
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
        codec = detect_encoding(member.data, member.name, encoding)
        text = member.data.decode(codec).removeprefix("\ufeff")
    except (InputError, UnicodeError) as error:
        raise BadRow("is not valid text (see --encoding)") from error
    if member.name.lower().endswith(".json"):
        return parse_object(text)
    return {member.name[len(member.key) + 1 :]: text.removesuffix("\n").removesuffix("\r")}


def _members(source: Source, with_media: bool) -> Iterator[_Member]:
    try:
        with open(source.path, "rb") as file:
            stream = _Guarded(gzip.GzipFile(fileobj=file) if source.gzipped else file, source)
            with tarfile.open(fileobj=stream, mode="r:") as archive:  # type: ignore[call-overload]
                while info := archive.next():
                    archive.members.clear()
                    if info.size < 0 or info.issparse():
                        raise tarfile.ReadError(f"{info.name} is sparse or has a bad size")
                    folder, slash, base = info.name.removeprefix("./").rpartition("/")
                    if info.isfile() and "." in base and not base.startswith((".", "__")):
                        key = folder + slash + base.partition(".")[0]
                        data = _content(stream, info, with_media)
                        yield _Member(key, folder + slash + base, data, file.tell())
                stream.seek(archive.offset)  # tarfile takes a cut or damaged header for the end
                if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                    raise tarfile.ReadError("it has no end marker")
    except InputError:
        raise
    except (tarfile.TarError, EOFError, zlib.error, OSError, ValueError, RecursionError) as error:
        raise InputError(
            f"{source.name} is a damaged or cut tar file: {error}", "Copy or download it again."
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

    def __init__(self, stream: Any, source: Source) -> None:
        self._stream, self._source = stream, source
        self.tell = stream.tell

    def read(self, size: int, limit: int = MAX_ROW_BYTES) -> bytes:
        if not 0 <= size <= limit:
            raise InputError(
                f"{self._source.name} has a member larger than {size_in_words(limit)}",
                "Check that it is a WebDataset shard.",
            )
        self._source.check_unpacked(self.tell() + size, self._source.size)
        return self._stream.read(size)

    def seek(self, position: int) -> int:
        self._source.check_unpacked(position, self._source.size)
        return self._stream.seek(position)

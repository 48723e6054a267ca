"""The types for stored media and its measurements, and safe access to its bytes."""

import errno
import io
import os
import re
import stat
from typing import Any, BinaryIO, Literal, NamedTuple

MediaKind = Literal["audio", "image"]
Runs = tuple[tuple[int, int], ...]

HEAD_BYTES = 1024
UNKNOWN = -1
LFS_POINTER = b"version https://git-lfs"
VIDEO_HINT = (
    "Video frames are not counted. For a model that reads video, state each row's duration or "
    "frames, and pass --media skip."
)

_KALDI_PLACE = re.compile(r"\.ark:\d+(\[.*\])?$")
_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")


class ByteRange(NamedTuple):
    """Part of a file, such as a member of a tar archive."""

    path: str
    offset: int
    size: int


StoredMedia = str | bytes | ByteRange  # a path, embedded content, or part of a file


class Measurement(NamedTuple):
    """The sizes of one file, or its fault: a finding `code`, and `problem`, such as "is empty".

    hint:       the remedy, where the fault has its own. For "length-unknown" it has no full
                stop, since another remedy follows it.
    transient:  the fault can be fixed without touching the file, so it is never cached.
    rotated:    an EXIF tag asks to swap `width` and `height`, which are what Pillow reports.
    digest:     a hash of the samples and their rate, or of the pixels. Found only by decoding.
    uniform:    all pixels have one colour. Likewise.
    silent:     [start, stop) runs of samples that are exactly 0. Likewise.
    not_finite: runs that hold NaN or infinite samples. Likewise.
    """

    samples: int = UNKNOWN
    rate: int = UNKNOWN
    width: int = UNKNOWN
    height: int = UNKNOWN
    rotated: bool = False
    code: str = ""
    problem: str = ""
    hint: str = ""
    transient: bool = False
    channels: int = UNKNOWN
    digest: str = ""
    uniform: bool = False
    silent: Runs = ()
    not_finite: Runs = ()

    def truncated(self, problem: str) -> "Measurement":
        """Return a copy that is marked as truncated, with the same sizes."""
        return self._replace(code="truncated-media", problem=f"is cut short: {problem}")


class MediaFault(Exception):
    """Raised for a file that cannot be measured. `measurement` holds the code and the cause."""

    def __init__(self, problem: str, code: str = "unreadable-media", hint: str = "") -> None:
        super().__init__(problem, code)
        self.measurement = Measurement(
            code=code, problem=problem, hint=hint, transient=code == "length-unknown"
        )


def truncation_fault(problem: str) -> MediaFault:
    """Return the fault for a file that ends before any size can be read."""
    return MediaFault(f"is cut short: {problem}", "truncated-media")


def is_remote(path: str) -> bool:
    """Return whether a path is a URL or a Kaldi-style command. Neither is ever opened."""
    return _URL.match(path) is not None or path.rstrip().endswith("|")


def stat_file(path: str) -> os.stat_result:
    """Return the status of a regular file. Raise `MediaFault` for others, which could block."""
    if (":" in path or "|" in path) and is_remote(path):
        what = "a command" if path.rstrip().endswith("|") else "a URL"
        raise MediaFault(f"is {what}, which ctcaudit leaves alone", "length-unknown")
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        if _KALDI_PLACE.search(path):
            raise MediaFault("is a place in a Kaldi archive", "length-unknown") from None
        link = os.path.islink(path)
        raise MediaFault(
            "is a broken link" if link else "does not exist", "missing-media"
        ) from None
    except ValueError:
        raise MediaFault("is not a possible file name", "missing-media") from None
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise MediaFault("is a loop of symbolic links") from None
        if error.errno == errno.ENAMETOOLONG:
            raise MediaFault("is not a possible file name", "missing-media") from None
        raise
    if not stat.S_ISREG(status.st_mode):
        what = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe, socket or device"
        raise MediaFault(f"is {what}, not a file")
    return status


class MediaBytes(io.RawIOBase):
    """A read-only file object for a path, embedded bytes, or a part of an archive.

    It has no `name`, so a decoder cannot open other files relative to it.

    head: its first bytes.
    path: where it is, if it is a whole file.
    """

    def __init__(self, source: StoredMedia, status: os.stat_result | None = None) -> None:
        self._file: BinaryIO = io.BytesIO(source if isinstance(source, bytes) else b"")
        self._start = self._position = 0
        self._buffer: BinaryIO | None = None
        self._read_error: OSError | None = None
        self.path = source if isinstance(source, str) else None
        if isinstance(source, bytes):
            self.size = len(source)
        else:
            path = source if isinstance(source, str) else source.path
            self.size = (status or stat_file(path)).st_size
            if isinstance(source, ByteRange):
                if min(source.offset, source.size) < 0 or source.offset + source.size > self.size:
                    raise truncation_fault(
                        f"it lies past the end of its archive, at byte {self.size:,}"
                    )
                self._start, self.size = source.offset, source.size
            self._file = io.FileIO(path)
        self.head = self.read_at(0, HEAD_BYTES)

    def read_at(self, offset: int, count: int) -> bytes:
        """Return up to `count` bytes from `offset`, or fewer at the end of the file."""
        if offset >= self.size:
            return b""
        self._file.seek(self._start + offset)
        return self._file.read(min(count, self.size - offset))

    def tail(self, count: int) -> bytes:
        """Return the last `count` bytes."""
        return self.read_at(max(self.size - count, 0), count)

    def buffered(self) -> BinaryIO:
        """Return a buffered view from the start, for a decoder that makes many small reads."""
        self._buffer = self._buffer or io.BufferedReader(self, 1 << 16)
        self._buffer.seek(0)
        return self._buffer

    def readable(self) -> bool:
        """Return True."""
        return True

    def seekable(self) -> bool:
        """Return True."""
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        """Move the position, clamping it instead of failing: decoders follow damaged offsets."""
        position = (0, self._position, self.size)[whence] + offset
        self._position = min(max(position, 0), 1 << 62)
        return self._position

    def readinto(self, buffer: Any) -> int:
        """Fill `buffer`. A read error is raised by `close`, since it cannot cross a decoder."""
        try:
            data = self.read_at(self._position, len(buffer))
        except OSError as error:
            self._read_error, data = error, b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        """Close the file, and raise any error that occurred in `readinto`."""
        self._file.close()
        super().close()
        self._buffer = None
        if self._read_error:
            raise self._read_error


def refuse_placeholder_file(head: bytes) -> None:
    """Raise `MediaFault` for an empty file, a Git LFS pointer or a downloaded error page."""
    start = head[:200].lstrip().lower()
    if not head:
        raise MediaFault("is empty")
    if start.startswith(LFS_POINTER):
        raise MediaFault(
            "is a Git LFS pointer: its content was never fetched", hint="Run 'git lfs pull'."
        )
    if start.startswith((b"<!doctype html", b"<html", b"<?xml", b"<head")):
        raise MediaFault("is a web page, probably from a failed download")

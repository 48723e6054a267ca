"""Where media is stored, what is learnt about it, and safe access to its bytes."""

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

_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_KALDI_PLACE = re.compile(r"\.ark:\d+(\[.*\])?$")
_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")


class ByteRange(NamedTuple):
    """Part of a file, such as a member of a tar archive."""

    path: str
    offset: int
    size: int


StoredMedia = str | bytes | ByteRange


class Measurement(NamedTuple):
    """What one file holds. With a `code`, `problem` completes a sentence about the file.

    hint:       the remedy, where the fault has its own. For "length-unknown" it has no full
                stop, since another remedy follows it.
    transient:  the fault can be mended without touching the file, so it is never cached.
    rotated:    an EXIF tag asks to swap `width` and `height`, which are what Pillow reports.
    silent:     [start, stop) runs of samples that are exactly 0. Found only by decoding.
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
    silent: Runs = ()
    not_finite: Runs = ()

    def truncated(self, problem: str) -> "Measurement":
        return self._replace(code="truncated-media", problem=f"is cut short: {problem}")


class Repair(NamedTuple):
    """Bytes to put in place of [start, stop), after which a decoder reads the whole file."""

    start: int
    stop: int
    replacement: bytes


class MediaFault(Exception):
    """A file has no size to give."""

    def __init__(self, problem: str, code: str = "unreadable-media", hint: str = "") -> None:
        super().__init__(problem, code)
        self.measurement = Measurement(
            code=code, problem=problem, hint=hint, transient=code == "length-unknown"
        )


def cut_short(problem: str) -> MediaFault:
    return MediaFault(f"is cut short: {problem}", "truncated-media")


def is_remote(path: str) -> bool:
    """Whether a manifest names a URL or a Kaldi-style command. Neither is ever opened."""
    return _URL.match(path) is not None or path.rstrip().endswith("|")


def stat_file(path: str) -> os.stat_result:
    """The status of a regular file. Anything else is refused unopened, so nothing can block."""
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


class MediaBytes:
    """Random access to the bytes of a source. `head` holds at least the first thousand."""

    __slots__ = ("_descriptor", "_start", "head", "read_error", "size")

    def __init__(self, source: StoredMedia, status: os.stat_result | None = None) -> None:
        self._descriptor, self._start = -1, 0
        self.read_error: OSError | None = None
        if isinstance(source, bytes):
            self.head, self.size = source, len(source)
            return
        path = source if isinstance(source, str) else source.path
        self.size = (status or stat_file(path)).st_size
        if not isinstance(source, str):
            if min(source.offset, source.size) < 0 or source.offset + source.size > self.size:
                raise cut_short(f"it lies past the end of its archive, at byte {self.size:,}")
            self._start, self.size = source.offset, source.size
        self._descriptor = os.open(path, _OPEN_FLAGS)
        try:
            self.head = _read_at(self._descriptor, min(HEAD_BYTES, self.size), self._start)
        except OSError:
            self.close()
            raise

    def read(self, offset: int, count: int) -> bytes:
        """Up to `count` bytes: fewer at the end."""
        stop = offset + count
        if stop > self.size:  # called for every chunk of every file, where min() shows
            stop = self.size
        if stop <= len(self.head) or stop <= offset:
            return self.head[offset:stop]
        return _read_at(self._descriptor, stop - offset, self._start + offset)

    def tail(self, count: int) -> bytes:
        return self.read(max(self.size - count, 0), count)

    def file(self, repair: Repair | None = None) -> BinaryIO:
        """A file object for a decoder, valid until the blob is closed. It has no name, so the
        decoder goes by the content and cannot follow it to other files."""
        return io.BufferedReader(_DecoderFile(self, repair or Repair(0, 0, b"")), 1 << 16)

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1
        if self.read_error:
            raise self.read_error


class _DecoderFile(io.RawIOBase):
    def __init__(self, blob: MediaBytes, repair: Repair) -> None:
        self._blob, self._repair, self._position = blob, repair, 0
        self._growth = len(repair.replacement) - (repair.stop - repair.start)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        # Decoders follow damaged offsets anywhere, and an exception here would only be printed.
        position = (0, self._position, self._blob.size + self._growth)[whence] + offset
        self._position = min(max(position, 0), 1 << 62)
        return self._position

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._read_some(len(buffer))
        except OSError as error:  # it cannot be raised through the decoder
            self._blob.read_error = error
            return 0
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _read_some(self, count: int) -> bytes:
        start, _, replacement = self._repair
        if self._position < start:
            return self._blob.read(self._position, min(count, start - self._position))
        inside = replacement[self._position - start :][:count]
        return inside or self._blob.read(self._position - self._growth, count)


def _seek_and_read(descriptor: int, count: int, offset: int) -> bytes:
    os.lseek(descriptor, offset, os.SEEK_SET)
    return os.read(descriptor, count)


_read_at = getattr(os, "pread", _seek_and_read)  # Windows has no pread


def refuse_stand_in(head: bytes) -> None:
    """Raise MediaFault if a file is one of the things that often stand in for media."""
    start = head[:200].lstrip().lower()
    if not head:
        raise MediaFault("is empty")
    if start.startswith(b"version https://git-lfs"):
        raise MediaFault(
            "is a Git LFS pointer: its content was never fetched", hint="Run 'git lfs pull'."
        )
    if start.startswith((b"<!doctype html", b"<html", b"<?xml", b"<head")):
        raise MediaFault("is a web page, probably from a failed download")

"""The keys and entries of the measurement cache, which go by path, size and modification time."""

import json
import os
from pathlib import Path

from ctcaudit.errors import InputError
from ctcaudit.media.stored import Measurement, MediaKind, StoredMedia
from ctcaudit.util.version import __version__

FILE_NAME = "media-v5.sqlite3"


def prepare_folder(folder: Path) -> None:
    """Create the folder that the user named for the cache."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot use {folder} as the cache: {error.strerror}", "Give --cache a folder."
        ) from error


def cache_key(kind: MediaKind, source: StoredMedia, decode: bool, working_folder: str) -> bytes:
    """Return the cache key of a measurement, or b"" for embedded media, which is not cached."""
    if isinstance(source, bytes):
        return b""
    path, *span = (source,) if isinstance(source, str) else source
    absolute = os.path.join(working_folder, path)
    return f"{kind} {decode:d} {span} {absolute}".encode(errors="surrogatepass")


def pack(status: os.stat_result, found: Measurement) -> bytes:
    """Serialize a measurement, with the file's size and modification time."""
    return json.dumps([_stamp(status), *found], separators=(",", ":")).encode()


def unpack(status: os.stat_result, entry: bytes) -> Measurement | None:
    """Return the measurement in a cache entry, or None if the file has changed since."""
    stamp, *fields, silent, not_finite = json.loads(entry.decode())
    if stamp != _stamp(status):
        return None
    return Measurement._make((*fields, tuple(map(tuple, silent)), tuple(map(tuple, not_finite))))


def _stamp(status: os.stat_result) -> str:
    # Another version may measure differently.
    return f"{status.st_size} {status.st_mtime_ns} {__version__}"

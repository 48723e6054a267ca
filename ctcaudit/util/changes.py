"""Detect an input file that changes during a run, which would make the result unreliable."""

import os
import stat
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from ctcaudit.errors import InputError

# Limits on the checksums, which cost one more reading of each file.
CHECKSUM_BYTES, CHECKSUM_FILES = 16 << 20, 100

_version = attrgetter("st_dev", "st_ino", "st_size", "st_mtime_ns")
_access = attrgetter("st_mode", "st_uid", "st_gid", "st_nlink")


class _State(NamedTuple):
    status: os.stat_result
    checksum: int | None


_watched: ContextVar[dict[str, _State] | None] = ContextVar("watched", default=None)


@contextmanager
def watching_inputs() -> Iterator[None]:
    """Enable `watch` within the block, and raise InputError at its end if a watched file changed.

    That error replaces any other exception from the block.
    """
    token = _watched.set({})
    try:
        yield
    except Exception:
        require_unchanged()  # a half-written file can cause any error
        raise
    else:
        require_unchanged()
    finally:
        _watched.reset(token)


def watch(paths: Iterable[str | os.PathLike[str]]) -> None:
    """Record the current state of files that are not yet watched. Call it before reading them."""
    if (watched := _watched.get()) is not None:
        for name in (os.fspath(path) for path in paths):
            with suppress(OSError, ValueError):  # the reader reports a file that it cannot open
                # A pipe needs no watching, since it is copied before it is read.
                if name not in watched and stat.S_ISREG((status := os.stat(name)).st_mode):
                    is_cheap = status.st_size <= CHECKSUM_BYTES and len(watched) < CHECKSUM_FILES
                    watched[name] = _State(status, _checksum(name) if is_cheap else None)


def require_unchanged() -> None:
    """Raise InputError if a watched file was written, replaced or removed."""
    for name, state in (_watched.get() or {}).items():
        if _has_changed(name, state):
            raise InputError(
                f"{name} changed while it was being read",
                "Run the command again when nothing writes to it, or run it on a copy.",
            )


def _has_changed(name: str, state: _State) -> bool:
    """Return whether a file's content may differ from what it was in `state`.

    A rewrite can keep the size and the modification time. The checksum shows that. Without one the
    change time does, unless new permissions, owners or links explain why it moved.
    """
    try:
        now, before = os.stat(name), state.status
        if _version(now) != _version(before):
            return True
        if state.checksum is not None:
            return _checksum(name) != state.checksum
    except OSError:
        return True
    return now.st_ctime_ns != before.st_ctime_ns and _access(now) == _access(before)


def _checksum(name: str) -> int:
    return zlib.crc32(Path(name).read_bytes())

"""Detect an input file that changes during a run, which would make the result unreliable."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ctcaudit.errors import InputError

# Not the change time, which also moves when only permissions, tags or links change.
_State = tuple[int, int, int, int]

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
            if name not in watched and (state := _state(name)):
                watched[name] = state


def require_unchanged() -> None:
    """Raise InputError if a watched file was written, replaced or removed."""
    for name, state in (_watched.get() or {}).items():
        if _state(name) != state:
            raise InputError(
                f"{name} changed while it was being read",
                "Run the command again when nothing writes to it, or run it on a copy.",
            )


def _state(name: str) -> _State | None:
    """Return a regular file's identity, size and modification time, or None for anything else.

    A pipe needs no watching, since it is copied before it is read.
    """
    try:
        status = os.stat(name)
    except (OSError, ValueError):
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns

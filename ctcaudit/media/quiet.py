"""Hide what decoders print about a damaged file. It names no file, and a finding reports it."""

import ctypes
import os
import platform
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

_lock = threading.Lock()
_users = 0
_undo = ExitStack()


@contextmanager
def quiet_decoders() -> Iterator[None]:
    """Hide Pillow's warnings and the C libraries' standard error, while any thread is within."""
    global _users
    with _lock:
        if not _users:
            _undo.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", module=r"PIL\.")
            if streams := _c_streams():
                stderr, null = streams
                _undo.callback(setattr, stderr, "value", stderr.value)
                stderr.value = null
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _undo.close()


@cache
def _c_streams() -> tuple[ctypes.c_void_p, int] | None:
    """Return C's `stderr` variable and a stream that discards, where that variable can be set.

    mpg123 has no switch that libsndfile exposes. Python does not write through this variable, so
    progress bars and errors still show, which they would not if descriptor 2 were redirected.
    """
    if sys.platform != "darwin" and platform.libc_ver()[0] != "glibc":
        return None
    libc = ctypes.CDLL(None)
    libc.fopen.restype = ctypes.c_void_p
    name = "__stderrp" if sys.platform == "darwin" else "stderr"
    null = libc.fopen(os.fsencode(os.devnull), b"w")
    return (ctypes.c_void_p.in_dll(libc, name), null) if null else None

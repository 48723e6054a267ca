"""Compile the CPU kernels with numba, and cache them on disk."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import llvmlite.binding
import numba

from ctcaudit.errors import DeviceError

# No fast-math: the kernels rely on NaN propagation and on error terms that it would cancel.
_OPTIONS = {"nogil": True, "error_model": "numpy"}

# The decorator for functions that only kernels call.
helper = numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)

FLOATS_1D = numba.float64[::1]
IDS = numba.types.Array(numba.int32, 1, "C", readonly=True)
COUNTS = numba.types.Array(numba.int64, 1, "C", readonly=True)
WEIGHTS = numba.types.Array(numba.float64, 1, "C", readonly=True)


def scores_type(dtype: Any, axes: int) -> Any:
    """Return one numba type for read-only, writable and strided scores, to compile only once."""
    return numba.types.Array(dtype, axes, "A", readonly=True)


def cpu_features() -> list[str]:
    """Return the LLVM features that numba compiles for, such as `+avx2`."""
    features = numba.config.CPU_FEATURES
    if features is None:
        features = llvmlite.binding.get_host_cpu_features().flatten()
    return str(features).split(",")


def compile_kernel(function: Any, signature: tuple[Any, ...], notice: Callable[[str], None]) -> Any:
    """Return `function` compiled for `signature`. Call `notice` first if it is not in the cache."""
    if numba.config.DISABLE_JIT:
        raise DeviceError(
            "NUMBA_DISABLE_JIT is set, but the CPU kernels run only when compiled",
            "Unset NUMBA_DISABLE_JIT.",
        )
    renamed = FunctionType(function.__code__, function.__globals__, function.__name__)
    renamed.__qualname__ = f"{function.__name__}_{_cache_key(signature):08x}"
    uncached = numba.njit(**_OPTIONS)(renamed)
    try:
        kernel, remark = numba.njit(cache=True, **_OPTIONS)(renamed), "this happens once"
    except RuntimeError:  # no folder is writable
        kernel, remark = uncached, "set NUMBA_CACHE_DIR to a writable folder to keep it"

    class Announcer(numba.core.event.Listener):
        def on_start(self, event: Any) -> None:
            if event.data["dispatcher"] is kernel:
                notice(f"compiling the {function.__name__.replace('_', ' ')} kernel; {remark}")

        def on_end(self, event: Any) -> None:
            pass

    with numba.core.event.install_listener("numba:compile", Announcer()):
        try:
            kernel.compile(signature)
        except Exception:  # a damaged cache file can raise anything; a real error is raised again
            if not kernel.overloads:  # otherwise it compiled, and only saving it failed
                with suppress(OSError):
                    kernel.recompile()  # empties the cache's index, for the next process
                kernel, remark = uncached, "its cache could not be read"
                kernel.compile(signature)
    kernel.disable_compile()
    return kernel


def _cache_key(signature: tuple[Any, ...]) -> int:
    """Return a checksum that gives each build of a kernel its own cache files.

    numba overlooks edits to helpers in other files. It also numbers one function's files without a
    lock, so on a shared disk a process could load code that was built for another processor.
    """
    processor = numba.config.CPU_NAME or llvmlite.binding.get_host_cpu_name()
    return zlib.crc32(f"{signature} {processor} {cpu_features()}".encode(), _source_checksum())


@cache
def _source_checksum() -> int:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return zlib.crc32(b"".join(path.read_bytes() for path in sources))

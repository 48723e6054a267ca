"""How the CPU kernels are compiled and cached."""

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba

# No fast-math: the kernels rely on NaN spreading and on error terms that it would cancel.
_OPTIONS = {"nogil": True, "error_model": "numpy"}

helper = numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)

FLOATS_1D = numba.float64[::1]
IDS = numba.types.Array(numba.int32, 1, "C", readonly=True)
COUNTS = numba.types.Array(numba.int64, 1, "C", readonly=True)
WEIGHTS = numba.types.Array(numba.float64, 1, "C", readonly=True)


def scores_type(dtype: Any, axes: int) -> Any:
    """One type for read-only, writable and strided scores, so that each kernel compiles once."""
    return numba.types.Array(dtype, axes, "A", readonly=True)


def compile_kernel(function: Any, signature: tuple[Any, ...], notice: Callable[[str], None]) -> Any:
    """Load `function` from numba's disk cache, or say so and compile it."""
    # numba's cache overlooks edits to helpers in other files, so the name carries their checksum.
    renamed = FunctionType(function.__code__, function.__globals__, function.__name__)
    renamed.__qualname__ = f"{function.__name__}_{_source_checksum():08x}"
    try:
        kernel = numba.njit(cache=True, **_OPTIONS)(renamed)
        kept = "this happens once"
    except RuntimeError:  # no folder is writable
        kernel = numba.njit(**_OPTIONS)(renamed)
        kept = "set NUMBA_CACHE_DIR to a writable folder to keep it"

    class Announcer(numba.core.event.Listener):
        def on_start(self, event: Any) -> None:
            if event.data["dispatcher"] is kernel:
                notice(f"compiling the {function.__name__.replace('_', ' ')} kernel; {kept}")

        def on_end(self, event: Any) -> None:
            pass

    with numba.core.event.install_listener("numba:compile", Announcer()):
        try:
            kernel.compile(signature)
        except OSError:  # compiled, but the disk is too full to cache it
            if not kernel.overloads:
                raise
    kernel.disable_compile()
    return kernel


@cache
def _source_checksum() -> int:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return zlib.crc32(b"".join(path.read_bytes() for path in sources))

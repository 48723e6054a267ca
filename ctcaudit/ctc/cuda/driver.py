"""Questions for NVIDIA's driver that CuPy cannot answer, or that must work without CuPy."""

import ctypes
import sys
from functools import cache


@cache
def _library() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None


def driver_version() -> tuple[int, ...]:
    """Return the newest CUDA version that the driver supports, such as (12, 4), or () if none."""
    library, version = _library(), ctypes.c_int()
    if not library or library.cuDriverGetVersion(ctypes.byref(version)) != 0 or not version.value:
        return ()
    return version.value // 1000, version.value % 1000 // 10


def has_context(index: int) -> bool:
    """Return whether this process has an active primary context on GPU `index`."""
    library, device, flags, active = _library(), ctypes.c_int(), ctypes.c_uint(), ctypes.c_int()
    if library and library.cuDeviceGet(ctypes.byref(device), index) == 0:
        library.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(active))
    return bool(active.value)

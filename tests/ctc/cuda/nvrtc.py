"""NVIDIA's compiler through ctypes, which needs neither a driver nor CuPy."""

import ctypes
import functools
import importlib.util
from pathlib import Path

import pytest

# What CuPy adds to a RawModule's options, apart from include paths and the target.
CUPY_OPTIONS = ("-ftz=true", "--device-as-default-execution-space")


@functools.cache
def library():
    package = importlib.util.find_spec("nvidia")
    folders = package.submodule_search_locations if package else []
    found = [path for folder in folders for path in Path(folder).glob("*/lib/libnvrtc.so.1[23]")]
    if not found:
        pytest.skip("the nvidia-cuda-nvrtc wheel is not installed")
    newest = max(found, key=lambda path: path.name)
    # The build of 13.0 that torch installs does not look beside itself for its builtins.
    for builtins in newest.parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(str(builtins))
    return ctypes.CDLL(str(newest))


def compile_for(target, source, options):
    """The cubin, which is empty after an error, and the log with ptxas's report."""
    nvrtc, program = library(), ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None)
    words = [*options, *CUPY_OPTIONS, f"-arch={target}", "--ptxas-options=-v"]
    encoded = (ctypes.c_char_p * len(words))(*(word.encode() for word in words))
    failed = nvrtc.nvrtcCompileProgram(program, len(words), encoded)

    def fetch(part):
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{part}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{part}")(program, buffer)
        return buffer

    cubin, log = b"" if failed else fetch("CUBIN").raw, fetch("ProgramLog").value.decode()
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return cubin, log

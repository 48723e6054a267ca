"""Opens a GPU, or raises an error that names what is missing: CuPy, a driver, a GPU or NVRTC."""

import ctypes
import importlib
import sys
from typing import Any

import numpy as np

from ctcaudit.ctc.batch import Batch
from ctcaudit.ctc.cuda.backend import CudaBackend
from ctcaudit.ctc.cuda.gpu import CompileError, Gpu
from ctcaudit.errors import DeviceError, install_command

# The budget follows the GPU's size, not its free memory, so that every run splits the work alike.
BUDGET_SHARE = 16
LARGEST_BUDGET = 2 << 30

INSUFFICIENT_DRIVER = 35  # cudaErrorInsufficientDriver
NO_DEVICE = 100  # cudaErrorNoDevice
OLDEST_GPU_OF_CUDA_13 = (7, 5)
INSTALL_A_DRIVER = "Install NVIDIA's driver, 525 or later (in Docker, pass --gpus all)"


def open_cuda(index: int = 0) -> CudaBackend:
    """Return the back end for GPU `index`, after checking that a kernel compiles and runs on it."""
    driver = driver_version()
    cupy = _import_cupy(driver)
    _require_gpu(cupy, driver, index)
    gpu = Gpu(cupy, index)
    with gpu.selected():
        properties = cupy.cuda.runtime.getDeviceProperties(index)
        toolkit = cupy.cuda.runtime.runtimeGetVersion() // 1000
    model = properties["name"].decode(errors="replace")
    capability = properties["major"], properties["minor"]
    if toolkit >= 13 and capability < OLDEST_GPU_OF_CUDA_13:
        raise DeviceError(
            f"CUDA {toolkit} cannot compile for {model} (compute capability {_dotted(capability)})",
            _switch_to_cuda_12(),
        )
    identity = (
        f"{model}, compute capability {_dotted(capability)}, driver for CUDA {_dotted(driver)}, "
        f"CuPy {cupy.__version__}, NVRTC {_dotted(_nvrtc_version(cupy, toolkit))}"
    )
    budget = min(properties["totalGlobalMem"] // BUDGET_SHARE, LARGEST_BUDGET)
    backend = CudaBackend(gpu, identity, budget)
    _try_a_kernel(backend, toolkit)
    return backend


def driver_version() -> tuple[int, ...]:
    """Return the newest CUDA version that the driver supports, such as (12, 4), or () if none."""
    version = ctypes.c_int()
    try:
        library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return ()
    if library.cuDriverGetVersion(ctypes.byref(version)) != 0 or not version.value:
        return ()
    return version.value // 1000, version.value % 1000 // 10


def _import_cupy(driver: tuple[int, ...]) -> Any:
    try:
        return importlib.import_module("cupy")
    except Exception as error:  # a broken install fails in many ways
        install = _install_for(driver[0] if driver else 13)
        if not (isinstance(error, ModuleNotFoundError) and error.name == "cupy"):
            raise DeviceError(
                f"CuPy is installed but cannot be imported: {' '.join(str(error).split())}",
                f"Uninstall every cupy package, then run {install}.",
            ) from error
        if driver >= (12,):
            raise DeviceError("CuPy is not installed", f"Run {install}.") from error
        raise DeviceError(
            f"CuPy is not installed, and {_driver_problem(driver)}",
            f"{INSTALL_A_DRIVER}, then run {_install_for(13)}; for a driver before 580, the extra "
            "is cuda12. Or use --device cpu.",
        ) from error


def _require_gpu(cupy: Any, driver: tuple[int, ...], index: int) -> None:
    if driver < (12,):
        raise DeviceError(_driver_problem(driver), f"{INSTALL_A_DRIVER}, or use --device cpu.")
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        if error.status == INSUFFICIENT_DRIVER:
            raise DeviceError(
                f"the NVIDIA driver runs CUDA {_dotted(driver)}, which is too old for this CuPy",
                _switch_to_cuda_12(),
            ) from error
        if error.status != NO_DEVICE:
            raise DeviceError(
                f"the NVIDIA driver does not work: {error}",
                "Check that nvidia-smi runs (a new driver needs a restart), or use --device cpu.",
            ) from error
        count = 0
    if count == 0:
        raise DeviceError(
            "the NVIDIA driver sees no GPU",
            "Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu.",
        )
    if not 0 <= index < count:
        choices = "cuda:0" if count == 1 else f"cuda:0 to cuda:{count - 1}"
        raise DeviceError(f"there is no GPU cuda:{index}", f"Choose {choices}.")


def _nvrtc_version(cupy: Any, toolkit: int) -> tuple[int, ...]:
    try:
        return tuple(cupy.cuda.nvrtc.getVersion())
    except (ImportError, OSError, RuntimeError) as error:
        raise DeviceError(
            "CuPy cannot load NVRTC, the compiler for its kernels", f"Run {_install_for(toolkit)}."
        ) from error


def _try_a_kernel(backend: CudaBackend, toolkit: int) -> None:
    """Compute a tiny loss, since CuPy reports missing headers or an unsupported GPU only then."""
    scores = np.zeros((1, 1, 2), np.float32)
    try:
        backend.compute(Batch(scores, np.array([1]), np.array([1], np.int32), np.array([0, 1])))
    except CompileError as error:
        raise DeviceError(
            error.message, f"Run {_install_for(toolkit)}, or use --device cpu."
        ) from error


def _driver_problem(driver: tuple[int, ...]) -> str:
    if driver:
        return f"the NVIDIA driver runs CUDA {_dotted(driver)}, but 12 or later is needed"
    return "no NVIDIA driver was found"


def _install_for(cuda_major: int) -> str:
    return install_command("cuda13" if cuda_major >= 13 else "cuda12")


def _switch_to_cuda_12() -> str:
    return f"Run pip uninstall cupy-cuda13x, then {_install_for(12)}."


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))

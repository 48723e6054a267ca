"""Opens a GPU, or raises an error that names what is missing: CuPy, a driver, a GPU or NVRTC."""

import ctypes
import importlib
import re
from contextlib import suppress
from importlib import metadata
from typing import Any

from ctcaudit.ctc.cuda.backend import CudaBackend
from ctcaudit.ctc.cuda.driver import driver_version
from ctcaudit.ctc.cuda.gpu import Gpu, install_for
from ctcaudit.errors import DeviceError

# The budget follows the GPU's size, not its free memory, so that every run splits the work alike.
BUDGET_SHARE = 16
LARGEST_BUDGET = 2 << 30

INSUFFICIENT_DRIVER = 35  # cudaErrorInsufficientDriver
NO_DEVICE = 100  # cudaErrorNoDevice
OLDEST_GPU_OF_CUDA_13 = (7, 5)
INSTALL_A_DRIVER = "Install NVIDIA's driver, 525 or later (in Docker, pass --gpus all)"
DROP_NVRTC_13 = (
    "Another package, usually torch, loaded NVRTC 13 first. Install a build of torch for CUDA 12, "
    f"run pip uninstall nvidia-cuda-nvrtc, and then {install_for(12)}."
)


def open_cuda(index: int = 0) -> CudaBackend:
    """Return the back end for GPU `index`. Nothing is compiled until a kernel is launched."""
    driver = driver_version()
    cupy = _import_cupy(driver)
    count = _count_gpus(cupy, driver)
    if not 0 <= index < count:
        choices = "cuda:0" if count == 1 else f"cuda:0 to cuda:{count - 1}"
        raise DeviceError(f"there is no GPU cuda:{index}", f"Choose {choices}.")
    gpu = Gpu(cupy, index)
    with gpu.selected():
        properties = cupy.cuda.runtime.getDeviceProperties(index)
        toolkit = cupy.cuda.runtime.runtimeGetVersion() // 1000
    model = properties["name"].decode(errors="replace")
    capability = properties["major"], properties["minor"]
    nvrtc = _nvrtc_version(cupy, toolkit)
    use_cuda_12 = _switch_to_cuda_12() if toolkit >= 13 else DROP_NVRTC_13
    if max(toolkit, nvrtc[0]) >= 13 and capability < OLDEST_GPU_OF_CUDA_13:
        raise DeviceError(
            f"CUDA 13 cannot compile for {model} (compute capability {_dotted(capability)})",
            use_cuda_12,
        )
    if nvrtc[0] > driver[0]:
        raise DeviceError(
            f"the NVIDIA driver runs CUDA {_dotted(driver)}, but CuPy has loaded the compiler "
            f"NVRTC {_dotted(nvrtc)}",
            use_cuda_12,
        )
    identity = (
        f"{model}, compute capability {_dotted(capability)}, driver for CUDA {_dotted(driver)}, "
        f"CuPy {cupy.__version__}, NVRTC {_dotted(nvrtc)}"
    )
    budget = min(properties["totalGlobalMem"] // BUDGET_SHARE, LARGEST_BUDGET)
    return CudaBackend(gpu, identity, budget)


def count_gpus() -> int:
    """Return how many GPUs CuPy sees, or raise a DeviceError that says why there is none."""
    driver = driver_version()
    return _count_gpus(_import_cupy(driver), driver)


def _preload_nvrtc_12() -> None:
    """Make CuPy for CUDA 12 use NVRTC 12, although it prefers the NVRTC 13 that torch installs."""
    with suppress(metadata.PackageNotFoundError, OSError):
        metadata.distribution("cupy-cuda12x")
        for file in metadata.files("nvidia-cuda-nvrtc-cu12") or ():
            if file.name in ("libnvrtc.so.12", "nvrtc64_120_0.dll"):
                ctypes.CDLL(str(file.locate()))


def _torchs_cuda() -> int | None:
    """Return the major version of the installed torch's CUDA, which CuPy's should match."""
    with suppress(metadata.PackageNotFoundError):
        described = " ".join([metadata.version("torch"), *(metadata.requires("torch") or ())])
        if match := re.search(r"[+-]cu(1[23])", described):
            return int(match[1])
    return None


def _import_cupy(driver: tuple[int, ...]) -> Any:
    _preload_nvrtc_12()
    try:
        return importlib.import_module("cupy")
    except Exception as error:  # a broken install fails in many ways
        install = install_for(_torchs_cuda() or (driver[0] if driver else 13))
        if not (isinstance(error, ModuleNotFoundError) and error.name == "cupy"):
            raise DeviceError(
                f"CuPy is installed but cannot be imported: {' '.join(str(error).split())}",
                f"Uninstall every cupy package, then run {install}.",
            ) from error
        if driver >= (12,):
            raise DeviceError("CuPy is not installed", f"Run {install}.") from error
        raise DeviceError(
            f"CuPy is not installed, and {_driver_problem(driver)}",
            f"{INSTALL_A_DRIVER}, then run {install_for(13)}; for a driver before 580, the extra "
            "is cuda12. Or use --device cpu.",
        ) from error


def _count_gpus(cupy: Any, driver: tuple[int, ...]) -> int:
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
    return count


def _nvrtc_version(cupy: Any, toolkit: int) -> tuple[int, ...]:
    try:
        return tuple(cupy.cuda.nvrtc.getVersion())
    except (ImportError, OSError, RuntimeError) as error:
        raise DeviceError(
            "CuPy cannot load NVRTC, the compiler for its kernels", f"Run {install_for(toolkit)}."
        ) from error


def _driver_problem(driver: tuple[int, ...]) -> str:
    if driver:
        return f"the NVIDIA driver runs CUDA {_dotted(driver)}, but 12 or later is needed"
    return "no NVIDIA driver was found"


def _switch_to_cuda_12() -> str:
    return f"Run pip uninstall cupy-cuda13x, then {install_for(12)}."


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))

"""Chooses where a loss is computed."""

import hashlib
import logging
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ctcaudit.ctc.batch import AligningBackend, Backend, Batch, Gradient, Result
from ctcaudit.errors import DeviceError, InputError
from ctcaudit.util.outputs import cache_folder
from ctcaudit.util.version import __version__
from ctcaudit.util.wording import quoted

if TYPE_CHECKING:
    from ctcaudit.ctc.cuda import CudaBackend

# Frames times (labels + 1), summed over the batch. The CPU does this many in about a second,
# which is also about what starting CUDA takes.
GPU_LATTICE_CELLS = 10**9

Notice = Callable[[str], None]

log_notice = logging.getLogger("ctcaudit").warning


def parse_device(device: str) -> int | None:
    """Return the GPU index in `cuda` or `cuda:N`, or None for `auto` and `cpu`."""
    if device in ("auto", "cpu"):
        return None
    if not (match := re.fullmatch(r"cuda(?::([0-9]{1,4}))?", device)):
        raise InputError(f"{quoted(device)} is not a device", "Give auto, cpu, cuda or cuda:N.")
    return int(match[1] or 0)


def choose_backend(device: str, threads: int | None, lattice_cells: int, notice: Notice) -> Backend:
    """Return the back end for scores in host memory.

    `auto` uses a GPU only for large inputs. A GPU that is named never falls back to the CPU.
    """
    if (index := parse_device(device)) is not None:
        return open_gpu(index)
    if device == "auto" and lattice_cells >= GPU_LATTICE_CELLS:
        with suppress(DeviceError):  # having no GPU is normal
            if gpu := verified_gpu(0, notice):
                return gpu
    return cpu_backend(threads, notice)


def compute(batch: Batch, gradient: Gradient | None, device: str, threads: int | None) -> Result:
    """Compute a batch's losses on `device`. The gradient is returned where the scores are."""
    if isinstance(batch.scores, np.ndarray):
        size = batch.lattice_cells if device == "auto" else 0
        return choose_backend(device, threads, size, log_notice).compute(batch, gradient)

    index = batch.scores.device.id
    if device not in ("auto", "cpu", "cuda", f"cuda:{index}"):
        parse_device(device)
        raise InputError(f"the scores are on cuda:{index}, not {device}", "Leave out `device`.")
    with batch.scores.device:
        if device.startswith("cuda"):
            return open_gpu(index).compute(batch, gradient)
        if device == "auto" and (gpu := verified_gpu(index, log_notice)):
            return gpu.compute(batch, gradient)
        import cupy

        moved = replace(batch, scores=batch.scores.get())
        losses, cells = cpu_backend(threads, log_notice).compute(moved, gradient)
        return Result(losses, None if cells is None else cupy.asarray(cells))


@lru_cache(maxsize=4)
def cpu_backend(threads: int | None, notice: Notice) -> AligningBackend:
    """Return the CPU back end. It is imported here because importing numba is slow."""
    from ctcaudit.ctc.cpu.backend import CpuBackend

    return CpuBackend(threads, notice)


@cache
def open_gpu(index: int) -> "CudaBackend":
    """Return this process's back end for GPU `index`, or raise DeviceError if it does not work."""
    from ctcaudit.ctc import cuda

    return cuda.open_cuda(index)


def verified_gpu(index: int, notice: Notice) -> "CudaBackend | None":
    """Return the back end for GPU `index` if it passes the self-test, and None otherwise.

    A pass is cached on disk until the GPU, a library version or the kernels change.
    """
    gpu = open_gpu(index)
    if gpu not in _self_test_failures:
        _self_test_failures[gpu] = _test_once(gpu, notice)
        if _self_test_failures[gpu]:
            notice(
                f"{gpu.name} failed its self-test ({_self_test_failures[gpu]}), so the CPU is used"
            )
    return None if _self_test_failures[gpu] else gpu


_self_test_failures: dict[Backend, str | None] = {}


def run_self_test(gpu: "CudaBackend") -> str | None:
    """Run the self-test and update its cached result. Return what failed, or None if it passed."""
    from ctcaudit.ctc.selftest import self_test

    mismatch: str | None
    try:
        mismatch = self_test(gpu)
        gpu.release_memory()  # a trainer could not use what CuPy keeps
    except Exception as error:  # whatever a broken GPU or driver raises, it is not to be trusted
        mismatch = f"{type(error).__name__}: {error}"
    with suppress(OSError):  # with nowhere to remember it, the test runs again
        marker = _pass_marker(gpu)
        if mismatch:
            marker.unlink(missing_ok=True)
        else:
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()
    return mismatch


def _test_once(gpu: "CudaBackend", notice: Notice) -> str | None:
    with suppress(OSError):
        if _pass_marker(gpu).exists():
            return None
    notice(f"testing {gpu.name} against the reference; this happens once")
    return run_self_test(gpu)


def _pass_marker(gpu: "CudaBackend") -> Path:
    from ctcaudit.ctc.cuda.programs import source_digest

    tested = f"{__version__} {source_digest()} {gpu.identity}"
    digest = hashlib.sha256(tested.encode()).hexdigest()[:16]
    return cache_folder() / f"self-test-passed-{digest}"

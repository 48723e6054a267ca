"""Chooses where a loss is computed."""

import logging
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import TYPE_CHECKING

import numpy as np

from ctcaudit.ctc.batch import AligningBackend, Backend, Batch, Gradient, Result
from ctcaudit.errors import DeviceError, InputError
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
            return verified_gpu(0, notice, threads)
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
    if device.startswith("cuda"):
        return open_gpu(index).compute(batch, gradient)
    backend = VerifiedGpu(open_gpu(index), log_notice, threads, is_usable=device == "auto")
    return backend.compute(batch, gradient)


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


def verified_gpu(index: int, notice: Notice, threads: int | None = None) -> Backend:
    """Return a back end that uses GPU `index` for as long as its kernels pass their self-test."""
    return VerifiedGpu(open_gpu(index), notice, threads)


@dataclass
class VerifiedGpu:
    """Tests the kernels that a batch needs before it uses them, and falls back to the CPU."""

    gpu: "CudaBackend"
    notice: Notice
    threads: int | None
    is_usable: bool = True

    @property
    def name(self) -> str:
        """The device that computed the last batch."""
        return self.gpu.name if self.is_usable else "cpu"

    def compute(self, batch: Batch, gradient: Gradient | None = None) -> Result:
        """Return the losses and, if requested, the gradient, which is where the scores are."""
        self.is_usable = self.is_usable and not self.gpu.is_faulty and self._test(batch, gradient)
        if self.is_usable:
            return self.gpu.compute(batch, gradient)
        cpu, gpu = cpu_backend(self.threads, self.notice), self.gpu.gpu
        if isinstance(batch.scores, np.ndarray):
            return cpu.compute(batch, gradient)
        with gpu.selected():
            losses, cells = cpu.compute(replace(batch, scores=batch.scores.get()), gradient)
            return Result(losses, None if cells is None else gpu.upload(cells))

    def _test(self, batch: Batch, gradient: Gradient | None) -> bool:
        from ctcaudit.ctc.cuda.gpu import CompileError
        from ctcaudit.ctc.selftest import passes_self_test

        step, score_type = "gradient" if gradient else "losses", np.dtype(batch.scores.dtype.char)
        sizes = batch.scores.shape[2], int(batch.label_lengths.max(initial=0))
        try:
            return passes_self_test(
                self.gpu, self.notice, step, score_type, *sizes, batch.kind == "probs"
            )
        except DeviceError as error:
            self.gpu.is_faulty = isinstance(error, CompileError)  # unlike a full GPU, this lasts
            self.notice(f"{error.message}, so the CPU is used")
            return False

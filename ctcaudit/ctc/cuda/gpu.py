"""Access to one GPU through CuPy: memory, compiled kernels and error messages."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ctcaudit.ctc.batch import Array
from ctcaudit.ctc.cuda.driver import has_context
from ctcaudit.ctc.cuda.programs import Program
from ctcaudit.errors import DeviceError, install_command

MEMORY_ALLOCATION = 2  # cudaErrorMemoryAllocation, and the driver's CUDA_ERROR_OUT_OF_MEMORY

# CuPy's pool keeps a block of every size that it was ever asked for. Between these two, sizes go up
# to a power of two, and above them to a multiple of the second.
LEAST_ROUNDED, LARGEST_STEP = 1 << 20, 256 << 20

# Takes sizes in bytes, and returns an object that keeps the memory alive and an address per size.
# The blocks may be adjacent, so list those that need the widest alignment first.
Allocator = Callable[[Sequence[int]], tuple[object, Iterable[int]]]


class PinnedBuffer:
    """Page-locked host memory, with an event that marks its last copy to or from the GPU.

    Unlike a copy of pageable memory, a copy of this never blocks the host.
    """

    def __init__(self, cuda: Any, words: int, free_list: deque["PinnedBuffer"]) -> None:
        memory = cuda.alloc_pinned_memory(8 * words)
        self.address: int = memory.ptr
        self.words = np.frombuffer(memory, np.int64, words)
        self.floats = self.words.view(np.float64)
        self.event = cuda.Event(disable_timing=True)
        self.is_queued = False  # whether a copy was queued, and has not been seen to finish
        self._free_list = free_list

    def is_idle(self) -> bool:
        """Return whether the last copy has finished, without waiting."""
        self.is_queued = self.is_queued and not self.event.done
        return not self.is_queued

    def release(self) -> None:
        """Allow the buffer to be reused once its last copy has finished."""
        self._free_list.append(self)


class CompileError(DeviceError):
    """A kernel did not compile. For the first kernel, this means an incomplete installation."""


class GpuMemoryError(DeviceError):
    """The GPU has too little free memory."""


def install_for(cuda_major: int) -> str:
    """Return the command that installs CuPy and NVRTC for a major version of CUDA."""
    return install_command("cuda13" if cuda_major >= 13 else "cuda12")


class Kernels(dict[Program, Any]):
    """Maps a program to the driver's handle of its kernel, compiling it on first use."""

    def __init__(self, cupy: Any, gpu_name: str) -> None:
        self._cupy, self._gpu_name = cupy, gpu_name
        self._owners: list[Any] = []  # a kernel is unloaded when CuPy's object goes

    def __missing__(self, program: Program) -> Any:
        cuda = self._cupy.cuda
        module = self._cupy.RawModule(code=program.source, options=program.options)
        try:
            function = module.get_function(program.name).kernel
        except (cuda.runtime.CUDARuntimeError, cuda.driver.CUDADriverError):
            raise
        except (cuda.compiler.CompileException, RuntimeError, OSError) as error:
            install = install_for(cuda.runtime.runtimeGetVersion() // 1000)
            raise CompileError(
                f"CuPy cannot compile the kernel {program.name} for {self._gpu_name}: {error}",
                f"Run {install}, or use --device cpu.",
            ) from error
        self._owners += module, function
        self[program] = function.ptr
        return function.ptr


class Gpu:
    """One GPU. Its arrays are made and copied on CuPy's current stream."""

    def __init__(self, cupy: Any, index: int) -> None:
        self.name, self.index = f"cuda:{index}", index
        self.kernels = Kernels(cupy, self.name)
        self.runtime, self.launch_kernel = cupy.cuda.runtime, cupy.cuda.driver.launchKernel
        self._cupy = cupy
        self._free_buffers: deque[PinnedBuffer] = deque()

    @contextmanager
    def selected(self) -> Iterator[None]:
        """Make this the current GPU, and turn CuPy's errors into DeviceError.

        The methods that allocate or copy must be called inside this context.
        """
        previous = self.select()
        try:
            yield
        except Exception as error:
            self.translate_error(error)
            raise
        finally:
            self.restore(previous)

    def select(self) -> int:
        """Make this the current GPU, and return the index of the one that was."""
        try:
            previous = self.runtime.getDevice()
            # Even for the same GPU: a new thread, such as autograd's, has no context until then.
            self.runtime.setDevice(self.index)
        except Exception as error:
            self.translate_error(error)
            raise
        return previous

    def restore(self, previous: int) -> None:
        """Make GPU `previous` current again, unless this process has never used it.

        Since CUDA 12, selecting a GPU creates a context there. That takes memory, and fails if the
        GPU is full or reserved. CuPy's own `Device` context manager does it regardless.
        """
        if previous != self.index and has_context(previous):
            self.runtime.setDevice(previous)

    def translate_error(self, error: BaseException) -> None:
        """If `error` is one of CuPy's, raise a DeviceError that says what to do."""
        cuda = self._cupy.cuda
        from_cuda = isinstance(error, (cuda.runtime.CUDARuntimeError, cuda.driver.CUDADriverError))
        is_full = from_cuda and getattr(error, "status", None) == MEMORY_ALLOCATION
        if is_full or isinstance(error, cuda.memory.OutOfMemoryError):
            raise GpuMemoryError(
                f"{self.name} has too little free memory: {error}",
                "Free some of the GPU's memory, pass fewer samples at once, or use --device cpu.",
            ) from error
        if from_cuda:
            raise DeviceError(f"{self.name} failed: {error}", "Use --device cpu.") from error

    def current_stream(self) -> int:
        """Return the handle of CuPy's current stream."""
        return self._cupy.cuda.get_current_stream().ptr

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        """Return an uninitialised, C-ordered CuPy array."""
        memory = self._cupy.cuda.alloc(rounded_size(math.prod(shape) * dtype.itemsize))
        return self._cupy.ndarray(shape, dtype, memory)

    def allocate(self, sizes: Sequence[int]) -> tuple[object, list[int]]:
        """Allocate from CuPy's pool, one block per size so that sanitizers can see an overrun."""
        blocks = [self._cupy.cuda.alloc(rounded_size(size)) for size in sizes]
        return blocks, [block.ptr for block in blocks]

    def free_unused(self) -> None:
        """Return the unused blocks of CuPy's pool to the driver."""
        self._cupy.get_default_memory_pool().free_all_blocks()

    def upload(self, array: np.ndarray) -> Array:
        """Copy `array` to a C-ordered CuPy array. The caller may drop `array` at once."""
        native = np.ascontiguousarray(array, array.dtype.newbyteorder("="))
        uploaded = self.empty(native.shape, native.dtype)
        if native.size:
            uploaded.set(native)
        return uploaded

    def pinned_buffer(self, words: int) -> PinnedBuffer:
        """Return a buffer of at least `words` 8-byte words that no queued copy uses."""
        try:
            oldest = self._free_buffers.popleft()
        except IndexError:  # none has been released
            pass
        else:
            if oldest.is_queued and not oldest.is_idle():
                self._free_buffers.appendleft(oldest)
            elif len(oldest.words) >= words:
                return oldest
        with self.selected():  # an event belongs to the GPU on which it was made
            return PinnedBuffer(self._cupy.cuda, 1 << words.bit_length(), self._free_buffers)


def rounded_size(size: int) -> int:
    """Round a number of bytes up to one of the few sizes that we request from CuPy's pool.

    >>> [rounded_size(mebibytes << 20) >> 20 for mebibytes in (1, 3, 200, 600)]
    [1, 4, 256, 768]
    """
    if size <= LEAST_ROUNDED:
        return size
    step = min(1 << (size - 1).bit_length(), LARGEST_STEP)
    return -(-size // step) * step

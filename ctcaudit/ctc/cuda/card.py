"""Every use of CuPy in a computation. The rest of the package sees arrays and addresses."""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ctcaudit.ctc.batch import Array
from ctcaudit.ctc.cuda.programs import JOB, Job, Program
from ctcaudit.errors import DeviceError

USE_THE_CPU = "Use --device cpu."

# CuPy's pool keeps a block of every size that it was ever asked for. Between these two, sizes go up
# to a power of two, and above them to a multiple of the second.
LEAST_ROUNDED, LARGEST_STEP = 1 << 20, 256 << 20

# CuPy takes several times as long over a structured argument as over plain bytes.
_JOB_BYTES = np.dtype((np.void, JOB.itemsize))

# Takes sizes in bytes. Gives what keeps that memory alive, and an address for each size.
Allocator = Callable[[Sequence[int]], tuple[object, list[int]]]


class DeviceView(NamedTuple):
    """An array on a card, whichever library owns it. The strides are in bytes."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype


class Transfer(NamedTuple):
    """A queued copy between the card and `array`, which is in pinned host memory."""

    array: np.ndarray
    event: Any

    @property
    def done(self) -> bool:
        """Whether the card has made the copy. Asking does not wait."""
        return self.event.done

    def wait(self) -> np.ndarray:
        """The array, once the card has made the copy."""
        if not self.event.done:
            self.event.synchronize()
        return self.array


class CompileError(DeviceError):
    """On first use, this means that the install is incomplete."""


class Card:
    """One GPU. All work goes to CuPy's current stream. Only `download` and `upload` may wait."""

    def __init__(self, cupy: Any, index: int) -> None:
        self.name = f"cuda:{index}"
        self._cupy = cupy
        self._index = index
        self._kernels: dict[Program, Any] = {}
        self._transfers: deque[Transfer] = deque()
        self._lock = threading.Lock()

    @contextmanager
    def selected(self, stream: int | None = None) -> Iterator[None]:
        """The other methods work only inside this, which also words CuPy's errors.

        `stream` is the handle of another library's stream, to be used instead of CuPy's.
        """
        cuda = self._cupy.cuda
        try:
            with cuda.Device(self._index):
                if stream is None:
                    yield
                    return
                foreign = SimpleNamespace(__cuda_stream__=lambda: (0, stream))
                with cuda.Stream.from_external(foreign):
                    yield
        except cuda.memory.OutOfMemoryError as error:
            raise DeviceError(
                f"{self.name} has too little free memory: {error}",
                "Free some of the card's memory, pass fewer samples at once, or use --device cpu.",
            ) from error
        except (cuda.runtime.CUDARuntimeError, cuda.driver.CUDADriverError) as error:
            raise DeviceError(f"{self.name} failed: {error}", USE_THE_CPU) from error

    def require_here(self, array: Array) -> None:
        """Refuse a CuPy array that is on another card."""
        if array.device.id != self._index:
            raise DeviceError(
                f"the scores are on cuda:{array.device.id}, but the device is {self.name}",
                f"Choose the device cuda:{array.device.id}, or move the scores.",
            )

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        """A C-ordered CuPy array."""
        memory = self._cupy.cuda.alloc(rounded_size(math.prod(shape) * dtype.itemsize))
        return self._cupy.ndarray(shape, dtype, memory)

    def allocate(self, sizes: Sequence[int]) -> tuple[object, list[int]]:
        """The Allocator of CuPy's pool. Each size has its own block, for sanitizers to watch."""
        blocks = [self._cupy.cuda.alloc(rounded_size(size)) for size in sizes]
        return blocks, [block.ptr for block in blocks]

    def free_unused(self) -> None:
        """Empty CuPy's pool of the blocks that hold no array."""
        self._cupy.get_default_memory_pool().free_all_blocks()

    def upload(self, array: np.ndarray) -> Array:
        """A copy as a C-ordered CuPy array. The caller may drop `array` at once."""
        native = np.ascontiguousarray(array, array.dtype.newbyteorder("="))
        uploaded = self.empty(native.shape, native.dtype)
        if native.size:
            uploaded.set(native)
        return uploaded

    def download(self, array: Array, out: np.ndarray | None = None) -> np.ndarray:
        """A CuPy array's values, once the card has written them."""
        return array.get(out=out)

    def send(self, parts: Sequence[np.ndarray], address: int) -> None:
        """Queue a copy of contiguous 1-D arrays to `address`, one after another."""
        pinned = self._pinned(sum(part.nbytes for part in parts))
        np.concatenate([part.view(np.uint8) for part in parts], out=pinned)
        kind = self._cupy.cuda.runtime.memcpyHostToDevice
        self._copy(address, pinned.ctypes.data, pinned, kind)

    def receive(self, address: int, count: int) -> Transfer:
        """Queue a copy of `count` float64 values from `address` to the host."""
        pinned = self._pinned(8 * count).view(np.float64)
        kind = self._cupy.cuda.runtime.memcpyDeviceToHost
        return self._copy(pinned.ctypes.data, address, pinned, kind)

    def launch(self, program: Program, blocks: int, threads: int, job: Job) -> None:
        """Queue a kernel. CuPy passes an array of size 1 by value."""
        if (kernel := self._kernels.get(program)) is None:
            kernel = self._kernels[program] = self._compile(program)
        kernel((blocks,), (threads,), (np.frombuffer(bytes(job), _JOB_BYTES),))

    def _pinned(self, size: int) -> np.ndarray:
        """A copy from or to ordinary host memory may wait for all that is queued before it."""
        return np.frombuffer(self._cupy.cuda.alloc_pinned_memory(size), np.uint8, size)

    def _copy(self, target: int, source: int, pinned: np.ndarray, kind: int) -> Transfer:
        cuda = self._cupy.cuda
        stream = cuda.get_current_stream()
        cuda.runtime.memcpyAsync(target, source, pinned.nbytes, kind, stream.ptr)
        transfer = Transfer(pinned, cuda.Event(disable_timing=True))
        transfer.event.record(stream)
        with self._lock:  # the pinned memory must not be reused until the card has made the copy
            while self._transfers and self._transfers[0].done:
                self._transfers.popleft()
            self._transfers.append(transfer)
        return transfer

    def _compile(self, program: Program) -> Any:
        module = self._cupy.RawModule(code=program.source, options=program.options)
        try:
            return module.get_function(program.name)
        except (self._cupy.cuda.compiler.CompileException, RuntimeError, OSError) as error:
            raise CompileError(
                f"CuPy cannot compile the kernel {program.name} for {self.name}: {error}",
                USE_THE_CPU,
            ) from error


def view_of(array: Array) -> DeviceView:
    """Where a CuPy array is."""
    return DeviceView(array.data.ptr, array.shape, array.strides, array.dtype)


def rounded_size(size: int) -> int:
    """The bytes to ask of CuPy's pool for `size`.

    >>> [rounded_size(mebibytes << 20) >> 20 for mebibytes in (1, 3, 200, 600)]
    [1, 4, 256, 768]
    """
    if size <= LEAST_ROUNDED:
        return size
    step = min(1 << (size - 1).bit_length(), LARGEST_STEP)
    return -(-size // step) * step

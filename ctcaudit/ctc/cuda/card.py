"""Every use of CuPy in a computation. The rest of the package sees arrays and addresses."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import numpy as np

from ctcaudit.ctc.batch import Array
from ctcaudit.ctc.cuda.programs import Program
from ctcaudit.errors import DeviceError

USE_THE_CPU = "Use --device cpu."

# CuPy's pool keeps a block of every size that it was ever asked for. Between these two, sizes go up
# to a power of two, and above them to a multiple of the second.
LEAST_ROUNDED, LARGEST_STEP = 1 << 20, 256 << 20

# Takes sizes in bytes. Gives what keeps that memory alive, and an address for each size. The
# blocks may follow each other with no gap, so those that need the widest alignment come first.
Allocator = Callable[[Sequence[int]], tuple[object, list[int]]]


class Parcel:
    """Pinned host memory, and an event for its last copy to or from the card.

    A copy of ordinary memory may wait for all that is queued before it.
    """

    def __init__(self, cuda: Any, words: int, shelf: deque["Parcel"]) -> None:
        memory = cuda.alloc_pinned_memory(8 * words)
        self.address: int = memory.ptr
        self.words = np.frombuffer(memory, np.int64, words)
        self.floats = self.words.view(np.float64)
        self.event = cuda.Event(disable_timing=True)
        self._shelf = shelf

    def give_back(self) -> None:
        """Let the card use it again, once its last copy is made."""
        self._shelf.append(self)


class Selection:
    """The context in which a card and a stream are CuPy's current ones. It words CuPy's errors."""

    def __init__(self, cuda: Any, index: int, stream: int | None) -> None:
        self._cuda, self._name, self._device = cuda, f"cuda:{index}", cuda.Device(index)
        foreign = SimpleNamespace(__cuda_stream__=lambda: (0, stream))
        self._stream = nullcontext() if stream is None else cuda.Stream.from_external(foreign)

    def __enter__(self) -> None:
        self._device.__enter__()
        self._stream.__enter__()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._stream.__exit__(None, None, None)
        self._device.__exit__(None, None, None)
        if error is not None:
            self._word(error)

    def _word(self, error: BaseException) -> None:
        cuda = self._cuda
        if isinstance(error, cuda.memory.OutOfMemoryError):
            raise DeviceError(
                f"{self._name} has too little free memory: {error}",
                "Free some of the card's memory, pass fewer samples at once, or use --device cpu.",
            ) from error
        if isinstance(error, (cuda.runtime.CUDARuntimeError, cuda.driver.CUDADriverError)):
            raise DeviceError(f"{self._name} failed: {error}", USE_THE_CPU) from error


class CompileError(DeviceError):
    """On first use, this means that the install is incomplete."""


class Card:
    """One GPU. All work goes to CuPy's current stream. Only `download` and `upload` may wait."""

    def __init__(self, cupy: Any, index: int) -> None:
        self.name = f"cuda:{index}"
        self._cupy = cupy
        self._index = index
        self._kernels: dict[Program, Any] = {}
        self._selections: dict[int | None, Selection] = {}
        self._parcels: deque[Parcel] = deque()

    def selected(self, stream: int | None = None) -> Selection:
        """The other methods work only inside this.

        `stream` is the handle of another library's stream, to be used instead of CuPy's.
        """
        if stream not in self._selections:
            self._selections[stream] = Selection(self._cupy.cuda, self._index, stream)
        return self._selections[stream]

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

    def parcel(self, words: int) -> Parcel:
        """At least `words` 8-byte words that no queued copy uses."""
        try:
            oldest = self._parcels.popleft()
        except IndexError:  # none has been given back
            pass
        else:
            if not oldest.event.done:
                self._parcels.appendleft(oldest)
            elif len(oldest.words) >= words:
                return oldest
        return Parcel(self._cupy.cuda, 1 << words.bit_length(), self._parcels)

    def send(self, parcel: Parcel, address: int, size: int) -> None:
        """Queue a copy of the parcel's first `size` bytes to `address`."""
        cuda = self._cupy.cuda
        stream, runtime = cuda.get_current_stream(), cuda.runtime
        runtime.memcpyAsync(address, parcel.address, size, runtime.memcpyHostToDevice, stream.ptr)
        parcel.event.record(stream)

    def receive(self, parcel: Parcel, address: int, size: int) -> None:
        """Queue a copy of `size` bytes from `address` to the parcel's start."""
        cuda = self._cupy.cuda
        stream, runtime = cuda.get_current_stream(), cuda.runtime
        runtime.memcpyAsync(parcel.address, address, size, runtime.memcpyDeviceToHost, stream.ptr)
        parcel.event.record(stream)

    def launch(self, program: Program, blocks: int, threads: int, job: np.ndarray) -> None:
        """Queue a kernel. CuPy passes `job`, an array of size 1, by value: it may be reused."""
        if (kernel := self._kernels.get(program)) is None:
            kernel = self._kernels[program] = self._compile(program)
        kernel((blocks,), (threads,), (job,))

    def _compile(self, program: Program) -> Any:
        module = self._cupy.RawModule(code=program.source, options=program.options)
        try:
            return module.get_function(program.name)
        except (self._cupy.cuda.compiler.CompileException, RuntimeError, OSError) as error:
            raise CompileError(
                f"CuPy cannot compile the kernel {program.name} for {self.name}: {error}",
                USE_THE_CPU,
            ) from error


def rounded_size(size: int) -> int:
    """The bytes to ask of CuPy's pool for `size`.

    >>> [rounded_size(mebibytes << 20) >> 20 for mebibytes in (1, 3, 200, 600)]
    [1, 4, 256, 768]
    """
    if size <= LEAST_ROUNDED:
        return size
    step = min(1 << (size - 1).bit_length(), LARGEST_STEP)
    return -(-size // step) * step

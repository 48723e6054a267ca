"""A card as CuPy gives it: its memory, its compiled kernels and its errors."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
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


class CompileError(DeviceError):
    """On first use, this means that the install is incomplete."""


class Kernels(dict[Program, Any]):
    """The driver's handle of each program's kernel, which is compiled on first use."""

    def __init__(self, cupy: Any, card_name: str) -> None:
        self._cupy, self._card_name = cupy, card_name
        self._owners: list[Any] = []  # a kernel is unloaded when CuPy's object goes

    def __missing__(self, program: Program) -> Any:
        module = self._cupy.RawModule(code=program.source, options=program.options)
        try:
            function = module.get_function(program.name).kernel
        except (self._cupy.cuda.compiler.CompileException, RuntimeError, OSError) as error:
            raise CompileError(
                f"CuPy cannot compile the kernel {program.name} for {self._card_name}: {error}",
                USE_THE_CPU,
            ) from error
        self._owners += module, function
        self[program] = function.ptr
        return function.ptr


class Card:
    """One GPU. Its arrays are made and copied on CuPy's current stream."""

    def __init__(self, cupy: Any, index: int) -> None:
        self.name, self.index = f"cuda:{index}", index
        self.kernels = Kernels(cupy, self.name)
        self.runtime, self.launch_kernel = cupy.cuda.runtime, cupy.cuda.driver.launchKernel
        self._cupy = cupy
        self._parcels: deque[Parcel] = deque()

    @contextmanager
    def selected(self) -> Iterator[None]:
        """The methods for arrays work only inside this, which also words CuPy's errors."""
        try:
            with self._cupy.cuda.Device(self.index):
                self.runtime.setDevice(self.index)  # a new thread has no context until then
                yield
        except Exception as error:
            self.explain(error)
            raise

    def explain(self, error: BaseException) -> None:
        """If `error` is one of CuPy's, raise a DeviceError that says what to do."""
        cuda = self._cupy.cuda
        if isinstance(error, cuda.memory.OutOfMemoryError):
            raise DeviceError(
                f"{self.name} has too little free memory: {error}",
                "Free some of the card's memory, pass fewer samples at once, or use --device cpu.",
            ) from error
        if isinstance(error, (cuda.runtime.CUDARuntimeError, cuda.driver.CUDADriverError)):
            raise DeviceError(f"{self.name} failed: {error}", USE_THE_CPU) from error

    def current_stream(self) -> int:
        """The handle of CuPy's current stream."""
        return self._cupy.cuda.get_current_stream().ptr

    def require_here(self, array: Array) -> None:
        """Refuse a CuPy array that is on another card."""
        if array.device.id != self.index:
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
        with self.selected():  # an event belongs to the card on which it was made
            return Parcel(self._cupy.cuda, 1 << words.bit_length(), self._parcels)


def rounded_size(size: int) -> int:
    """The bytes to ask of CuPy's pool for `size`.

    >>> [rounded_size(mebibytes << 20) >> 20 for mebibytes in (1, 3, 200, 600)]
    [1, 4, 256, 768]
    """
    if size <= LEAST_ROUNDED:
        return size
    step = min(1 << (size - 1).bit_length(), LARGEST_STEP)
    return -(-size // step) * step

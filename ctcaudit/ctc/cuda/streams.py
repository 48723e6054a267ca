"""Queues copies and kernels on a stream of a GPU, whichever library made that stream."""

from ctypes import addressof, c_void_p

from ctcaudit.ctc.cuda.gpu import Gpu, PinnedBuffer
from ctcaudit.ctc.cuda.programs import Job, Program


class StreamQueue:
    """Queues work on one stream without waiting. Use it inside `with`, or inside `Gpu.selected`.

    Each kernel gets a copy of `job` as it is at the launch.
    """

    __slots__ = ("_arguments", "_gpu", "_job_address", "_previous", "_stream", "job")

    def __init__(self, gpu: Gpu, stream: int) -> None:
        self._gpu, self._stream, self.job = gpu, stream, Job()
        self._job_address = c_void_p(addressof(self.job))
        self._arguments = addressof(self._job_address)  # the driver takes an array of pointers

    def __enter__(self) -> None:
        self._previous = self._gpu.select()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._previous != self._gpu.index:
            self._gpu.restore(self._previous)
        if error is not None:
            self._gpu.translate_error(error)

    def launch(self, program: Program, blocks: int, threads: int) -> None:
        """Queue a kernel. Calling CuPy's kernel object would take the host three times as long."""
        kernel, launch = self._gpu.kernels[program], self._gpu.launch_kernel
        launch(kernel, blocks, 1, 1, threads, 1, 1, 0, self._stream, self._arguments, 0)

    def send(self, pinned: PinnedBuffer, address: int, size: int) -> None:
        """Queue a copy of the buffer's first `size` bytes to `address`."""
        runtime = self._gpu.runtime
        runtime.memcpyAsync(address, pinned.address, size, runtime.memcpyHostToDevice, self._stream)
        runtime.eventRecord(pinned.event.ptr, self._stream)
        pinned.is_queued = True

    def receive(self, pinned: PinnedBuffer, address: int, size: int) -> None:
        """Queue a copy of `size` bytes from `address` to the buffer's start."""
        runtime = self._gpu.runtime
        runtime.memcpyAsync(pinned.address, address, size, runtime.memcpyDeviceToHost, self._stream)
        runtime.eventRecord(pinned.event.ptr, self._stream)
        pinned.is_queued = True

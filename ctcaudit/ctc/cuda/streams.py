"""Queues copies and kernels on a stream of a GPU, whichever library made that stream."""

from ctypes import addressof, c_void_p

from ctcaudit.ctc.cuda.gpu import Gpu, PinnedBuffer
from ctcaudit.ctc.cuda.programs import Job, Program


class StreamQueue:
    """Queues work on one stream without waiting. Use it inside `with`, or inside `Gpu.selected`.

    Each kernel gets a copy of `job` as it is at the launch.
    """

    def __init__(self, gpu: Gpu, stream: int) -> None:
        self._gpu, self._stream, self._runtime = gpu, stream, gpu.runtime
        self.job = Job()
        self._parameters = c_void_p(addressof(self.job))

    def __enter__(self) -> None:
        self._previous = self._runtime.getDevice()
        # Even for the same GPU: a new thread, such as autograd's, has no context until then.
        self._runtime.setDevice(self._gpu.index)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._previous != self._gpu.index:
            self._runtime.setDevice(self._previous)
        if error is not None:
            self._gpu.translate_error(error)

    def launch(self, program: Program, blocks: int, threads: int) -> None:
        """Queue a kernel. Calling CuPy's kernel object would take the host three times as long."""
        gpu = self._gpu
        gpu.launch_kernel(
            gpu.kernels[program],
            blocks,
            1,
            1,
            threads,
            1,
            1,
            0,
            self._stream,
            addressof(self._parameters),
            0,
        )

    def send(self, pinned: PinnedBuffer, address: int, size: int) -> None:
        """Queue a copy of the buffer's first `size` bytes to `address`."""
        runtime = self._runtime
        runtime.memcpyAsync(address, pinned.address, size, runtime.memcpyHostToDevice, self._stream)
        runtime.eventRecord(pinned.event.ptr, self._stream)

    def receive(self, pinned: PinnedBuffer, address: int, size: int) -> None:
        """Queue a copy of `size` bytes from `address` to the buffer's start."""
        runtime = self._runtime
        runtime.memcpyAsync(pinned.address, address, size, runtime.memcpyDeviceToHost, self._stream)
        runtime.eventRecord(pinned.event.ptr, self._stream)

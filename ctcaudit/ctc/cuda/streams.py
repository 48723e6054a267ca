"""Queues copies and kernels on a stream of a card, whichever library made that stream."""

from ctypes import addressof, c_void_p

from ctcaudit.ctc.cuda.card import Card, Parcel
from ctcaudit.ctc.cuda.programs import Job, Program


class StreamQueue:
    """Its methods work inside `with`, or inside the card's `selected`. None of them waits.

    Each kernel gets a copy of `job` as it is at the launch.
    """

    def __init__(self, card: Card, stream: int) -> None:
        self._card, self._stream, self._runtime = card, stream, card.runtime
        self.job = Job()
        self._parameters = c_void_p(addressof(self.job))

    def __enter__(self) -> None:
        self._previous = self._runtime.getDevice()
        # Even for the same card: a new thread, such as autograd's, has no context until then.
        self._runtime.setDevice(self._card.index)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._previous != self._card.index:
            self._runtime.setDevice(self._previous)
        if error is not None:
            self._card.explain(error)

    def launch(self, program: Program, blocks: int, threads: int) -> None:
        """Queue a kernel. Calling CuPy's kernel object would take the host three times as long."""
        card = self._card
        card.launch_kernel(
            card.kernels[program],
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

    def send(self, parcel: Parcel, address: int, size: int) -> None:
        """Queue a copy of the parcel's first `size` bytes to `address`."""
        runtime = self._runtime
        runtime.memcpyAsync(address, parcel.address, size, runtime.memcpyHostToDevice, self._stream)
        runtime.eventRecord(parcel.event.ptr, self._stream)

    def receive(self, parcel: Parcel, address: int, size: int) -> None:
        """Queue a copy of `size` bytes from `address` to the parcel's start."""
        runtime = self._runtime
        runtime.memcpyAsync(parcel.address, address, size, runtime.memcpyDeviceToHost, self._stream)
        runtime.eventRecord(parcel.event.ptr, self._stream)

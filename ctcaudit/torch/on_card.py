"""The loss of a CUDA tensor, computed asynchronously with torch's stream and allocator."""

import logging
from collections.abc import Sequence
from functools import partial
from itertools import accumulate

import torch

from ctcaudit.ctc.cuda import CudaBackend
from ctcaudit.ctc.cuda.computation import Computation, Place
from ctcaudit.ctc.cuda.streams import StreamQueue
from ctcaudit.ctc.cuda.tables import Tables
from ctcaudit.ctc.devices import trusted_card
from ctcaudit.errors import DeviceError
from ctcaudit.torch.call import Call
from ctcaudit.torch.tensors import LazyScores, loss_type

_LARGEST = {dtype: torch.finfo(dtype).max for dtype in (torch.float32, torch.float64)}
_notice = logging.getLogger("ctcaudit").warning


def card_for(scores: torch.Tensor) -> CudaBackend | None:
    """Return the back end of the GPU that holds `scores`, or None if the CPU must be used.

    That is the case for CPU tensors, empty tensors, and a GPU that failed its self-test.
    """
    if not (scores.is_cuda and scores.numel()):
        return None
    if torch.cuda.is_current_stream_capturing():
        raise DeviceError(
            "the CTC loss cannot be captured in a CUDA graph: a replay would keep the first labels",
            "Capture the model alone, and call the loss on its output.",
        )
    return trusted_card(scores.get_device(), _notice)


class CardLoss:
    """Queues the forward and backward kernels for one batch, on the stream that is current now."""

    def __init__(self, backend: CudaBackend, device: torch.device) -> None:
        self._backend, self._device = backend, device
        self._queue = StreamQueue(backend.card, _current_stream(device.index))

    def queue_loss(
        self, scores: LazyScores, tables: Tables, call: Call, with_gradient: bool
    ) -> torch.Tensor:
        """Return the reduced loss, and queue a copy of the per-sample losses into `tables`."""
        tensor = scores.source
        dtype, per_sample = loss_type(tensor), call.reduction == "none" and tensor.ndim == 3
        loss = torch.empty((tables.count,) if per_sample else (), dtype=dtype, device=self._device)
        with self._queue:
            computation = self._computation = Computation(
                self._queue,
                partial(_allocate, self._device),
                self._backend.budget,
                tables,
                scores.shape,
                scores.dtype,
                call.blank,
                call.kind,
                with_gradient,
                call.zero_infinity,
                call.normalized,
                _LARGEST[dtype],
            )
            computation.queue_losses(_place(tensor))
            computation.queue_reduction(loss.data_ptr(), per_sample)
            computation.fetch_losses(tables)
        return loss

    def queue_gradient(
        self, scores: torch.Tensor, dtype: torch.dtype, upstream: torch.Tensor | None = None
    ) -> torch.Tensor:
        """Return the gradient of the loss with respect to `scores`, multiplied by `upstream`.

        `scores` must have the values given to `queue_loss`, but autograd may have moved them.
        `dtype` is either their type or the loss's.
        """
        place = _, (frame_stride, sample_stride, _) = _place(scores)
        if 0 < frame_stride < sample_stride:  # batch first, like the scores: it avoids a copy
            frames, samples, classes = scores.shape
            cells = scores.new_empty((samples, frames, classes), dtype=dtype).transpose(0, 1)
        else:
            cells = torch.empty(scores.shape, dtype=dtype, device=self._device)
        factors = 0, 0
        if upstream is not None:
            factors = upstream.data_ptr(), upstream.stride(0) if upstream.ndim else 0
        with self._queue:
            self._computation.queue_gradient(place, _place(cells), dtype == scores.dtype, factors)
        return cells


def _public_stream_handle(index: int) -> int:
    return torch.cuda.current_stream(index).cuda_stream


# Inductor's generated code uses this private function, which is many times faster than the public.
_current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", _public_stream_handle)


def _place(tensor: torch.Tensor) -> Place:
    strides = tensor.stride()
    return tensor.data_ptr(), strides if len(strides) == 3 else (strides[0], 0, strides[1])


def _allocate(device: torch.device, sizes: Sequence[int]) -> tuple[object, list[int]]:
    """Allocate from torch's pool, so that a full GPU raises torch's own OutOfMemoryError."""
    memory = torch.empty(sum(sizes), dtype=torch.uint8, device=device)
    return memory, list(accumulate(sizes[:-1], initial=memory.data_ptr()))

"""The loss of a CUDA tensor: read in place, on torch's stream, in torch's memory, with no wait."""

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
    """The card that holds `scores`. None if there is none, or if it has failed its self-test."""
    if not (scores.is_cuda and scores.numel()):
        return None
    if torch.cuda.is_current_stream_capturing():
        raise DeviceError(
            "the CTC loss cannot be captured in a CUDA graph: a replay would keep the first labels",
            "Capture the model alone, and call the loss on its output.",
        )
    return trusted_card(scores.get_device(), _notice)


class CardLoss:
    """The kernels' work on one batch, from forward to backward, which runs on the same stream."""

    def __init__(self, card: CudaBackend, device: torch.device) -> None:
        self._card, self._device = card, device
        self._queue = StreamQueue(card.card, _current_stream(device.index))

    def queue_loss(
        self, scores: LazyScores, tables: Tables, call: Call, with_gradient: bool
    ) -> torch.Tensor:
        """The reduced loss. Each sample's own is sent back to `tables`."""
        card, tensor = self._card, scores.source
        dtype, per_sample = loss_type(tensor), call.reduction == "none" and tensor.ndim == 3
        loss = torch.empty((tables.count,) if per_sample else (), dtype=dtype, device=self._device)
        with self._queue:
            computation = self._computation = Computation(
                self._queue,
                partial(_allocate, self._device),
                card.budget,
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
        """The gradient, in the scores' type or the loss's, times what arrives for the loss.

        `scores` are those of the loss, wherever autograd has them by now.
        """
        place = _, (frame_stride, sample_stride, _) = _place(scores)
        if 0 < frame_stride < sample_stride:  # batch first, like the scores: it spares a copy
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


# What torch's own compiled code calls. It is many times quicker, but not promised to stay.
_current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", _public_stream_handle)


def _place(tensor: torch.Tensor) -> Place:
    strides = tensor.stride()
    return tensor.data_ptr(), strides if len(strides) == 3 else (strides[0], 0, strides[1])


def _allocate(device: torch.device, sizes: Sequence[int]) -> tuple[object, list[int]]:
    """The Allocator of torch's pool, which raises torch's own OutOfMemoryError."""
    memory = torch.empty(sum(sizes), dtype=torch.uint8, device=device)
    return memory, list(accumulate(sizes[:-1], initial=memory.data_ptr()))

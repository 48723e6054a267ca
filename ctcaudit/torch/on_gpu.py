"""The loss of a CUDA tensor, computed asynchronously with torch's stream and allocator."""

import logging
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch

from ctcaudit.ctc.batch import Batch
from ctcaudit.ctc.cuda import CudaBackend
from ctcaudit.ctc.cuda.computation import Computation, Place
from ctcaudit.ctc.cuda.streams import StreamQueue
from ctcaudit.ctc.cuda.tables import Tables, tables_of
from ctcaudit.ctc.devices import verified_gpu
from ctcaudit.errors import DeviceError
from ctcaudit.monitor.adapters.torch_arguments import LazyScores, LossArguments
from ctcaudit.torch.deferred import report_finished, report_later
from ctcaudit.torch.derivatives import needs_autograd, scaled
from ctcaudit.torch.monitoring import kernel_inputs
from ctcaudit.torch.tensors import integer_array, loss_type

_LARGEST = {dtype: torch.finfo(dtype).max for dtype in (torch.float32, torch.float64)}
_notice = logging.getLogger("ctcaudit").warning


def backend_for(scores: torch.Tensor) -> CudaBackend | None:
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
    return verified_gpu(scores.get_device(), _notice)


def start(
    backend: CudaBackend,
    scores: torch.Tensor,
    arguments: LossArguments,
    with_gradient: bool,
    keep_scores: bool = True,
) -> tuple[torch.Tensor, "GpuLoss"]:
    """Validate a call, and queue its loss and its report. Also return what queues the gradient."""
    report_finished()
    arguments.fetch_labels()
    lazy, work = LazyScores(scores.detach()), GpuLoss(backend, scores.device)
    tables = _tables(backend, lazy, arguments)
    loss = work.queue_loss(lazy, tables, arguments, with_gradient)
    keeping = (scores.nbytes / backend.budget, partial(_recompute, backend)) if keep_scores else ()
    report_later(lazy, arguments, [tables], with_gradient, *keeping)
    return loss, work


def _tables(backend: CudaBackend, scores: LazyScores, arguments: LossArguments) -> Tables:
    """Pack the labels and lengths, in one compiled pass if they are valid integer arrays."""
    shape, is_mean = scores.shape, arguments.reduction == "mean"
    arguments.check_ids(shape[0])
    targets, frames, lengths = map(integer_array, arguments.labels)
    if targets is not None and frames is not None and lengths is not None:
        tables = Tables(backend.gpu, shape[0], targets.size)
        if tables.pack(targets, frames, lengths, shape, arguments.blank, is_mean):
            return tables
    batch, request = kernel_inputs(scores, arguments)
    return tables_of(backend.gpu, batch, request.weights)


def _recompute(backend: CudaBackend, batch: Batch, arguments: LossArguments) -> np.ndarray | None:
    """Compute the losses of kept scores again, or return None if they can no longer be read."""
    tables, work = tables_of(backend.gpu, batch, None), GpuLoss(backend, batch.scores.source.device)
    try:
        work.queue_loss(batch.scores, tables, arguments, with_gradient=False)
    except RuntimeError:  # torch refuses to read the output of a CUDA graph that has run again
        return None
    return tables.losses().copy()


class GpuFunction(torch.autograd.Function):
    """Keeps the lattice, and writes the gradient once, in backward, when its scale is known."""

    @staticmethod
    def forward(
        ctx: Any, scores: torch.Tensor, arguments: LossArguments, backend: CudaBackend
    ) -> torch.Tensor:
        """Queue the loss."""
        loss, ctx.work = start(backend, scores, arguments, with_gradient=True)
        ctx.save_for_backward(scores)
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        """Queue the gradient."""
        (scores,) = ctx.saved_tensors
        if needs_autograd(upstream):
            gradient = ctx.work.queue_gradient(scores, loss_type(scores))
            return scaled(gradient, upstream, scores), None, None
        return ctx.work.queue_gradient(scores, scores.dtype, upstream), None, None


class GpuLoss:
    """Queues the forward and backward kernels for one batch, on the stream that is current now."""

    def __init__(self, backend: CudaBackend, device: torch.device) -> None:
        self._backend, self._device = backend, device
        self._queue = StreamQueue(backend.gpu, _current_stream(device.index))

    def queue_loss(
        self, scores: LazyScores, tables: Tables, arguments: LossArguments, with_gradient: bool
    ) -> torch.Tensor:
        """Return the reduced loss, and queue a copy of the per-sample losses into `tables`."""
        tensor = scores.source
        dtype, per_sample = loss_type(tensor), arguments.reduction == "none" and tensor.ndim == 3
        loss = torch.empty((tables.count,) if per_sample else (), dtype=dtype, device=self._device)
        with self._queue:
            computation = self._computation = Computation(
                self._queue,
                partial(_allocate, self._device),
                self._backend.budget,
                tables,
                scores.shape,
                scores.dtype,
                arguments.blank,
                arguments.kind,
                with_gradient,
                arguments.zero_infinity,
                arguments.normalized,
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

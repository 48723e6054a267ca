"""The loss of a CUDA tensor, computed asynchronously with torch's stream and allocator."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch

from ctcaudit.ctc.batch import Batch
from ctcaudit.ctc.cuda import CudaBackend
from ctcaudit.ctc.cuda.computation import Computation, Place
from ctcaudit.ctc.cuda.gpu import GpuMemoryError
from ctcaudit.ctc.cuda.streams import StreamQueue
from ctcaudit.ctc.cuda.tables import Tables, tables_of
from ctcaudit.ctc.devices import log_notice, open_gpu
from ctcaudit.ctc.packing import integer_memory
from ctcaudit.ctc.selftest import passes_self_test
from ctcaudit.errors import DeviceError
from ctcaudit.monitor.adapters.torch_arguments import LazyScores, LossArguments
from ctcaudit.torch.deferred import report_finished, report_later
from ctcaudit.torch.derivatives import needs_autograd, scaled
from ctcaudit.torch.monitoring import kernel_inputs
from ctcaudit.torch.tensors import loss_type

_LARGEST = {dtype: torch.finfo(dtype).max for dtype in (torch.float32, torch.float64)}


def backend_for(scores: torch.Tensor) -> CudaBackend | None:
    """Return the back end of the GPU that holds `scores`, or None if the CPU must be used.

    That is the case for CPU tensors, empty tensors, and a GPU that failed a self-test.
    """
    if not (scores.is_cuda and scores.numel()):
        return None
    if torch.cuda.is_current_stream_capturing():
        raise DeviceError(
            "the CTC loss cannot be captured in a CUDA graph: a replay would keep the first labels",
            "Capture the model alone, and call the loss on its output.",
        )
    backend = open_gpu(scores.get_device())
    return None if backend.is_faulty else backend


def is_verified(backend: CudaBackend, scores: LazyScores, longest: int) -> bool:
    """Return whether the kernels for these scores and this label length pass their self-test."""
    try:
        return passes_self_test(
            backend, log_notice, "training", scores.dtype, scores.shape[2], longest
        )
    except GpuMemoryError as error:
        raise torch.OutOfMemoryError(error.message) from error


def prepare(scores: torch.Tensor, arguments: LossArguments) -> "GpuLoss | None":
    """Validate a call and pack its labels. Return None if the CPU must compute it."""
    if not (backend := backend_for(scores)):
        return None
    report_finished()
    lazy = LazyScores(scores.detach())
    if arguments.ids is not None:
        arguments.check_ids(len(lazy))
    if not (given := integer_memory(arguments.labels)):
        arguments.fetch_labels()
        given = integer_memory(arguments.labels)
    is_mean = arguments.reduction == "mean"
    tables = Tables(backend.gpu, given, lazy.shape, arguments.blank, is_mean) if given else None
    if tables is None or tables.ids < 0:  # the slow validation converts them, or raises
        batch, request = kernel_inputs(lazy, arguments)
        tables = tables_of(backend.gpu, batch, request.weights)
    if not is_verified(backend, lazy, tables.longest):
        return None
    return GpuLoss(backend, lazy, tables, arguments)


def _recompute(batch: Batch, arguments: LossArguments) -> np.ndarray | None:
    """Compute the losses of kept scores again, or return None if they can no longer be read."""
    if not (backend := backend_for(batch.scores.source)):
        return None
    tables = tables_of(backend.gpu, batch, None)
    try:
        GpuLoss(backend, batch.scores, tables, arguments).queue_loss(with_gradient=False)
    except RuntimeError:  # torch refuses to read the output of a CUDA graph that has run again
        return None
    return tables.losses().copy()


class GpuFunction(torch.autograd.Function):
    """Keeps the lattice, and writes the gradient once, in backward, when its scale is known."""

    @staticmethod
    def forward(ctx: Any, scores: torch.Tensor, work: "GpuLoss") -> torch.Tensor:
        """Queue the loss."""
        loss, ctx.work = work.start(with_gradient=True), work
        ctx.save_for_backward(scores)
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor, None]:
        """Queue the gradient."""
        (scores,) = ctx.saved_tensors
        if needs_autograd(upstream):
            gradient = ctx.work.queue_gradient(scores, loss_type(scores))
            return scaled(gradient, upstream, scores), None
        return ctx.work.queue_gradient(scores, scores.dtype, upstream), None


class GpuLoss:
    """Queues the forward and backward kernels for one batch, on the stream that is current now."""

    __slots__ = ("_arguments", "_backend", "_computation", "_queue", "_scores", "_tables")

    def __init__(
        self, backend: CudaBackend, scores: LazyScores, tables: Tables, arguments: LossArguments
    ) -> None:
        self._backend, self._scores, self._tables = backend, scores, tables
        self._arguments = arguments
        self._queue = StreamQueue(backend.gpu, _current_stream(backend.gpu.index))

    def start(self, with_gradient: bool, keep_scores: bool = True) -> torch.Tensor:
        """Return the reduced loss, and have the call reported once its losses have arrived."""
        scores, tables, backend = self._scores, self._tables, self._backend
        loss = self.queue_loss(with_gradient)
        share = scores.source.nbytes / backend.budget if keep_scores else 0.0
        recompute = _recompute if keep_scores else None
        report_later(scores, self._arguments, (tables,), with_gradient, share, recompute)
        return loss

    def queue_loss(self, with_gradient: bool) -> torch.Tensor:
        """Return the reduced loss, and queue a copy of the per-sample losses into the tables."""
        scores, tables, arguments = self._scores, self._tables, self._arguments
        del self._scores, self._tables  # autograd keeps this object, and may offload the scores
        tensor, device = scores.source, scores.source.device
        dtype, per_sample = loss_type(tensor), arguments.reduction == "none" and tensor.ndim == 3
        loss = torch.empty((tables.count,) if per_sample else (), dtype=dtype, device=device)
        with self._queue:
            computation = self._computation = Computation(
                self._queue,
                partial(_allocate, device),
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
        # The scores' own layout saves autograd a copy, but the kernel writes adjacent classes.
        place, is_narrow = _place(scores), dtype is scores.dtype
        cells = torch.empty_like(scores) if is_narrow else torch.empty_like(scores, dtype=dtype)
        if (target := _place(cells))[1][2] != 1:
            cells = scores.new_empty(scores.shape, dtype=dtype)
            target = _place(cells)
        factors = 0, 0
        if upstream is not None:
            factors = upstream.data_ptr(), upstream.stride(0) if upstream.ndim else 0
        with self._queue:
            self._computation.queue_gradient(place, target, is_narrow, factors)
        return cells


def _public_stream_handle(index: int) -> int:
    return torch.cuda.current_stream(index).cuda_stream


# Inductor's generated code uses this private function, which is many times faster than the public.
_current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", _public_stream_handle)


def _place(tensor: torch.Tensor) -> Place:
    strides = tensor.stride()
    return tensor.data_ptr(), strides if len(strides) == 3 else (strides[0], 0, strides[1])


def _allocate(device: torch.device, sizes: Sequence[int]) -> tuple[object, Iterable[int]]:
    """Allocate from torch's pool, so that a full GPU raises torch's own OutOfMemoryError."""
    memory = torch.empty(sum(sizes), dtype=torch.uint8, device=device)
    return memory, accumulate(sizes[:-1], initial=memory.data_ptr())

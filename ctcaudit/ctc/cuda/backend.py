"""The CUDA back end, which copies a batch to the GPU and the results back."""

from dataclasses import replace

import numpy as np

from ctcaudit.ctc.batch import Array, Batch, Gradient, Result
from ctcaudit.ctc.cuda.computation import Computation, Place
from ctcaudit.ctc.cuda.gpu import Gpu
from ctcaudit.ctc.cuda.streams import StreamQueue
from ctcaudit.ctc.cuda.tables import Tables, tables_of

# Host scores go to the GPU in chunks of at most this many bytes, with their gradient.
LARGEST_CHUNK = 256 << 20


class CudaBackend:
    """Computes losses and gradients on one GPU. Create it with `open_cuda`.

    identity: the GPU's model, and the versions of the driver, CuPy and NVRTC.
    budget:   the bytes allowed for the workspace. A chunk of host scores with its gradient
              takes at most as many again.
    """

    def __init__(self, gpu: Gpu, identity: str, budget: int) -> None:
        self.name = gpu.name
        self.identity = identity
        self.budget = budget
        self.gpu = gpu
        self.tested: set[object] = set()  # the kernels that have passed their self-test
        self.is_faulty = False  # whether any has failed it

    def compute(self, batch: Batch, gradient: Gradient | None = None) -> Result:
        """Return the losses and, if requested, the gradient.

        NumPy scores get a NumPy gradient. CuPy scores must be on this GPU, and get a CuPy one.
        """
        with self.gpu.selected():
            if isinstance(batch.scores, np.ndarray):
                return self._compute_in_chunks(batch, gradient)
            return self._compute_on_gpu(batch, gradient)

    def compute_as_trainer(
        self, batch: Batch, gradient: Gradient, upstream: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the loss and gradient of NumPy scores, using the launches of a training step.

        This lets the self-test check those launches without torch. `upstream` multiplies the
        gradient. If it is (N,), the per-sample losses are returned; if it is a scalar, their
        weighted sum. The gradient has the type of the scores.
        """
        gpu, loss_type = self.gpu, batch.gradient_type
        with gpu.selected():
            scores = gpu.upload(batch.scores)
            factors = gpu.upload(upstream.astype(loss_type).reshape(-1))
            loss, cells = gpu.empty(factors.shape, loss_type), gpu.empty(scores.shape, scores.dtype)
            computation, _ = self._start(batch, gradient, float(np.finfo(loss_type).max))
            computation.queue_losses(_place(scores))
            computation.queue_reduction(loss.data.ptr, per_sample=upstream.ndim > 0)
            each = factors.data.ptr, upstream.ndim
            computation.queue_gradient(_place(scores), _place(cells), narrow=True, upstream=each)
            return loss.get().reshape(upstream.shape), cells.get()

    def release_memory(self) -> None:
        """Give the blocks that CuPy's pool is not using back to the driver."""
        with self.gpu.selected():
            self.gpu.free_unused()

    def _compute_in_chunks(self, batch: Batch, gradient: Gradient | None) -> Result:
        losses = np.empty(len(batch))
        cells = np.empty(batch.scores.shape, batch.gradient_type) if gradient else None
        _, frames, classes = batch.scores.shape
        cell_bytes = batch.scores.itemsize + (batch.gradient_type.itemsize if gradient else 0)
        size = max(min(self.budget, LARGEST_CHUNK) // max(frames * classes * cell_bytes, 1), 1)
        for start in range(0, len(batch), size):
            chunk = slice(start, start + size)
            losses[chunk] = self._compute_chunk(
                batch.part(start, start + size),
                gradient.part(start, start + size) if gradient else None,
                None if cells is None else cells[chunk],
            )
        return Result(losses, cells)

    def _compute_chunk(
        self, batch: Batch, gradient: Gradient | None, cells: np.ndarray | None
    ) -> np.ndarray:
        uploaded = replace(batch, scores=self.gpu.upload(batch.scores))
        losses, on_gpu = self._compute_on_gpu(uploaded, gradient)
        if on_gpu is not None and batch.scores.size:
            on_gpu.get(out=cells)
        return losses

    def _compute_on_gpu(self, batch: Batch, gradient: Gradient | None) -> Result:
        cells = self._empty_gradient(batch) if gradient else None
        if not len(batch):
            return Result(np.empty(0), cells)
        computation, tables = self._start(batch, gradient)
        if cells is None:
            computation.queue_losses(_place(batch.scores))
        else:
            computation.queue_gradient(_place(batch.scores), _place(cells))
        computation.fetch_losses(tables)
        return Result(tables.losses().copy(), cells)

    def _start(
        self, batch: Batch, gradient: Gradient | None, largest_loss: float = np.inf
    ) -> tuple[Computation, Tables]:
        tables = tables_of(self.gpu, batch, gradient.weights if gradient else None)
        queue = StreamQueue(self.gpu, self.gpu.current_stream())
        computation = Computation(
            *(queue, self.gpu.allocate, self.budget, tables),
            *(batch.scores.shape, batch.scores.dtype, batch.blank, batch.kind),
            with_gradient=gradient is not None,
            zero_infinity=bool(gradient and gradient.zero_infinity),
            add_probs=bool(gradient and gradient.add_probs),
            largest_loss=largest_loss,
        )
        return computation, tables

    def _empty_gradient(self, batch: Batch) -> Array:
        """Allocate the gradient, time-major if the scores are, which saves autograd a copy."""
        count, frames, classes = batch.scores.shape
        if count > 1 and 0 < batch.scores.strides[0] < batch.scores.strides[1]:
            time_major = self.gpu.empty((frames, count, classes), batch.gradient_type)
            return time_major.transpose(1, 0, 2)
        return self.gpu.empty((count, frames, classes), batch.gradient_type)


def _place(array: Array) -> Place:
    samples, frames, classes = (stride // array.dtype.itemsize for stride in array.strides)
    return array.data.ptr, (frames, samples, classes)

"""Connect the drop-in to the monitor: validate a call before the kernels, and report it after."""

import numpy as np

from ctcaudit.ctc.batch import (
    Array,
    Batch,
    Gradient,
    overflowed,
    reduction_weights,
    without_negative_rounding,
)
from ctcaudit.ctc.packing import integer_memory, packed_batch
from ctcaudit.monitor.adapters.torch_arguments import LossArguments, autograd
from ctcaudit.monitor.batch_errors import ArgumentError
from ctcaudit.monitor.monitor import monitors

_HUGE_LOSS = 1e38  # near the end of float32


def kernel_inputs(scores: Array, arguments: LossArguments) -> tuple[Batch, Gradient]:
    """Return the batch for (N, T, V) `scores`, and the gradient that the arguments ask for.

    Raise ArgumentError, naming the samples, if an id or a length is impossible.
    """
    arguments.check_ids(scores.shape[0])
    packed, is_mean = None, arguments.reduction == "mean"
    if given := integer_memory(arguments.labels):
        packed = packed_batch(scores, given, arguments.blank, arguments.kind, is_mean)
    if packed is None:
        try:
            validated = arguments.validate(scores)
        except ArgumentError as error:
            monitors[-1].record_mismatch(error)
            raise
        if validated.invalid.any():
            monitors[-1].reject(arguments.loss_call(validated, scores))
        batch = validated.batch(scores, arguments.kind)
        packed = batch, reduction_weights(arguments.reduction, batch.label_lengths)
    return packed[0], Gradient(packed[1], arguments.zero_infinity, arguments.normalized)


def report_losses(
    batch: Batch, arguments: LossArguments, losses: np.ndarray, is_training: bool
) -> None:
    """Give a call and the back end's (N,) losses to the monitor, which may warn or raise."""
    if autograd.is_bw:
        return
    monitor, ends = monitors[-1], batch.offsets.tolist()  # quicker than NumPy on a few values
    has_empty_label = len(set(ends)) < len(ends)
    if has_empty_label or not (are_ordinary(losses) and monitor.skip(len(losses))):
        validated, losses = arguments.validate(batch.scores), as_trained(losses, batch)
        monitor.observe(
            arguments.loss_call(validated, batch.scores, losses=losses, is_training=is_training)
        )


def are_ordinary(losses: np.ndarray) -> bool:
    """Return whether no loss is negative, NaN or near overflow."""
    values = losses.tolist()  # quicker than NumPy on a few values
    return sum(values) < _HUGE_LOSS and min(values, default=0) >= 0


def as_trained(losses: np.ndarray, batch: Batch) -> np.ndarray:
    """Return a back end's float64 losses as the trainer gets them, before `zero_infinity`."""
    return overflowed(without_negative_rounding(losses, batch), batch.scores.dtype)

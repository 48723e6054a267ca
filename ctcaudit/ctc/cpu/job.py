"""The arguments of the two vector kernels, and the small functions that both use.

A vector kernel leaves a sample's loss NaN if it cannot compute it accurately. The back end then
passes that sample to the float64 kernel in `exact`.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np

from ctcaudit.ctc.batch import FAST_LOSS_LIMIT
from ctcaudit.ctc.cpu import jit
from ctcaudit.ctc.cpu.buffers import Buffer, buffer_of
from ctcaudit.ctc.cpu.exact import LOGITS
from ctcaudit.ctc.cpu.jit import helper
from ctcaudit.ctc.cpu.scores import Scores, scores_of


class Job(NamedTuple):
    """A `Batch`, a `Gradient` request and the arrays of the `Result`, all as buffers."""

    scores: Scores
    frames: Buffer
    labels: Buffer
    offsets: Buffer
    blank: int
    kind: int
    wants_gradient: bool
    add_probs: bool
    weights: Buffer
    losses: Buffer
    gradient: Buffer
    gradient_strides: tuple[int, int]  # from sample to sample, and from frame to frame
    gradient_frames: int


@helper
def job_of(arguments: tuple[Any, ...]) -> Job:
    """Build a `Job` from a kernel's last argument. Empty weights mean no gradient."""
    raw, storage, frames, labels, offsets, blank, kind, add_probs, weights, losses, cells = (
        arguments
    )
    return Job(
        scores_of(raw, storage, cells),
        buffer_of(frames),
        buffer_of(labels),
        buffer_of(offsets),
        blank,
        kind,
        len(weights) > 0,
        add_probs,
        buffer_of(weights),
        buffer_of(losses),
        buffer_of(cells),
        (cells.strides[0] // cells.itemsize, cells.strides[1] // cells.itemsize),
        cells.shape[1],
    )


@cache
def signature(gradient_type: np.dtype, lattice_type: np.dtype) -> tuple[Any, ...]:
    """Return a vector kernel's argument types: scratch, sample indices, history bytes and job."""
    scores = jit.scores_type(numba.uint8, 3), numba.int64
    labels = jit.COUNTS, jit.IDS, jit.COUNTS, numba.int64
    request = numba.int64, numba.boolean, jit.WEIGHTS
    results = jit.FLOATS_1D, numba.from_dtype(gradient_type)[:, :, :]
    job = numba.types.Tuple([*scores, *labels, *request, *results])
    return numba.from_dtype(lattice_type)[::1], jit.COUNTS, numba.int64, job


@helper
def loss_of(row_terms: float, mantissa: float, exponent: int, kind: int) -> float:
    """Return the loss, or NaN if it is too large for the vector kernels.

    `row_terms` is the loss that scaling the rows took out. mantissa * 2**exponent is the
    probability of all paths through the scaled rows.
    """
    path_terms = -math.log(mantissa) - exponent * math.log(2)
    loss = row_terms + path_terms
    if not path_terms < FAST_LOSS_LIMIT:
        return math.nan
    return 0.0 if kind == LOGITS and loss < 0 else loss


@helper
def gradient_row(job: Job, sample: int, t: int) -> Buffer:
    """Return the gradient's row for frame t of a sample."""
    return job.gradient + (sample * job.gradient_strides[0] + t * job.gradient_strides[1])


@helper
def clear_row(cells: Buffer, classes: int) -> None:
    """Set a row of the gradient to 0."""
    for v in range(classes):
        cells[v] = 0


@helper
def clear_padding(job: Job, sample: int) -> None:
    """Set a sample's gradient to 0 past its last frame."""
    for t in range(job.frames[sample], job.gradient_frames):
        clear_row(gradient_row(job, sample, t), job.scores.classes)

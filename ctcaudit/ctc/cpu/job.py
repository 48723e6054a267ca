"""What the two vector kernels are given, and how they turn a probability into a loss.

They leave NaN as the loss of every sample that they cannot vouch for. The exact kernel decides
those.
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
    """A `Batch` and a `Gradient` in buffers, and the places for the `Result`."""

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
    """`arguments` are the last ones in `signature`. No weights means no gradient."""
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
    """A vector kernel's arguments: scratch memory, the samples to do, a limit, and the job."""
    scores = jit.scores_type(numba.uint8, 3), numba.int64
    labels = jit.COUNTS, jit.IDS, jit.COUNTS, numba.int64
    request = numba.int64, numba.boolean, jit.WEIGHTS
    results = jit.FLOATS_1D, numba.from_dtype(gradient_type)[:, :, :]
    job = numba.types.Tuple([*scores, *labels, *request, *results])
    return numba.from_dtype(lattice_type)[::1], jit.COUNTS, numba.int64, job


@helper
def loss_of(row_terms: float, mantissa: float, exponent: int, kind: int) -> float:
    """The loss, from what the rows' scaling took out and the probability of the scaled paths."""
    path_terms = -math.log(mantissa) - exponent * math.log(2)
    loss = row_terms + path_terms
    if not path_terms < FAST_LOSS_LIMIT:
        return math.nan
    return 0.0 if kind == LOGITS and loss < 0 else loss


@helper
def gradient_row(job: Job, sample: int, t: int) -> Buffer:
    """The cells of one frame."""
    return job.gradient + (sample * job.gradient_strides[0] + t * job.gradient_strides[1])


@helper
def clear_row(cells: Buffer, classes: int) -> None:
    """Make a row of the gradient 0."""
    for v in range(classes):
        cells[v] = 0


@helper
def clear_padding(job: Job, sample: int) -> None:
    """Make a sample's gradient 0 past its frames."""
    for t in range(job.frames[sample], job.gradient_frames):
        clear_row(gradient_row(job, sample, t), job.scores.classes)

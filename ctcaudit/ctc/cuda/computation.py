"""The GPU work for one batch, split like a training step: the loss first, the gradient later.

The kernels decide which samples to repeat in float64, so nothing here waits for the GPU.
"""

import math

import numpy as np

from ctcaudit.ctc.batch import ScoreKind, computing_type
from ctcaudit.ctc.cuda.gpu import Allocator
from ctcaudit.ctc.cuda.groups import Group, Planner
from ctcaudit.ctc.cuda.launches import GroupLaunches
from ctcaudit.ctc.cuda.programs import (
    KINDS,
    REDUCE_LOSSES,
    REDUCE_THREADS,
    choose_programs,
    stored_pairs,
)
from ctcaudit.ctc.cuda.streams import StreamQueue
from ctcaudit.ctc.cuda.tables import WORD_BYTES, Tables
from ctcaudit.ctc.packing import FRAMES, LENGTHS, MEMBERS

# An array on the GPU: its address, and its strides in elements for frames, samples and classes.
Place = tuple[int, tuple[int, ...]]


class Computation:
    """Queues the copies and kernels for one batch. The queue's GPU must be the current one.

    shape:         the scores' (N, T, V), with at least one sample.
    with_gradient: whether `queue_gradient` may be called.
    largest_loss:  the reduced loss and the gradient treat a loss above this as infinite.

    `zero_infinity` and `add_probs` are as in `Gradient`.
    """

    def __init__(
        self,
        queue: StreamQueue,
        allocate: Allocator,
        budget: int,
        tables: Tables,
        shape: tuple[int, ...],
        score_type: np.dtype,
        blank: int,
        kind: ScoreKind,
        with_gradient: bool,
        zero_infinity: bool = False,
        add_probs: bool = False,
        largest_loss: float = math.inf,
    ) -> None:
        count, self._padded_frames, classes = shape
        self._queue, self._allocate, self._score_type = queue, allocate, score_type
        self._probs = kind == "probs"
        self._kept: GroupLaunches | None = None

        planner = Planner(classes, with_gradient, budget)
        frames, pairs = tables.most_frames or 1, stored_pairs(tables.longest)
        fits = count * planner.sample_bytes(frames, pairs) <= budget
        self._keeps_lattice = fits and with_gradient
        if fits:
            self._groups = [Group(0, count, frames, pairs, frames)]
        else:
            order, self._groups = planner.split(tables.column(FRAMES), tables.column(LENGTHS))
            tables.column(MEMBERS)[:] = order

        job, size = queue.job, tables.size
        self._memory, (job.tables,) = allocate([size])
        queue.send(tables.pinned, job.tables, size)
        job.samples, job.classes, job.blank, job.kind = count, classes, blank, KINDS.index(kind)
        job.largest_loss = largest_loss
        job.zero_infinity, job.add_probs = zero_infinity, add_probs
        self._job = job

    def queue_losses(self, scores: Place) -> None:
        """Compute each sample's loss. Keep the lattice for the gradient if it fits the budget."""
        job = self._job
        job.scores, (job.frame_stride, job.sample_stride, job.class_stride) = scores
        for group in self._groups:
            programs = choose_programs(
                self._score_type, self._score_type, job.classes, group.pairs, self._probs
            )
            launches = GroupLaunches(self._queue, self._allocate, group, self._keeps_lattice)
            launches.queue_losses(programs)
            self._kept = launches if self._keeps_lattice else None
            del launches  # its workspace is free for the next group

    def queue_reduction(self, address: int, per_sample: bool) -> None:
        """Write the computed losses, or their weighted sum, to `address` as float32 or float64."""
        self._job.reduced, self._job.per_sample = address, per_sample
        self._queue.launch(REDUCE_LOSSES[self._score_type.itemsize == 8], 1, REDUCE_THREADS)

    def fetch_losses(self, tables: Tables) -> None:
        """Queue a copy of the computed losses into `tables` on the host."""
        self._queue.receive(tables.pinned, self._job.tables, tables.count * WORD_BYTES)

    def queue_gradient(
        self, scores: Place, cells: Place, narrow: bool = False, upstream: tuple[int, int] = (0, 0)
    ) -> None:
        """Write the gradient to `cells`, whose class stride must be 1, and free the lattice.

        If no lattice was kept, this runs the recursion again, which also computes the losses.

        narrow:   the cells have the scores' type, even if that has 16 bits.
        upstream: the address and stride of a factor for each sample, in the reduced loss's type.
        """
        job, kept, self._kept = self._job, self._kept, None
        job.scores, (job.frame_stride, job.sample_stride, job.class_stride) = scores
        job.gradient, (job.gradient_frame_stride, job.gradient_sample_stride, _) = cells
        job.upstream, job.upstream_stride = upstream
        cell_type = self._score_type if narrow else computing_type(self._score_type)
        for group in self._groups:
            programs = choose_programs(
                self._score_type, cell_type, job.classes, group.pairs, self._probs
            )
            launches = kept or GroupLaunches(self._queue, self._allocate, group, with_gradient=True)
            if not kept:
                launches.queue_losses(programs)
            launches.queue_gradient(programs, self._padded_frames)
            del launches  # its workspace is free for the next group

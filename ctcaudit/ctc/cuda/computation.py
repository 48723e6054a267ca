"""One batch's work on a card, in the steps that a trainer takes: the loss now, its gradient later.

The card decides by itself which samples it repeats in float64, so nothing here waits for it.
"""

import math

import numpy as np

from ctcaudit.ctc.batch import ScoreKind, computing_type
from ctcaudit.ctc.cuda.card import Allocator
from ctcaudit.ctc.cuda.groups import Group, Planner
from ctcaudit.ctc.cuda.launches import GroupLaunches
from ctcaudit.ctc.cuda.programs import KINDS, REDUCE_LOSSES, WARP, choose_formats
from ctcaudit.ctc.cuda.streams import StreamQueue
from ctcaudit.ctc.cuda.tables import WORD_BYTES, Tables
from ctcaudit.ctc.packing import FRAMES, LENGTHS, MEMBERS

# An array on the card: its address, and its strides in elements for frames, samples and classes.
Place = tuple[int, tuple[int, ...]]


class Computation:
    """Make and use it where the queue's methods work.

    shape:         the scores' (N, T, V), with at least one sample.
    with_gradient: whether `queue_gradient` may be called.
    largest_loss:  the reduced loss and the gradient take a loss above this for infinite.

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
        self._exact_only = kind == "probs" or score_type.itemsize == 8
        self._kept: GroupLaunches | None = None

        planner = Planner(classes, with_gradient, budget)
        frames, pairs = tables.most_frames or 1, tables.longest + 1
        fits = count * planner.sample_bytes(frames, pairs) <= budget
        self._keeps_lattice = fits and with_gradient
        if fits:
            self._groups = [Group(0, count, frames, pairs, frames)]
        else:
            order, self._groups = planner.split(tables.column(FRAMES), tables.column(LENGTHS))
            tables.column(MEMBERS)[:] = order

        job, size = queue.job, tables.size
        self._memory, (job.tables,) = allocate([size])
        queue.send(tables.parcel, job.tables, size)
        job.samples, job.classes, job.blank, job.kind = count, classes, blank, KINDS.index(kind)
        job.exact_only, job.largest_loss = self._exact_only, largest_loss
        job.zero_infinity, job.add_probs = zero_infinity, add_probs
        self._job = job

    def queue_losses(self, scores: Place) -> None:
        """If a gradient may follow and the lattice fits in the budget, it is kept for that."""
        job = self._job
        job.scores, (job.frame_stride, job.sample_stride, job.class_stride) = scores
        for group in self._groups:
            formats = choose_formats(
                self._score_type, self._score_type, job.classes, group.pairs, self._exact_only
            )
            if self._keeps_lattice:
                self._kept = GroupLaunches(self._queue, self._allocate, group, keeps_lattice=True)
                self._kept.queue_lattice(formats)
            else:
                GroupLaunches(self._queue, self._allocate, group, keeps_lattice=False).queue_losses(
                    formats
                )

    def queue_reduction(self, address: int, per_sample: bool) -> None:
        """After the losses: write each one, or their weighted sum, in float32 or float64."""
        self._job.reduced, self._job.per_sample = address, per_sample
        self._queue.launch(REDUCE_LOSSES[self._score_type.itemsize == 8], 1, WARP)

    def fetch_losses(self, tables: Tables) -> None:
        """After the losses or the gradient: queue a copy of the losses into the batch's tables."""
        self._queue.receive(tables.parcel, self._job.tables, tables.count * WORD_BYTES)

    def queue_gradient(
        self, scores: Place, cells: Place, narrow: bool = False, upstream: tuple[int, int] = (0, 0)
    ) -> None:
        """Fill the `cells`, whose classes are adjacent, and let go of the lattice.

        Without a kept lattice, this walks it anew and finds the losses too.

        narrow:   the cells have the scores' type, even if that has 16 bits.
        upstream: the address and stride of a factor for each sample, in the reduced loss's type.
        """
        job, kept, self._kept = self._job, self._kept, None
        job.scores, (job.frame_stride, job.sample_stride, job.class_stride) = scores
        job.gradient, (job.gradient_frame_stride, job.gradient_sample_stride, _) = cells
        job.upstream, job.upstream_stride = upstream
        cell_type = self._score_type if narrow else computing_type(self._score_type)
        for group in self._groups:
            formats = choose_formats(
                self._score_type, cell_type, job.classes, group.pairs, self._exact_only
            )
            if kept:
                kept.queue_gradient(formats, self._padded_frames)
            else:
                launches = GroupLaunches(self._queue, self._allocate, group, keeps_lattice=True)
                launches.queue_losses_and_gradient(formats, self._padded_frames)
                del launches  # its workspace is free for the next group

"""One batch's work on a card, in the steps that a trainer takes: the loss now, its gradient later.

The card decides by itself which samples it repeats in float64, so nothing here waits for it.
"""

import math
from typing import NamedTuple

import numpy as np

from ctcaudit.ctc.batch import Batch, Gradient
from ctcaudit.ctc.counting import count_repeats
from ctcaudit.ctc.cuda.card import Allocator, Card, DeviceView, Transfer
from ctcaudit.ctc.cuda.groups import Group, Planner
from ctcaudit.ctc.cuda.launches import GroupLaunches
from ctcaudit.ctc.cuda.programs import (
    KINDS,
    SAMPLE,
    Job,
    Programs,
    choose_programs,
    reduction_program,
)

_LOSS_BYTES, _DOUBT_BYTES = 8, 4


class LossTransfer(NamedTuple):
    """The losses on their way to the host, and the sample that each belongs to."""

    transfer: Transfer
    samples: np.ndarray

    def wait(self) -> np.ndarray:
        """(N,) float64, in the batch's order. This waits only if the transfer is not done."""
        losses = np.empty(len(self.samples))
        losses[self.samples] = self.transfer.wait()
        return losses


class Computation:
    """Use it inside `card.selected()`, always on the same stream.

    batch:        at least one sample, with a DeviceView as its scores.
    gradient:     the weights and the rules, for the reduced loss as well as for the gradient.
    largest_loss: the reduced loss and the gradient take a loss above this for infinite.
    """

    def __init__(
        self,
        card: Card,
        allocate: Allocator,
        budget: int,
        batch: Batch,
        gradient: Gradient | None,
        largest_loss: float = math.inf,
    ) -> None:
        self._card, self._allocate, self._budget = card, allocate, budget
        self._scores: DeviceView = batch.scores
        self._loss_type = batch.gradient_type
        self._exact_only = batch.kind == "probs" or self._scores.dtype.itemsize == 8
        self._table = _describe_samples(batch, gradient)
        self._labels = np.ascontiguousarray(batch.labels, np.int32)
        self.infeasible: np.ndarray = self._table["feasible"] == 0
        self._groups: list[Group] = []
        self._kept: GroupLaunches | None = None

        job = self._job = Job()
        job.classes, job.blank = self._scores.shape[2], batch.blank
        job.kind, job.largest_loss = KINDS.index(batch.kind), largest_loss
        if gradient:
            job.zero_infinity, job.add_probs = (
                bool(gradient.zero_infinity),
                bool(gradient.add_probs),
            )

    def queue_losses(self, gradient_follows: bool = False) -> None:
        """If a gradient follows and the whole lattice fits in the budget, it is kept for that."""
        self._prepare(self._scores, gradient_follows)
        first, *others = self._groups
        if gradient_follows and not others and first.window == first.frames:
            self._kept = self._launches(first, keeps_lattice=True)
            self._kept.queue_lattice(self._formats(first, self._loss_type))
            return
        for group in self._groups:
            formats = self._formats(group, self._loss_type)
            self._launches(group, keeps_lattice=False).queue_losses(formats)

    def queue_reduction(self, address: int, per_sample: bool) -> None:
        """After the losses: write each one, or their weighted sum, in the type of a gradient."""
        job, program = self._job, reduction_program(self._loss_type)
        self._select(0, len(self._table))
        job.reduced, job.per_sample = address, per_sample
        self._card.launch(program, 1, program.threads, job)

    def fetch_losses(self) -> LossTransfer:
        """After the losses or the gradient: queue a copy of the losses to the host."""
        transfer = self._card.receive(self._losses, len(self._table))
        return LossTransfer(transfer, self._table["index"])

    def queue_gradient(
        self, scores: DeviceView, cells: DeviceView, upstream: DeviceView | None = None
    ) -> None:
        """Fill the (N, T, V) `cells`, and let go of the lattice. Without one, walk it anew.

        scores:   the batch's values, wherever they are by now.
        cells:    of the scores' type or of `Batch.gradient_type`, with adjacent classes.
        upstream: (N,) of `Batch.gradient_type`, by which each sample's weight is multiplied.
        """
        self._prepare(scores, with_gradient=True)
        job, frames = self._job, scores.shape[1]
        job.gradient = cells.address
        job.gradient_sample_stride, job.gradient_frame_stride = cells.strides[:2]
        job.upstream = upstream.address if upstream else 0
        job.upstream_stride = upstream.strides[0] if upstream else 0
        kept, self._kept = self._kept, None
        for group in self._groups:
            formats = self._formats(group, cells.dtype)
            if kept:
                kept.queue_gradient(formats, frames)
            else:
                self._launches(group, keeps_lattice=True).queue_losses_and_gradient(formats, frames)

    def _prepare(self, scores: DeviceView, with_gradient: bool) -> None:
        """The first call also forms the groups, and sends the samples and labels to the card."""
        job = self._job
        job.scores = scores.address
        job.sample_stride, job.frame_stride, job.class_stride = scores.strides
        if self._groups:
            return
        planner = Planner(job.classes, with_gradient, self._budget)
        self._table, self._groups = planner.split(self._table)
        count, size = len(self._table), self._table.nbytes + self._labels.nbytes
        self._memory, addresses = self._allocate([size, count * _LOSS_BYTES, count * _DOUBT_BYTES])
        self._samples, self._losses, self._doubts = addresses
        self._card.send([self._table, self._labels], self._samples)
        job.labels = self._samples + self._table.nbytes

    def _select(self, start: int, stop: int) -> None:
        job = self._job
        job.count = stop - start
        job.samples = self._samples + start * SAMPLE.itemsize
        job.losses = self._losses + start * _LOSS_BYTES
        job.doubts = 0 if self._exact_only else self._doubts + start * _DOUBT_BYTES

    def _launches(self, group: Group, keeps_lattice: bool) -> GroupLaunches:
        self._select(group.start, group.stop)
        return GroupLaunches(self._card, self._allocate, group, self._job, keeps_lattice)

    def _formats(self, group: Group, gradient_type: np.dtype) -> list[Programs]:
        return [
            choose_programs(
                self._scores.dtype, gradient_type, self._job.classes, group.pairs, exact
            )
            for exact in ((True,) if self._exact_only else (False, True))
        ]


def _describe_samples(batch: Batch, gradient: Gradient | None) -> np.ndarray:
    lengths = batch.label_lengths
    feasible = 2 * lengths <= batch.frames  # enough whatever the repeats, and quicker to test
    if not feasible.all():
        feasible = lengths + count_repeats(batch.labels, batch.offsets) <= batch.frames
    samples = np.zeros(len(batch), SAMPLE)
    samples["index"] = np.arange(len(batch))
    samples["label_start"] = batch.offsets[:-1]
    samples["frames"] = batch.frames
    samples["length"] = lengths * feasible
    samples["feasible"] = feasible
    if gradient:
        samples["weight"] = gradient.weights
    return samples

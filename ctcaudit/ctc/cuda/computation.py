"""The GPU work for one batch, split like a training step: the loss first, the gradient later.

The kernels decide which samples to repeat in float64, so nothing here waits for the GPU. On a small
batch this Python code takes longer than the kernels, so its usual path makes few calls and objects.
"""

import math

import numpy as np

from ctcaudit.ctc.batch import ScoreKind
from ctcaudit.ctc.cuda.gpu import Allocator
from ctcaudit.ctc.cuda.groups import Group, Planner, workspace_sizes
from ctcaudit.ctc.cuda.programs import (
    KINDS,
    PAIR_BYTES,
    REDUCE_LOSSES,
    REDUCE_THREADS,
    ROW_THREADS,
    WARP,
    Program,
    choose_programs,
    stored_pairs,
)
from ctcaudit.ctc.cuda.streams import StreamQueue
from ctcaudit.ctc.cuda.tables import Tables
from ctcaudit.ctc.table_layout import FRAMES, LABELS, LENGTHS, MEMBERS, WORD_BYTES

# An array on the GPU: its address, and its strides in elements for frames, samples and classes.
Place = tuple[int, tuple[int, ...]]


class Computation:
    """Queues the copies and kernels for one batch. The queue's GPU must be the current one.

    shape:         the scores' (N, T, V), with at least one sample.
    with_gradient: whether `queue_gradient` may be called.
    largest_loss:  the reduced loss and the gradient treat a loss above this as infinite.

    `zero_infinity` and `add_probs` are as in `Gradient`. Memory may be dropped while kernels that
    use it are still queued: CuPy and torch reuse it only on the same stream.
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
        self._workspace: object = None  # that of the current group, which both formats share

        frames, pairs = tables.most_frames or 1, stored_pairs(tables.longest)
        self._groups: list[Group] = [(0, count, frames, pairs, frames)]
        self._sizes = workspace_sizes(self._groups[0], classes, with_gradient)
        if sum(self._sizes) > budget:
            planner = Planner(classes, with_gradient, budget)
            order, self._groups = planner.split(tables.column(FRAMES), tables.column(LENGTHS))
            tables.column(MEMBERS)[:] = order
            self._sizes = ()
        self._keeps_lattice = with_gradient and bool(self._sizes)

        job = self._job = queue.job
        size = LABELS * WORD_BYTES * count + 4 * tables.ids
        self._tables_memory, (job.tables,) = allocate((size,))
        queue.send(tables.pinned, job.tables, size)
        job.samples, job.classes, job.blank, job.kind = count, classes, blank, KINDS.index(kind)
        job.zero_infinity, job.add_probs, job.largest_loss = zero_infinity, add_probs, largest_loss

    def queue_losses(self, scores: Place) -> None:
        """Compute each sample's loss. Keep the lattice for the gradient if it fits the budget."""
        job = self._job
        job.scores, (job.frame_stride, job.sample_stride, job.class_stride) = scores
        for group in self._groups:
            self._forward(group, self._keeps_lattice)
            if not self._keeps_lattice:
                self._workspace = None

    def queue_reduction(self, address: int, per_sample: bool) -> None:
        """Write the computed losses, or their weighted sum, to `address` as float32 or float64."""
        self._job.reduced, self._job.per_sample = address, per_sample
        self._queue.launch(REDUCE_LOSSES[self._score_type.itemsize == 8], 1, REDUCE_THREADS)

    def fetch_losses(self, tables: Tables) -> None:
        """Queue a copy of the computed losses, and of the flag after them, into `tables`."""
        self._queue.receive(tables.pinned, self._job.tables, (tables.count + 1) * WORD_BYTES)

    def queue_gradient(
        self, scores: Place, cells: Place, narrow: bool = False, upstream: tuple[int, int] = (0, 0)
    ) -> None:
        """Write the gradient to `cells`, whose class stride must be 1, and free the lattice.

        If no lattice was kept, this runs the recursion again, which also computes the losses.

        narrow:   the cells have the scores' type, even if that has 16 bits.
        upstream: the address and stride of a factor for each sample, in the reduced loss's type.
        """
        job = self._job
        job.scores, (job.frame_stride, job.sample_stride, job.class_stride) = scores
        job.gradient, (job.gradient_frame_stride, job.gradient_sample_stride, _) = cells
        job.upstream, job.upstream_stride = upstream
        for group in self._groups:
            if self._workspace is None:
                self._forward(group, with_gradient=True)
            programs = self._programs
            write = programs.write_narrow if narrow else programs.write_wide
            self._launch_rows(write, self._padded_frames - job.first_frame)
            while job.first_frame:  # earlier windows, each from alpha's checkpoint
                job.first_frame -= job.window
                job.alpha_in = self._alpha_checkpoint(job.first_frame, with_gradient=True)
                job.beta_in, job.adds_to_loss = self._checkpoints, False
                self._walk(programs.walks)
                self._launch_rows(write, job.window)
            self._workspace = None

    def _forward(self, group: Group, with_gradient: bool) -> None:
        """Allocate a group's workspace, and compute its losses one window of frames at a time.

        For a gradient, this leaves a checkpoint per window, and the last window's lattice.
        """
        job, (start, stop, frames, pairs, window) = self._job, group
        self._programs = choose_programs(self._score_type, job.classes, pairs, self._probs)
        sizes = self._sizes or workspace_sizes(group, job.classes, with_gradient)
        self._workspace, addresses = self._allocate(sizes)
        lattice, self._checkpoints, job.runs, job.rows, job.edges, job.emissions, job.positions = (
            addresses
        )
        job.first_member, job.count, job.pairs, job.window = start, stop - start, pairs, window
        if job.beta_out:  # left by a group with several windows
            job.first_frame = job.alpha_in = job.beta_in = job.beta_out = 0
        job.lattice, job.adds_to_loss = lattice if with_gradient else 0, True
        if window == frames:
            self._walk(self._programs.walks)
            return
        job.beta_out = self._checkpoints
        for walk in self._programs.walks:  # the first tells the second whether it is needed
            for first in range(0, frames, window):
                is_last = first + window >= frames
                job.first_frame, job.lattice = first, lattice if with_gradient and is_last else 0
                job.alpha_in = self._alpha_checkpoint(first, with_gradient)
                job.alpha_out = (
                    0 if is_last else self._alpha_checkpoint(first + window, with_gradient)
                )
                self._walk((walk,))

    def _alpha_checkpoint(self, frame: int, with_gradient: bool) -> int:
        """Return the address of alpha's states before `frame`, or 0 for the first frame."""
        index = frame // self._job.window if with_gradient else 0
        return self._checkpoints + index * self._job.pairs * PAIR_BYTES if frame else 0

    def _walk(self, walks: tuple[tuple[Program, int], ...]) -> None:
        """Read the current window's scores. Run alpha on it, and beta if a lattice is kept."""
        job = self._job
        self._launch_rows(self._programs.read_rows, job.window)
        blocks = 2 * job.count if job.lattice else job.count
        for program, threads in walks:
            self._queue.launch(program, blocks, threads)

    def _launch_rows(self, program: Program, span: int) -> None:
        """Launch a team for each of `span` frames. A warp's teams all take the same sample."""
        if span:
            self._job.span = span
            threads = -(-span * program.team // WARP) * WARP * self._job.count
            self._queue.launch(program, -(-threads // ROW_THREADS), ROW_THREADS)

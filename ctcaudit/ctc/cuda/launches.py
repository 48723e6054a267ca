"""Queues the kernels for one group of samples. Nothing here waits for the GPU."""

from collections.abc import Sequence

from ctcaudit.ctc.cuda.gpu import Allocator
from ctcaudit.ctc.cuda.groups import EDGE_BYTES, Group
from ctcaudit.ctc.cuda.programs import (
    LATTICE_THREADS,
    NUMBER_BYTES,
    OCCURRENCE_BYTES,
    ROW_BYTES,
    ROW_THREADS,
    SPARE_ROWS,
    Program,
    Programs,
)
from ctcaudit.ctc.cuda.streams import StreamQueue


class GroupLaunches:
    """Allocates a group's workspace and launches its kernels.

    The number formats share the workspace, since they handle different samples. The object may be
    dropped while kernels are still queued: CuPy and torch reuse memory only on the same stream.
    The fields of `queue.job` that describe the batch must already be set. `formats` holds the
    kernels of each number format, in the order in which they run.
    """

    def __init__(
        self, queue: StreamQueue, allocate: Allocator, group: Group, keeps_lattice: bool
    ) -> None:
        start, stop, frames, pairs, window = group
        job = self._job = queue.job
        self._launch = queue.launch
        self._firsts = range(0, frames, window)
        self._state_bytes = states = 2 * NUMBER_BYTES * pairs
        count, columns = stop - start, min(pairs, job.classes)
        job.first_member, job.count = start, count
        job.pairs, job.columns, job.window = pairs, columns, window

        rows, spare = count * window, SPARE_ROWS * NUMBER_BYTES * columns
        # Beta's, and alpha's at the start of each later window. Losses need only alpha's latest.
        checkpoints = len(self._firsts) if keeps_lattice else 1
        self._memory, addresses = allocate(
            [
                count * pairs * OCCURRENCE_BYTES * keeps_lattice,
                rows * ROW_BYTES,
                rows * EDGE_BYTES * (pairs > LATTICE_THREADS),
                rows * 2 * states * keeps_lattice,
                checkpoints * states * (window < frames),
                rows * columns * NUMBER_BYTES + 2 * spare,
            ]
        )
        job.occurrences, job.rows, job.edges, self._lattice, self._checkpoints, before = addresses
        job.emissions = before + spare

    def queue_losses(self, formats: Sequence[Programs]) -> None:
        """Compute the losses with the forward recursion alone, without storing the lattice."""
        alpha = self._checkpoints if len(self._firsts) > 1 else 0
        for programs in formats:
            for first in self._firsts:
                self._walk(programs, first, alpha=(alpha if first else 0, alpha))

    def queue_lattice(self, formats: Sequence[Programs]) -> None:
        """Compute the losses and store the lattice. The group must be the whole batch."""
        job, launch = self._job, self._launch
        job.lattice, job.span, job.adds_to_loss = self._lattice, job.window, True
        rows, walks = job.count * job.window, 2 * job.count
        for read_rows, walk_lattice, _, threads, rows_per_block in formats:
            launch(read_rows, -(-rows // rows_per_block), ROW_THREADS)
            launch(walk_lattice, walks, threads)

    def queue_gradient(self, formats: Sequence[Programs], padded_frames: int) -> None:
        """Compute the gradient from the lattice that `queue_lattice` stored."""
        for programs in formats:
            self._launch_rows(programs.write_gradient, programs, padded_frames)

    def queue_losses_and_gradient(self, formats: Sequence[Programs], padded_frames: int) -> None:
        """Compute the losses and the gradient, one window of frames at a time.

        Alpha runs first, and leaves a checkpoint per window. Then alpha and beta run on each
        window, from the last to the first.
        """
        window, (*earlier, last) = self._job.window, self._firsts
        beta = self._checkpoints if earlier else 0
        for programs in formats:
            for first in earlier:
                self._walk(programs, first, (self._alpha_at(first), self._alpha_at(first + window)))
            self._walk(programs, last, (self._alpha_at(last), 0), (0, beta))
            self._launch_rows(programs.write_gradient, programs, padded_frames - last)
            for first in reversed(earlier):
                self._walk(programs, first, (self._alpha_at(first), 0), (beta, beta), again=True)
                self._launch_rows(programs.write_gradient, programs, window)

    def _alpha_at(self, frame: int) -> int:
        return self._checkpoints + frame // self._job.window * self._state_bytes if frame else 0

    def _walk(
        self,
        programs: Programs,
        first_frame: int,
        alpha: tuple[int, int] = (0, 0),
        beta: tuple[int, int] | None = None,
        again: bool = False,
    ) -> None:
        """Read one window's scores and run the recursion on it.

        `alpha` and `beta` are the addresses from which each loads its states and to which it saves
        them, or 0. Beta runs only if given. `again` marks a window that is already in the loss.
        """
        job = self._job
        job.first_frame, job.adds_to_loss = first_frame, not again
        job.alpha_in, job.alpha_out = alpha
        job.beta_in, job.beta_out = beta or (0, 0)
        job.lattice = self._lattice if beta else 0
        self._launch_rows(programs.read_rows, programs, job.window)
        blocks = job.count * (2 if beta else 1)
        self._launch(programs.walk_lattice, blocks, programs.lattice_threads)

    def _launch_rows(self, program: Program, programs: Programs, span: int) -> None:
        if span:
            self._job.span = span
            blocks = -(-self._job.count * span // programs.rows_per_block)
            self._launch(program, blocks, ROW_THREADS)

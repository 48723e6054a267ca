"""Queues the kernels for one group of samples. Nothing here waits for the GPU."""

from ctcaudit.ctc.cuda.gpu import Allocator
from ctcaudit.ctc.cuda.groups import EDGE_BYTES, Group
from ctcaudit.ctc.cuda.programs import (
    LATTICE_THREADS,
    NUMBER_BYTES,
    POSITION_BYTES,
    ROW_BYTES,
    ROW_THREADS,
    RUN_BYTES,
    SPARE_ROWS,
    WARP,
    Program,
    Programs,
)
from ctcaudit.ctc.cuda.streams import StreamQueue


class GroupLaunches:
    """Allocates a group's workspace and launches its kernels.

    The number formats share the workspace, since they handle different samples. The object may be
    dropped while kernels are still queued: CuPy and torch reuse memory only on the same stream.
    The fields of `queue.job` that describe the batch must already be set.
    """

    def __init__(
        self, queue: StreamQueue, allocate: Allocator, group: Group, with_gradient: bool
    ) -> None:
        start, stop, frames, pairs, window = group
        job = self._job = queue.job
        self._launch, self._with_gradient = queue.launch, with_gradient
        self._count = count = stop - start
        self._window = window
        self._last_start = (frames - 1) // window * window
        self._state_bytes = states = 2 * NUMBER_BYTES * pairs
        columns = min(pairs, job.classes)
        job.first_member, job.count = start, count
        job.pairs, job.columns, job.window = pairs, columns, window

        rows, spare = count * window, SPARE_ROWS * NUMBER_BYTES * columns
        # Beta's, and alpha's at the start of each later window. Losses need only alpha's latest.
        checkpoints = -(-frames // window) if with_gradient else 1
        self._memory, addresses = allocate(
            [
                rows * 2 * states * with_gradient,
                checkpoints * states * (window < frames),
                count * columns * RUN_BYTES * with_gradient,
                rows * ROW_BYTES,
                rows * EDGE_BYTES * (pairs > LATTICE_THREADS),
                rows * columns * NUMBER_BYTES + 2 * spare,
                count * pairs * POSITION_BYTES * with_gradient,
            ]
        )
        self._lattice, self._checkpoints, job.runs, job.rows, job.edges, before, job.positions = (
            addresses
        )
        job.emissions = before + spare

    def queue_losses(self, programs: Programs) -> None:
        """Compute the losses by the forward recursion, one window of frames at a time.

        For a gradient, this leaves a checkpoint per window and the last window's lattice.
        """
        job, last, window = self._job, self._last_start, self._window
        job.adds_to_loss = True
        if not last:
            job.first_frame = job.alpha_in = job.alpha_out = job.beta_in = job.beta_out = 0
            self._launch_rows(programs.read_rows, window)
            self._launch_walks(programs.walks, self._with_gradient)
            return
        job.beta_in, job.beta_out = 0, self._checkpoints
        for walk in programs.walks:
            for first in range(0, last + 1, window):
                job.first_frame, job.alpha_in = first, self._alpha_at(first)
                job.alpha_out = self._alpha_at(first + window) if first < last else 0
                self._launch_rows(programs.read_rows, window)
                self._launch_walks((walk,), self._with_gradient and first == last)

    def queue_gradient(self, programs: Programs, padded_frames: int) -> None:
        """Write the gradient after `queue_losses`, from the last window to the first."""
        job, last, window = self._job, self._last_start, self._window
        if padded_frames:
            self._launch_rows(programs.write_gradient, padded_frames - last)
        for first in range(last - window, -1, -window):
            job.first_frame, job.adds_to_loss = first, False
            job.alpha_in, job.beta_in = self._alpha_at(first), self._checkpoints
            self._launch_rows(programs.read_rows, window)
            self._launch_walks(programs.walks, with_beta=True)
            self._launch_rows(programs.write_gradient, window)

    def _alpha_at(self, frame: int) -> int:
        """Return the address of alpha's checkpoint before `frame`, or 0 for the first frame."""
        index = frame // self._window if self._with_gradient else 0
        return self._checkpoints + index * self._state_bytes if frame else 0

    def _launch_walks(self, walks: tuple[tuple[Program, int], ...], with_beta: bool) -> None:
        self._job.lattice = self._lattice if with_beta else 0
        for program, threads in walks:
            self._launch(program, self._count * (1 + with_beta), threads)

    def _launch_rows(self, program: Program, span: int) -> None:
        """Launch a team for each of `span` frames. A warp's teams all take the same sample."""
        self._job.span = span
        threads = -(-span * program.team // WARP) * WARP * self._count
        self._launch(program, -(-threads // ROW_THREADS), ROW_THREADS)

"""Queues the kernels for one group of samples. Nothing here waits for the card."""

from collections.abc import Sequence

from ctcaudit.ctc.cuda.card import Allocator, Card
from ctcaudit.ctc.cuda.groups import EDGE_BYTES, Group
from ctcaudit.ctc.cuda.programs import (
    LATTICE_THREADS,
    NUMBER_BYTES,
    OCCURRENCE_BYTES,
    ROW_BYTES,
    SORT_LABELS,
    SPARE_ROWS,
    WARP,
    Job,
    Program,
    Programs,
)


class GroupLaunches:
    """Owns the group's workspace, which the number formats share, as they take different samples.

    It may be dropped while kernels are still queued: CuPy and torch reuse memory only on the same
    stream. `job` arrives with the fields that describe the batch and the group's samples. Each
    method takes the kernels of each number format, in the order in which they run.
    """

    def __init__(
        self, card: Card, allocate: Allocator, group: Group, job: Job, keeps_lattice: bool
    ) -> None:
        self._card = card
        self._group = group
        self._job = job
        self._firsts = range(0, group.frames, group.window)
        self._state_bytes = 2 * group.pairs * NUMBER_BYTES

        count = job.count = group.stop - group.start
        job.pairs, job.window = group.pairs, group.window
        job.columns = min(group.pairs, job.classes)
        rows, spare = count * group.window, SPARE_ROWS * job.columns * NUMBER_BYTES
        # Beta's, and alpha's at the start of each later window. Losses need only alpha's latest.
        checkpoints = len(self._firsts) if keeps_lattice else 1
        self._memory, addresses = allocate(
            [
                rows * ROW_BYTES,
                rows * job.columns * NUMBER_BYTES + 2 * spare,
                rows * EDGE_BYTES * (group.pairs > LATTICE_THREADS),
                count * group.pairs * OCCURRENCE_BYTES * keeps_lattice,
                rows * 2 * self._state_bytes * keeps_lattice,
                checkpoints * self._state_bytes * (len(self._firsts) > 1),
            ]
        )
        job.rows, job.emissions, job.edges, job.occurrences = addresses[:4]
        job.emissions += spare
        self._lattice, self._checkpoints = addresses[4:]

    def queue_losses(self, formats: Sequence[Programs]) -> None:
        """Alpha alone, which keeps nothing."""
        alpha = self._checkpoints if len(self._firsts) > 1 else 0
        for programs in formats:
            for first in self._firsts:
                self._walk(programs, first, alpha=(alpha if first else 0, alpha))

    def queue_lattice(self, formats: Sequence[Programs]) -> None:
        """The losses, and all that `queue_gradient` needs, for a group with a single window."""
        for programs in formats:
            self._walk(programs, 0, beta=(0, 0))

    def queue_gradient(self, formats: Sequence[Programs], padded_frames: int) -> None:
        """The gradient from what `queue_lattice` left."""
        self._sort_labels()
        for programs in formats:
            self._launch_rows(programs.write_gradient, padded_frames)

    def queue_losses_and_gradient(self, formats: Sequence[Programs], padded_frames: int) -> None:
        """Alpha runs ahead, leaving a checkpoint per window. Then both go back window by window."""
        window, (*earlier, last) = self._group.window, self._firsts
        beta = self._checkpoints if earlier else 0
        self._sort_labels()
        for programs in formats:
            for first in earlier:
                self._walk(programs, first, (self._alpha_at(first), self._alpha_at(first + window)))
            self._walk(programs, last, (self._alpha_at(last), 0), (0, beta))
            self._launch_rows(programs.write_gradient, padded_frames - last)
            for first in reversed(earlier):
                self._walk(programs, first, (self._alpha_at(first), 0), (beta, beta), again=True)
                self._launch_rows(programs.write_gradient, window)

    def _alpha_at(self, frame: int) -> int:
        return self._checkpoints + frame // self._group.window * self._state_bytes if frame else 0

    def _walk(
        self,
        programs: Programs,
        first_frame: int,
        alpha: tuple[int, int] = (0, 0),
        beta: tuple[int, int] | None = None,
        again: bool = False,
    ) -> None:
        """`alpha` and `beta` are where each resumes and leaves off. Beta runs only if given."""
        job, lattice = self._job, programs.walk_lattice
        job.first_frame, job.adds_to_loss = first_frame, not again
        job.alpha_in, job.alpha_out = alpha
        job.beta_in, job.beta_out = beta or (0, 0)
        job.lattice = self._lattice if beta else 0
        self._launch_rows(programs.read_rows, job.window)

        warps = _ceil_divide(job.pairs, lattice.pairs * WARP)
        tiles = _ceil_divide(warps * WARP, lattice.threads)
        blocks = job.count * (2 if beta else 1)
        self._card.launch(lattice, blocks, _ceil_divide(warps, tiles) * WARP, job)

    def _sort_labels(self) -> None:
        self._card.launch(SORT_LABELS, self._job.count, SORT_LABELS.threads, self._job)

    def _launch_rows(self, program: Program, span: int) -> None:
        if span:
            self._job.span = span
            blocks = _ceil_divide(self._job.count * span, program.threads // program.team)
            self._card.launch(program, blocks, program.threads, self._job)


def _ceil_divide(total: int, size: int) -> int:
    return -(-total // size)

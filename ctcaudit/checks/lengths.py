"""Flag input lengths and label lengths that are valid, but probably not the real ones."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ctcaudit.checks.check import Check
from ctcaudit.ctc.counting import count_repeats
from ctcaudit.ctc.targets import Targets
from ctcaudit.report.findings import Finding, FlaggedRows
from ctcaudit.report.samples import SampleStore
from ctcaudit.sources.block import Block
from ctcaudit.util.wording import counted

_SIZES_FOR_A_RATIO = 3  # different values of T
_MOST_SIZES = 32
_LABELS_FOR_A_PATTERN, _RUN_LENGTHS_FOR_A_PATTERN = 8, 3  # of padding, where all labels fit
_ROUNDING = 1.5  # frames that a chain of floor divisions may lose or gain


@dataclass
class _Head:
    """The input lengths seen so far in the batches of one output layer."""

    longest: dict[int, int] = field(default_factory=dict)  # by T
    cleared: bool = False
    finding: Finding | None = None


class InputLengthCheck(Check[Block]):
    """Report `lengths-suspect` if the input lengths seem not to be the model's output lengths.

    One batch whose lengths reach past the middle of the scores withdraws the finding for its
    layer: the others were short by chance, and padded to a fixed size. After a suspect block,
    `blame` is the hint for its labels that do not fit.
    """

    def __init__(self, file: str | None = None) -> None:
        self._file = file
        self._heads: defaultdict[int, _Head] = defaultdict(_Head)  # by their number of classes
        self.blame = ""

    def block(self, block: Block) -> None:
        """Record the block's lengths. No row is flagged, since the finding concerns all samples."""
        self.blame = ""
        if block.loss_arguments is None or not len(block) or not block.judged.all():
            return
        head, capacity = (
            self._heads[block.loss_arguments.classes],
            int(np.max(block.loss_arguments.capacity)),
        )
        longest = int(block.frames.max())
        message = _wrong_quantity(block, capacity)
        if message is None and longest > (capacity + 1) // 2:
            head.cleared, head.finding = True, None
        if head.cleared or not longest:
            return
        if len(head.longest) < _MOST_SIZES:
            head.longest[capacity] = longest
        if message := message or _too_short(block, capacity) or _in_ratio(head.longest):
            head.finding = head.finding or Finding(
                "lengths-suspect",
                message,
                file=self._file,
                details={"frames": capacity, "longest": longest},
                subject=f"{block.loss_arguments.classes} classes",
            )
            self.blame = (
                f"The scores have {counted(capacity, 'frame')}, so look at the input lengths "
                "first: they seem not to be the model's output lengths."
            )

    def finish(self, samples: SampleStore) -> list[Finding]:
        """Return at most one finding for each output layer."""
        return [head.finding for head in self._heads.values() if head.finding]


def _wrong_quantity(block: Block, capacity: int) -> str | None:
    """Return a message if the input lengths equal the label lengths or the batch size."""
    if len(block) < 2 or block.frames.max() >= capacity:
        return None
    scores = f"though the scores have {counted(capacity, 'frame')}"
    if (block.frames == block.labels.lengths).all():
        return f"every input length equals its label's length, {scores}"
    if (block.frames == len(block)).all():
        return f"every input length is {len(block):,}, the batch size, {scores}"
    return None


def _too_short(block: Block, capacity: int) -> str | None:
    """Return a message if some labels that fail would fit the full length of the scores."""
    failing = int(np.count_nonzero(~block.feasible & (block.min_frames <= capacity)))
    if not failing:
        return None
    return (
        f"the longest input length is {block.frames.max():,}, though the scores have "
        f"{counted(capacity, 'frame')}, in which {counted(failing, 'failing label')} would fit"
    )


def _in_ratio(longest: dict[int, int]) -> str | None:
    """Return a message if the longest input length is a constant fraction of T in all batches."""
    if len(set(longest.values())) < _SIZES_FOR_A_RATIO:
        return None
    capacities, lengths = np.array(list(longest.items())).T
    ratio = lengths.sum() / capacities.sum()
    if (abs(lengths - ratio * capacities) > _ROUNDING).any():
        return None
    return (
        f"the scores have from {capacities.min():,} to {capacities.max():,} frames, and the "
        f"longest input length is always about 1/{1 / ratio:.2g} of that"
    )


class PaddingCheck(Check[Block]):
    """Report `padding-suspect` if the label lengths include padding, or cut a label off.

    After a block with counted padding, `blame` is the hint for its labels that do not fit.
    """

    def __init__(self, file: str | None = None) -> None:
        self._file = file
        self._finding: Finding | None = None
        self.blame = ""

    def block(self, block: Block) -> Iterator[FlaggedRows]:
        """Flag the samples whose label length is 0 although their row holds a label."""
        self.blame = ""
        if block.loss_arguments is None:
            return
        if (padding := _counted_padding(block)) is not None:
            pad, rescued = padding
            self.blame = (
                f"The labels end in {pad}s, which look like padding counted as labels. Use the "
                f"unpadded label lengths (ctcaudit loss: --label-lengths, or --pad {pad})."
            )
            evidence = f"id {pad} occurs only at their ends, in runs of different lengths"
            if rescued:
                evidence = (
                    f"{counted(rescued, 'label')} would fit without the run of id {pad} at the end"
                )
            self._finding = self._finding or Finding(
                "padding-suspect",
                f"every label has length {block.labels.lengths[0]:,}, and {evidence}",
                self.blame,
                file=self._file,
                details={"pad": pad},
                subject="counted",
            )
        cut_off = Finding(
            "padding-suspect",
            "its label length is 0, but its row of the labels holds more than padding",
            "Look at how the label lengths are computed. Relative lengths must be rounded, "
            "not truncated, and counting ids other than the padding misses a token with that id.",
        )
        yield FlaggedRows(
            "padding-suspect",
            np.array(block.loss_arguments.targets.cut_off, int),
            lambda _: cut_off,
        )

    def finish(self, samples: SampleStore) -> list[Finding]:
        """Return the finding that padding is counted as labels, if there is one."""
        return [self._finding] if self._finding else []


def _counted_padding(block: Block) -> tuple[int, int] | None:
    """Return the id that seems to be padding, and how many labels fail only because of it."""
    labels = block.labels
    width = int(labels.lengths.max(initial=0))
    if width < 2 or (labels.lengths != width).any():
        return None
    rows = labels.ids.reshape(len(block), width)
    ends, times = np.unique(rows[rows[:, -1] == rows[:, -2], -1], return_counts=True)
    if times.max(initial=0) < 2:  # one such label is only a label with repeats
        return None
    pad = int(ends[times.argmax()])
    if pad == block.labeler.blank or not 0 <= pad < (block.labeler.classes or 0):
        return None  # an error of its own, whose hint speaks of padding
    runs = np.cumprod(rows[:, ::-1] == pad, axis=1).sum(axis=1)
    if 2 * np.count_nonzero(runs) < len(block):
        return None
    unpadded = Targets(labels.ids, labels.offsets).shortened(width - runs)
    needed = unpadded.lengths + count_repeats(unpadded.ids, unpadded.offsets)
    rescued = int(np.count_nonzero(block.judged & ~block.feasible & (needed <= block.frames)))
    is_plain = len(block) >= _LABELS_FOR_A_PATTERN and pad not in unpadded.ids
    is_plain &= len(np.unique(runs[runs > 0])) >= _RUN_LENGTHS_FOR_A_PATTERN
    return (pad, rescued) if rescued or is_plain else None

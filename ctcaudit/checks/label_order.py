"""Detect scores that fit reversed labels, or other samples' labels, as well as their own."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence

import numpy as np

from ctcaudit.checks.check import Check, Conclusion, Note
from ctcaudit.inference.control_losses import MOST_SAMPLES, ControlLosses
from ctcaudit.report.findings import Finding
from ctcaudit.report.samples import SampleStore
from ctcaudit.sources.block import Block
from ctcaudit.util.wording import counted

CALLS_FOR_A_PLATEAU = 200

_FEWEST_SAMPLES = 4
# A model that has learnt nothing gives a label and its controls losses within a few percent.
_CLEARLY_LOWER = 0.8
_LEAST_GAIN = 2.0  # per sample, in nats
_LEAST_T_STATISTIC = 5.0
# With too few samples for statistics, each must fit far better reversed.
_FAR_LOWER, _GREAT_GAIN = 0.25, 20.0
_NO_BETTER = 0.95


class LabelOrderCheck(Check[Block]):
    """Report `reversed-labels`, from the control losses of each block.

    In training, set `calls` to the number of loss calls so far. After enough of them, a note
    says if the model still fits other samples' labels as well as their own.
    """

    def __init__(self, file: str | None = None) -> None:
        self._file = file
        self._finding: Finding | None = None
        self._recent: defaultdict[int | None, deque[ControlLosses]] = defaultdict(
            lambda: deque(maxlen=2 * MOST_SAMPLES)
        )
        self.calls = 0

    def block(self, block: Block) -> None:
        """Test the block's samples, and earlier ones of the same output layer if they are few."""
        if block.scores is None or not block.scores.control_losses:
            return
        recent = self._recent[block.labeler.classes]
        recent.extend(block.scores.control_losses)
        newest = list(recent)[-max(len(block.scores.control_losses), _FEWEST_SAMPLES) :]
        self._finding = self._finding or self._reversed(newest)

    def finish(self, samples: SampleStore) -> Iterator[Conclusion]:
        """Yield the finding, or else the note about a plateau."""
        if self._finding:
            yield self._finding
        elif self.calls >= CALLS_FOR_A_PLATEAU and any(
            map(_fits_other_labels, self._recent.values())
        ):
            yield Note(
                f"after {self.calls:,} calls of the loss, the outputs fit other samples' labels "
                "as well as their own. The model is still on its early plateau, or a reshape or "
                "view stands where a transpose should, and mixes the samples of a batch"
            )

    def _reversed(self, controls: Sequence[ControlLosses]) -> Finding | None:
        own, backwards = _compared([(each.own, each.backwards) for each in controls])
        gains = own - backwards
        if len(gains) >= _FEWEST_SAMPLES:
            noise = gains.std(ddof=1) / np.sqrt(len(gains))
            clear = backwards.sum() < _CLEARLY_LOWER * own.sum()
            clear &= gains.mean() > max(_LEAST_GAIN, _LEAST_T_STATISTIC * noise)
            clear |= ((backwards < _FAR_LOWER * own) & (gains > _LEAST_GAIN)).all()
        else:
            clear = (backwards < _FAR_LOWER * own).all() and gains.sum() > _GREAT_GAIN
        if not clear:
            return None
        return Finding(
            "reversed-labels",
            f"the mean loss of {counted(len(own), 'sample')} is {own.mean():.3g}, but "
            f"{backwards.mean():.3g} with the labels reversed",
            file=self._file,
        )


def _fits_other_labels(controls: Sequence[ControlLosses]) -> bool:
    own, borrowed = _compared([(each.own, each.borrowed) for each in controls])
    return len(own) >= _FEWEST_SAMPLES and bool(own.sum() > _NO_BETTER * borrowed.sum())


def _compared(pairs: list[tuple[float, float]]) -> np.ndarray:
    """Return the (own, control) pairs whose control loss is finite, as two rows."""
    table = np.array(pairs).reshape(-1, 2)
    return table[np.isfinite(table[:, 1])].T

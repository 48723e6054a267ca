"""Recognises log_softmax(p), where p are probabilities already.

Such a row is p less a constant. So the row less its own minimum is p less the least probability,
which sums to at most 1, and to nearly 1 once the model is sure of anything.
"""

import numpy as np

_ROUNDING = 0.02
_NEARLY, _EXACTLY = 0.05, 0.002  # how far from 1 a sum may be
_FEWEST_ROWS = 8
_SHARE_OF_THE_LEADERS = 0.5


class SecondSoftmax:
    """Takes rows a part at a time. One row that sums to over 1 rules it out."""

    def __init__(self) -> None:
        self.is_possible = True
        self._rows = self._nearly = self._exactly = 0
        self._leaders: set[int] = set()

    def add(self, rows: np.ndarray) -> None:
        """`rows` are (n, V) logits or log-probabilities."""
        excess = rows - rows.min(axis=1, keepdims=True)
        sums = excess.sum(axis=1)
        self.is_possible &= bool((sums <= 1 + _ROUNDING).all())
        if not self.is_possible:
            return
        few = min(max(rows.shape[1] // 5, 1), 3)
        leading = np.partition(excess, -few, axis=1)[:, -few:].sum(axis=1)
        nearly = (leading > _SHARE_OF_THE_LEADERS) & (sums > 1 - _NEARLY)
        self._rows += len(rows)
        self._nearly += int(nearly.sum())
        self._exactly += int((nearly & (abs(sums - 1) < _EXACTLY)).sum())
        self._leaders.update(excess[nearly].argmax(axis=1).tolist())

    @property
    def is_plain(self) -> bool:
        """Whether most rows are of that kind.

        A healthy model's rows pass through a sum of 1 too, early on, as its blank rises. So
        where one class leads them all, the sums must be exact.
        """
        fitting = self._nearly if len(self._leaders) > 1 else self._exactly
        return self.is_possible and self._rows >= _FEWEST_ROWS and 2 * fitting > self._rows

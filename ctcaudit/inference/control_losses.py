"""The losses of a few samples under labels that are wrong on purpose."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ctcaudit.ctc.batch import Batch

MOST_SAMPLES = 8
_MOST_LATTICE_CELLS = 1 << 20  # of all those samples, which bounds the time that this takes


class ControlLosses(NamedTuple):
    """The losses of one sample. A rival is NaN if it is the sample's own label after all.

    borrowed: under as many tokens as its own label has, taken from the rest of the batch.
    """

    own: float
    backwards: float
    borrowed: float


def rival_losses(batch: Batch, losses_of: Callable[[Batch], np.ndarray]) -> list[ControlLosses]:
    """For the first few samples of `batch`, as far as their own loss is finite and positive."""
    cells = np.cumsum(batch.frames * (batch.label_lengths + 1))[:MOST_SAMPLES]
    few = batch.part(0, int(np.searchsorted(cells, _MOST_LATTICE_CELLS, "right")))
    if not len(few.labels):
        return []
    backwards = np.concatenate([few.label(n)[::-1] for n in range(len(few))])
    borrowed = np.roll(batch.labels, len(batch.labels) // 2)[: len(few.labels)]
    if (backwards == few.labels).all() and (borrowed == few.labels).all():
        return []
    columns = [losses_of(few)]
    for labels in backwards, borrowed:
        differences = np.concatenate([[0], np.cumsum(labels != few.labels)])
        differs = np.diff(differences[few.offsets]) > 0
        columns.append(np.where(differs, losses_of(replace(few, labels=labels)), np.nan))
    return [ControlLosses(*row) for row in np.transpose(columns).tolist() if 0 < row[0] < np.inf]

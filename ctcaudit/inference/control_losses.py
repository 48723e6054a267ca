"""Compute the losses of a few samples under deliberately wrong labels, as controls."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ctcaudit.ctc.batch import Batch

MOST_SAMPLES = 8
_MOST_LATTICE_CELLS = 1 << 20  # of all those samples, which bounds the time that this takes


class ControlLosses(NamedTuple):
    """The losses of one sample. A control is NaN if its label equals the sample's own.

    own:       under the sample's label.
    backwards: under that label reversed.
    borrowed:  under as many tokens taken from the rest of the batch.
    """

    own: float
    backwards: float
    borrowed: float


def compute_control_losses(
    batch: Batch, losses_of: Callable[[Batch], np.ndarray]
) -> list[ControlLosses]:
    """Return the controls of the first few samples, leaving out those whose loss is 0 or inf."""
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

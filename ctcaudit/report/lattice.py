"""The data of one sample's CTC lattice, which `explain` passes to the picture writer."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Lattice:
    """A lattice of 2L + 1 states for L tokens. State 2i + 1 is token i; the others are blanks.

    earliest, latest: (2L + 1,) the frames between which a complete path can be in each state.
    path:      the state at each frame. Unless it `is_best`, it is the quickest path, which is
               longer than `frames` if the sample is infeasible.
    posterior: (T, 2L + 1), beside a best path, unless the lattice is very large.
    """

    tokens: list[str]
    repeated: list[bool]  # whether a token equals the one before it
    frames: int
    earliest: np.ndarray
    latest: np.ndarray
    path: np.ndarray
    is_best: bool = False
    posterior: np.ndarray | None = None

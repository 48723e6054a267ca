"""A sample's CTC lattice, as `explain` hands it over to be drawn."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Lattice:
    """L tokens make 2L + 1 states: state 2i + 1 is token i, and the others are blanks.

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

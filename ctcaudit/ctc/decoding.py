"""What a model says by itself."""

import numpy as np


def collapse(path: np.ndarray, blank: int) -> np.ndarray:
    """The label that a path of one class per frame stands for.

    >>> collapse(np.array([0, 3, 3, 0, 3, 5]), blank=0)
    array([3, 3, 5])
    """
    starts_a_run = np.ones(len(path), bool)
    starts_a_run[1:] = path[1:] != path[:-1]
    return path[starts_a_run & (path != blank)]


def greedy_decoding(scores: np.ndarray, blank: int) -> np.ndarray:
    """The label of the path through each frame's best class. `scores` is (T, V), of any kind."""
    return collapse(scores.argmax(axis=1), blank)

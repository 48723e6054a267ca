"""Where in time a label's tokens can lie, and where they most likely do.

State 2i + 1 is token i, and the even states are the blanks around the tokens.
"""

import numpy as np

from ctcaudit.ctc.batch import AligningBackend, Batch
from ctcaudit.ctc.devices import cpu_backend
from ctcaudit.ctc.reference import arrivals, with_blanks


def earliest_frames(label: np.ndarray) -> np.ndarray:
    """(2L + 1,): the first frame at which a path can be in each state.

    >>> earliest_frames(np.array([7, 7]))
    array([0, 0, 1, 2, 3])
    """
    repeats = np.zeros(len(label), np.int64)
    repeats[1:] = label[1:] == label[:-1]
    earliest = np.zeros(2 * len(label) + 1, np.int64)
    earliest[1::2] = np.arange(len(label)) + np.cumsum(repeats)
    earliest[2::2] = earliest[1::2] + 1
    return earliest


def latest_frames(label: np.ndarray, frames: int) -> np.ndarray:
    """(2L + 1,): the last frame at which a path can be in each state, and still finish."""
    return frames - 1 - earliest_frames(label[::-1])[::-1]


def quickest_path(label: np.ndarray) -> np.ndarray:
    """The states of the one path that takes the fewest frames."""
    used = np.zeros(2 * len(label) + 1, bool)
    used[1::2], used[2:-1:2] = True, label[1:] == label[:-1]
    return np.flatnonzero(used)


def best_path(
    log_probs: np.ndarray, label: np.ndarray, blank: int, backend: AligningBackend | None = None
) -> np.ndarray | None:
    """(T,): the state at each frame of the likeliest path. None if no path has a probability.

    `log_probs` is (T, V). Logits give the same path.

    >>> best_path(np.log([[0.9, 0.1], [0.2, 0.8], [0.6, 0.4]]), np.array([1]), blank=0)
    array([0, 1, 2])
    """
    frames, offsets = np.array([len(log_probs)]), np.array([0, len(label)])
    batch = Batch(log_probs[None], frames, label.astype(np.int32), offsets, blank, "log-probs")
    return (backend or cpu_backend(None, _ignore)).best_paths(batch)[0]


def _ignore(notice: str) -> None:
    pass


def posterior(log_probs: np.ndarray, label: np.ndarray, blank: int) -> tuple[float, np.ndarray]:
    """The loss, and (T, 2L + 1): the probability of each state at each frame, given the label.

    The probabilities are 0 if the loss is infinite.
    """
    states = with_blanks(label, blank)
    table = arrivals(log_probs, states)
    loss, table = 0.0 - float(table[-1, -1]), table[:-1]
    if loss == np.inf:
        return loss, np.zeros(table.shape)
    table += log_probs[:, states]
    table += arrivals(log_probs[::-1], states[::-1])[:-1][::-1, ::-1]
    table -= table.max(axis=1, keepdims=True)
    np.exp(table, out=table)
    table /= table.sum(axis=1, keepdims=True)
    return loss, table

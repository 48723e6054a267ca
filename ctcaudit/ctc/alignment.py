"""Paths through the CTC lattice: which are possible, which is best, and what they decode to.

State 2i + 1 is token i, and the even states are the blanks around the tokens.
"""

from dataclasses import dataclass

import numpy as np

from ctcaudit.ctc.batch import AligningBackend, Batch, ScoreKind, widen
from ctcaudit.ctc.devices import cpu_backend
from ctcaudit.ctc.reference import forward_table, with_blanks
from ctcaudit.util.progress import ignore

_CELLS_AT_ONCE = 1 << 18


@dataclass(frozen=True, eq=False)
class Alignment:
    """The most likely way to place a label's L tokens in T frames.

    path:        (T,) the class of each frame: a token's id, or the blank.
    log_prob:    the sum of the path's log-probabilities.
    starts:      (L,) each token's first frame.
    ends:        (L,) the frame after its last.
    confidences: (L,) its mean probability over those frames.
    """

    path: np.ndarray
    log_prob: float
    starts: np.ndarray
    ends: np.ndarray
    confidences: np.ndarray

    @classmethod
    def along(
        cls, states: np.ndarray, scores: np.ndarray, label: np.ndarray, blank: int, kind: ScoreKind
    ) -> "Alignment":
        """Build an alignment from a path's (T,) states through the first T rows of `scores`."""
        path, tokens = with_blanks(label, blank)[states], 2 * np.arange(len(label)) + 1
        starts, ends = states.searchsorted(tokens), states.searchsorted(tokens, "right")
        log_probs = log_probs_along(path, scores[: len(path)], kind)
        with np.errstate(over="ignore"):  # scores that are not normalized may be anything
            totals = np.bincount(states, np.exp(log_probs), 2 * len(label) + 1)[1::2]
            return cls(path, float(log_probs.sum()), starts, ends, totals / (ends - starts))


def log_probs_along(path: np.ndarray, scores: np.ndarray, kind: ScoreKind) -> np.ndarray:
    """Return the float64 log-probability of each frame's class in `path`, given (T, V) scores."""
    chosen = widen(scores[np.arange(len(path)), path], np.float64)
    if kind != "logits":
        return np.log(chosen) if kind == "probs" else chosen
    step = _CELLS_AT_ONCE // scores.shape[1] + 1
    for start in range(0, len(path), step):
        rows, part = widen(scores[start : start + step], np.float64), chosen[start : start + step]
        tops = rows.max(axis=1)
        part[:] = part - tops - np.log(np.exp(rows - tops[:, None]).sum(axis=1))
    return chosen


def collapse(path: np.ndarray, blank: int) -> np.ndarray:
    """Return the label that a path of classes spells: merge repeats, then remove blanks.

    >>> collapse(np.array([0, 3, 3, 0, 3, 5]), blank=0)
    array([3, 3, 5])
    """
    starts_a_run = np.ones(len(path), bool)
    starts_a_run[1:] = path[1:] != path[:-1]
    return path[starts_a_run & (path != blank)]


def greedy_decoding(scores: np.ndarray, blank: int) -> np.ndarray:
    """Return the label spelled by each frame's best class. `scores` is (T, V), of any kind."""
    return collapse(scores.argmax(axis=1), blank)


def earliest_frames(label: np.ndarray) -> np.ndarray:
    """Return the first frame at which a path can be in each of the 2L + 1 states.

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
    """Return the last frame at which a path can be in each state and still finish."""
    return frames - 1 - earliest_frames(label[::-1])[::-1]


def quickest_path(label: np.ndarray) -> np.ndarray:
    """Return the states of the path that takes the fewest frames."""
    used = np.zeros(2 * len(label) + 1, bool)
    used[1::2], used[2:-1:2] = True, label[1:] == label[:-1]
    return np.flatnonzero(used)


def best_path(
    log_probs: np.ndarray, label: np.ndarray, blank: int, backend: AligningBackend | None = None
) -> np.ndarray | None:
    """Return the (T,) states of the most likely path, or None if the loss is not finite.

    `log_probs` is (T, V). Logits give the same path.

    >>> best_path(np.log([[0.9, 0.1], [0.2, 0.8], [0.6, 0.4]]), np.array([1]), blank=0)
    array([0, 1, 2])
    """
    frames, offsets = np.array([len(log_probs)]), np.array([0, len(label)])
    batch = Batch(log_probs[None], frames, label.astype(np.int32), offsets, blank, "log-probs")
    return (backend or cpu_backend(None, ignore)).best_paths(batch)[0]


def posterior(log_probs: np.ndarray, label: np.ndarray, blank: int) -> tuple[float, np.ndarray]:
    """Return the loss, and the (T, 2L + 1) probability of each state given the label.

    The probabilities are 0 if the loss is infinite.
    """
    states = with_blanks(label, blank)
    table = forward_table(log_probs, states)
    loss, table = 0.0 - float(table[-1, -1]), table[:-1]
    if loss == np.inf:
        return loss, np.zeros(table.shape)
    table += log_probs[:, states]
    table += forward_table(log_probs[::-1], states[::-1])[:-1][::-1, ::-1]
    table -= table.max(axis=1, keepdims=True)
    np.exp(table, out=table)
    table /= table.sum(axis=1, keepdims=True)
    return loss, table

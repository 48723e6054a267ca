"""CTC as in the textbook (Graves et al., 2006): float64, log space, one sample at a time."""

import numpy as np

from ctcaudit.ctc.batch import Batch, Gradient, Result, ScoreKind, widen


class ReferenceBackend:
    """Slow and plain. The other back ends are tested against it."""

    name = "reference"

    def compute(self, batch: Batch, gradient: Gradient | None = None) -> Result:
        """One sample at a time."""
        losses = np.empty(len(batch))
        cells = np.zeros(batch.scores.shape, batch.gradient_type) if gradient else None
        for n, frames in enumerate(batch.frames):
            scores = widen(batch.scores[n, :frames], np.float64)
            with np.errstate(all="ignore"):
                losses[n], slope = loss_and_slope(scores, batch.label(n), batch.blank, batch.kind)
                if gradient is None or cells is None:
                    continue
                if gradient.add_probs and batch.kind == "log-probs":
                    slope += np.exp(scores)
                if not (gradient.zero_infinity and losses[n] == np.inf):
                    cells[n, :frames] = gradient.weights[n] * slope
        return Result(losses, cells)

    def best_paths(self, batch: Batch) -> list[np.ndarray | None]:
        """See `AligningBackend`."""
        paths = []
        for n, frames in enumerate(batch.frames):
            with np.errstate(all="ignore"):
                log_probs = to_log_probs(widen(batch.scores[n, :frames], np.float64), batch.kind)
            paths.append(viterbi(log_probs, with_blanks(batch.label(n), batch.blank)))
        return paths


def to_log_probs(scores: np.ndarray, kind: ScoreKind) -> np.ndarray:
    """(T, V) float64 scores as log-probabilities."""
    if kind == "logits":
        shifted = scores - scores.max(axis=1, keepdims=True)
        return shifted - np.logaddexp.reduce(shifted, axis=1, keepdims=True)
    return np.log(scores) if kind == "probs" else scores


def with_blanks(label: np.ndarray, blank: int) -> np.ndarray:
    """The class of each of the 2L + 1 states: a blank before, between and after the labels."""
    states = np.full(2 * len(label) + 1, blank)
    states[1::2] = label
    return states


def arrivals(log_probs: np.ndarray, states: np.ndarray) -> np.ndarray:
    """(T + 1, S): the log-probability of entering state s at frame t, before that frame emits."""
    may_skip = states[2:] != states[:-2]
    table = np.full((len(log_probs) + 1, len(states)), -np.inf)
    table[0, :2] = 0.0
    for t, row in enumerate(log_probs):
        alpha = table[t] + row[states]
        entered = table[t + 1]
        entered[:] = alpha
        entered[1:] = np.logaddexp(entered[1:], alpha[:-1])
        entered[2:] = np.logaddexp(entered[2:], np.where(may_skip, alpha[:-2], -np.inf))
    return table


def loss_and_slope(
    scores: np.ndarray, label: np.ndarray, blank: int, kind: ScoreKind
) -> tuple[float, np.ndarray]:
    """One sample's loss, and its (T, V) derivative with respect to `scores`."""
    undefined = np.full(scores.shape, np.nan)
    log_probs = to_log_probs(scores, kind)
    if not (log_probs < np.inf).all():
        return np.nan, undefined
    states = with_blanks(label, blank)
    before = arrivals(log_probs, states)
    log_total = before[-1, -1]  # a path may end if it could enter the last blank next
    if log_total == -np.inf:
        return np.inf, undefined

    after = arrivals(log_probs[::-1], states[::-1])[:-1][::-1, ::-1]
    around = before[:-1] + after
    if kind == "probs":  # the frame's own probability cancels
        shares = np.exp(around - log_total)
    else:  # each frame's occupancy sums to 1
        shares = np.exp(to_log_probs(around + log_probs[:, states], "logits"))
    slope = np.exp(log_probs) if kind == "logits" else np.zeros(scores.shape)
    np.subtract.at(slope.T, states, shares.T)
    loss = 0.0 - log_total
    return max(loss, 0.0) if kind == "logits" else loss, slope


def viterbi(log_probs: np.ndarray, states: np.ndarray) -> np.ndarray | None:
    """(T,): the state at each frame of the likeliest path. None if no path has a probability."""
    if not (log_probs < np.inf).all():
        return None
    may_skip = states[2:] != states[:-2]
    moves = np.zeros((len(log_probs), len(states)), np.int8)  # how far the best way in came
    ways_in = np.full((3, len(states)), -np.inf)
    ways_in[0, :2] = 0.0
    for t, row in enumerate(log_probs):
        moves[t] = ways_in.argmax(axis=0)
        best = ways_in.max(axis=0) + row[states]
        ways_in[0], ways_in[1, 1:] = best, best[:-1]
        ways_in[2, 2:] = np.where(may_skip, best[:-2], -np.inf)
    if ways_in[:, -1].max() == -np.inf:  # a path may end if it could enter the last blank next
        return None
    path = np.empty(len(log_probs), np.int64)
    state = len(states) - 1 - int(ways_in[:, -1].argmax())
    for t in reversed(range(len(path))):
        path[t] = state
        state -= int(moves[t, state])
    return path

"""CTC as in the textbook (Graves et al., 2006): float64, log space, one sample at a time."""

import numpy as np

from ctcaudit.ctc.batch import Batch, Gradient, Result, ScoreKind, widen

# The reference's cost per frame, per lattice cell and per score, in units of about 40 ns.
_FRAME_COST, _CELL_COST, _SCORE_COST = 200, 8, 1
_SMALL_COST = 5_000_000


def is_small(frames: np.ndarray, label_lengths: np.ndarray, classes: int) -> bool:
    """Return whether the reference would finish a batch in about the time that numba takes to load.

    The answer depends on the sizes alone, never on what is cached, so that results repeat.
    """
    per_frame = _FRAME_COST + _CELL_COST * (label_lengths + 1.0) + _SCORE_COST * classes
    return bool(frames.dot(per_frame) <= _SMALL_COST)


class ReferenceBackend:
    """A simple NumPy back end, which the others are tested against.

    It is slow, but needs no compilation, so the commands use it for small inputs.
    """

    name = "cpu"

    def compute(self, batch: Batch, gradient: Gradient | None = None) -> Result:
        """Return the losses, and the gradient if one is requested."""
        losses = np.empty(len(batch))
        cells = np.zeros(batch.scores.shape, batch.gradient_type) if gradient else None
        for n, frames in enumerate(batch.frames):
            scores = widen(batch.scores[n, :frames], np.float64)
            with np.errstate(all="ignore"):
                losses[n], derivative = loss_and_gradient(
                    scores, batch.label(n), batch.blank, batch.kind
                )
                if gradient is None or cells is None:
                    continue
                if gradient.add_probs and batch.kind == "log-probs":
                    derivative += np.exp(scores)
                if not (gradient.zero_infinity and losses[n] == np.inf):
                    cells[n, :frames] = gradient.weights[n] * derivative
        return Result(losses, cells)

    def best_paths(self, batch: Batch) -> list[np.ndarray | None]:
        """Return each sample's most likely path, as `AligningBackend` specifies."""
        paths = []
        for n, frames in enumerate(batch.frames):
            with np.errstate(all="ignore"):
                log_probs = to_log_probs(widen(batch.scores[n, :frames], np.float64), batch.kind)
            paths.append(viterbi(log_probs, with_blanks(batch.label(n), batch.blank)))
        return paths


def to_log_probs(scores: np.ndarray, kind: ScoreKind) -> np.ndarray:
    """Convert (T, V) float64 scores of any kind to log-probabilities."""
    if kind == "logits":
        shifted = scores - scores.max(axis=1, keepdims=True)
        return shifted - np.logaddexp.reduce(shifted, axis=1, keepdims=True)
    return np.log(scores) if kind == "probs" else scores


def with_blanks(label: np.ndarray, blank: int) -> np.ndarray:
    """Return the class of each of the 2L + 1 states: the label's ids, with blanks around each."""
    states = np.full(2 * len(label) + 1, blank)
    states[1::2] = label
    return states


def forward_table(log_probs: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Return the (T + 1, S) log-probability of entering each state at frame t, before it emits."""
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


def loss_and_gradient(
    scores: np.ndarray, label: np.ndarray, blank: int, kind: ScoreKind
) -> tuple[float, np.ndarray]:
    """Return one sample's loss, and its (T, V) derivative with respect to `scores`."""
    undefined = np.full(scores.shape, np.nan)
    log_probs = to_log_probs(scores, kind)
    if not (log_probs < np.inf).all():
        return np.nan, undefined
    states = with_blanks(label, blank)
    before = forward_table(log_probs, states)
    log_total = before[-1, -1]  # a path may end if it could enter the last blank next
    if log_total == -np.inf:
        return np.inf, undefined

    after = forward_table(log_probs[::-1], states[::-1])[:-1][::-1, ::-1]
    around = before[:-1] + after
    if kind == "probs":  # the frame's own probability cancels
        shares = np.exp(around - log_total)
    else:  # each frame's occupancy sums to 1
        shares = np.exp(to_log_probs(around + log_probs[:, states], "logits"))
    derivative = np.exp(log_probs) if kind == "logits" else np.zeros(scores.shape)
    np.subtract.at(derivative.T, states, shares.T)
    loss = 0.0 - log_total
    return max(loss, 0.0) if kind == "logits" else loss, derivative


def viterbi(log_probs: np.ndarray, states: np.ndarray) -> np.ndarray | None:
    """Return the (T,) states of the most likely path, or None if the loss is not finite."""
    if not (log_probs < np.inf).all():
        return None
    may_skip = states[2:] != states[:-2]
    moves = np.zeros(
        (len(log_probs), len(states)), np.int8
    )  # how many states back the best predecessor is
    incoming = np.full((3, len(states)), -np.inf)
    incoming[0, :2] = 0.0
    for t, row in enumerate(log_probs):
        moves[t] = incoming.argmax(axis=0)
        best = incoming.max(axis=0) + row[states]
        incoming[0], incoming[1, 1:] = best, best[:-1]
        incoming[2, 2:] = np.where(may_skip, best[:-2], -np.inf)
    if incoming[:, -1].max() == -np.inf:  # a path may end if it could enter the last blank next
        return None
    path = np.empty(len(log_probs), np.int64)
    state = len(states) - 1 - int(incoming[:, -1].argmax())
    for t in reversed(range(len(path))):
        path[t] = state
        state -= int(moves[t, state])
    return path

"""The scalar float64 kernel in log space, for the samples that the vector kernels give up on.

It accepts any score, and is the only kernel that can show that every path has probability 0.
A column holds the log-probability of each of the 2L + 1 states on entering a frame, before the
frame emits. Columns and emissions are kept relative to their maxima, so a score of -1e30 on every
path does not wipe out the differences between the paths.
"""

import math
from functools import cache
from typing import Any

import numba
import numpy as np

from ctcaudit.ctc.batch import ScoreKind, widen
from ctcaudit.ctc.cpu import jit
from ctcaudit.ctc.cpu.jit import helper

KINDS = ("logits", "log-probs", "probs")
LOGITS, LOG_PROBS, PROBS = range(len(KINDS))
_CELLS_AT_ONCE = 1 << 20


def are_valid_scores(scores: np.ndarray, kind: ScoreKind) -> bool:
    """Return whether (T, V) scores are valid, so that their loss is not NaN."""
    step = _CELLS_AT_ONCE // scores.shape[1] + 1
    for start in range(0, len(scores), step):
        rows = scores[start : start + step]
        rows = widen(rows, np.float32) if rows.itemsize == 2 else rows
        if not rows.max() < np.inf or (kind == "probs" and rows.min() < 0):
            return False
        if kind == "logits" and rows.min() == -np.inf and rows.max(axis=1).min() == -np.inf:
            return False
    return True


@helper
def _log_sum(a: float, b: float, c: float) -> float:
    if a < b:
        a, b = b, a
    if a < c:
        a, c = c, a
    if max(b, c) == -math.inf:
        return a
    return a + math.log1p(math.exp(b - a) + (math.exp(c - a) if c > -math.inf else 0.0))


@helper
def _normalizer(row: np.ndarray) -> tuple[float, float]:
    """Return the row's maximum, and log(sum(exp(row - maximum)))."""
    peak = 0
    for v in range(len(row)):
        if row[v] > row[peak]:
            peak = v
    top, rest = np.float64(row[peak]), 0.0
    for v in range(len(row)):
        if v != peak:
            rest += math.exp(row[v] - top)
    return top, math.log1p(rest)


@helper
def _subtract_max(column: np.ndarray) -> float:
    top = -math.inf
    for value in column:
        top = max(top, value)
    if top > -math.inf:
        for s in range(len(column)):
            column[s] -= top
    return top


@helper
def _emit(row: np.ndarray, kind: int, states: np.ndarray, emissions: np.ndarray) -> float:
    """Fill `emissions` with each state's log score minus their maximum, and return that."""
    for s in range(len(states)):
        score = np.float64(row[states[s]])
        emissions[s] = math.log(score) if kind == PROBS else score
    return _subtract_max(emissions)


@helper
def _step(column: np.ndarray, emissions: np.ndarray, states: np.ndarray) -> float:
    """Advance a column by one frame. The backward pass calls this on reversed views."""
    for s in range(len(states)):
        column[s] += emissions[s]
    shift = _subtract_max(column)
    for s in range(len(states) - 1, 0, -1):
        skip = column[s - 2] if s > 1 and states[s] != states[s - 2] else -math.inf
        column[s] = _log_sum(column[s], column[s - 1], skip)
    return shift


@helper
def _start(column: np.ndarray) -> None:
    for s in range(len(column)):
        column[s] = 0.0 if s < 2 else -math.inf


@helper
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for s in range(len(source)):
        target[s] = source[s]


@helper
def _subtract_occupancy(
    around: np.ndarray,
    emissions: np.ndarray,
    log_scale: float,
    kind: int,
    states: np.ndarray,
    derivative: np.ndarray,
) -> None:
    """Subtract each state's occupancy, normalised to sum to 1, from its class's derivative.

    `around` is log(alpha * beta) without the frame's emission.
    """
    top, total = -math.inf, 0.0
    for s in range(len(states)):
        top = max(top, around[s] + emissions[s])
    for s in range(len(states)):
        total += math.exp(around[s] + emissions[s] - top)
    for s in range(len(states)):
        # For probs the emission cancels, so the derivative is right even where it is 0.
        own = -log_scale if kind == PROBS else emissions[s]
        derivative[states[s]] -= math.exp(around[s] + own - top) / total


def float64_loss(
    scores: np.ndarray,
    label: np.ndarray,
    blank: int,
    kind: int,
    add_probs: bool,
    history_bytes: int,
    weight: float,
    gradient: np.ndarray,
) -> float:
    """Return the loss of (T, V) scores, and fill `gradient` if it has rows and the loss is finite.

    The scores must pass `are_valid_scores`, and have enough frames for the label.
    """
    frames = len(scores)
    states = np.full(2 * len(label) + 1, blank, np.int32)
    for i in range(len(label)):
        states[2 * i + 1] = label[i]

    segment = max(1, min(frames, max(history_bytes // (8 * len(states)), int(math.sqrt(frames)))))
    last_segment = (frames - 1) // segment * segment
    history = np.empty((segment if len(gradient) else 0, len(states)))
    checkpoints = np.empty((frames // segment + 1 if len(gradient) else 0, len(states)))
    alpha, beta, emissions = np.empty(len(states)), np.empty(len(states)), np.empty(len(states))
    tops, log_sums = np.zeros(frames), np.zeros(frames)
    _start(alpha)
    loss = 0.0
    for t in range(frames):
        if len(gradient) and t % segment == 0:
            _copy(alpha, checkpoints[t // segment])
        if len(gradient) and t >= last_segment:
            _copy(alpha, history[t - last_segment])
        if kind == LOGITS:
            tops[t], log_sums[t] = _normalizer(scores[t])
        below_top = tops[t] - _emit(scores[t], kind, states, emissions)
        loss += below_top - _step(alpha, emissions, states) + log_sums[t]
    loss -= alpha[-1]  # a path may end if it could enter the last blank next
    if kind == LOGITS:
        loss = max(loss, 0.0)
    if loss == math.inf or not len(gradient):
        return loss

    derivative = np.empty(scores.shape[1])
    _start(beta[::-1])
    for t in range(frames - 1, -1, -1):
        if t < last_segment and (t + 1) % segment == 0:
            _copy(checkpoints[t // segment], alpha)
            for slot in range(segment):
                _copy(alpha, history[slot])
                _emit(scores[t + 1 - segment + slot], kind, states, emissions)
                _step(alpha, emissions, states)
        with_probs = kind == LOGITS or (kind == LOG_PROBS and add_probs)
        for v in range(len(derivative)):
            derivative[v] = math.exp(scores[t, v] - tops[t] - log_sums[t]) if with_probs else 0.0
        around = history[t % segment]
        for s in range(len(states)):
            around[s] += beta[s]
        log_scale = _emit(scores[t], kind, states, emissions)
        _subtract_occupancy(around, emissions, log_scale, kind, states, derivative)
        for v in range(len(derivative)):
            gradient[t, v] = weight * derivative[v]
        _step(beta[::-1], emissions[::-1], states[::-1])
    return loss


@cache
def signature(dtype: np.dtype) -> tuple[Any, ...]:
    """Return the argument types of `float64_loss`, for scores and a gradient of `dtype`."""
    cell = numba.from_dtype(dtype)
    options = (numba.int64, numba.int64, numba.boolean, numba.int64, numba.float64)
    return (jit.scores_type(cell, 2), jit.IDS, *options, cell[:, :])

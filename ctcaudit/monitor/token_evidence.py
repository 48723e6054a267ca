"""Measure how confidently a model's output contradicts each token of a label.

The model's own best path takes the best class of every frame, while the label's best path must
spell the label. A token's cost is the log-probability that the label's path loses around it. Its
evidence is log(1 + cost / uncertainty), so that it counts for little while the model is untrained.

This runs in every step of a ranked training, where NumPy's overhead per call would show.
"""

from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np

from ctcaudit.ctc.batch import Batch
from ctcaudit.ctc.cpu.jit import COUNTS, IDS, compile_kernel, scores_type
from ctcaudit.util.progress import ignore

_NEARBY_STATES = 8  # on each side of a token, whose frames give its uncertainty: four tokens
_LEAST_UNCERTAINTY = 0.5  # in nats
# An unsure CTC model often omits a token or stretches its neighbour, and seldom adds one.
_OMISSION_WEIGHT, _SUBSTITUTION_WEIGHT, _INSERTION_WEIGHT = 0.25, 1.0, 2.0


class TokenEvidence(NamedTuple):
    """The results for N samples of up to L tokens. An empty label counts as one token.

    evidence:  (N, L) float32.
    places:    (N, L, 2) float32: each token's cost and first frame.
    decodings: (N, T) int32: the greedy decodings, padded.
    summaries: (N, 3): the length of the decoding; the share of the tokens that have a cost; and
               the greatest evidence, divided by the mean uncertainty.
    """

    evidence: np.ndarray
    places: np.ndarray
    decodings: np.ndarray
    summaries: np.ndarray


def token_evidence(batch: Batch, paths: dict[int, np.ndarray], normalized: bool) -> TokenEvidence:
    """Measure the samples whose label's best path is in `paths`. The scores must be float32."""
    scores, best = batch.scores, batch.scores.argmax(axis=2)
    log_sums = np.zeros(best.shape, np.float32)
    if not normalized:
        with np.errstate(all="ignore"):  # the padding may hold anything
            tops = np.take_along_axis(scores, best[:, :, None], 2)
            log_sums = tops[:, :, 0] + np.log(np.exp(scores - tops).sum(axis=2))
    shape = len(batch), max(batch.label_lengths.max(), 1)
    results = TokenEvidence(
        np.empty(shape, np.float32),
        np.empty((*shape, 2), np.float32),
        np.empty(best.shape, np.int32),
        np.empty((len(batch), 3)),
    )
    samples, states = np.array(list(paths)), np.concatenate(list(paths.values()))
    labels = batch.frames, batch.labels, batch.offsets, batch.blank
    _kernel()(scores, best, log_sums, samples, states, *labels, *results)
    return results


def label_evidence(
    scores: np.ndarray,
    best: np.ndarray,
    log_sums: np.ndarray,
    samples: np.ndarray,
    states: np.ndarray,
    frames: np.ndarray,
    labels: np.ndarray,
    offsets: np.ndarray,
    blank: int,
    evidence: np.ndarray,
    places: np.ndarray,
    decodings: np.ndarray,
    summaries: np.ndarray,
) -> None:
    """Fill in the arrays of `TokenEvidence` for `samples`, whose paths are joined in `states`."""
    for n in samples:
        path, states = states[: frames[n]], states[frames[n] :]
        label, decoded = labels[offsets[n] : offsets[n + 1]], 0
        tokens = max(len(label), 1)
        costs, surprises = np.zeros(2 * tokens + 1), np.zeros(2 * tokens + 1)
        places[n, 0, 1] = 0
        for t, state in enumerate(path):
            top = scores[n, t, best[n, t]]
            forced = label[state // 2] if state % 2 else blank
            weight = _SUBSTITUTION_WEIGHT if state % 2 else _INSERTION_WEIGHT
            nearby = label[max(state // 2 - 1, 0) : (state + 3) // 2]
            if best[n, t] == blank or best[n, t] in nearby:
                weight = _OMISSION_WEIGHT
            costs[state] += weight * (top - scores[n, t, forced])
            surprises[state] += max(log_sums[n, t] - top, 0)
            if state % 2 and (t == 0 or path[t - 1] != state):
                places[n, state // 2, 1] = t
            if best[n, t] != blank and (t == 0 or best[n, t - 1] != best[n, t]):
                decodings[n, decoded] = best[n, t]
                decoded += 1
        greatest = errors = uncertainties = 0.0
        for token in range(tokens):
            state, uncertainty = 2 * token + 1, _LEAST_UNCERTAINTY
            for each in surprises[max(state - _NEARBY_STATES, 0) : state + _NEARBY_STATES + 1]:
                uncertainty += each
            places[n, token, 0] = cost = costs[state - 1] + costs[state] + costs[state + 1]
            evidence[n, token] = np.log1p(cost / uncertainty)
            greatest = max(greatest, evidence[n, token])
            errors += cost > 0
            uncertainties += uncertainty
        summaries[n, 0], summaries[n, 1] = decoded, errors / tokens
        summaries[n, 2] = greatest * tokens / uncertainties


@cache
def _kernel() -> Any:
    inputs = scores_type(numba.float32, 3), numba.int64[:, :], numba.float32[:, :], COUNTS, COUNTS
    labels = numba.types.Array(numba.int64, 1, "A", readonly=True), IDS, COUNTS, numba.int64
    results = numba.float32[:, :], numba.float32[:, :, :], numba.int32[:, :], numba.float64[:, :]
    return compile_kernel(label_evidence, (*inputs, *labels, *results), ignore)

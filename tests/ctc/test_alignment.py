"""The best path, the posterior and the band, against a search of every path."""

import numpy as np
import pytest

from ctcaudit.ctc.alignment import (
    best_path,
    collapse,
    earliest_frames,
    greedy_decoding,
    latest_frames,
    posterior,
    quickest_path,
)
from tests.ctc.oracles import every_path


def small_cases():
    rng = np.random.default_rng(7)
    for _ in range(300):
        frames, blank = int(rng.integers(0, 7)), int(rng.integers(0, 3))
        label = rng.choice([c for c in range(3) if c != blank], rng.integers(0, 5))
        log_probs = np.log(rng.dirichlet(np.ones(3), frames))
        log_probs[rng.random(log_probs.shape) < 0.1] = -np.inf
        paths = list(every_path(label.tolist(), frames, 3, blank))
        scores = np.array([log_probs[np.arange(frames), path].sum() for path, _ in paths])
        yield log_probs, label, blank, [states for _, states in paths], scores


CASES = list(small_cases())


def test_the_best_path_is_that_of_exhaustive_search():
    outcomes = set()
    for log_probs, label, blank, paths, scores in CASES:
        found = best_path(log_probs, label, blank)
        possible = scores.max(initial=-np.inf) > -np.inf
        assert (found.tolist() == paths[scores.argmax()]) if possible else found is None
        outcomes.add((bool(paths), bool(possible)))
    assert outcomes == {(False, False), (True, False), (True, True)}


def test_the_posterior_is_each_states_share_of_all_paths():
    for log_probs, label, blank, paths, scores in CASES:
        total = np.exp(scores).sum()
        expected = np.zeros((len(log_probs), 2 * len(label) + 1))
        for states, score in zip(paths, scores, strict=True):
            expected[np.arange(len(log_probs)), states] += np.exp(score) / total if total else 0
        loss, shares = posterior(log_probs, label, blank)
        assert loss == (pytest.approx(-np.log(total)) if total else np.inf)
        np.testing.assert_allclose(shares, expected, atol=1e-12)


def test_the_band_holds_exactly_the_cells_that_some_path_uses():
    for log_probs, label, _, paths, _ in CASES:
        frames = np.arange(len(log_probs))
        used = np.zeros((len(frames), 2 * len(label) + 1), bool)
        for states in paths:
            used[frames, states] = True
        after, before = earliest_frames(label), latest_frames(label, len(frames))
        assert ((frames[:, None] >= after) & (frames[:, None] <= before) == used).all()
        assert bool(paths) == (len(quickest_path(label)) <= len(frames))
        if len(quickest_path(label)) == len(frames):
            assert paths == [quickest_path(label).tolist()]


def test_greedy_decoding_merges_runs_and_then_drops_blanks():
    assert greedy_decoding(np.eye(4)[[1, 1, 3, 1, 0, 0, 3, 3]], blank=3).tolist() == [1, 1, 0]
    assert collapse(np.zeros(0, int), 0).tolist() == []

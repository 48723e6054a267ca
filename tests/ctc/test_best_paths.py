"""The back ends' best paths, against a search of every path and against a whole table."""

import itertools
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from ctcaudit.ctc.cpu import viterbi
from ctcaudit.ctc.cpu.backend import CpuBackend
from ctcaudit.ctc.reference import ReferenceBackend
from tests.ctc.oracles import every_path, make_batch, random_batch

backends = pytest.mark.parametrize(
    "backend", [ReferenceBackend(), CpuBackend()], ids=["reference", "cpu"]
)


def as_lists(paths):
    return [None if path is None else path.tolist() for path in paths]


@backends
@pytest.mark.parametrize("table_frames", [1, 2, 256])
def test_ties_go_to_the_best_path_that_is_furthest_along(backend, table_frames, monkeypatch):
    monkeypatch.setattr(viterbi, "TABLE_FRAMES", table_frames)
    rng = np.random.default_rng(table_frames)
    tied = 0
    for _ in range(150):
        frames, blank = int(rng.integers(0, 7)), int(rng.integers(0, 3))
        label = rng.choice([c for c in range(3) if c != blank], rng.integers(0, 4)).tolist()
        scores = rng.choice([0, -1, -2, -np.inf], (frames, 3), p=[0.5, 0.3, 0.1, 0.1])
        totals = {
            tuple(states): scores[np.arange(frames), path].sum()
            for path, states in every_path(label, frames, 3, blank)
        }
        top = max(totals.values(), default=-np.inf)
        best = [states for states, total in totals.items() if total == top > -np.inf]
        tied += len(best) > 1
        batch = make_batch(scores[None], [label], blank=blank, kind="log-probs")
        expected = np.max(best, axis=0).tolist() if best else None
        assert as_lists(backend.best_paths(batch)) == [expected]
    assert tied > 20


@pytest.mark.parametrize(("table_frames", "pieces"), [(3, 2), (16, 3), (256, 32)])
def test_pieces_give_the_path_of_a_whole_table(table_frames, pieces, monkeypatch):
    monkeypatch.setattr(viterbi, "TABLE_FRAMES", table_frames)
    monkeypatch.setattr(viterbi, "MOST_PIECES", pieces)
    monkeypatch.setattr(viterbi, "BLOCK_FRAMES", 100)
    rng = np.random.default_rng(pieces)
    labels = [rng.integers(1, 5, length) for length in (0, 7, 8, 9, 60, 200, 300, 300, 300)]
    needed = np.array([len(label) + (label[1:] == label[:-1]).sum() for label in labels])
    frames = needed + np.array([300, 0, 1, 500, 3, 300, 0, -1, 40])
    scores = rng.integers(-3, 1, (len(labels), frames.max(), 5)).astype(np.float32)
    batch = make_batch(scores, labels, frames, kind="log-probs")
    found = as_lists(CpuBackend().best_paths(batch))
    assert found == as_lists(ReferenceBackend().best_paths(batch))
    assert [path is None for path in found] == list(frames < needed)


def test_neither_kind_nor_storage_changes_the_path():
    rng = np.random.default_rng(1)
    batch = random_batch(rng, 3, 40, 11, 9)
    expected = as_lists(ReferenceBackend().best_paths(batch))
    logits = batch.scores.astype(np.float64)
    for scores, kind in [
        (logits + 1e6 * rng.standard_normal((3, 40, 1)), "logits"),
        (np.asfortranarray(logits).astype(">f4"), "log-probs"),
        (np.exp(logits), "probs"),
    ]:
        assert (
            as_lists(CpuBackend().best_paths(replace(batch, scores=scores, kind=kind))) == expected
        )
    for narrow in batch.scores.astype(np.float16), batch.scores.view(np.uint16)[..., 1::2]:
        stored = replace(batch, scores=narrow, kind="log-probs")
        expected = as_lists(ReferenceBackend().best_paths(stored))
        assert as_lists(CpuBackend().best_paths(stored)) == expected


@backends
def test_a_sample_has_no_path_just_where_its_loss_is_not_finite(backend):
    faults = [np.nan, np.inf, -np.inf, -1.0, 0.0]
    cells = [np.s_[1, 3], np.s_[1, :], np.s_[:, 1], np.s_[4, :]]  # frame 4 is padding
    scores = np.full((len(faults) * len(cells), 5, 4), 0.25, np.float32)
    for sample, (fault, cell) in zip(scores, itertools.product(faults, cells), strict=True):
        sample[cell] = fault
    for kind in "logits", "log-probs", "probs":
        batch = make_batch(scores, [[1, 2]] * len(scores), [4] * len(scores), kind=kind)
        finite = np.isfinite(ReferenceBackend().compute(batch).losses)
        assert [path is not None for path in backend.best_paths(batch)] == finite.tolist()


def test_memory_grows_with_the_sum_of_frames_and_labels():
    backend = CpuBackend()
    backend.best_paths(random_batch(np.random.default_rng(2), 1, 2, 32, 1))
    batch = random_batch(np.random.default_rng(2), 1, 30_000, 32, 8_400)
    tracemalloc.start()
    [path] = backend.best_paths(batch)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert np.array_equal(np.unique(path[path % 2 == 1]), np.arange(1, 16_800, 2))
    assert peak < 10e6  # a table of two bits a state would take 126 MB

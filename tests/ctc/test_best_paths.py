"""The back ends' best paths, against a search of every path and against a whole table."""

import itertools
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from ctcaudit.ctc.batch import Skipping
from ctcaudit.ctc.cpu import viterbi
from ctcaudit.ctc.cpu.backend import CpuBackend
from ctcaudit.ctc.reference import ReferenceBackend
from tests.ctc.oracles import confident_scores, every_path, make_batch, random_batch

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
    monkeypatch.setattr(viterbi, "BLOCK_FRAMES", 20)
    monkeypatch.setattr(viterbi, "BEAM_LABELS", 100)
    monkeypatch.setattr(viterbi, "BEAM", 4.0 * pieces)
    rng = np.random.default_rng(pieces)
    labels = [rng.integers(1, 5, length) for length in (0, 7, 8, 9, 60, 200, 300, 300, 300)]
    needed = np.array([len(label) + (label[1:] == label[:-1]).sum() for label in labels])
    frames = needed + np.array([300, 0, 1, 500, 3, 300, 0, -1, 40])
    scores = rng.integers(-3, 1, (len(labels), frames.max(), 5)).astype(np.float32)
    batch = make_batch(scores, labels, frames, kind="log-probs")
    found = as_lists(CpuBackend().best_paths(batch))
    assert found == as_lists(ReferenceBackend().best_paths(batch))
    assert [path is None for path in found] == list(frames < needed)


def test_a_batch_of_short_samples_gets_the_paths_of_each_alone():
    rng = np.random.default_rng(3)
    frames = rng.integers(0, 41, 200)
    labels = [rng.integers(1, 4, rng.integers(0, 20)) for _ in frames]
    scores = rng.integers(-3, 1, (40, 200, 4)).astype(np.float32).transpose(1, 0, 2)
    batch = make_batch(scores, labels, frames)
    alone = [CpuBackend().best_paths(batch.part(n, n + 1))[0] for n in range(len(batch))]
    assert as_lists(CpuBackend().best_paths(batch)) == as_lists(alone)
    assert 20 < sum(path is None for path in alone) < 120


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


def paths_with_gaps(label, places, frames):
    """Yield every (steps, gaps opened, tokens skipped). A frame's step is (kind, position)."""

    def extend(steps, gaps, skipped):
        kind, at = steps[-1] if steps else ("blank", 0)
        done = at + (kind == "token")
        options = [] if kind == "gap" else [(done, 0)]
        if done in places:
            options += [(place, kind != "gap") for place in places if place >= done]
        for place, opened in options:
            totals = gaps + opened, skipped + place - done
            if len(steps) == frames:
                yield from [(steps, *totals)] * (place == len(label))
                continue
            yield from extend((*steps, ("blank", place)), *totals)
            if place < len(label) and (opened or kind != "token" or label[place] != label[at]):
                yield from extend((*steps, ("token", place)), *totals)
        if len(steps) < frames and kind == "token":
            yield from extend((*steps, steps[-1]), gaps, skipped)
        if len(steps) < frames and done in places:
            yield from extend((*steps, ("gap", done)), gaps + (kind != "gap"), skipped)

    return extend((), 0, 0)


def as_steps(states, skipped):
    kinds = np.where(skipped, "gap", np.where(states % 2, "token", "blank"))
    return tuple(zip(kinds.tolist(), (states // 2).tolist(), strict=True))


@pytest.mark.parametrize("table_frames", [1, 2, 256])
def test_with_skipping_the_path_is_the_best_of_an_exhaustive_search(table_frames, monkeypatch):
    monkeypatch.setattr(viterbi, "TABLE_FRAMES", table_frames)
    monkeypatch.setattr(viterbi, "BEAM_LABELS", 2)
    monkeypatch.setattr(viterbi, "BEAM", 1.0)
    rng, with_gaps, with_skipped_tokens = np.random.default_rng(table_frames), 0, 0
    for _ in range(120):
        frames, label = int(rng.integers(0, 6)), rng.integers(1, 3, rng.integers(0, 5))
        places = np.union1d(np.flatnonzero(rng.random(len(label)) < 0.6), [0, len(label)])
        prices = Skipping(places, *rng.choice([0.5, 1.0, 1.7], 3))
        scores = rng.normal(0, 3, (frames, 4)).round(rng.choice([0, 5]))  # whole numbers tie
        scores[rng.random(scores.shape) < 0.05] = -np.inf
        in_gap = np.maximum(scores[:, 0], scores.max(axis=1) - prices.frame)
        totals = {}
        for steps, gaps, skipped in paths_with_gaps(label, places.tolist(), frames):
            total = -gaps * prices.opening - skipped * prices.token
            for t, (kind, at) in enumerate(steps):
                total += (
                    in_gap[t] if kind == "gap" else scores[t, (kind == "token" and label[at]) or 0]
                )
            totals[steps] = max(total, totals.get(steps, -np.inf))
        states, skipped = CpuBackend().search(scores, label, 0, "logits", prices)
        assert totals[as_steps(states, skipped)] == pytest.approx(max(totals.values()))
        with_gaps += skipped.any()
        with_skipped_tokens += len(set(states[states % 2 == 1])) < len(label)
    assert min(with_gaps, with_skipped_tokens) > 20


@pytest.mark.parametrize("seed", range(4))
def test_with_skipping_neither_pieces_nor_pruning_change_the_path(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    passages = [rng.integers(1, 9, rng.integers(1, 120)) for _ in range(12)]
    spoken, label = (np.concatenate(passages[:n] + passages[n + 2 :]) for n in (3 * seed, 5))
    scores = confident_scores(rng, spoken, 3 * len(spoken), 9, margin=6)
    places = np.union1d(np.flatnonzero(rng.random(len(label)) < 0.3), [0, len(label)])
    arguments = scores, label, 0, "logits", Skipping(places, 10.0, 1.0, 1.5)
    monkeypatch.setattr(viterbi, "TABLE_FRAMES", 10**6)
    whole = CpuBackend().search(*arguments)
    for name, value in {"TABLE_FRAMES": 9, "BLOCK_FRAMES": 7, "BEAM_LABELS": 0}.items():
        monkeypatch.setattr(viterbi, name, value)
    for beam in 5.0, 500.0:
        monkeypatch.setattr(viterbi, "BEAM", beam)
        np.testing.assert_array_equal(CpuBackend().search(*arguments), whole)
    assert whole[1].sum() > 50

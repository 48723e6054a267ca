"""Sizes on both sides of every point where the kernels divide their work."""

from dataclasses import replace

import numpy as np
import pytest

from ctcaudit.ctc.batch import Gradient
from ctcaudit.ctc.cuda import programs
from ctcaudit.ctc.reference import ReferenceBackend
from tests.ctc.cuda.cases import assert_matches_torch, same_bits, tight_batch, with_gradient
from tests.ctc.cuda.host.host_backend import host_backend
from tests.ctc.oracles import assert_losses_match, make_batch, random_batch

# A label of length L has L + 1 pairs, so L = size - 1 is the last that fits.
LONG_WARP = programs.WARP * programs.LONG_LABEL_PAIRS_PER_THREAD
FAST_TILE = programs.LATTICE_THREADS * programs.LONG_LABEL_PAIRS_PER_THREAD
EXACT_TILE = programs.LATTICE_THREADS


def either_side(*sizes):
    return [length for size in sizes for length in (size - 1, size)]


FAST_LENGTHS = [
    *(0, 1, 33),
    *either_side(32, 64, 128, programs.LATTICE_THREADS, 5 * LONG_WARP),
    *either_side(FAST_TILE, 2 * FAST_TILE),
    5000,
]
EXACT_LENGTHS = [0, 1, *either_side(32, 64, EXACT_TILE, 2 * EXACT_TILE)]


@pytest.mark.parametrize(
    ("length", "dtype"),
    [(length, "float32") for length in FAST_LENGTHS]
    + [(length, "float64") for length in EXACT_LENGTHS],
)
def test_label_lengths(backend, rng, length, dtype):
    batch = tight_batch(rng, [length], dtype=dtype)
    assert_matches_torch(with_gradient(backend, batch), batch)


def test_short_labels_in_the_tiles_of_a_long_one(backend, rng):
    """Two tiles share the longest label evenly, in whole warps."""
    tile = EXACT_TILE // 2 + programs.WARP
    batch = tight_batch(rng, [*either_side(tile), 0, EXACT_TILE], dtype="float64")
    assert_matches_torch(with_gradient(backend, batch), batch)


@pytest.mark.parametrize(
    ("lengths", "classes", "dtype"),
    [
        ([100, 3], 40, "float32"),
        ([600], 40, "float32"),
        ([2 * EXACT_TILE, 40], 40, "float64"),
        ([40, 2], 3000, "float32"),
        ([40, 2], 3000, "float64"),
    ],
)
def test_the_order_of_warps_changes_no_bit(host, rng, lengths, classes, dtype):
    batch = tight_batch(rng, lengths, classes, dtype)
    forwards = with_gradient(host_backend(), batch)
    host.reverse = True
    assert same_bits(with_gradient(host_backend(), batch), forwards)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "classes", [2, 7, 8, 9, 32, 33, 64, 65, 128, 129, 256, 257, 2048, 2049, 3072, 3073]
)
def test_vocabulary_sizes(backend, rng, classes, dtype):
    """Around a column per class, a full bunch of loads, and each size of team."""
    batch = tight_batch(rng, [7, 2], classes, dtype)
    batch.labels[-1] = classes - 1
    assert_matches_torch(with_gradient(backend, batch), batch)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_number_of_frames_around_the_prefetch(backend, rng, dtype):
    scores = rng.standard_normal((18, 18, 5)).astype(dtype)
    batch = make_batch(scores, [[3]] * 18, range(1, 19))
    assert_matches_torch(with_gradient(backend, batch), batch)


@pytest.mark.parametrize("counts", [(31, 1), (32, 32), (33, 64, 1), (1, 100), (5, 27, 96)])
def test_classes_that_occur_many_times(backend, rng, counts):
    label = rng.permutation(np.repeat(np.arange(1, len(counts) + 1), counts))
    scores = rng.standard_normal((1, 2 * len(label) + 30, 5), np.float32)
    batch = make_batch(scores, [label])
    assert_matches_torch(with_gradient(backend, batch), batch)


@pytest.mark.parametrize("length", [63, 64])
def test_the_longest_label_of_the_smallest_team(backend, rng, length):
    batch = tight_batch(rng, [length, 3], classes=20)
    assert_matches_torch(with_gradient(backend, batch), batch)


@pytest.mark.parametrize("classes", [2, 29, 511, 512, 513, 514, 2049, 4098])
def test_16_bit_rows_that_start_or_end_within_a_pair(backend, rng, classes):
    batch = tight_batch(rng, [3, 2], classes, "float16", spare=2)
    batch.labels[-1] = classes - 1
    assert_matches_torch(with_gradient(backend, batch), batch)
    _, cells = backend.compute_as_trainer(batch, Gradient(np.ones(2)), np.ones(2))
    np.testing.assert_array_equal(cells, with_gradient(backend, batch).gradient.astype(np.float16))


@pytest.mark.parametrize("gap", [0.3, 50, 3e4, 3e5, 3e6, 1e30])
def test_a_label_far_below_the_best_class(backend, rng, gap):
    """The differences of the scores need more digits than float32 has."""
    scores = rng.standard_normal((1, 3, 4), np.float32)
    scores[..., 3] += gap
    batch = make_batch(scores, [[1, 2]])
    expected, found = with_gradient(ReferenceBackend(), batch), with_gradient(backend, batch)
    assert_losses_match(found.losses, expected.losses, batch)
    assert np.isfinite(found.gradient).all()
    if gap < 1e30:  # where float64 itself has lost the scores
        np.testing.assert_allclose(found.gradient, expected.gradient, rtol=0, atol=2e-6)


@pytest.mark.parametrize("place", [0, 31, 32, 127, 128, 1024, 2999])
@pytest.mark.parametrize(
    ("value", "kind"), [(np.nan, "logits"), (np.inf, "log-probs"), (-1, "probs")]
)
def test_one_bad_score_anywhere_in_a_wide_row(backend, place, value, kind):
    scores = np.full((2, 2, 3000), 1e-3 if kind == "probs" else -8, np.float32)
    scores[1, 1, place] = value
    losses = backend.compute(make_batch(scores, [[5], [5]], kind=kind)).losses
    assert np.isnan(losses).tolist() == [False, True]


@pytest.mark.parametrize("classes", [9, 2100])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_narrow_types_in_both_number_formats(backend, rng, dtype, classes):
    scores = rng.standard_normal((2, 30, classes), np.float32)
    scores[1, :, 8] = 60_000  # a loss that only float64 may report
    bits = (scores.view(np.uint32) >> 16).astype(np.uint16)
    batch = make_batch(bits if dtype == "bfloat16" else scores.astype(dtype), [[1, 2, 2]] * 2)
    expected, found = with_gradient(ReferenceBackend(), batch), with_gradient(backend, batch)
    assert expected.losses[1] > 1e6
    assert_losses_match(found.losses, expected.losses, batch)
    np.testing.assert_allclose(found.gradient, expected.gradient, rtol=0, atol=2e-5)


@pytest.mark.parametrize(
    ("scores", "probability"),
    [
        (np.float32([1, 2.0**-140]), 2.0**-140),
        (np.uint16([0x3F80, 1]), 2.0**-133),
        (np.float16([1, 2.0**-24]), 2.0**-24),
        (np.float64([1, 2.0**-1060]), 2.0**-1060),
    ],
)
def test_a_subnormal_probability_is_not_zero(backend, scores, probability):
    losses = backend.compute(make_batch(scores[None, None], [[1]], kind="probs")).losses
    assert losses[0] == pytest.approx(-np.log(probability), rel=1e-12)


def test_probabilities_with_zeros_across_warps(backend, rng):
    batch = random_batch(rng, 2, 150, 6, 70, np.float64)
    probs = rng.dirichlet(np.ones(6), (2, 150)) * (rng.random((2, 150, 6)) > 0.05)
    batch = replace(batch, scores=probs, kind="probs")
    expected, found = with_gradient(ReferenceBackend(), batch), with_gradient(backend, batch)
    assert (expected.gradient[probs == 0] < -1e-3).any()
    assert_losses_match(found.losses, expected.losses, batch)
    np.testing.assert_allclose(found.gradient, expected.gradient, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(("frames", "length"), [(30_000, 1), (5999, 5)])
def test_equal_frames_do_not_pile_up_one_rounding_error(backend, frames, length):
    scores = np.tile(np.float32([0, 1e-4, 7e-5]), (1, frames, 1))
    batch = make_batch(scores, [np.arange(length) % 2 + 1])
    assert_matches_torch(with_gradient(backend, batch), batch)


@pytest.mark.parametrize("seed", range(25))
def test_random_settings_match_the_reference(backend, seed):
    rng = np.random.default_rng(seed)
    count, most_frames, classes = rng.integers(1, 7), rng.integers(0, 70), rng.integers(2, 50)
    kind, blank = rng.choice(programs.KINDS), int(rng.integers(classes))
    probs = rng.dirichlet(np.ones(classes), (count, most_frames))
    scores = (probs if kind == "probs" else np.log(probs)).astype(rng.choice(["f4", "f8"]))
    for value in (0 if kind == "probs" else -np.inf, np.nan):
        scores[rng.random(scores.shape) < rng.choice([0, 0, 3e-4, 0.1 if value <= 0 else 0])] = (
            value
        )
    ids, frames = np.delete(np.arange(classes), blank), rng.integers(0, most_frames + 1, count)
    labels = [rng.choice(ids, rng.integers(0, size + 2)) for size in frames]
    batch = make_batch(scores, labels, frames, blank, kind)
    gradient = Gradient(rng.uniform(-1, 1, count), *(rng.random(2) < 0.5))
    backend.budget = int(rng.choice([1, 20_000, 200_000, backend.budget]))

    expected, found = ReferenceBackend().compute(batch, gradient), backend.compute(batch, gradient)
    assert_losses_match(found.losses, expected.losses, batch)
    assert_losses_match(backend.compute(batch).losses, expected.losses, batch)
    np.testing.assert_allclose(found.gradient, expected.gradient, rtol=1e-6, atol=2e-5)

"""Batches that test the boundaries between lanes, warps and tiles, and a check against torch."""

import numpy as np

from ctcaudit.ctc.batch import Gradient
from ctcaudit.ctc.counting import min_frames
from tests.ctc.oracles import assert_losses_match, make_batch, torch_float64


def seamed_label(rng, length, classes):
    """Random ids, with a repeat across every third multiple of 32, counted from either end."""
    label = rng.integers(1, classes, length)
    for seam in range(32, length, 96):
        label[seam] = label[seam - 1]
        label[length - seam] = label[length - seam - 1]
    return label


def tight_batch(rng, lengths, classes=40, dtype=np.float32, spare=9):
    """Few spare frames keep it quick, and every state still carries weight at some frame."""
    labels = [seamed_label(rng, length, classes) for length in lengths]
    frames = [min_frames(label) + spare for label in labels]
    scores = rng.standard_normal((len(labels), max(frames) + 1, classes)).astype(dtype)
    return make_batch(scores, labels, frames)


def with_gradient(backend, batch):
    return backend.compute(batch, Gradient(np.ones(len(batch))))


def assert_matches_torch(result, batch):
    losses, gradient = torch_float64(batch)
    assert np.isfinite(losses).all()
    assert_losses_match(result.losses, losses, batch)
    tolerance = 1e-10 if batch.gradient_type == np.float64 else 2e-5
    np.testing.assert_allclose(result.gradient, gradient, rtol=0, atol=tolerance)


def same_bits(first, second):
    return all(a.tobytes() == b.tobytes() for a, b in zip(first, second, strict=True))

"""Expected CTC values from sources that share no code with the product."""

import itertools
import math

import numpy as np

from ctcaudit.ctc.batch import Batch

# (N, T, V, L) of benchmarks/loss.py
BENCHMARK_SHAPES = [
    (32, 800, 32, 200),
    (32, 400, 1024, 80),
    (1024, 35, 60, 10),
    (256, 35, 6000, 10),
    (2, 10000, 32, 2000),
    (128, 150, 28, 40),
]


def make_batch(scores, labels, frames=None, blank=0, kind="logits", dtype=np.float32):
    scores = scores if isinstance(scores, np.ndarray) else np.array(scores, dtype)
    frames = [scores.shape[1]] * len(scores) if frames is None else frames
    return Batch(
        scores,
        np.array(frames, np.int64),
        np.array([i for label in labels for i in label], np.int32),
        np.cumsum([0, *map(len, labels)]),
        blank,
        kind,
    )


def random_batch(rng, samples, frames, classes, label_length, dtype=np.float32):
    scores = rng.standard_normal((samples, frames, classes)).astype(dtype)
    return make_batch(scores, rng.integers(1, classes, (samples, label_length)))


def confident_scores(rng, label, frames, classes, margin):
    """Logits whose best path spells `label` with blank 0, by about `margin`."""
    path = np.zeros(frames, int)
    path[np.sort(rng.choice(frames // 2, len(label), replace=False)) * 2] = label
    scores = rng.standard_normal((frames, classes)).astype(np.float32)
    scores[np.arange(frames), path] += margin
    return scores


def log_softmax(scores):
    shifted = scores - scores.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def enumerated_loss(probs, label, blank):
    """Add up every path that collapses to the label."""
    frames, classes = probs.shape
    total = 0.0
    for path in itertools.product(range(classes), repeat=frames):
        if [token for token, _ in itertools.groupby(path) if token != blank] == list(label):
            total += math.prod(float(probs[t, token]) for t, token in enumerate(path))
    return -math.log(total) if total else math.inf


def every_path(label, frames, classes, blank):
    """Each path of classes that spells the label, with its state at each frame."""
    for path in itertools.product(range(classes), repeat=frames):
        if [c for c, _ in itertools.groupby(path) if c != blank] == label:
            states, emitted = [], 0
            for before, c in zip((blank, *path), path, strict=False):
                emitted += c not in (blank, before)
                states.append(2 * emitted - (c != blank))
            yield list(path), states


def torch_float64(batch):
    """torch's losses, and the gradient of their sum with respect to logits."""
    import torch

    scores = torch.tensor(np.array(batch.scores, np.float64), requires_grad=True)
    log_probs = scores.log_softmax(2) if batch.kind == "logits" else scores
    losses = torch.nn.functional.ctc_loss(
        log_probs.transpose(0, 1),
        torch.tensor(batch.labels, dtype=torch.int64),
        batch.frames.tolist(),
        batch.label_lengths.tolist(),
        blank=batch.blank,
        reduction="none",
    )
    losses.sum().backward()
    return losses.detach().numpy(), scores.grad.numpy()


def assert_losses_match(losses, expected, batch):
    """The documented accuracy."""
    expected = np.asarray(expected, np.float64)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(losses[~finite], expected[~finite])
    relative, per_frame = (1e-10, 1e-15) if batch.scores.dtype.itemsize == 8 else (1e-6, 1e-7)
    allowed = relative * abs(expected[finite]) + per_frame * batch.frames[finite]
    error = abs(losses[finite] - expected[finite])
    assert (error <= allowed).all(), f"errors {error} against {allowed}"

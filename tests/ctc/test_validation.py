"""Both validators stand before kernels that index unchecked, so both are held to a plain loop."""

import numpy as np

from ctcaudit.ctc.conversion import as_targets
from ctcaudit.ctc.validation import batch_if_valid, validate_batch
from ctcaudit.errors import InputError


def is_valid(rows, frames, lengths, capacity, classes, blank):
    return 0 <= blank < classes and all(
        0 <= count <= capacity
        and 0 <= length <= len(row)
        and all(0 <= id < classes and id != blank for id in row[:length])
        for row, count, length in zip(rows, frames, lengths, strict=True)
    )


def test_the_quick_path_and_screening_accept_the_same_batches():
    rng, accepted = np.random.default_rng(0), 0
    for _ in range(1500):
        samples, capacity, classes, width = rng.integers(1, [4, 6, 9, 4])
        slack = int(rng.random() < 0.4)
        rows = rng.integers(-slack, classes + slack, (samples, width))
        frames = rng.integers(-slack, capacity + 1 + slack, samples)
        lengths = rng.integers(-slack, width + 1 + slack, samples)
        blank = int(rng.integers(-slack, classes + slack))
        valid = is_valid(rows.tolist(), frames, lengths, capacity, classes, blank)
        labels = rows
        if valid and rng.random() < 0.5:
            labels = np.concatenate([row[:n] for row, n in zip(rows, lengths, strict=True)])
        scores = np.zeros((samples, capacity, classes), np.float32)

        quick = batch_if_valid(scores, labels, frames, lengths, blank, "logits")
        try:
            validated = validate_batch(scores, as_targets(labels, lengths), frames, blank)
        except InputError:
            validated = None
        assert (quick is not None) == valid
        assert (validated is not None and not validated.invalid.any()) == valid
        if valid:
            accepted += 1
            slow = validated.batch(scores, "logits")
            for name in "frames", "labels", "offsets":
                np.testing.assert_array_equal(
                    getattr(quick, name), getattr(slow, name), strict=True
                )
    assert 300 < accepted < 1200

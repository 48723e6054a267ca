"""The pass that packs labels for the GPU accepts what validate_batch does, and nothing else."""

import numpy as np
import pytest

from ctcaudit.ctc.batch import reduction_weights
from ctcaudit.ctc.cuda.streams import StreamQueue
from ctcaudit.ctc.cuda.tables import Tables
from ctcaudit.ctc.packing import integers_of, packed_batch
from ctcaudit.ctc.table_layout import LENGTHS, WEIGHTS
from ctcaudit.ctc.targets import from_array
from ctcaudit.ctc.validation import validate_batch
from ctcaudit.errors import InputError
from tests.ctc.cuda.host.host_backend import host_backend


def random_arguments(rng):
    """Mostly valid, with at most one number or size that is a little or very wrong."""
    count, capacity, classes = (int(size) for size in rng.integers((1, 0, 2), (5, 9, 5)))
    blank = int(rng.integers(classes))
    frames, lengths = rng.integers(0, capacity + 1, count), rng.integers(0, 5, count)
    size = (count, lengths.max() + rng.integers(2)) if rng.random() < 0.5 else lengths.sum()
    given = [rng.choice(np.delete(np.arange(classes), blank), size), frames, lengths]
    which, fault = rng.integers(3), rng.random()
    if fault < 0.4 and given[which].size:
        wrong = rng.choice([-1, blank, classes, capacity + 1, 2**32 + 1, 2**63 - 1, -(2**63)])
        given[which].flat[rng.integers(given[which].size)] = wrong
    elif fault < 0.5:
        given[which] = given[which][1:]
    return *given, (count, capacity, classes), blank if fault < 0.97 else classes


def valid_or_none(labels, frames, lengths, shape, blank):
    try:
        validated = validate_batch(
            np.empty(shape), from_array(labels, lengths, None, ""), frames, blank
        )
    except InputError:
        return None
    return None if validated.invalid.any() else validated


def test_packing_agrees_with_validate_batch():
    gpu, rng, accepted = host_backend().gpu, np.random.default_rng(0), 0
    for _ in range(1500):
        _, frames, lengths, shape, blank = given = random_arguments(rng)
        arrays, validated = [integers_of(each) for each in given[:3]], valid_or_none(*given)
        tables = Tables(gpu, arrays, shape, blank, mean=True)
        assert (tables.ids >= 0) == (validated is not None), given
        if validated is None:
            continue
        accepted += 1
        batch = tables.unpacked(None, blank, "logits")
        assert batch.labels.tolist() == validated.targets.ids.tolist()
        assert (batch.label_lengths == lengths).all() and (batch.frames == frames).all()
        assert ((tables.column(LENGTHS) < 0) == validated.infeasible).all()
        assert tables.any_infeasible == validated.infeasible.any()
        assert tables.longest == lengths[~validated.infeasible].max(initial=0)
        on_host, weights = packed_batch(np.empty(shape), arrays, blank, "logits", mean=False)
        assert on_host.frames.tolist() == frames.tolist()
        assert on_host.labels.tolist() == batch.labels.tolist()
        assert on_host.offsets.tolist() == batch.offsets.tolist() and (weights == 1).all()
        assert tables.most_frames == frames.max()
        assert tables.column(WEIGHTS).view(float) == pytest.approx(
            reduction_weights("mean", lengths)
        )
    assert 500 < accepted < 1200


def test_pinned_memory_is_reused_only_after_its_copy_is_made(host):
    gpu = host_backend().gpu
    pinned = gpu.pinned_buffer(10)
    memory, (address,) = gpu.allocate([8])
    StreamQueue(gpu, 0).send(pinned, address, 8)
    pinned.release()
    assert gpu.pinned_buffer(10) is not pinned
    host.catch_up()
    assert gpu.pinned_buffer(10) is pinned
    del memory

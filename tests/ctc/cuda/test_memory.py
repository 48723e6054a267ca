"""Chunks, groups and checkpoints, and scores that are already on the GPU."""

from dataclasses import replace

import numpy as np
import pytest

from ctcaudit.ctc.batch import Batch, Gradient, Result
from ctcaudit.ctc.cuda.groups import Planner, workspace_sizes
from ctcaudit.errors import DeviceError
from tests.ctc.cuda.cases import assert_matches_torch, same_bits, tight_batch, with_gradient
from tests.ctc.cuda.host.host_backend import gpu_backend, host_backend
from tests.ctc.oracles import assert_losses_match, make_batch, random_batch, torch_float64

ONE_FRAME_ONE_LABEL = np.array([1]), np.array([1], np.int32), np.array([0, 1])


def on_gpu(cupy, batch):
    return replace(batch, scores=cupy.asarray(batch.scores))


def fetched(result):
    assert isinstance(result.losses, np.ndarray)
    assert not isinstance(result.gradient, np.ndarray)
    return Result(result.losses, result.gradient.get())


@pytest.mark.parametrize("budget", [1, 30_000, 150_000, 600_000])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_small_budget_changes_no_gradient(backend, rng, budget, dtype):
    batch = tight_batch(rng, [5, 70, 0, 33, 12, 70, 1], dtype=dtype)
    batch.scores[4, :, batch.label(4)[3]] = -1e7  # goes to float64 on its own
    gradient = Gradient(rng.uniform(0.5, 1, len(batch)))
    whole = backend.compute(batch, gradient)
    backend.budget = budget
    split = backend.compute(batch, gradient)
    np.testing.assert_array_equal(split.gradient, whole.gradient)
    np.testing.assert_allclose(split.losses, whole.losses, rtol=1e-13)
    np.testing.assert_allclose(backend.compute(batch).losses, whole.losses, rtol=1e-13)


@pytest.mark.parametrize(("length", "dtype"), [(600, "f4"), (2100, "f4"), (1100, "f8")])
def test_checkpoints_across_tiles(backend, request, rng, length, dtype):
    batch = tight_batch(rng, [length], dtype=dtype)
    backend.budget = 4000 * length
    if backend.identity == "the host":
        request.getfixturevalue("host").reverse = True  # other tests run these tiles forwards
    assert_matches_torch(with_gradient(backend, batch), batch)


def test_broken_samples_in_windows(backend, rng):
    scores = rng.standard_normal((4, 60, 5), np.float32)
    scores[0, 2, 4] = scores[1, 49, 4] = np.nan
    scores[2, :, 1] = -np.inf
    batch = make_batch(scores, [[1, 2]] * 3 + [[1] * 30], [50] * 4)
    backend.budget = 1
    losses, gradient = backend.compute(batch, Gradient(np.ones(4), zero_infinity=True))
    np.testing.assert_array_equal(losses, [np.nan, np.nan, np.inf, np.inf])
    assert np.isnan(gradient[:2, :50]).all()
    assert not gradient[:2, 50:].any() and not gradient[2:].any()


@pytest.mark.parametrize(
    ("shape", "gradient"),
    [((1, 2000, 30, 100), True), ((1, 2000, 120, 100), False), ((12, 100, 30, 40), True)],
)
def test_the_workspace_stays_within_the_budget(host, rng, shape, gradient):
    backend, batch = host_backend(), on_gpu(host, random_batch(rng, *shape))
    given = host.bytes_in_use + gradient * 4 * np.prod(shape[:3]) + batch.labels.nbytes + 1000
    request = Gradient(np.ones(len(batch))) if gradient else None
    backend.compute(batch, request)
    assert host.peak_bytes - given > 1_500_000

    backend.budget, host.peak_bytes = 500_000, 0
    backend.compute(batch, request)
    assert host.peak_bytes - given <= 500_000


def test_host_scores_larger_than_the_gpu_go_in_chunks(host, rng):
    backend, batch = host_backend(), random_batch(rng, 40, 10, 500, 3)
    backend.budget = 100_000
    host.capacity = host.bytes_in_use + 2 * backend.budget
    assert batch.scores.nbytes > 2 * backend.budget
    assert_matches_torch(with_gradient(backend, batch), batch)


def test_a_full_gpu_is_a_clear_error(host, rng):
    host.capacity = host.bytes_in_use + 1000
    with pytest.raises(DeviceError, match="cuda:0 has too little free memory") as raised:
        host_backend().compute(random_batch(rng, 4, 10, 500, 3))
    assert "--device cpu" in raised.value.hint


@pytest.mark.parametrize("seed", range(20))
def test_groups_cover_every_sample_once(seed):
    rng = np.random.default_rng(seed)
    frames = rng.integers(0, 3000, rng.integers(1, 60))
    lengths = rng.integers(-1, frames + 1)
    planner = Planner(int(rng.integers(2, 500)), seed % 2 == 0, int(10 ** rng.uniform(5, 10)))
    order, groups = planner.split(frames, lengths)
    assert sorted(order) == list(range(len(frames)))
    assert [group[0] for group in groups] + [len(order)] == [0] + [group[1] for group in groups]
    for group in groups:
        start, stop, most_frames, pairs, window = group
        members = order[start:stop]
        assert frames[members].max() <= most_frames and lengths[members].max() < pairs
        size = sum(workspace_sizes(group, planner.classes, planner.with_gradient))
        assert len(members) == 1 or (window == most_frames and size <= planner.budget)


# How to store an (N, T, V) array, and how to view what was stored as that array again.
LAYOUTS = {
    "contiguous": (lambda x: x, lambda x: x),
    "time-major": (lambda x: x.transpose(1, 0, 2), lambda x: x.transpose(1, 0, 2)),
    "class-major": (lambda x: x.transpose(0, 2, 1), lambda x: x.transpose(0, 2, 1)),
    "every second class": (lambda x: x.repeat(2, axis=2), lambda x: x[:, :, ::2]),
    "reversed": (lambda x: x[::-1, ::-1, ::-1], lambda x: x[::-1, ::-1, ::-1]),
    "inside a larger array": (
        lambda x: np.pad(x, 1, constant_values=np.nan),
        lambda x: x[1:-1, 1:-1, 1:-1],
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("classes", "dtype"), [(300, "f2"), (2100, "f4"), (11, "f8")])
def test_scores_on_the_gpu_are_read_in_place(backend, cupy, rng, layout, classes, dtype):
    batch = tight_batch(rng, [6, 2, 4], classes, dtype)
    store, view = LAYOUTS[layout]
    scores = view(cupy.asarray(np.ascontiguousarray(store(batch.scores))))
    result = with_gradient(backend, replace(batch, scores=scores))
    assert_matches_torch(fetched(result), batch)
    assert same_bits(fetched(result), with_gradient(backend, batch))
    is_time_major = result.gradient.strides[0] < result.gradient.strides[1]
    assert is_time_major == (layout == "time-major")


@pytest.mark.parametrize("shape", [(0, 4, 3), (2, 0, 3), (1, 1, 1)])
def test_empty_and_single_arrays_on_the_gpu(backend, cupy, shape):
    batch = make_batch(np.zeros(shape, np.float32), [[]] * shape[0])
    losses, gradient = fetched(with_gradient(backend, on_gpu(cupy, batch)))
    np.testing.assert_array_equal(losses, np.zeros(shape[0]))
    np.testing.assert_array_equal(gradient, np.zeros(shape))


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_offsets_past_32_bits(backend, cupy, rng, axis):
    """Three slices lie 2**30 elements apart in 4 GiB, of which nothing else is touched."""
    batch = make_batch(rng.standard_normal((3, 3, 3)).astype(np.float16), [[1], [2, 1], [2]])
    memory = cupy.empty((2**31 + 9,), np.float16)
    for index, part in enumerate(np.moveaxis(batch.scores, axis, 0)):
        memory[index * 2**30 : index * 2**30 + 9].set(part.flatten())
    strides = [6, 2]
    strides.insert(axis, 2**31)
    scores = cupy.ndarray((3, 3, 3), np.float16, memory.data, tuple(strides))
    assert_matches_torch(fetched(with_gradient(backend, replace(batch, scores=scores))), batch)


def test_a_batch_takes_one_wait_even_if_a_sample_is_repeated_in_float64(host, rng):
    scores = rng.standard_normal((3, 20, 9), np.float32)
    scores[2, :, 4] = -1e9
    batch = make_batch(scores, [[1, 2], [3], [4]])
    assert_matches_torch(fetched(with_gradient(host_backend(), on_gpu(host, batch))), batch)
    assert host.waits == 2  # the second is this test's, for the gradient


@pytest.mark.gpu
def test_the_pool_does_not_grow_with_every_new_size(rng):
    backend, cupy = gpu_backend(), pytest.importorskip("cupy")
    scores = cupy.asarray(rng.standard_normal((1, 80, 20_000), np.float32))
    backend.release_memory()
    before = cupy.get_default_memory_pool().total_bytes()
    for frames in range(20, 81, 2):  # their gradients add up to 124 MB
        with_gradient(backend, Batch(scores[:, :frames], *ONE_FRAME_ONE_LABEL))
    assert cupy.get_default_memory_pool().total_bytes() - before < 20e6


@pytest.mark.gpu
def test_work_follows_the_current_stream(rng):
    """The scores are written late on a stream that the default one does not wait for."""
    backend, batch = gpu_backend(), random_batch(rng, 4, 50, 9, 6)
    cupy = pytest.importorskip("cupy")
    backend.compute(batch)  # compile first
    with cupy.cuda.Stream(non_blocking=True):
        source, scores = cupy.asarray(batch.scores), cupy.zeros(batch.scores.shape, np.float32)
        for _ in range(2):  # CuPy compiles its own kernels in the first round
            scores.fill(0)
            busy = cupy.ones(2**26, np.float32)
            for _ in range(200):
                busy += 1
            scores += source
        losses = backend.compute(replace(batch, scores=scores)).losses
    assert_losses_match(losses, torch_float64(batch)[0], batch)

"""What is particular to the CPU back end: threads, checkpoints, memory safety and its cache."""

import multiprocessing
import os
import subprocess
import sys
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from ctcaudit.ctc.batch import Gradient
from ctcaudit.ctc.cpu import backend, exact
from ctcaudit.ctc.cpu.backend import CpuBackend
from ctcaudit.ctc.reference import ReferenceBackend
from tests.ctc.oracles import (
    BENCHMARK_SHAPES,
    assert_losses_match,
    confident_scores,
    log_softmax,
    make_batch,
    random_batch,
    torch_float64,
)
from tests.support import ROOT


def ones(batch):
    return Gradient(np.ones(len(batch)))


@pytest.mark.parametrize("shape", BENCHMARK_SHAPES, ids=str)
def test_benchmark_shapes_match_torch_on_the_fast_kernel_alone(shape, monkeypatch):
    monkeypatch.delattr(exact, "float64_loss")
    batch = random_batch(np.random.default_rng(1), *shape)
    expected_losses, expected_gradient = torch_float64(batch)
    losses, gradient = CpuBackend().compute(batch, ones(batch))
    assert_losses_match(losses, expected_losses, batch)
    assert abs(gradient - expected_gradient).max() < 2e-5


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("frames", [15, 16, 17, 32, 33, 100, 289, 290])
def test_checkpoints_give_the_same_gradient(dtype, frames, monkeypatch):
    monkeypatch.setattr(backend, "MOST_FRAMES", 0)  # the kernel for short samples has none
    batch = random_batch(np.random.default_rng(frames), 2, frames, 12, frames // 3, dtype)
    gradient = CpuBackend(history_bytes=1).compute(batch, ones(batch)).gradient
    tolerance = 2e-5 if dtype == np.float32 else 1e-10
    np.testing.assert_allclose(gradient, torch_float64(batch)[1], rtol=0, atol=tolerance)


def assert_matches_reference(batch, gradient, history_bytes=backend.HISTORY_BYTES):
    cpu = CpuBackend(history_bytes=history_bytes)
    expected, found = ReferenceBackend().compute(batch, gradient), cpu.compute(batch, gradient)
    assert_losses_match(found.losses, expected.losses, batch)
    assert_losses_match(cpu.compute(batch).losses, expected.losses, batch)
    tolerance = 1e-10 if batch.scores.itemsize == 8 else 2e-5
    relative = tolerance / 50 if batch.kind == "probs" else 0  # a slope there can be any size
    np.testing.assert_allclose(found.gradient, expected.gradient, relative, tolerance)


@pytest.mark.parametrize("kind", ["logits", "log-probs", "probs"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_the_vector_kernels_take_every_kind_type_and_width(dtype, kind, monkeypatch):
    monkeypatch.delattr(exact, "float64_loss")
    rng = np.random.default_rng(8)
    for turn, classes in enumerate([3, 8, 13, 127, 128, 129, 160, 191]):
        frames = np.array([*rng.integers(0, 70, 10), 270])
        blank = int(rng.integers(classes))
        ids = np.delete(np.arange(classes), blank)
        labels = [rng.choice(ids, rng.integers(0, min(count, 90) + 2)) for count in frames]
        scores = rng.standard_normal((len(frames), 270, classes))
        if kind != "logits":
            scores = np.exp(log_softmax(scores)) if kind == "probs" else log_softmax(scores)
        for sample, count in zip(scores, frames, strict=True):
            sample[count:] = np.nan
        scores[3, frames[3] // 2, rng.integers(classes)] = [np.nan, np.inf][turn % 2]
        batch = make_batch(scores.astype(dtype), labels, frames, blank, kind)
        gradient = Gradient(rng.uniform(-1, 1, len(frames)), add_probs=turn % 4 > 1)
        assert_matches_reference(batch, gradient, history_bytes=1 + turn % 2 * 10**6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_backward_pass_keeps_alignments_that_lie_far_apart(dtype):
    """The label is said twice, so half of the paths take it early and half of them late."""
    rng = np.random.default_rng(9)
    label = rng.integers(1, 20, 70)
    once = confident_scores(rng, label, 200, 20, margin=12)
    batch = make_batch(np.concatenate([once, once])[None].astype(dtype), [label])
    for history_bytes in 1, 10**6:
        assert_matches_reference(batch, ones(batch), history_bytes)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_probabilities_that_are_zero_or_subnormal(dtype, monkeypatch):
    monkeypatch.delattr(exact, "float64_loss")
    rng = np.random.default_rng(10)
    scores = rng.dirichlet(np.ones(9), (3, 60))
    scores[rng.random(scores.shape) < 0.1] = 0
    scores[0, 30] *= np.finfo(dtype).tiny / 4
    batch = make_batch(scores.astype(dtype), rng.integers(1, 9, (3, 12)), kind="probs")
    with np.errstate(over="ignore"):
        assert_matches_reference(batch, ones(batch))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("classes", [50, 150])
def test_neither_threads_nor_neighbours_change_a_bit(dtype, classes):
    rng = np.random.default_rng(2)
    frames = rng.integers(0, 400, 41)
    labels = [rng.integers(1, 50, rng.integers(0, 80)) for _ in frames]
    batch = make_batch(rng.standard_normal((41, 400, classes)).astype(dtype), labels, frames)
    gradient = Gradient(rng.random(41))
    cuts = [*range(0, 40, 2), 41]
    apart = [CpuBackend(1).compute(batch.part(*c), gradient.part(*c)) for c in pairwise(cuts)]
    for threads in (1, 2, 7, 64):
        result = CpuBackend(threads).compute(batch, gradient)
        np.testing.assert_array_equal(result.losses, np.concatenate([r.losses for r in apart]))
        np.testing.assert_array_equal(result.gradient, np.concatenate([r.gradient for r in apart]))


def test_unaligned_scores():
    batch = random_batch(np.random.default_rng(3), 2, 9, 10, 3)
    shifted = np.frombuffer(b"x" + batch.scores.tobytes(), np.float32, offset=1)
    result = CpuBackend().compute(replace(batch, scores=shifted.reshape(batch.scores.shape)))
    assert_losses_match(result.losses, torch_float64(batch)[0], batch)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_threads_work_after_a_fork():
    batch = random_batch(np.random.default_rng(4), 2, 9000, 10, 2000)
    expected = CpuBackend(2).compute(batch).losses

    def child():
        os._exit(0 if (CpuBackend(2).compute(batch).losses == expected).all() else 1)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0


BOUNDS_SCRIPT = """
import numpy as np
from ctcaudit.ctc.batch import Gradient, Skipping
from ctcaudit.ctc.cpu import viterbi
from ctcaudit.ctc.cpu.backend import CpuBackend
from tests.ctc.oracles import make_batch

rng, viterbi.TABLE_FRAMES = np.random.default_rng(5), 20
for _ in range(100):
    samples, classes, most = rng.integers(1, 11), rng.integers(2, 170), rng.integers(0, 90)
    frames = rng.integers(0, most + 1, samples)
    labels = [rng.integers(1, classes, rng.integers(0, count + 2)) for count in frames]
    scores = rng.standard_normal((samples, most, classes)).astype(rng.choice(["f2", "f4"]))
    batch = make_batch(scores, labels, frames, kind=rng.choice(["logits", "log-probs"]))
    backend = CpuBackend(1, print, history_bytes=int(rng.choice([1, 1 << 20])))
    backend.compute(batch)
    backend.compute(batch, Gradient(np.ones(samples)))
    backend.best_paths(batch.part(0, 1))
    viterbi.TABLE_FRAMES = 100
    backend.best_paths(batch)
    viterbi.TABLE_FRAMES = 20
    prices = Skipping(np.arange(len(labels[0]) + 1), 2.0, 0.5, 0.5)
    backend.search(scores[0], labels[0], 0, "logits", prices)

# This processor cannot convert float16. A frame's loss is minus the score of its one label.
halves = np.arange(0, 2**16, 7, dtype=np.uint16).view(np.float16)
scores = np.repeat(halves, 8).reshape(-1, 1, 8)
losses = backend.compute(make_batch(scores, [[1]] * len(halves), kind="log-probs")).losses
np.testing.assert_array_equal(losses, -halves.astype(float))
"""


def test_kernels_stay_in_bounds_on_a_plain_processor_and_announce_their_compilation(tmp_path):
    environment = os.environ | {
        "NUMBA_BOUNDSCHECK": "1",
        "NUMBA_CACHE_DIR": str(tmp_path),
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_OPT": "0",
    }
    command = [sys.executable, "-c", BOUNDS_SCRIPT]
    first = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert first.returncode == 0, first.stderr
    assert first.stdout.count("compiling") == 5


CACHED_SCRIPT = """
import numpy as np
from ctcaudit.ctc.cpu.backend import CpuBackend
from tests.ctc.oracles import make_batch

scores = np.zeros((3, 300, 8), np.float32)
scores[2, :, 1] = -1e9
batch, backend = make_batch(scores, [[1]] * 3, [3, 300, 3]), CpuBackend(1, print)
backend.compute(batch)
backend.best_paths(batch)
"""


def test_a_second_process_compiles_nothing():
    exec(CACHED_SCRIPT, {})
    assert not subprocess.check_output([sys.executable, "-c", CACHED_SCRIPT], cwd=ROOT)


LATE_THREAD_SCRIPT = """
import threading, numpy as np
from ctcaudit.ctc.cpu.backend import CpuBackend
from tests.ctc.oracles import random_batch

def train():
    threading.main_thread().join()
    print((CpuBackend(2).compute(batch).losses == expected).all())

batch = random_batch(np.random.default_rng(6), 16, 200, 100, 40)
expected = CpuBackend(2).compute(batch).losses
threading.Thread(target=train).start()
"""


def test_a_thread_that_outlives_the_main_one():
    command = [sys.executable, "-c", LATE_THREAD_SCRIPT]
    assert subprocess.check_output(command, cwd=ROOT, text=True) == "True\n"


DOUBLING_SCRIPT = """
import numba
from ctcaudit.ctc.cpu.jit import compile_kernel

def doubled(x):
    return 2 * x

print(compile_kernel(doubled, (numba.int64,), print)(21))
"""


def run_doubling(folder, **variables):
    script = folder / "doubling.py"
    if not script.exists():  # numba drops the cache of a file that was written again
        script.write_text(DOUBLING_SCRIPT)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder), "PYTHONPATH": str(ROOT)} | variables
    return subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)


def test_a_damaged_cache_is_bypassed_and_then_rebuilt(tmp_path):
    run_doubling(tmp_path)
    [index] = tmp_path.rglob("*.nbi")
    index.write_bytes(b"")
    outputs = [run_doubling(tmp_path).stdout for _ in range(3)]
    assert "could not be read" in outputs[0] and "happens once" in outputs[1]
    assert outputs[2] == "42\n" and all(output.endswith("42\n") for output in outputs)


def test_each_processor_has_its_own_cache_index(tmp_path):
    run_doubling(tmp_path)
    run_doubling(tmp_path, NUMBA_CPU_NAME="generic")
    assert len(list(tmp_path.rglob("*.nbi"))) == 2


def test_a_disabled_jit_is_named(tmp_path):
    assert "NUMBA_DISABLE_JIT is set" in run_doubling(tmp_path, NUMBA_DISABLE_JIT="1").stderr

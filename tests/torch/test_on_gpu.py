"""On a GPU the drop-in does not wait, and so reports some faults late."""

import warnings
import weakref

import pytest
import torch

import ctcaudit
from ctcaudit.ctc.selftest import passes_self_test
from ctcaudit.torch import Counts, CtcWarning, counts, ctc_loss, linear_ctc_loss, on_gpu
from tests.ctc.cuda.host.host_backend import cupy_with_bug
from tests.ctc.cuda.host.host_device import SharedDevice
from tests.torch.cases import assert_close, expected_values, small_batch, treat_as_gpu
from tests.torch.conftest import GPUS

pytestmark = pytest.mark.filterwarnings("error::ctcaudit.torch.CtcWarning")
on_gpus = pytest.mark.parametrize("device", GPUS, indirect=True)
on_a_real_gpu = pytest.mark.parametrize("device", GPUS[1:], indirect=True)


def step(logits=None, frames=(9, 5, 7), **options):
    healthy, targets, _, lengths = small_batch()
    logits = healthy if logits is None else logits
    return ctc_loss(logits, targets, frames, lengths, from_logits=True, **options)


def with_nan(device="cpu", sample=1):
    logits = small_batch()[0].detach()
    logits[2, sample, 6] = torch.nan
    return logits.to(device)


def test_a_step_waits_for_nothing_and_takes_no_memory_from_cupy(emulated_gpu):
    emulated_gpu.peak_bytes = emulated_gpu.bytes_in_use
    for _ in range(3):
        step().backward()
    assert (emulated_gpu.waits, emulated_gpu.peak_bytes) == (0, emulated_gpu.bytes_in_use)
    assert counts() == Counts(samples=9)
    assert emulated_gpu.waits == 1


def test_the_gradient_is_written_in_backward(emulated_gpu):
    loss = step()
    assert "write_gradient" not in emulated_gpu.launches
    emulated_gpu.launches.clear()
    loss.backward()
    assert set(emulated_gpu.launches) == {"write_gradient"}


def test_too_few_frames_are_reported_at_once(emulated_gpu):
    with pytest.warns(CtcWarning, match="sample 0: too-few-frames") as caught:
        assert step(frames=(3, 5, 7)) == torch.inf
    assert (emulated_gpu.waits, caught[0].filename) == (0, __file__)
    assert counts() == Counts(samples=3, infinite=1)


def test_a_nan_is_reported_at_the_first_call_after_the_gpu_has_it(emulated_gpu):
    ids, frames = ["a", "b", "c"], torch.tensor([9, 5, 7])
    step(with_nan(), frames, ids=ids)
    ids[:], frames[:] = "xyz", 1  # refilled for the next batch
    step()
    emulated_gpu.catch_up()
    with pytest.warns(
        CtcWarning, match=r"\('b'\): nan-scores: frame 2 .*1 of 5(.|\n)*earlier call"
    ):
        step()


@on_gpus
def test_counts_waits_for_the_last_call(device):
    logits = small_batch()[0].detach()
    logits[:, 2, 4] = -torch.inf
    step(logits.to(device), zero_infinity=True)
    with pytest.warns(CtcWarning, match="sample 2: zero-probability: every path ends"):
        assert counts() == Counts(samples=3, infinite=1, hidden=1)


@on_gpus
def test_a_sample_with_too_few_frames_and_a_nan_counts_as_on_the_cpu(device):
    with pytest.warns(CtcWarning, match="too-few-frames"):
        step(with_nan(device, sample=0), (3, 5, 7), zero_infinity=True)
    with pytest.warns(CtcWarning, match="nan-scores") as caught:
        assert counts() == Counts(samples=3, nan=1)
    assert "too-few-frames" not in str(caught[0].message)


@on_gpus
def test_overwritten_scores_are_not_blamed(device):
    step(logits := with_nan(device))
    logits.data.zero_()
    with pytest.warns(CtcWarning, match="sample 1: nan-scores: its loss is NaN\n.*scores are gone"):
        counts()


@on_gpus
def test_raise_and_dumps_have_the_scores(device, tmp_path):
    with pytest.raises(ctcaudit.InfiniteLossError, match="sample 1: nan-scores: frame 2"):
        step(with_nan(device), on_infinite="raise")
    step(with_nan(device), dump_dir=tmp_path)
    with pytest.warns(CtcWarning, match="replay: ctcaudit loss"):
        counts()


def test_raise_waits_once(emulated_gpu):
    step(on_infinite="raise").backward()
    assert emulated_gpu.waits == 1


def test_a_compiled_call_and_a_linear_one_do_not_wait_either(emulated_gpu):
    torch.compile(step, backend="eager", fullgraph=False)(with_nan())
    linear_ctc_loss(with_nan(), torch.eye(10), None, *small_batch()[1:])
    assert emulated_gpu.waits == 0
    with pytest.warns(CtcWarning, match="sample 1: nan-scores: its loss is NaN") as caught:
        assert counts() == Counts(samples=6, nan=2)
    assert len(caught) == 2


def test_scores_are_held_for_a_bounded_time(emulated_gpu):
    on_gpu.backend_for(torch.ones(1)).budget = 2.5 * small_batch()[0].nbytes
    held = []
    for _ in range(8):
        logits = small_batch()[0].detach()
        held.append(weakref.ref(logits.untyped_storage()))
        step(logits)
        assert sum(storage() is not None for storage in held) <= 3
    assert emulated_gpu.waits


@on_gpus
def test_a_batch_over_the_budget_is_walked_again_in_backward(device, monkeypatch):
    logits, *others = small_batch(device=device)
    monkeypatch.setattr(on_gpu.backend_for(logits), "budget", 1)
    loss = step(logits, reduction="none")
    loss.backward(upstream := torch.tensor([1.0, -2, 3], device=device))
    expected = expected_values(logits, *others, upstream=upstream.cpu(), reduction="none")
    assert_close(loss, logits.grad, expected)


def test_a_planted_kernel_bug_shows_in_the_drop_in(monkeypatch):
    bug = "walk_lattice", "repeats[p] ? Number(blank)", "false ? Number(blank)"
    treat_as_gpu(monkeypatch, cupy_with_bug(*bug, SharedDevice))
    logits, *others = small_batch()
    loss = step(logits)
    loss.backward()
    with pytest.raises(AssertionError):
        assert_close(loss, logits.grad, expected_values(logits, *others))


@pytest.mark.parametrize("call", ["drop-in", "linear"])
def test_a_gpu_that_fails_its_self_test_leaves_the_call_to_the_cpu(
    monkeypatch, tmp_path, caplog, call
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    bug = "walk_lattice", "repeats[p] ? Number(blank)", "true ? Number(blank)"
    treat_as_gpu(monkeypatch, cupy_with_bug(*bug, SharedDevice))
    monkeypatch.setattr(on_gpu, "passes_self_test", passes_self_test)
    logits, *others = small_batch()
    loss = (
        step(logits) if call == "drop-in" else linear_ctc_loss(logits, torch.eye(10), None, *others)
    )
    loss.backward()
    assert_close(loss, logits.grad, expected_values(logits, *others))
    assert "failed its self-test" in caplog.text and counts() == Counts(samples=3)


def test_a_gpu_too_full_for_the_self_test_is_torchs_own_error(emulated_gpu, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(on_gpu, "passes_self_test", passes_self_test)
    monkeypatch.setattr(emulated_gpu, "capacity", 0)
    with pytest.raises(torch.OutOfMemoryError, match="too little free memory"):
        step()
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: setattr(emulated_gpu, "capacity", 1e9))
    step()
    assert "reduce_losses" in emulated_gpu.launches and not on_gpu.backend_for(step()).is_faulty


@on_gpus
@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (1, 2, 0), (2, 1, 0)], ids=str)
def test_scores_in_any_layout_with_strided_labels(device, order):
    logits, targets, frames, lengths = small_batch(device=device)
    stored = logits.detach().permute(order).contiguous().requires_grad_()
    scores = stored.permute([order.index(axis) for axis in range(3)])
    strided = [
        torch.as_tensor(each).repeat_interleave(2, -1)[..., ::2]
        for each in (targets, frames, lengths)
    ]
    loss = ctc_loss(scores, *strided, from_logits=True)
    (gradient,) = torch.autograd.grad(loss, scores)
    assert_close(loss, gradient, expected_values(logits, targets, frames, lengths))


def test_the_autograd_graph_does_not_hold_scores_that_were_offloaded(emulated_gpu):
    scores = small_batch()[0] * 1
    held = weakref.ref(scores.untyped_storage())
    with torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach().clone(), lambda x: x):
        loss = step(scores)
    del scores
    counts()
    assert held() is None
    loss.backward()


@on_a_real_gpu
def test_labels_and_lengths_on_the_gpu(device):
    logits, *others = small_batch(device=device)
    loss = ctc_loss(
        logits, *(torch.as_tensor(each).int().cuda() for each in others), from_logits=True
    )
    loss.backward()
    assert_close(loss, logits.grad, expected_values(logits, *others))


@on_a_real_gpu
def test_on_a_side_stream(device):
    logits, *others = small_batch(device=device)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)  # a kernel on another stream would read unwritten scores
        loss = step(logits * 1)
        loss.backward()
    torch.cuda.synchronize()
    assert_close(loss, logits.grad, expected_values(logits, *others))


@on_a_real_gpu
def test_a_full_gpu_is_torchs_own_error(device):
    """The scores are one row, repeated, and their gradient would take 1.2 TB."""
    row, ones = torch.zeros(1, 1, 3000, device=device, requires_grad=True), [1] * 10**4
    scores, labels = row.expand(10**4, 10**4, -1), torch.ones(10**4, 1).long()
    with warnings.catch_warnings(action="ignore"):  # of lengths that are so far below T
        loss = ctc_loss(scores, labels, ones, ones, from_logits=True)
    with pytest.raises(torch.OutOfMemoryError):
        loss.backward()


@on_a_real_gpu
def test_a_capture_in_a_cuda_graph_is_refused(device, monkeypatch):
    step(logits := small_batch(device=device)[0])
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    with pytest.raises(RuntimeError, match="cannot be captured"):
        step(logits)

"""ctcaudit.torch.ctc_loss beside torch's own, in float64."""

import multiprocessing
import os
import random
import shutil

import pytest
import torch
import torch.nn.functional as F

import ctcaudit
from ctcaudit.torch import CTCLoss, CtcWarning, counts, ctc_loss
from tests.torch.cases import assert_close, expected_values, small_batch


def random_arguments(rng):
    unbatched = rng.random() < 0.2
    samples = 1 if unbatched else rng.randint(1, 5)
    most, classes = rng.randint(1, 30), rng.randint(2, 20)
    blank = rng.randrange(classes)
    frames = [rng.randint(1, most) for _ in range(samples)]
    ids = [id for id in range(classes) if id != blank]
    labels = [rng.choices(ids, k=rng.randint(0, count)) for count in frames]
    lengths = [len(label) for label in labels]
    dtype = rng.choice([torch.int64, torch.int32, torch.float32])
    if rng.random() < 0.5:
        targets = torch.tensor([id for label in labels for id in label]).to(dtype)
    else:
        width, padding = max(lengths) + rng.randint(0, 2), rng.choice([-100, blank, ids[0]])
        targets = torch.tensor([(label + [padding] * width)[:width] for label in labels]).to(dtype)
    form = rng.choice([tuple, list, torch.tensor, lambda x: torch.tensor(x).int()[:, None]])
    if unbatched:
        form = rng.choice([tuple, lambda x: torch.tensor(x[0])])
    logits = rng.choice(
        [
            torch.randn(most, samples, classes),
            torch.randn(samples, most, classes).transpose(0, 1),
            torch.randn(samples, classes, most).permute(2, 0, 1),
            torch.randn(2 * most, samples, classes + 3)[::2, :, 3:],
        ]
    ).to(rng.choice([torch.float32, torch.float64]))
    options = {
        "blank": blank,
        "reduction": rng.choice(["mean", "sum", "none"]),
        "zero_infinity": rng.random() < 0.5,
    }
    return logits[:, 0] if unbatched else logits, (targets, form(frames), form(lengths)), options


@pytest.mark.filterwarnings("ignore::ctcaudit.torch.CtcWarning")
def test_every_argument_form_matches_torch(device):
    torch.manual_seed(0)
    for seed in range(400 if device == "cuda" else 150):
        rng = random.Random(seed)
        logits, others, options = random_arguments(rng)
        logits, fused = logits.to(device).requires_grad_(), rng.random() < 0.5
        scores = logits if fused else logits.log_softmax(-1)
        if rng.random() < 0.5:
            loss = ctc_loss(scores, *others, *options.values(), from_logits=fused)
        else:
            loss = CTCLoss(**options, from_logits=fused)(scores, *others)
        upstream = torch.rand(loss.shape, dtype=torch.float64) - 0.3
        loss.backward(upstream.to(device))
        assert (loss.dtype, loss.device) == (logits.dtype, logits.device)
        expected = expected_values(logits, *others, upstream=upstream, **options)
        assert_close(loss, logits.grad, expected)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_gradcheck(fused, reduction):
    logits, *others = small_batch(torch.float64)

    def loss(x):
        scores = x if fused else x.log_softmax(2)
        return ctc_loss(scores, *others, reduction=reduction, from_logits=fused)

    assert torch.autograd.gradcheck(loss, [logits])


def test_the_gradient_to_log_probs_is_torchs():
    logits, *others = small_batch()
    log_probs = logits.log_softmax(2)
    ours, theirs = (
        torch.autograd.grad(f(log_probs, *others), log_probs) for f in (ctc_loss, F.ctc_loss)
    )
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_computed_in_float32(device, dtype):
    logits, *others = small_batch(dtype, device)
    loss = ctc_loss(logits, *others, from_logits=True)
    (1024 * loss).backward()
    assert (loss.dtype, logits.grad.dtype) == (torch.float32, dtype)
    assert_close(loss, logits.grad / 1024, expected_values(logits, *others), atol=1e-3)


def test_autocast():
    inputs, *others = small_batch()
    with torch.autocast("cpu"):
        logits = torch.nn.Linear(10, 10)(inputs)
        logits.retain_grad()
        loss = ctc_loss(logits, *others, from_logits=True)
    loss.backward()
    assert (logits.dtype, loss.dtype) == (torch.bfloat16, torch.float32)
    assert_close(loss, logits.grad, expected_values(logits, *others), atol=1e-3)


def test_backward_twice_and_no_second_derivative(device):
    logits, *others = small_batch(device=device)
    loss = ctc_loss(logits, *others, from_logits=True)
    (2 * loss).backward(retain_graph=True)
    loss.backward(retain_graph=True)
    assert_close(loss, logits.grad / 3, expected_values(logits, *others))
    assert counts().samples == 3
    (gradient,) = torch.autograd.grad(loss, logits, create_graph=True)
    with pytest.raises(ctcaudit.CtcAuditError, match="second derivative"):
        gradient.square().sum().backward()


def test_masked_classes_and_nan_padding_leave_the_gradient_finite(device):
    logits, *others = small_batch(device=device)
    with torch.no_grad():
        logits[:, :, 9] = -1e4
    expected = expected_values(logits, *others)
    with torch.no_grad():
        logits[:, :, 9], logits[5:, 1] = -torch.inf, torch.nan
    loss = ctc_loss(logits, *others, from_logits=True)
    loss.backward()
    assert_close(loss, logits.grad, expected)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"targets": torch.tensor([[1, 2, 10], [3, 0, 0], [4, 5, 0]])}, r"0 \('a'\): label-out-of"),
        ({"targets": torch.tensor([1, 2, 2, -1, 4, 5])}, r"1 \('b'\): label-out-of"),
        ({"targets": torch.tensor([1, 2, 2, 1.7, 4, 5])}, "1.7, not a whole number"),
        ({"targets": torch.tensor([1, 2, 2, 3, 4, 5, 6])}, "add up to 6"),
        ({"target_lengths": (3, 2, 2)}, r"1 \('b'\): blank-in-label"),
        ({"target_lengths": (3, 1, 4)}, r"2 \('c'\): length-mismatch"),
        ({"input_lengths": (9, 10, -1)}, "length-mismatch.*\n.*length-mismatch"),
        ({"input_lengths": (9, 9)}, "2 input lengths"),
        ({"blank": 10}, "blank is 10"),
        ({"ids": ["a"]}, "one id per sample"),
        ({"reduction": "avg"}, "unknown"),
        ({"log_probs": torch.zeros(9)}, r"shape \(9,\)"),
        ({"log_probs": torch.zeros(9, 3, 10).long()}, "type int64"),
    ],
)
@pytest.mark.parametrize("as_gpu", [False, True])
def test_impossible_arguments_raise_before_any_kernel(request, as_gpu, changes, words):
    if as_gpu:
        request.getfixturevalue("emulated_gpu")
    names = "log_probs", "targets", "input_lengths", "target_lengths"
    arguments = dict(zip(names, small_batch(), strict=True)) | {"ids": ["a", "b", "c"]}
    with pytest.raises(ctcaudit.InputError, match=words) as raised:
        ctc_loss(**arguments | changes)
    assert isinstance(raised.value, RuntimeError)  # as torch's are


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_inside_one_compiled_graph(backend):
    if backend == "inductor" and not shutil.which("g++"):
        pytest.skip("inductor needs g++")
    logits, targets, frames, lengths = small_batch()
    criterion = CTCLoss(reduction="none", from_logits=True, on_infinite="zero")

    @torch.compile(fullgraph=True, backend=backend)
    def step(x, frames):
        return criterion(2 * x, targets, frames, lengths, ids=torch.tensor([70, 71, 72])).sum()

    loss = step(logits, torch.tensor(frames))
    loss.backward()
    expected = expected_values(2 * logits, targets, frames, lengths, reduction="sum")
    assert_close(loss, logits.grad / 2, expected)
    with pytest.warns(CtcWarning, match="'70'.*too-few-frames"):
        assert step(logits, torch.tensor([3, 5, 7])).isfinite()


def test_compiled_with_string_ids():
    logits, targets, _, lengths = small_batch()

    @torch.compile(backend="aot_eager")
    def step(x, ids):
        return ctc_loss(x.log_softmax(2), targets, (3, 5, 7), lengths, ids=ids, zero_infinity=True)

    with pytest.warns(CtcWarning, match="'first'"):
        loss = step(logits, ["first", "second", "third"])
    loss.backward()
    expected = expected_values(logits, targets, (3, 5, 7), lengths, zero_infinity=True)
    assert_close(loss, logits.grad, expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_after_a_fork():
    arguments = torch.randn(400, 16, 30), torch.randint(1, 30, (16, 60)), [400] * 16, [60] * 16
    expected = ctc_loss(*arguments, from_logits=True).item()

    def child():
        os._exit(ctc_loss(*arguments, from_logits=True).item() != expected)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0


def test_a_size_as_lengths_and_a_tensor_as_blank():
    log_probs, targets = torch.randn(9, 10).log_softmax(1), torch.tensor([1, 2])
    arguments = log_probs, targets, log_probs.shape[:1], targets.shape, torch.tensor(9)
    torch.testing.assert_close(ctc_loss(*arguments), F.ctc_loss(*arguments))


def test_targets_changed_before_a_second_backward_are_noticed():
    logits, targets, *sizes = small_batch()
    loss = ctc_loss(logits, targets, *sizes, from_logits=True)
    loss.backward(retain_graph=True)
    targets[0, 0] = 7
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_an_unknown_policy():
    with pytest.raises(ctcaudit.InputError, match="on_infinite='skip' is unknown"):
        ctc_loss(*small_batch(), on_infinite="skip")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_scores_that_are_unnormalised_on_purpose(device, dtype):
    """torch's loss is right for any scores, so its finite differences are the true derivative."""
    logits, *others = small_batch(dtype)
    scores = (logits.detach().log_softmax(2) + torch.linspace(3, 6, 10)).to(device)
    loss = CTCLoss(normalized=False)(scores.requires_grad_(), *others)
    loss.backward()
    exact = scores.detach().cpu().double()
    nudges = 1e-6 * torch.eye(exact.numel()).reshape(-1, *exact.shape)
    slopes = [
        F.ctc_loss(exact + each, *others) - F.ctc_loss(exact - each, *others) for each in nudges
    ]
    expected = F.ctc_loss(exact, *others), torch.stack(slopes).reshape(exact.shape) / 2e-6
    assert_close(loss, scores.grad, expected)
    assert loss < 0 and counts().samples == 3


@pytest.mark.filterwarnings("ignore::ctcaudit.torch.CtcWarning")
@pytest.mark.parametrize(("length", "expected"), [(0, 0), (1, torch.inf)])
def test_samples_with_no_frames_have_no_gradient(device, length, expected):
    logits, targets, *_ = small_batch(device=device)
    losses = ctc_loss(logits.log_softmax(2), targets, [0] * 3, [length] * 3, reduction="none")
    losses.sum().backward()
    assert losses.tolist() == [expected] * 3 and not logits.grad.any()


def test_a_module_that_was_pickled_by_the_first_release():
    criterion = CTCLoss(from_logits=True)
    del criterion.normalized
    torch.testing.assert_close(
        criterion(*small_batch()), ctc_loss(*small_batch(), from_logits=True)
    )

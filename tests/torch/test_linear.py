"""linear_ctc_loss beside F.linear and torch's own loss, in float64."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

import ctcaudit
from ctcaudit.torch import CtcWarning, counts, linear, linear_ctc_loss

TARGETS = torch.tensor([[1, 2, 2], [3, 0, 0], [4, 5, 0], [0, 0, 0], [9, 8, 7]])
LABELS = TARGETS, (9, 5, 7, 0, 6), (3, 1, 2, 0, 3)


@pytest.fixture(autouse=True)
def parts_of_two_samples(monkeypatch):
    for name in ("CPU_PART_SIZES", "GPU_PART_SIZES"):
        monkeypatch.setattr(linear, name, (16, 2 * 9 * 10, 10**6))


def layer(dtype=torch.float32, device="cpu"):
    generator = torch.Generator().manual_seed(0)
    made = (torch.randn(shape, generator=generator) for shape in [(9, 5, 4), (10, 4), (10,)])
    return [each.to(device, dtype).requires_grad_() for each in made]


def plain_loss(hidden, weight, bias, *labels, **options):
    return F.ctc_loss(F.linear(hidden, weight, bias).log_softmax(-1), *labels, **options)


def assert_matches(loss, inputs, labels=LABELS, scale=1.0, tolerance=2e-5, **options):
    exact = [each if each is None else each.detach().cpu().double() for each in inputs]
    wanted = [n for n, each in enumerate(inputs) if each is not None and each.requires_grad]
    for n in wanted:
        exact[n].requires_grad_()
    expected = plain_loss(*exact, *labels, **options)
    upstream = torch.linspace(-0.5, 1, loss.numel()).reshape(loss.shape)
    found = torch.autograd.grad(
        loss, [inputs[n] for n in wanted], (scale * upstream).to(loss.device), retain_graph=True
    )
    assert [each.dtype for each in found] == [inputs[n].dtype for n in wanted]
    torch.testing.assert_close(
        [loss.cpu().double(), *(each.cpu().double() / scale for each in found)],
        [expected, *torch.autograd.grad(expected, [exact[n] for n in wanted], upstream)],
        rtol=tolerance,
        atol=tolerance,
    )


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.float64, 1e-10)])
def test_the_loss_and_all_three_gradients(device, reduction, dtype, tolerance):
    inputs = layer(dtype, device)
    loss = linear_ctc_loss(*inputs, *LABELS, reduction=reduction)
    for _ in range(2):  # the second backward finds nothing kept
        assert_matches(loss, inputs, tolerance=tolerance, reduction=reduction)
    assert counts().samples == 5


def test_no_bias_a_frozen_layer_and_batch_first_storage():
    hidden, weight, _ = layer()
    hidden = hidden.detach().transpose(0, 1).contiguous().transpose(0, 1).requires_grad_()
    inputs = hidden, weight.detach(), None
    assert_matches(linear_ctc_loss(*inputs, *LABELS, blank=6), inputs, blank=6)
    with torch.no_grad():
        torch.testing.assert_close(linear_ctc_loss(*inputs, *LABELS), plain_loss(*inputs, *LABELS))


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_one_sample_without_a_batch_axis(device, reduction):
    hidden, weight, bias = layer(device=device)
    inputs, labels = (hidden[:, 0], weight, bias), (TARGETS[0], (8,), (3,))
    loss = linear_ctc_loss(*inputs, *labels, reduction=reduction)
    assert_matches(loss, inputs, labels, reduction=reduction)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 3e-2), (torch.float16, 4e-3)])
def test_autocast_with_a_scaled_loss(dtype, tolerance):
    inputs = layer()
    with torch.autocast("cpu", dtype):
        loss = linear_ctc_loss(*inputs, *LABELS)
    assert loss.dtype == torch.float32
    assert_matches(loss, inputs, scale=1024, tolerance=tolerance)


def test_float16_gradients_are_scaled_before_they_are_rounded():
    hidden, weight, bias = layer(torch.float16)
    with torch.no_grad():
        bias[6] = -22  # its gradient is far below float16's smallest number
    (1024 * linear_ctc_loss(hidden, weight, bias, *LABELS, reduction="sum")).backward()
    assert bias.grad[6] > 0


def test_the_drop_in_names_samples_across_parts(device):
    hidden, weight, bias = layer(device=device)
    labels = TARGETS, (9, 5, 7, 0, 2), LABELS[2]
    with pytest.warns(CtcWarning, match=r"sample 4 \('e'\): too-few-frames"):
        loss = linear_ctc_loss(hidden, weight, bias, *labels, on_infinite="zero", ids=list("abcde"))
    assert_matches(loss, (hidden, weight, bias), labels, zero_infinity=True)
    assert (counts().hidden, counts().ids) == (1, ("e",))
    with torch.no_grad():
        hidden[3, 2, 0] = torch.nan
    with pytest.raises(ctcaudit.InfiniteLossError, match="sample 2: nan-scores: frame 3"):
        linear_ctc_loss(hidden, weight, bias, *LABELS, on_infinite="raise")
    with pytest.raises(RuntimeError, match="sample 4: label-out-of-range"):
        linear_ctc_loss(hidden, weight[:9], bias[:9], *LABELS)


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_no_tensor_is_as_large_as_the_logits(reduction):
    sizes = []

    class Measure(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            result = operator(*args, **kwargs or {})
            sizes.append(result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    inputs = layer()
    with Measure():
        linear_ctc_loss(*inputs, *LABELS, reduction=reduction).sum().backward()
    assert max(sizes) == 2 * 9 * 10


def test_a_gpu_takes_a_few_large_parts(monkeypatch):
    monkeypatch.undo()
    assert list(linear._parts(32, 500 * 5000, is_gpu=True)) == [(0, 8), (8, 16), (16, 24), (24, 32)]
    assert list(linear._parts(32, 500 * 32, is_gpu=True)) == [(0, 32)]


def test_other_modes_are_right_or_raise():
    inputs = layer()

    def loss(*given):
        return linear_ctc_loss(*given, *LABELS)

    expected = torch.autograd.grad(plain_loss(*inputs, *LABELS), inputs)
    torch.testing.assert_close(torch.func.grad(loss, (0, 1, 2))(*inputs), expected)
    assert_matches(torch.compile(loss, backend="eager")(*inputs), inputs)
    assert loss(*(each.to("meta") for each in inputs)).shape == ()
    with pytest.raises(NotImplementedError, match="second derivative"):
        torch.autograd.grad(loss(*inputs), inputs, create_graph=True)[1].sum().backward()
    with (
        pytest.raises(NotImplementedError, match="forward AD"),
        torch.autograd.forward_ad.dual_level(),
    ):
        loss(*inputs[:2], torch.autograd.forward_ad.make_dual(inputs[2], torch.ones(10)))
    with (
        pytest.raises(NotImplementedError, match="forward AD"),
        torch.autograd.forward_ad.dual_level(),
    ):
        loss(*inputs).backward(torch.autograd.forward_ad.make_dual(*torch.ones(2)))
    with pytest.raises(RuntimeError, match="batched gradients"):
        torch.autograd.grad(loss(*inputs), inputs, torch.ones(2), is_grads_batched=True)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda h, w, b: (h, w.T, b), r"do not fit together: hidden \(9, 5, 4\), weight \(4, 10\)"),
        (lambda h, w, b: (h, w, b[:3]), "do not fit together"),
        (lambda h, w, b: (h, torch.nn.Linear(4, 10), b), "weight is not a tensor"),
        (lambda h, w, b: (h.double(), w, b), "differ in type or device"),
        (lambda h, w, b: (h.transpose(0, 1), w, b), "for 9 samples"),
    ],
)
def test_a_layer_that_does_not_fit(change, words):
    with pytest.raises(ctcaudit.InputError, match=words):
        linear_ctc_loss(*change(*layer()), *LABELS)

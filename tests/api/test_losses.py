import importlib.util

import numpy as np
import pytest
import torch

import ctcaudit
from tests.ctc.cuda.host.host_backend import gpu_backend
from tests.ctc.oracles import make_batch, torch_float64

SCORES = (np.random.default_rng(0).integers(-64, 64, (3, 7, 9)) / 16).astype(np.float32)
LABELS, FRAMES = [[1, 2, 2], [], [4, 5]], [7, 4, 6]


@pytest.fixture(scope="module")
def truth():
    return torch_float64(make_batch(SCORES, LABELS, FRAMES))


class OnlyDlpack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        np.ndarray.tolist,
        OnlyDlpack,
        lambda x: torch.tensor(x, requires_grad=True),
        lambda x: torch.tensor(x).bfloat16(),
        lambda x: torch.nn.Parameter(torch.tensor(x).half()),
    ],
)
def test_any_frameworks_array(truth, convert):
    assert ctcaudit.ctc_loss(convert(SCORES), LABELS, FRAMES) == pytest.approx(truth[0], rel=1e-6)
    losses, gradient = ctcaudit.ctc_loss_and_grad(convert(SCORES), LABELS, FRAMES)
    assert (type(losses), losses.dtype) == (np.ndarray, np.float64)
    np.testing.assert_allclose(gradient, truth[1], atol=2e-6)


@pytest.mark.parametrize(
    ("labels", "lengths"),
    [
        ([torch.tensor(label) for label in LABELS], None),
        (np.array([[1, 2, 2], [-100] * 3, [4, 5, -1]]), None),
        (torch.tensor([[1.0, 2, 2], [0, 0, 0], [4, 5, 0]]), torch.tensor([[3], [0], [2]])),
        ([1, 2, 2, 4, 5], (3, 0, 2)),
        ([np.int16(id) for id in (1, 2, 2, 4, 5)], np.uint8([3, 0, 2])),
    ],
)
def test_label_forms(truth, labels, lengths):
    assert ctcaudit.ctc_loss(SCORES, labels, FRAMES, lengths) == pytest.approx(truth[0], rel=1e-6)


@pytest.mark.parametrize(
    ("layout", "arrange"),
    [
        ("TNV", lambda x: x.transpose(1, 0, 2)),
        ("NVT", lambda x: x.transpose(0, 2, 1)),
        ("flat", lambda x: x.transpose(1, 0, 2).reshape(21, 9)),
    ],
)
def test_the_gradient_has_the_layout_of_the_scores(truth, layout, arrange):
    gradient = ctcaudit.ctc_loss_and_grad(arrange(SCORES).copy(), LABELS, FRAMES, layout=layout)[1]
    np.testing.assert_allclose(gradient, arrange(truth[1]), atol=2e-6)


def test_one_sample_with_the_blank_last(truth):
    losses, gradient = ctcaudit.ctc_loss_and_grad(
        np.roll(SCORES[0], -1, 1), [0, 1, 1], blank="last"
    )
    assert losses == pytest.approx(truth[0][:1], rel=1e-6)
    np.testing.assert_allclose(np.roll(gradient, 1, 1), truth[1][0], atol=2e-6)


def test_infinite_losses_are_returned_or_zeroed(truth):
    assert ctcaudit.ctc_loss(SCORES, LABELS, [3, 4, 6])[0] == np.inf
    losses, gradient = ctcaudit.ctc_loss_and_grad(SCORES, LABELS, [3, 4, 6], zero_infinity=True)
    assert losses == pytest.approx([0, *truth[0][1:]], rel=1e-6)
    assert not gradient[0].any()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"labels": [[1], [9], [0]]}, "sample 1: label-out-of-range.*\nsample 2: blank-in-label"),
        ({"labels": [[1], [2.5], [1]]}, r"labels\[1\]\[0\] is 2.5"),
        ({"labels": ["ab", "c", "d"]}, "token ids"),
        ({"labels": [[1], [1]]}, "2 labels"),
        ({"input_lengths": [7, 8, 7]}, "sample 1: length-mismatch"),
        ({"input_lengths": [7, 7]}, "2 input lengths for 3 samples"),
        ({"logits": SCORES.astype(np.uint16)}, "type uint16"),
        ({"logits": SCORES[:, :3]}, "layout TNV"),
        ({"logits": [[0.0], [0.0, 1.0]]}, "not an array"),
        ({"layout": "BTC"}, "unknown"),
        ({"blank": -1}, "blank is -1"),
        ({"blank": "end"}, "not an id"),
        ({"input": "log_probs"}, "unknown"),
        ({"device": "tpu"}, "not a device"),
        ({"threads": 0}, "threads is 0"),
    ],
)
def test_bad_arguments_are_named(changes, words):
    with pytest.raises(ctcaudit.InputError, match=words):
        ctcaudit.ctc_loss(**{"logits": SCORES, "labels": LABELS} | changes)


@pytest.mark.skipif(importlib.util.find_spec("cupy") is not None, reason="CuPy is installed")
def test_cuda_never_falls_back_silently():
    with pytest.raises(ctcaudit.DeviceError, match="pip install"):
        ctcaudit.ctc_loss(SCORES, LABELS, device="cuda")


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["auto", "cuda", "cpu"])
def test_gpu_data_stays_on_the_gpu(truth, device):
    gpu_backend()
    import cupy

    scores = cupy.asarray(SCORES).transpose(1, 0, 2)
    losses, gradient = ctcaudit.ctc_loss_and_grad(scores, LABELS, cupy.array(FRAMES), device=device)
    assert losses.get() == pytest.approx(truth[0], rel=1e-6)
    np.testing.assert_allclose(gradient.get().transpose(1, 0, 2), truth[1], atol=2e-5)

"""`ctcaudit.align`, against a search of every path."""

import numpy as np
import pytest
import torch

import ctcaudit
from tests.ctc.oracles import every_path, log_softmax


@pytest.mark.parametrize("kind", ["logits", "log-probs", "probs"])
def test_every_field_is_that_of_the_likeliest_path(kind):
    rng = np.random.default_rng(3)
    logits, frames = rng.standard_normal((6, 30, 3)), rng.integers(0, 7, 30)
    labels = [rng.integers(0, 2, rng.integers(0, 4)).tolist() for _ in frames]
    logs = log_softmax(logits)
    scores = {"logits": logits, "log-probs": logs, "probs": np.exp(logs)}[kind]
    found = ctcaudit.align(scores, labels, frames, layout="TNV", blank="last", input=kind)
    assert 0 < found.count(None) < 20
    for n, (alignment, label) in enumerate(zip(found, labels, strict=True)):
        ways = [
            (logs[np.arange(len(path)), n, path], path, states)
            for path, states in every_path(label, frames[n], 3, 2)
        ]
        if not ways:
            assert alignment is None
            continue
        along, path, states = max(ways, key=lambda way: way[0].sum())
        own = [[t for t, s in enumerate(states) if s == 2 * i + 1] for i in range(len(label))]
        assert alignment.path.tolist() == path
        assert alignment.log_prob == pytest.approx(along.sum())
        assert alignment.starts.tolist() == [each[0] for each in own]
        assert alignment.ends.tolist() == [each[-1] + 1 for each in own]
        assert alignment.confidences == pytest.approx([np.exp(along[t]).mean() for t in own])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_tensors_of_one_sample(dtype):
    logits = 8 * torch.eye(4, dtype=dtype)[[0, 2, 2, 0, 2, 3]].requires_grad_()
    [found] = ctcaudit.align(logits, torch.tensor([[2, 2, 3]]), [6], [3], layout="TV")
    assert (found.starts.tolist(), found.ends.tolist()) == ([1, 4, 5], [3, 5, 6])
    assert found.confidences == pytest.approx(1 / (1 + 3 * np.exp(-8)))


def test_broken_scores_give_none_and_bad_arguments_raise():
    logits = np.zeros((2, 4, 3))
    logits[1, 2, 0] = np.nan
    assert [found is None for found in ctcaudit.align(logits, [[1], [1]])] == [False, True]
    with pytest.raises(ctcaudit.InputError, match="sample 1"):
        ctcaudit.align(logits, [[1], [3]])
    with pytest.raises(ctcaudit.InputError, match="runs on the CPU"):
        ctcaudit.align(logits, [[1], [1]], device="cuda")

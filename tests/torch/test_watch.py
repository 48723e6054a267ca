"""What `watch` cannot check is no pass, and `fast_loss` computes what torch does."""

import pytest
import torch
import torch.nn.functional as F

import ctcaudit
from ctcaudit.monitor.adapters.torch_arguments import LossArguments
from ctcaudit.monitor.loss_call import Rows
from ctcaudit.torch import counts
from tests.torch.cases import assert_close, expected_values, small_batch

pytestmark = pytest.mark.filterwarnings(
    "ignore::ctcaudit.torch.CtcWarning", "ignore::torch.jit.TracerWarning", "ignore:.*torch.jit"
)
LOGITS, *LABELS = map(torch.as_tensor, small_batch())


def step(logits, targets, frames, lengths):
    return F.ctc_loss(logits.log_softmax(2), targets, frames, lengths)


def gaps(watcher, **gates):
    report = watcher.report(**gates)
    assert not report.passed and {each.code for each in report.findings} == {"not-checked"}
    return " ".join(f"{each.message} {each.hint}" for each in report.findings)


def test_a_watch_that_saw_no_loss_passes_only_if_that_is_ignored():
    with ctcaudit.watch() as watcher:
        pass
    assert "no call of a CTC loss" in gaps(watcher, max_errors=5)
    assert watcher.report(ignore="not-checked").passed


@pytest.mark.parametrize(
    ("hidden", "words"),
    [
        (lambda: torch.jit.trace(step, (LOGITS, *LABELS))(LOGITS, *LABELS), "TorchScript"),
        (lambda: torch.func.grad(step)(LOGITS, *LABELS), "torch.func"),
    ],
)
def test_a_loss_that_cannot_be_seen_is_no_pass_beside_one_that_is(hidden, words):
    with ctcaudit.watch() as watcher:
        step(LOGITS, *LABELS)
        hidden()
    assert words in gaps(watcher)


def test_a_script_compiles_while_it_is_watched_and_is_no_pass():
    def scripted(scores, targets, frames, lengths):
        return torch.ctc_loss(scores, targets, frames, lengths, 0, 1, False)

    arguments = LOGITS.log_softmax(2), *LABELS
    with ctcaudit.watch() as watcher:
        assert torch.jit.script(scripted)(*arguments) == scripted(*arguments)
    assert "TorchScript" in gaps(watcher)


@pytest.mark.parametrize("has_loss", [False, True])
def test_a_loaded_script_is_no_pass_if_it_has_a_loss_and_runs(has_loss, tmp_path):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.loss = torch.nn.CTCLoss()

        def forward(self, logits, targets, frames, lengths):
            return self.loss(logits, targets, frames, lengths) if has_loss else logits.sum()

    torch.jit.trace(Model(), (LOGITS, *LABELS)).save(tmp_path / "model.pt")
    model = torch.jit.load(tmp_path / "model.pt")
    for _ in range(2):
        with ctcaudit.watch() as watcher:
            step(LOGITS, *LABELS)
            assert watcher.report().passed
            model(LOGITS, *LABELS)
        assert "TorchScript" in gaps(watcher) if has_loss else watcher.report().passed


def test_half_precision_that_torch_refuses_is_named():
    with ctcaudit.watch() as watcher, pytest.raises(RuntimeError):
        step(LOGITS.bfloat16(), *LABELS)
    assert "3 samples went unchecked" in gaps(watcher) and "bfloat16" in gaps(watcher)


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_fast_loss_has_torchs_values_and_counts_once(reduction, monkeypatch):
    logits, targets, _, lengths = small_batch()
    others, options = (targets, (3, 5, 7), lengths), {"reduction": reduction, "zero_infinity": True}
    expected = expected_values(
        logits, *others, upstream=torch.ones([3][: reduction == "none"]), **options
    )
    monkeypatch.setattr("ctcaudit.monitor.adapters.torch._original", None)
    monkeypatch.setattr(torch, "ctc_loss", torch.ctc_loss)  # to be restored
    with ctcaudit.watch(fast_loss=True) as watcher:
        loss = F.ctc_loss(logits.log_softmax(2), *others, **options)
        loss.sum().backward()
    assert_close(loss, logits.grad, expected)
    assert (counts().samples, counts().hidden, watcher.report().summary["calls"]) == (3, 1, 1)


def test_fast_loss_leaves_to_torch_what_the_drop_in_refuses():
    with_blank = LABELS[0], LABELS[1], torch.tensor([3, 2, 2])
    expected = step(LOGITS, *with_blank)
    with ctcaudit.watch(fast_loss=True) as watcher:
        assert step(LOGITS, *with_blank) == expected
    assert [each.code for each in watcher.report().findings] == ["blank-in-label"]


def test_the_fast_validation_of_tensors_agrees_with_the_general_one():
    """Labels in a NumPy array take the general path."""

    def outcome(ids, frames, lengths):
        arguments = LossArguments(ids, frames, lengths, 0, "none", False)
        try:
            batch = arguments.validate(torch.empty(2, 6, 4))
        except ctcaudit.InputError as error:
            return error.message
        call = arguments.loss_call(batch, None)
        rows = Rows(call.labels, frames, 6, 4, 0)
        assert rows.are_sound() == (
            all(call.labels) and not (batch.invalid | batch.infeasible).any()
        )
        return call.labels, batch.frames.tolist(), batch.invalid.tolist()

    torch.manual_seed(0)
    for n in range(400):
        lengths, ids = torch.randint(0, 5, (2,)), torch.randint(-1, 5, (2, 3))
        ids = ids if n % 2 else ids.flatten()[: lengths.sum() + (n % 10 == 0)]
        others = torch.randint(-1, 8, (2,)).tolist(), lengths
        assert outcome(ids, *others) == outcome(ids.numpy(), *others)

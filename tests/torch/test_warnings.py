import shlex
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch.nn.functional import ctc_loss as imported_early

import ctcaudit
from ctcaudit.torch import Counts, CtcWarning, counts, ctc_loss, watch
from tests.support import run_cli

IDS = ["a", "b", "c\n::error::x"]


def batch(frames=(6, 2, 6)):
    """With 2 frames, sample b fits by length but not with its repeat."""
    logits = torch.randn(6, 3, 5, generator=torch.Generator().manual_seed(0))
    return logits.log_softmax(2), torch.tensor([[1, 2], [3, 3], [4, 1]]), frames, (2, 2, 2)


@pytest.mark.filterwarnings("error")
def test_a_clean_batch_is_silent(tmp_path):
    ctc_loss(*batch((6, 3, 6)), on_infinite="raise", ids=IDS, dump_dir=tmp_path / "dumps")
    assert counts() == Counts(samples=3)
    assert not (tmp_path / "dumps").exists()


def test_warn_keeps_torchs_value_and_points_at_the_caller():
    with pytest.warns(CtcWarning, match=r"sample 1 \('b'\): too-few-frames: needs 3") as caught:
        assert ctc_loss(*batch(), ids=IDS) == torch.inf
    assert caught[0].filename == __file__
    assert counts() == Counts(samples=3, infinite=1, ids=("b",))


def test_raise_gives_every_cause():
    scores, *others = batch()
    scores[1, 0, 3], scores[:, 2, 4] = torch.nan, -torch.inf
    with pytest.raises(ctcaudit.InfiniteLossError) as caught:
        ctc_loss(scores, *others, on_infinite="raise", ids=IDS)
    found = [(each.id, each.code) for each in caught.value.findings]
    assert found == list(
        zip(IDS, ["nan-scores", "too-few-frames", "zero-probability"], strict=True)
    )
    assert "\n::error" not in str(caught.value)


@pytest.mark.parametrize("option", [{"on_infinite": "zero"}, {"zero_infinity": True}])
def test_what_is_hidden_is_counted_while_warnings_thin_out(option):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(40):
            loss = ctc_loss(*batch(), ids=IDS, **option)
    torch.testing.assert_close(loss, F.ctc_loss(*batch(), zero_infinity=True))
    assert counts() == Counts(samples=120, infinite=40, hidden=40, ids=("b",))
    assert len(caught) == 12
    assert "32 hidden as 0" in str(caught[-1].message)


def test_a_negative_loss_is_explained():
    scores, *others = batch((6, 6, 6))
    with pytest.warns(CtcWarning, match="unnormalized-scores"):
        assert ctc_loss(scores + 3, *others) < 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_printed_command_replays_a_dump(tmp_path, dtype):
    scores, *others = batch()
    folder = tmp_path / "my dumps"
    with pytest.warns(CtcWarning) as caught:
        for _ in range(7):
            losses = ctc_loss(scores.to(dtype), *others, reduction="none", ids=IDS, dump_dir=folder)
    assert len(list(folder.iterdir())) == 5
    (command,) = [
        line for line in str(caught[0].message).splitlines() if line.startswith("replay:")
    ]
    replayed = run_cli(*shlex.split(command)[2:], "--json").json
    assert [(each["id"], each["code"]) for each in replayed["findings"]] == [
        ("b", "too-few-frames")
    ]
    assert replayed["samples"][2]["loss"] == pytest.approx(losses[2].item())


def test_a_dump_that_fails_does_not_stop_training(tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(CtcWarning, match="could not be saved"):
        ctc_loss(*batch(), dump_dir=tmp_path / "file")


@pytest.mark.parametrize("theirs", [F.ctc_loss, imported_early, torch.nn.CTCLoss()])
def test_watch_reports_and_leaves_the_loss_alone(theirs):
    clean = theirs(*batch((6, 6, 6)))
    with watch() as watcher, pytest.warns(CtcWarning, match="'b'") as caught:
        watcher.ids = IDS
        assert theirs(*batch((6, 6, 6))) == clean
        assert theirs(*batch()) == torch.inf
    theirs(*batch())
    assert (len(caught), counts().samples) == (1, 6)


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("form", [tuple, torch.tensor])
@pytest.mark.filterwarnings("ignore::ctcaudit.torch.CtcWarning")
def test_a_watched_loss_and_its_gradient_keep_every_bit(reduction, form):
    def compute(scores, *others):
        scores = scores.clone().requires_grad_()
        loss = F.ctc_loss(scores, *others, reduction=reduction, zero_infinity=True)
        return loss, torch.autograd.grad(loss.sum(), scores)

    scores, targets, frames, _ = batch()
    batched = scores, targets, form(frames), form([0, 2, 1])
    for arguments in batched, (scores[:, 0].double(), targets[0], form([6]), form([2])):
        with watch():
            watched = compute(*arguments)
        torch.testing.assert_close(watched, compute(*arguments), rtol=0, atol=0)


def test_watch_sees_what_zero_infinity_hides_and_stops_a_bad_id():
    scores, targets, *sizes = batch((6, 6, 6))
    scores[:, 2, 4] = -torch.inf
    with watch():
        with pytest.warns(CtcWarning, match="sample 2: zero-probability"):
            assert F.ctc_loss(scores, targets, *sizes, zero_infinity=True).isfinite()
        with pytest.warns(CtcWarning, match="sample 0: blank-in-label"):
            F.ctc_loss(scores, targets - 1, *sizes)
        with pytest.raises(ctcaudit.InputError, match="sample 2: label-out-of-range"):
            F.ctc_loss(scores, targets + 1, *sizes)
    assert counts().hidden == 1


def test_watch_can_zero_or_raise():
    with watch(on_infinite="zero"), pytest.warns(CtcWarning):
        with watch(on_infinite="raise"), pytest.raises(ctcaudit.InfiniteLossError):
            F.ctc_loss(*batch())
        assert F.ctc_loss(*batch()).isfinite()


def test_watch_names_a_sample_inside_the_real_wav2vec2():
    transformers = pytest.importorskip("transformers")
    try:
        model = transformers.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h").eval()
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    hello = [11, 5, 15, 15, 8]
    labels = torch.tensor([[7, 9, 14, -100, -100], hello])
    audio = torch.randn(2, 1680, generator=torch.Generator().manual_seed(0))  # 5 frames
    with watch() as watcher, pytest.warns(CtcWarning, match=r"\('hello'\).*needs 6 .* has 5"):
        watcher.ids = ["and", "hello"]
        assert model(audio, labels=labels).loss == torch.inf
    assert counts().ids == ("hello",)


def test_masks_that_overflow_float32_are_infinite_as_in_torch():
    scores, *others = batch((6, 6, 6))
    scores[:, 0, 1:3] = torch.finfo(torch.float32).min
    expected = F.ctc_loss(scores.requires_grad_(), *others, zero_infinity=True)
    with pytest.warns(CtcWarning, match="sample 0: zero-probability"):
        loss = ctc_loss(scores, *others, zero_infinity=True)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each, scores) for each in (loss, expected)))
    with watch(), pytest.warns(CtcWarning, match="sample 0: zero-probability"):
        F.ctc_loss(scores, *others)
    assert (counts().infinite, counts().hidden) == (2, 1)


def test_an_invalid_batch_is_dumped_too(tmp_path):
    scores, targets, *sizes = batch()
    with pytest.raises(ctcaudit.InputError, match="replay: ctcaudit loss"):
        ctc_loss(scores, targets - 1, *sizes, dump_dir=tmp_path)


def test_watch_sees_a_softmax_over_the_wrong_axis():
    scores = torch.zeros(50, 2, 30).log_softmax(1)
    with watch(), pytest.warns(CtcWarning, match="unnormalized-scores"):
        assert F.ctc_loss(scores, 1 + torch.arange(40).reshape(2, 20) % 29, (50, 50), (20, 20)) < 0


def test_watch_follows_compiled_code_and_breaks_no_other():
    scores, *others = map(torch.as_tensor, batch((6, 6, 6)))

    def step(x):
        return F.ctc_loss(x.log_softmax(2), *others)

    expected = step(scores), torch.func.grad(step)(scores)
    with watch() as watcher:
        actual = torch.compile(step, backend="aot_eager")(scores), torch.func.grad(step)(scores)
        assert counts().samples == 3  # the compiled call
        watcher.ids = ["from", "an", "earlier", "batch"]
        with pytest.warns(CtcWarning, match="ids do not match"):
            step(scores)
    torch.testing.assert_close(actual, expected)

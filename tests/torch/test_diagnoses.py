"""Mistakes that leave the loss finite, or that a wrong cause would be blamed for."""

import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import ctcaudit
from ctcaudit.torch import CtcWarning, ctc_loss, reset_counts, watch
from tests.support import run_cli

RNG = torch.Generator().manual_seed(1)
LOGITS, LABELS = (
    torch.randn(40, 6, 20, generator=RNG),
    torch.randint(1, 19, (6, 5), generator=RNG),
)
SCORES, FULL, FIVES = LOGITS.log_softmax(2), [40] * 6, [5] * 6


def spelling(labels):
    """Scores that read `labels` with confidence."""
    path = torch.zeros(40, 6, dtype=torch.long)
    path[2::8] = labels.T
    return (LOGITS + 9 * F.one_hot(path, 20)).log_softmax(2)


MISTAKES = {
    "over time": (["unnormalized-scores", "time axis"], LOGITS.log_softmax(0), LABELS, FULL, FIVES),
    "over batch": (
        ["unnormalized-scores", "batch axis"],
        LOGITS.log_softmax(1),
        LABELS,
        FULL,
        FIVES,
    ),
    "twice": (["looks-like-probs"], (4 * LOGITS).softmax(2).log_softmax(2), LABELS, FULL, FIVES),
    "subsampled": (
        ["lengths-suspect", "look at the input lengths"],
        SCORES,
        LABELS,
        [10, 9, 8, 8, 7, 4],
        FIVES,
    ),
    "batch size": (["lengths-suspect", "batch size"], SCORES, LABELS[:, :2], [6] * 6, [2] * 6),
    "label lengths": (["lengths-suspect", "equals"], SCORES, LABELS[:, :1], [1] * 6, [1] * 6),
    "counted": (
        ["padding-suspect", "--pad 19"],
        SCORES,
        F.pad(LABELS, (0, 20), value=19),
        FULL,
        [25] * 6,
    ),
    "cut off": (["padding-suspect"], SCORES, LABELS, FULL, [5, 0, 5, 5, 5, 5]),
    "reversed": (["reversed-labels"], spelling(LABELS.flip(1)), LABELS, FULL, FIVES),
    "swapped": (["swapped"], SCORES, LABELS, FIVES, FULL),
    "gathered": (["DataParallel"], torch.cat(SCORES.chunk(2, 1)), LABELS, [80] * 6, FIVES),
}


def said(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            call()
        except ctcaudit.InputError as error:
            assert isinstance(error, RuntimeError)
            return str(error)
    return "\n".join(str(each.message) for each in caught)


def watched(*arguments):
    with watch():
        F.ctc_loss(*arguments)


@pytest.mark.parametrize("mistake", MISTAKES)
def test_the_drop_in_watch_and_loss_name_the_cause(mistake, tmp_path):
    words, *arguments = MISTAKES[mistake]
    names, file = ("scores", "labels", "input_lengths", "label_lengths"), tmp_path / "batch.npz"
    np.savez(file, **{name: np.asarray(each) for name, each in zip(names, arguments, strict=True)})
    command = run_cli("loss", file, file, "--input", "log-probs").stdout
    for text in said(lambda: ctc_loss(*arguments)), said(lambda: watched(*arguments)), command:
        assert all(word in text for word in words), text


@pytest.mark.filterwarnings("ignore::ctcaudit.torch.CtcWarning")
def test_unnormalized_scores_name_a_sample_only_if_its_first_frames_are_right():
    padded = SCORES.clone()
    padded[30:, 4] = 9
    for scores, ids in (SCORES.exp(), [None]), (padded, ["e"]):
        with watch() as watcher:
            watcher.ids = list("abcdef")
            for _ in range(2):
                assert F.ctc_loss(scores, LABELS, FULL, FIVES, reduction="none").min() < 0
        report = watcher.report()
        assert [(f.code, f.id) for f in report.findings] == [("unnormalized-scores", *ids)]
        assert not report.passed


def test_batch_first_scores_show_their_shapes():
    for loss in ctc_loss, watched:
        text = said(lambda: loss(SCORES.transpose(0, 1), LABELS, FULL, FIVES))  # noqa: B023
        assert "(6, 40, 20)" in text
        assert "transpose(0, 1)" in text


@pytest.mark.parametrize("mistake", ["over time", "twice"])
def test_a_positive_loss_warns_once_and_never_raises(mistake):
    arguments = MISTAKES[mistake][1:]
    with watch(on_infinite="raise") as watcher, pytest.warns(CtcWarning) as caught:
        for _ in range(5):
            F.ctc_loss(*arguments)
    assert len(caught) == 1
    assert watcher.report().passed == (mistake == "twice")
    assert MISTAKES[mistake][0][0] in str(watcher.report().to_dict())
    assert not said(lambda: ctc_loss(*arguments, normalized=False))


def test_lengths_in_ratio_to_varying_scores_are_suspect_but_fixed_padding_is_not():
    def findings(sizes):
        with watch() as watcher, warnings.catch_warnings(action="ignore"):
            for capacity, longest in sizes:
                F.ctc_loss(SCORES[:capacity], LABELS[:, :2], [longest, 4, 4, 4, 4, 4], [2] * 6)
        return [each.code for each in watcher.report().findings]

    assert findings([(40, 10), (29, 7), (33, 8)]) == ["lengths-suspect"]
    assert findings([(40, 10), (40, 7), (40, 8)]) == []
    assert findings([(40, 10), (29, 29), (33, 8), (24, 6)]) == []


@pytest.mark.filterwarnings("error::ctcaudit.torch.CtcWarning")
@pytest.mark.parametrize("classes", [2, 5, 11, 40])
def test_untrained_scores_of_any_scale_are_no_mistake(classes):
    torch.manual_seed(classes)
    for scale in np.geomspace(1e-3, 10, 25):
        reset_counts()
        logits = scale * torch.randn(20, 4, classes)
        ctc_loss(logits.log_softmax(2), torch.randint(1, classes, (4, 4)), [20] * 4, [4] * 4)


def test_the_plateau_is_a_note_after_200_calls():
    def notes(scores, calls):
        with watch() as watcher:
            for _ in range(calls):
                F.ctc_loss(scores, LABELS, FULL, FIVES)
        assert not watcher.report().findings
        return " ".join(watcher.report().notes)

    blanks = (0.1 * LOGITS + 3 * (torch.arange(20) == 0)).log_softmax(2)
    assert "reshape" in notes(blanks, 200)
    assert "reshape" not in notes(blanks, 199) + notes(spelling(LABELS), 200)


@pytest.mark.parametrize("mistake", ["over batch", "twice", "reversed", "cut off"])
def test_sampling_scores_does_not_wait_for_the_gpu(mistake, emulated_gpu):
    words, *arguments = MISTAKES[mistake]
    with pytest.warns(CtcWarning, match=words[0]):
        ctc_loss(*arguments)
        assert emulated_gpu.waits == 0
        ctcaudit.torch.counts()


def test_torchs_own_function_keeps_its_defaults():
    expected = torch.ctc_loss(SCORES, LABELS, FULL, FIVES)
    with watch():
        torch.testing.assert_close(torch.ctc_loss(SCORES, LABELS, FULL, FIVES), expected)


@pytest.mark.parametrize("classes", [5000, 4900], ids=["sums to less", "sums to more"])
def test_a_new_model_with_thousands_of_classes_in_bfloat16_is_normalized(classes):
    logits = 0.01 * torch.randn(40, 6, classes, generator=torch.Generator().manual_seed(0))
    scores = logits.bfloat16().log_softmax(2).float()
    with warnings.catch_warnings(action="error"), watch() as watcher:
        F.ctc_loss(scores, LABELS, FULL, FIVES)
    assert "unnormalized" not in str(watcher.report().notes)


@pytest.mark.parametrize(
    ("labels", "causes"),
    [(LABELS + 1, ["shifted-ids"]), (LABELS.roll(1, 0), ["shifted-rows"]), (LABELS * 7 % 19, [])],
    ids=["shifted ids", "another order", "no known cause"],
)
def test_a_mismatch_is_reported_only_with_a_cause_that_holds_at_the_end(labels, causes):
    def reported():
        return [each.details["cause"] for each in watcher.report().findings]

    with watch() as watcher, warnings.catch_warnings(action="error"):
        for _ in range(7):
            F.ctc_loss(spelling(LABELS), labels, FULL, FIVES)
        assert reported() == causes
        for _ in range(2):  # the model has learnt these labels
            F.ctc_loss(spelling(labels), labels, FULL, FIVES)
        assert reported() == []


@pytest.mark.parametrize("is_also_a_token", [False, True])
def test_padding_that_fits_is_suspect_only_if_its_id_occurs_nowhere_else(is_also_a_token):
    labels = torch.tensor([[1 + n, 2, 3, 4, 5][: 1 + n % 4] + [19] * (4 - n % 4) for n in range(8)])
    labels[3, 0] = 19 if is_also_a_token else 7
    text = said(lambda: watched(SCORES[:, [0] * 8], labels, [40] * 8, [5] * 8))
    assert ("padding-suspect" in text) != is_also_a_token

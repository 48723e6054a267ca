"""labels-mismatch, with its causes, and the batches that must not get it."""

import json

import numpy as np
import pytest

from ctcaudit.checks import label_mismatch
from ctcaudit.inference.agreement import Pair, diagnose, differs, read_greedily
from tests.commands.loss.reading import codes, finding

LAYOUT = "--layout", "NTV"


def random_labels(rng, count, classes=20):
    return [rng.integers(1, classes - 1, rng.integers(5, 11)).tolist() for _ in range(count)]


def reading(rng, labels, classes=20, error_rate=0.0):
    """The logits of a trained model that reads `labels`, but for a share of their tokens."""
    scores = rng.normal(0, 0.3, (len(labels), 32, classes)).astype(np.float32)
    for rows, label in zip(scores, labels, strict=True):
        path, errors = np.zeros(32, int), rng.random(len(label)) < error_rate
        path[1 : 3 * len(label) : 3] = np.where(errors, rng.integers(1, classes, len(label)), label)
        rows[np.arange(32), path] += 9
    return scores


@pytest.mark.parametrize("error_rate", [0, 0.15])
@pytest.mark.parametrize(
    ("count", "first", "shift"), [(4, 0, 1), (50, 20, 1), (50, 3, -2), (300, 130, 7)]
)
def test_shifted_rows_are_named_with_their_distance_and_start(
    loss, rng, monkeypatch, count, first, shift, error_rate
):
    monkeypatch.setattr(label_mismatch, "KEPT_SAMPLES", 100)
    monkeypatch.setattr("ctcaudit.sources.arrays.source.PROBED_SAMPLES", 10)
    right = random_labels(rng, count)
    written = right[:first] + [right[(n - shift) % count] for n in range(first, count)]
    scores = reading(rng, right, error_rate=error_rate)
    assert codes(loss(scores, right, *LAYOUT)) == []
    found = finding(loss(scores, written, *LAYOUT), "labels-mismatch")
    assert found["cause"] == "shifted-rows"
    assert 0 <= found["line"] - 1 - first <= (3 if error_rate else 0)
    assert f"is {abs(shift)} row" in found["hint"]
    assert f"further {'down' if shift > 0 else 'up'}" in found["hint"]


def test_the_other_causes(loss, rng):
    right = random_labels(rng, 30)
    scores = reading(rng, right, error_rate=0.05)

    def mismatch(written):
        found = finding(loss(scores, written, *LAYOUT), "labels-mismatch")
        return found["cause"], found["hint"]

    assert mismatch(sorted(right))[0] == "other-samples"
    assert mismatch(random_labels(rng, 30))[0] == "unknown"
    for change, words in (1, "subtracted from"), (-1, "added to"):
        cause, hint = mismatch([[id + change for id in label] for label in right])
        assert (cause, words in hint) == ("shifted-ids", True)


def test_a_weak_model_and_a_minority_of_wrong_labels_are_no_mismatch(loss, rng):
    right = random_labels(rng, 30)
    assert codes(loss(reading(rng, right, error_rate=0.5), right, *LAYOUT)) == []
    assert codes(loss(reading(rng, right), right[:18] + right[11::-1], *LAYOUT)) == []
    assert codes(loss(reading(rng, [label[:3] for label in right]), right, *LAYOUT)) == []
    assert codes(loss(reading(rng, right), [label[:3] for label in right], *LAYOUT)) == []


@pytest.mark.parametrize(
    ("count", "first", "stop"), [(50, 35, 50), (50, 10, 25), (1500, 1480, 1500), (1500, 433, 445)]
)
def test_a_short_run_of_shifted_rows_is_found(loss, rng, monkeypatch, count, first, stop):
    monkeypatch.setattr(label_mismatch, "KEPT_SAMPLES", 200)
    right = random_labels(rng, count)
    written = right[:first] + right[first - 1 : stop - 1] + right[stop:]
    scores = reading(rng, right, error_rate=0.03)
    found = finding(loss(scores, written, *LAYOUT), "labels-mismatch")
    assert (found["cause"], found["line"]) == ("shifted-rows", first + 1)
    if count == 50:  # ranking names each of them, and adds only the cause
        ranked = loss(scores, written, *LAYOUT, "--rank")
        assert {code for _, code in codes(ranked)} == {"suspect-label"}
        assert f"from sample {first} on, the right label is 1 row further down" in ranked.stdout


def test_the_letter_case_is_found_in_a_large_batch_though_its_letters_are_dropped(
    loss, rng, tmp_path
):
    letters = "-abcdefghijklmnopqrs"
    (tmp_path / "v.json").write_text(
        json.dumps({"<pad>": 0} | {c: letters.index(c) for c in letters[1:]})
    )
    right = random_labels(rng, 1200)
    text = "".join("".join(letters[id] for id in label).upper() + "\n" for label in right)
    result = loss(reading(rng, right), text, *LAYOUT, "--vocab", "v.json", "--unknown", "drop")
    assert finding(result, "labels-mismatch")["cause"] == "letter-case"


@pytest.mark.parametrize("blank_lead", [0, 9])
def test_a_few_samples_that_the_model_cannot_read_are_neither_passed_nor_blamed(
    loss, rng, blank_lead
):
    labels, scores = random_labels(rng, 5), rng.normal(0, 0.01, (5, 32, 20))
    scores[:, :, 0] += blank_lead
    report = loss(scores, labels, *LAYOUT, "--rank", as_json=False).stdout
    assert "suspect-label" not in report
    assert "the labels could not be confirmed" in report.splitlines()[-1]
    report = loss(reading(rng, labels), labels, *LAYOUT, "--rank", as_json=False).stdout
    assert "confirmed" not in report


def test_random_scores_are_never_a_mismatch(rng):
    for _ in range(400):
        classes, frames = rng.choice([3, 5, 12, 30, 500]), rng.choice([4, 12, 50])
        scale, pairs = rng.choice([0.1, 1, 3, 30]), []
        for n in range(rng.choice([1, 4, 16, 64])):
            label = rng.integers(1, classes, rng.integers(1, frames // 2 + 1)).tolist()
            read = read_greedily(rng.normal(0, scale, (frames, classes)), 0)
            pairs.append(Pair(n, label, read, differs(label, read.ids.tolist())))
        assert diagnose(pairs) is None, (classes, frames, scale, len(pairs))


@pytest.mark.parametrize("failing", [20, 36])
def test_a_weak_model_blames_no_one_word_label(loss, rng, failing):
    right = rng.integers(1, 19, (60, 4)).tolist()
    others = rng.integers(1, 19, (failing, 4)).tolist()
    misspelt = [[19, *label[1:]] for label in right[failing:]]
    result = loss(reading(rng, others + misspelt), right, *LAYOUT, "--rank")
    assert codes(result) == [(None, "not-checked")]
    assert codes(loss(reading(rng, others + misspelt), right, *LAYOUT)) == []
    # A model that reads the rest well is believed.
    result = loss(reading(rng, others + right[failing:]), right, *LAYOUT, "--rank")
    assert {n for n, code in codes(result) if code == "suspect-label"} == set(range(failing))

"""`loss --rank`, which shares its ranking with `score` and needs no model."""

import re

import numpy as np
import pytest

from ctcaudit.inference.thresholds import span_threshold
from tests.support import SAMPLE_DATA, run_cli


def rank(folder, spoken, written, *flags, margin=12.0, blank=0):
    """A model that plainly says `spoken`, two frames to a token."""
    scores = np.zeros((len(spoken), 2 * max(map(len, spoken)), 8), np.float32)
    for rows, tokens in zip(scores, spoken, strict=True):
        rows[:, blank] = margin
        rows[2 * np.arange(len(tokens)), blank] = 0
        rows[2 * np.arange(len(tokens)), tokens] = margin
    np.save(folder / "s.npy", scores)
    (folder / "l.txt").write_text("".join(" ".join(map(str, ids)) + "\n" for ids in written))
    arguments = ("s.npy", "l.txt", "--layout", "NTV", "--blank", blank, "--rank", "--json")
    return run_cli("loss", *arguments, *flags, cwd=folder).json


def suspects(report):
    return [each["index"] for each in report["findings"] if each["code"] == "suspect-label"]


def sentences(count):
    return np.random.default_rng(0).integers(1, 7, (count, 12)).tolist()


@pytest.mark.parametrize("blank", [0, 7])
def test_swapped_and_halved_labels_are_suspect(tmp_path, blank):
    spoken = sentences(20)
    written = [*spoken[:3], spoken[9], spoken[4][:6], *spoken[5:]]
    report = rank(tmp_path, spoken, written, blank=blank)
    assert (suspects(report), report["ok"]) == ([3, 4], True)
    assert report["samples"][4]["cer"] == 1
    assert report["samples"][4]["decoded"] == " ".join(map(str, spoken[4]))
    assert suspects(rank(tmp_path, spoken, written, "--threshold", 50, blank=blank)) == []


def test_the_misfit_is_the_excess_over_the_decoding_per_token(tmp_path):
    torch = pytest.importorskip("torch")
    [sample] = rank(tmp_path, [[1, 2, 3, 4]], [[1, 5, 3]], margin=3)["samples"]
    log_probs = torch.from_numpy(np.load(tmp_path / "s.npy")[0]).double().log_softmax(1)
    label, own = (
        torch.nn.functional.ctc_loss(log_probs, torch.tensor(ids), [8], [len(ids)], reduction="sum")
        for ids in ([1, 5, 3], [1, 2, 3, 4])
    )
    assert sample["misfit"] == pytest.approx(float(label - own) / 4, rel=1e-5)


def test_an_uncertain_model_does_not_make_right_labels_suspect(tmp_path):
    report = rank(tmp_path, sentences(12), sentences(12), margin=0.5)
    assert min(sample["loss"] for sample in report["samples"]) > 20
    assert {sample["misfit"] for sample in report["samples"]} == {0}


def test_a_token_that_ends_every_decoding_may_be_left_out(tmp_path):
    written = sentences(6)
    report = rank(tmp_path, [[*ids, 7] for ids in written], written)
    assert {(sample["misfit"], sample["cer"]) for sample in report["samples"]} == {(0, 0)}
    assert any(note.startswith("id 7 ends") for note in report["notes"])
    report = rank(tmp_path, [[*written[0], 7], *written[1:]], written)
    assert report["samples"][0]["misfit"] > 0.5


def test_a_token_that_opens_many_decodings_and_no_label_may_be_left_out(tmp_path):
    written = sentences(20)
    report = rank(tmp_path, [[7, *ids] for ids in written[:5]] + written[5:], written)
    assert {(sample["misfit"], sample["cer"]) for sample in report["samples"]} == {(0, 0)}
    assert suspects(report) == []


def test_the_span_threshold_rises_with_hesitation_and_with_the_models_errors():
    margins = np.full(20, 10.0)
    hesitant = np.r_[np.full(5, 0.5), np.full(15, 6.0)]

    def threshold(least, evidences=(), samples=20):
        given = margins[:samples], least[:samples], np.array(evidences), 0, 200
        return span_threshold(*given, of_images=False).evidence

    assert threshold(margins) < 10 < threshold(hesitant) < 20
    assert threshold(margins, samples=5) > 10  # too few to tell
    assert threshold(hesitant) < threshold(hesitant, [1] * 20) < np.inf
    assert threshold(hesitant, [1] * 40) == np.inf
    assert threshold(hesitant, [50] * 40) == threshold(hesitant)  # those are the labels' errors


def test_a_weak_model_gives_only_the_suspects_of_whole_labels(tmp_path):
    spoken = sentences(30)
    written = [*spoken[:3], spoken[9], [spoken[4][0] % 6 + 1, *spoken[4][1:]], *spoken[5:]]
    assert suspects(rank(tmp_path, spoken, written)) == [3, 4]
    scores = np.load(tmp_path / "s.npy")
    scores[:, 10, 7] = 13  # in each sample, the model barely prefers a wrong token
    np.save(tmp_path / "s.npy", scores)
    arguments = "loss", "s.npy", "l.txt", "--rank", "--json"
    report = run_cli(*arguments, cwd=tmp_path).json
    assert suspects(report) == [3]
    assert any("too weak" in note for note in report["notes"])
    assert suspects(run_cli(*arguments, "--span-threshold", 5, cwd=tmp_path).json) == [3, 4]


def test_failures_raise_the_threshold_only_if_the_model_is_less_confident_there(tmp_path):
    written = sentences(40)
    misread = [n // 10 if n < 24 else 12 for n in range(40)]
    spoken = [[7] * wrong + ids[wrong:] for wrong, ids in zip(misread, written, strict=True)]
    thresholds = []
    for margin in 6, 12:  # of the model where it misreads everything
        rank(tmp_path, spoken, written)
        scores = np.load(tmp_path / "s.npy")
        scores[24:] *= margin / 12
        np.save(tmp_path / "s.npy", scores)
        report = run_cli("loss", "s.npy", "l.txt", "--rank", "--json", cwd=tmp_path).json
        thresholds.append(report["summary"]["threshold"])
    assert thresholds[0] > 1.5 * thresholds[1]


def test_swapped_labels_are_named_though_they_are_the_most(tmp_path):
    spoken = np.random.default_rng(0).integers(1, 8, (30, 24)).tolist()
    report = rank(tmp_path, spoken, spoken[:5] + spoken[:4:-1][1:] + spoken[-1:])
    assert suspects(report) == list(range(5, 29))
    assert report["summary"]["by_code"]["labels-mismatch"] == 1


def test_a_fault_that_most_labels_share_is_a_mismatch(tmp_path):
    spoken = sentences(30)
    written = [[ids[0] % 6 + 1, *ids[1:]] for ids in spoken]
    [finding] = rank(tmp_path, spoken, written)["findings"]
    assert finding["code"] == "labels-mismatch"
    advice = re.search(r"--span-threshold \S+", finding["hint"])[0].split()
    assert suspects(rank(tmp_path, spoken, written, *advice)) == list(range(30))


@pytest.mark.parametrize("model", ["blank", "uniform", "one token", "confident noise"])
def test_a_model_that_has_learnt_nothing_checks_nothing(tmp_path, model):
    rng = np.random.default_rng(0)
    scores = rng.normal(0, 20 if model == "confident noise" else 0.3, (12, 40, 20))
    scores[..., 0] += 9 * (model == "blank")
    scores[..., 5] += 9 * (model == "one token")
    np.savez(tmp_path / "b.npz", logits=scores, labels=rng.integers(1, 20, (12, 8)))
    ranked = run_cli("loss", "b.npz", "b.npz", "--rank", "--json", cwd=tmp_path)
    assert (ranked.code, ranked.json["summary"]["by_code"]) == (1, {"not-checked": 1})
    assert run_cli("loss", "b.npz", "b.npz", "--json", cwd=tmp_path).json["findings"] == []


def test_the_sample_batch():
    flags = ("--rank", "--vocab", "vocab.json", "--tokenizer", "ids", "--json")
    report = run_cli("loss", "logits.npy", "labels.txt", *flags, cwd=SAMPLE_DATA).json
    assert suspects(report) == [7]
    assert report["samples"][0]["decoded"] == "THE KETTLE IS ON THE STOVE"
    assert [n for n, sample in enumerate(report["samples"]) if sample["misfit"] is None] == [3, 5]
    plain = run_cli("loss", "logits.npy", "labels.txt", "--json", cwd=SAMPLE_DATA).json
    assert "misfit" not in plain["samples"][0]
    assert suspects(plain) == []

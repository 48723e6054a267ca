"""`ctcaudit align`, on toy models in whose input every word's place is known."""

import json
import re

import numpy as np
import pytest
import soundfile

from tests.commands.score import toy_models as toy
from tests.support import SAMPLE_DATA, run_cli

TEXTS = ["bad egg", "a cafe faded", "age"]
SAVED = ("logits.npy", "texts.txt", "--vocab", "vocab.json")
READ, HEAR = (("--model", f"{toy.__name__}:{name}", *SAVED[2:]) for name in ("read", "hear"))


def places(text):
    """Each word with its frames. The toy spends three on each character, after one blank."""
    return [(word[0], 3 * word.start() + 1, 3 * word.end()) for word in re.finditer(r"\S+", text)]


def found(sample, unit="frame"):
    return [(w["word"], w[f"start_{unit}"], w[f"end_{unit}"]) for w in sample["words"]]


def samples_of(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def save(folder, spoken=TEXTS, labels=TEXTS):
    padded = [np.pad(toy.levels(text), (0, 40 - len(toy.levels(text)))) for text in spoken]
    np.save(folder / "logits.npy", np.stack([toy.logits(levels) for levels in padded]))
    (folder / "texts.txt").write_text("\n".join(labels))


@pytest.fixture
def work(tmp_path):
    tokens = ["<blank>", *toy.TOKENS[1:]]
    (tmp_path / "vocab.json").write_text(json.dumps({t: id for id, t in enumerate(tokens)}))
    save(tmp_path)
    return tmp_path


def test_saved_scores_give_frames_and_with_a_step_seconds(work):
    result = run_cli("align", *SAVED, cwd=work)
    assert result.code == 0 and "aligned 3 of 3 samples" in result.stderr
    assert "loss" not in result.stderr
    assert [found(sample) for sample in samples_of(result)] == [places(text) for text in TEXTS]
    first = samples_of(run_cli("align", *SAVED, "--frame-ms", 40, cwd=work))[0]
    assert found(first, "seconds") == [("bad", 0.04, 0.36), ("egg", 0.52, 0.84)]


def test_ctm_by_the_name_of_the_file(work):
    result = run_cli("align", *SAVED, "--frame-ms", 20, "-o", "words.CTM", cwd=work)
    lines = (work / "words.CTM").read_text().splitlines()
    sure = 1 / (1 + 8 * np.exp(-10))
    assert (result.code, result.stdout, len(lines)) == (0, "", 6)
    assert lines[:2] == [f"0 1 0.020 0.160 bad {sure:.4f}", f"0 1 0.260 0.160 egg {sure:.4f}"]


def test_a_wrong_word_has_a_low_confidence_and_a_closing_space_stretches_none(work):
    save(work, ["bad egg ", " age"], ["bed egg", "age"])
    first, second = samples_of(run_cli("align", *SAVED, cwd=work))
    assert [word["confidence"] > 0.9 for word in first["words"]] == [False, True]
    assert (found(first)[1], found(second)) == (("egg", 13, 21), [("age", 4, 12)])


def test_samples_with_no_alignment_keep_their_line_and_get_their_cause(work):
    scores = np.load(work / "logits.npy")
    scores[2, 5] = np.nan
    np.save(work / "logits.npy", scores)
    result = run_cli("align", *SAVED, "--lengths", "3,40,40", cwd=work)
    assert [sample["words"] is None for sample in samples_of(result)] == [True, False, True]
    assert result.code == 1
    assert re.findall(r"error\[(\S+)\]", result.stderr) == ["too-few-frames", "nan-scores"]


@pytest.mark.parametrize("kind", ["logits", "probs", "finfo.min"])
def test_a_label_of_probability_zero_is_an_error_though_its_word_could_be_skipped(work, kind):
    scores = np.load(work / "logits.npy").astype(np.float32)
    g = toy.TOKENS.index("g")
    scores[:2, :, g] = np.finfo(np.float32).min if kind == "finfo.min" else -np.inf
    if kind == "probs":
        scores = np.exp(scores) / np.exp(scores).sum(axis=2, keepdims=True)
    np.save(work / "logits.npy", scores)
    result = run_cli("align", *SAVED, *["--input", "probs"] * (kind == "probs"), cwd=work)
    assert [sample["words"] is None for sample in samples_of(result)] == [True, False, False]
    assert re.findall(r"error\[(\S+)\]", result.stderr) == ["zero-probability"]


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("label", ["age", "", "faded cafe"])
def test_one_broken_score_is_found_wherever_the_path_goes(work, value, label):
    save(work, labels=[label, *TEXTS[1:]])
    scores = np.load(work / "logits.npy")
    scores[0, -1, toy.TOKENS.index("b")] = value
    np.save(work / "logits.npy", scores)
    result = run_cli("align", *SAVED, cwd=work)
    assert re.findall(r"error\[(\S+)\]", result.stderr) == ["nan-scores"]


def test_pieces_make_words_and_bare_ids_stand_alone(work):
    (work / "vocab.json").write_text(json.dumps({"<blk>": 0, "▁un": 1, "do": 2, "▁it": 3}))
    (work / "texts.txt").write_text("1 2 3")
    np.save(work / "logits.npy", 9 * np.eye(4, dtype=np.float32)[[0, 1, 0, 2, 2, 0, 3]])
    [pieces] = samples_of(run_cli("align", *SAVED, "--tokenizer", "ids", cwd=work))
    assert found(pieces) == [("undo", 1, 5), ("it", 6, 7)]
    bare = run_cli("align", *SAVED[:2], cwd=work)
    assert found(samples_of(bare)[0]) == [("1", 1, 2), ("2", 3, 5), ("3", 6, 7)]
    assert "each token is listed alone" in bare.stderr


def test_the_sample_datas_words_are_its_transcripts():
    flags = "--vocab", "vocab.json", "--tokenizer", "ids"
    first = samples_of(run_cli("align", "logits.npy", "labels.txt", *flags, cwd=SAMPLE_DATA))[0]
    assert " ".join(word["word"] for word in first["words"]) == "THE KETTLE IS ON THE STOVE"
    best = np.load(SAMPLE_DATA / "logits.npy")[:, 0].argmax(axis=1)
    ids = json.loads((SAMPLE_DATA / "vocab.json").read_text())
    for word, start, end in found(first):
        assert (best[start], best[end - 1]) == (ids[word[0]], ids[word[-1]])


@pytest.mark.parametrize("cluster", [(), ("--scheduler", "local", "--workers", 1)], ids=len)
def test_a_model_hears_the_segments_of_a_recording(work, cluster):
    waves = [toy.wave(text) for text in TEXTS]
    soundfile.write(work / "talk.wav", np.concatenate(waves), 16000, "FLOAT")
    edges = np.cumsum([0, *map(len, waves)]) / 16000
    rows = [f"part {n},talk.wav,{edges[n]},{edges[n + 1]},{text}" for n, text in enumerate(TEXTS)]
    rows += ["lost,no.wav,0,1,bad", "tight,talk.wav,0,0.02,bad"]
    (work / "m.csv").write_text("\n".join(["id,audio,start,end,text", *rows]))
    result = run_cli("align", "m.csv", *HEAR, *cluster, cwd=work)
    *parts, lost, tight = samples_of(result)
    for sample, text, start in zip(parts, TEXTS, edges[:-1], strict=True):
        assert found(sample, "seconds") == [(w, a / 100, b / 100) for w, a, b in places(text)]
        assert sample["offset_seconds"] == start
    assert (result.code, lost["words"], tight["words"]) == (1, None, None)
    assert set(re.findall(r"error\[(\S+)\]", result.stderr)) == {"missing-media", "too-few-frames"}
    if not cluster:
        ctm = run_cli("align", "m.csv", *HEAR, "--format", "ctm", cwd=work).stdout
        assert ctm.startswith("talk 1 0.010 0.080 bad ")
        assert f"talk 1 {edges[2] + 0.01:.3f} 0.080 age " in ctm


def test_a_recording_too_long_for_one_pass(work):
    text = " ".join(np.random.default_rng(0).choice(["bad", "cafe", "egg", "fade"], 2300))
    soundfile.write(work / "long.wav", toy.wave(text), 16000, "FLOAT")
    (work / "m.csv").write_text(f"audio,text\nlong.wav,{text}")
    [sample] = samples_of(run_cli("align", "m.csv", *HEAR, cwd=work))
    assert found(sample) == places(text)
    assert sample["words"][-1]["end_seconds"] == 3 * len(text) / 100 > 300


def test_a_model_reads_a_line(work):
    toy.line(TEXTS[1]).save(work / "line.png")
    (work / "m.csv").write_text(f"image,text\nline.png,{TEXTS[1]}")
    [sample] = samples_of(run_cli("align", "m.csv", *READ, cwd=work))
    assert found(sample, "pixel") == [(w, 4 * a, 4 * b) for w, a, b in places(TEXTS[1])]
    assert "images have none" in run_cli("align", "m.csv", *READ, "-o", "w.ctm", cwd=work).stderr


def test_a_model_that_fails_on_one_line_aligns_the_others(work):
    for n, text in enumerate(TEXTS[:2]):
        toy.line(text).save(work / f"{n}.png")
    (work / "m.csv").write_text(f"image,text\n0.png,{TEXTS[0]}\n1.png,{TEXTS[1]}")
    result = run_cli("align", "m.csv", "--model", f"{READ[1]}_wide", *READ[2:], cwd=work)
    narrow, wide = samples_of(result)
    assert (narrow["words"], found(wide)) == (None, places(TEXTS[1]))
    assert "too narrow" in result.stderr
    failing = ("--model", f"{toy.__name__}:fail", *READ[2:], "-o", "w.jsonl")
    assert "no weights" in run_cli("align", "m.csv", *failing, cwd=work).stderr
    assert not (work / "w.jsonl").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["logits.npy"], "needs a model to run"),
        (["talk.wav", "texts.txt"], "needs a model to run"),
        (["texts.txt"], "needs a model to run"),
        ([*SAVED, "--format", "ctm"], "CTM needs seconds"),
        ([*SAVED, "--frame-ms", "0"], "--frame-ms is 0"),
        ([*SAVED, "--scheduler", "local"], "--scheduler does not apply to saved scores"),
        ([*SAVED, "-o", "words.html"], "neither .jsonl nor .ctm"),
        ([*SAVED, "-o", "texts.txt", "--format", "jsonl"], "is an input"),
        ([*SAVED, "-o", "words.jsonl", "--lengths", "40,40"], "input length"),
        ([*SAVED, "--write-segments", "s.jsonl"], "does not apply to saved scores"),
        (["texts.txt", *HEAR, "--max-seconds", "5"], "Give --write-segments"),
        (["texts.txt", *HEAR, "--write-segments", "s.jsonl", "--max-seconds", "0"], "above 0"),
        (["texts.txt", *HEAR, "--layout", "TNV"], "--layout does not apply to a manifest"),
    ],
)
def test_refusals_write_nothing(work, arguments, cause):
    before = {path: path.read_bytes() for path in work.iterdir()}
    result = run_cli("align", *arguments, cwd=work)
    assert (result.code, result.stdout) == (2, "") and cause in result.stderr
    assert {path: path.read_bytes() for path in work.iterdir()} == before

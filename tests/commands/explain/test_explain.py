import itertools
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from tests.ctc.oracles import confident_scores
from tests.support import SAMPLE_DATA, run_cli

BATCH = (SAMPLE_DATA / "logits.npy", SAMPLE_DATA / "labels.txt")
RED, LIKELY, MISSING = (200, 30, 45), (9, 62, 140), (254, 226, 226)


def explain(*arguments, cwd=None):
    return run_cli("explain", *arguments, "--json", cwd=cwd)


def colours(path):
    with Image.open(path) as image:
        plot = image.crop((0, 70, *image.size))  # below the legend
        return {colour for _, colour in plot.getcolors(1 << 24)}


def test_a_row_shows_its_repeats_and_stages():
    arguments = (SAMPLE_DATA / "manifest.csv", "--sample", "utt04", "--model", "wav2vec2")
    result = explain(*arguments)
    assert result.code == 1
    assert "".join(t["token"] for t in result.json["tokens"] if t["repeat"]) == "OKELEO"
    sizes = [stage["size"] for stage in result.json["stages"]]
    assert sizes == [11200, 2239, 1119, 559, 279, 139, 69, 34]
    # 38 frames take a window of 400 samples and 37 hops of 320.
    assert result.json["fix"] == {"frames": 4, "unit": "samples", "add": 1040, "seconds": 0.065}
    text = run_cli("explain", *arguments).stdout
    assert "| THE BOOKKEEPER WILL SEE YOU SOON\n    |       ^ ^ ^       ^   ^       ^\n" in text
    assert "add 0.065 s (1,040 samples)" in text


@pytest.mark.parametrize(
    ("manifest", "model"), [("manifest.csv", "wav2vec2"), ("lines.csv", "crnn-keep-ratio")]
)
def test_every_row_agrees_with_check(manifest, model):
    check = run_cli("check", manifest, "--model", model, "--all", "--json", cwd=SAMPLE_DATA).json
    for sample in check["samples"]:
        found = explain(manifest, "--model", model, "--sample", sample["id"], cwd=SAMPLE_DATA).json
        assert found["sample"].items() >= sample.items()
        assert found["findings"] == [f for f in check["findings"] if f["id"] == sample["id"]]


@pytest.mark.parametrize(
    ("columns", "size", "rest", "flags"),
    [
        ("num_samples", 3000, "", ["--model", "zipformer", "--speed", "0.9,1.1"]),
        ("num_samples", 0, "", ["--model", "wav2vec2"]),
        ("feature_frames", 20, "", ["--model", "espnet-conv2d", "--speed", "1.1"]),
        ("width,height", 50, ",57", ["--model", "crnn-keep-ratio"]),
    ],
)
def test_the_fix_is_enough_and_nothing_less_is(tmp_path, columns, size, rest, flags):
    def manifest(size):
        (tmp_path / "m.csv").write_text(f"text,{columns}\nbookkeeper,{size}{rest}\n")
        return tmp_path / "m.csv"

    found = explain(manifest(size), "--sample", 0, *flags).json
    assert found["stages"][-1]["size"] == found["sample"]["frames"]
    enough = size + found["fix"]["add"]
    assert run_cli("check", manifest(enough), *flags).code == 0
    assert run_cli("check", manifest(enough - 1), *flags).code == 1


def test_no_width_helps_a_model_of_fixed_width():
    fix = explain(SAMPLE_DATA / "lines.csv", "--sample", "line08", "--model", "crnn").json["fix"]
    assert (fix["unit"], fix["add"]) == (None, None)


def test_an_id_wins_over_an_index_and_namesakes_are_named(tmp_path):
    (tmp_path / "m.csv").write_text("id,text,frames\n1,a,9\nx,bb,9\nx,ccc,9\n")
    found = {name: explain(tmp_path / "m.csv", "--sample", name) for name in "1x27"}
    assert [found[name].json["sample"]["index"] for name in "1x2"] == [0, 1, 2]
    assert found["x"].json["notes"][-1].endswith("give --sample its index: 2")
    assert found["7"].json["error"]["hint"] == "Give an id such as '1', or an index from 0 to 2."


def test_a_row_is_found_in_a_later_block(tmp_path):
    rows = "".join(f"utt{n},{'word ' * 20}{n},500\n" for n in range(50_000))
    (tmp_path / "m.csv").write_text(f"id,text,frames\n{rows}")
    sample = explain(tmp_path / "m.csv", "--sample", "utt49990").json["sample"]
    assert (sample["index"], sample["line"], sample["label_length"]) == (49990, 49992, 105)


def test_users_text_stays_text(tmp_path):
    row = {"id": "::error::x", "text": "\x1b[31m\n::error::##[error]", "frames": 3}
    (tmp_path / "m.jsonl").write_text(json.dumps(row))
    text = run_cli("explain", tmp_path / "m.jsonl", "--sample", 0, "-o", tmp_path / "x.png").stdout
    assert "\x1b" not in text and "##[" not in text
    assert not any(line.lstrip().startswith("::") for line in text.splitlines())


def test_every_sample_of_a_batch_agrees_with_loss():
    loss = run_cli("loss", *BATCH, "--json").json
    for sample in loss["samples"]:
        found = explain(*BATCH, "--sample", sample["index"]).json
        assert {name: found["sample"][name] for name in sample} == pytest.approx(sample, abs=1e-4)
        assert found["findings"] == [f for f in loss["findings"] if f["id"] == sample["id"]]
        assert (found["alignment"] is None) == (sample["status"] != "ok")


@pytest.mark.parametrize("sample", [0, 1, 2, 4, 6, 7])
def test_the_best_path_collapses_to_the_label(sample):
    found = explain(*BATCH, "--sample", sample).json
    spans = found["alignment"]["spans"]
    path = [int(s["token"] or 0) for s in spans for _ in range(s["start"], s["stop"])]
    label = list(map(int, BATCH[1].read_text().splitlines()[sample].split()))
    assert len(path) == 124
    assert [c for c, _ in itertools.groupby(path) if c] == label
    assert sum(span["cost"] for span in spans) == pytest.approx(found["alignment"]["loss"])
    assert found["alignment"]["loss"] >= found["sample"]["loss"]


def test_the_wrong_token_costs_most(tmp_path):
    probs = np.full((6, 4), 0.01)
    probs[np.arange(6), [1, 1, 0, 2, 0, 1]] = 0.97
    probs[3] = [0.001, 0.001, 0.898, 0.1]
    np.save(tmp_path / "p.npy", probs)
    (tmp_path / "t.txt").write_text("aca\n")
    (tmp_path / "v.txt").write_text("<blk>\na\nb\nc\n")
    arguments = ("p.npy", "t.txt", "--vocab", "v.txt", "--input", "probs", "--sample", 0)
    found = explain(*arguments, cwd=tmp_path).json
    assert (found["decoding"]["text"], found["decoding"]["cer"]) == ("aba", 1 / 3)
    assert found["alignment"]["costliest"][0] == {
        "position": 1,
        "token": "c",
        "start": 3,
        "stop": 4,
        "confidence": pytest.approx(0.1),
        "cost": pytest.approx(np.log(10)),
        "decoded": ["b"],
    }
    assert "decoded | a[b]a" in run_cli("explain", *arguments, cwd=tmp_path).stdout


@pytest.mark.parametrize(
    ("cell", "label", "lengths", "code"),
    [
        (np.nan, "1", "3", "nan-scores"),
        (-np.inf, "1", "3", "zero-probability"),
        (0, "9", "3", "label-out-of-range"),
        (0, "1", "4", "length-mismatch"),
        (0, "1", "0", "too-few-frames"),
        (0, "", "0", "empty-label"),
        (0, "", "3", "empty-label"),
    ],
)
def test_broken_samples_are_explained(tmp_path, cell, label, lengths, code):
    np.save(tmp_path / "s.npy", np.tile([0.0, cell], (3, 1)))
    (tmp_path / "l.txt").write_text(f"{label}\n")
    arguments = ("s.npy", "l.txt", "--sample", 0, "--lengths", lengths, "-o", "x.png")
    assert explain(*arguments, cwd=tmp_path).json["findings"][0]["code"] == code
    assert run_cli("explain", *arguments, cwd=tmp_path).code == (code != "empty-label")


def test_the_picture_shows_the_posterior_or_where_the_frames_run_out(tmp_path):
    explain(*BATCH, "--sample", 0, "-o", tmp_path / "fits.png")
    explain(*BATCH, "--sample", 3, "-o", tmp_path / "short.png")
    fits, short = colours(tmp_path / "fits.png"), colours(tmp_path / "short.png")
    assert LIKELY in fits and MISSING not in fits
    assert {RED, MISSING} <= short and LIKELY not in short


def test_three_minutes_of_speech(tmp_path):
    rng = np.random.default_rng(0)
    label = rng.integers(1, 32, 2520)
    scores = confident_scores(rng, label, 9000, 32, margin=20)
    np.save(tmp_path / "logits.npy", scores)
    (tmp_path / "labels.txt").write_text(" ".join(map(str, label)))
    files = tmp_path / "logits.npy", tmp_path / "labels.txt"
    found = explain(*files, "--sample", 0, "--json", "-o", tmp_path / "x.png").json
    starts = [step["start"] for step in found["alignment"]["spans"] if step["token"]]
    assert starts == np.flatnonzero(scores.argmax(axis=1)).tolist()
    assert found["sample"]["loss"] == pytest.approx(found["alignment"]["loss"], abs=1e-3)


def test_a_huge_lattice_makes_a_small_picture(tmp_path):
    (tmp_path / "m.csv").write_text(f"text,frames\n{'日本語 ' * 5000},1000000000\n", "utf-8")
    assert explain(tmp_path / "m.csv", "--sample", 0, "-o", tmp_path / "x.png").code == 0
    with Image.open(tmp_path / "x.png") as image:
        assert max(image.size) < 1200


def test_the_picture_never_replaces_the_samples_image(tmp_path):
    shutil.copy(SAMPLE_DATA / "lines/line01.png", tmp_path / "a.png")
    (tmp_path / "m.csv").write_text("image,text\na.png,a\n")
    result = explain("m.csv", "--sample", 0, "--model", "pylaia", "-o", "a.png", cwd=tmp_path)
    assert (
        result.json["error"]["message"] == "a.png exists, and is not a report that ctcaudit wrote"
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["logits.npy"], "or logits and their labels"),
        (["manifest.csv", "--lengths", "3"], "--lengths does not apply"),
        (["logits.npy", "labels.txt", "--model", "wav2vec2"], "--model does not apply"),
        (["manifest.csv", "-o", "x.pdf"], "not a .png"),
        (["lines.csv"], "does not state the model's output lengths"),
    ],
)
def test_bad_usage_is_explained(arguments, message):
    result = explain(*arguments, "--sample", 0, cwd=SAMPLE_DATA)
    assert result.code == 2
    assert message in result.json["error"]["message"]


def test_a_configured_model_does_not_get_in_the_way_of_logits(tmp_path):
    (tmp_path / "ctcaudit.toml").write_text('model = "wav2vec2"\n')
    assert explain(*BATCH, "--sample", 0, cwd=tmp_path).code == 0

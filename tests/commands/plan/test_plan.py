import json
import random

import pytest

from tests.manifests.support import cut, jsonl
from tests.support import SAMPLE_DATA, run_cli

COUNTS = ("samples", "feasible", "infeasible", "unjudged")


@pytest.fixture
def speech(tmp_path):
    """Durations near the limit of several models, a bad row, and one with no length."""
    chance = random.Random(3)
    rows = [
        {
            "text": " ".join(chance.choices(["all", "see", "a", "zoo", "né", "éé"], k=n % 9 + 1)),
            "duration": round(chance.uniform(0.01, 2.0), 3),
        }
        for n in range(300)
    ]
    lines = [*map(json.dumps, rows), "{broken", json.dumps({"text": "no length"})]
    (tmp_path / "train.jsonl").write_text("\n".join(lines) + "\n")
    (tmp_path / "vocab.txt").write_text("\n".join(["<blk>", "<unk>", "|", *"alseonz"]) + "\n")
    return tmp_path


def assert_cells_equal_check(folder, manifests, candidates, common):
    cells = run_cli("plan", *manifests, *candidates, *common, "--json", cwd=folder).json[
        "candidates"
    ]
    for cell in cells:
        check = run_cli("check", *manifests, *cell["arguments"], *common, "--json", cwd=folder)
        summary = check.json["summary"]
        assert [cell[name] for name in COUNTS] == [summary[name] for name in COUNTS], cell
        assert cell["skipped"] == summary.get("skipped", 0)
    assert len({cell["lost"] for cell in cells}) > 1
    return cells


def test_every_preset_equals_check(speech):
    cells = assert_cells_equal_check(speech, ["train.jsonl"], [], ["--speed", "0.9,1.1"])
    assert {"wav2vec2", "zipformer"} <= {cell["name"] for cell in cells}
    assert not any("crnn" in cell["name"] for cell in cells)


@pytest.mark.parametrize("unknown", ["unk", "drop", "skip-sample"])
def test_cells_equal_check_with_a_vocabulary(speech, unknown):
    candidates = ["--model", "zipformer", "--model", "quartznet", "--frame-ms", "40,62.5"]
    common = ["--vocab", "vocab.txt", "--unknown", unknown]
    assert len(assert_cells_equal_check(speech, ["train.jsonl"], candidates, common)) == 4


def test_candidates_are_crossed_with_tokenizers_over_several_manifests(speech):
    manifests = ["train.jsonl", SAMPLE_DATA / "manifest.csv"]
    candidates = ["--model", "wav2vec2", "--model", "citrinet", "--frames", "20"]
    tokenizers = ["--tokenizer", "chars", "--tokenizer", "words", "--tokenizer", "bytes"]
    assert len(assert_cells_equal_check(speech, manifests, candidates + tokenizers, [])) == 9


def test_two_alphabets_of_one_size_are_not_taken_for_the_same(tmp_path):
    (tmp_path / "m.csv").write_text("text,width\nab,9\nba,9\ncd,9\n")
    for letters in ("ab", "cd"):
        (tmp_path / f"{letters}.yaml").write_text(f"lang_char: {letters}\nFeatureExtraction: VGG")
    assert_cells_equal_check(tmp_path, ["m.csv"], ["--model", "ab.yaml", "--model", "cd.yaml"], [])


def test_a_model_with_its_own_tokenizer_does_not_lend_it_to_others(speech):
    (speech / "model").mkdir()
    (speech / "model/config.json").write_text('{"model_type": "wav2vec2"}')
    (speech / "model/vocab.json").write_text('{"<pad>": 0, "<unk>": 1, "|": 2}')
    candidates = ["--model", "model", "--model", "wav2vec2"]
    cells = assert_cells_equal_check(speech, ["train.jsonl"], candidates, [])
    assert [cell["tokenizer"] for cell in cells] == ["Hugging Face model", "chars"]


@pytest.mark.parametrize(
    ("candidates", "common"),
    [
        ([], []),
        (["--stride", "2,4,8"], ["--height", "32"]),
        (["--model", "crnn-keep-ratio", "--stride", "4", "--width", "64,100,256"], []),
    ],
)
def test_image_cells_equal_check(candidates, common):
    assert_cells_equal_check(SAMPLE_DATA, ["lines.csv"], candidates, common)


def test_a_width_replaces_the_presets_own():
    result = run_cli(
        "plan", SAMPLE_DATA / "lines.csv", "--model", "crnn", "--width", "100,200", "--json"
    )
    assert [cell["mean_frames"] for cell in result.json["candidates"]] == [26, 51]


@pytest.fixture
def ladder(tmp_path):
    """Ten clips of an hour's tenth. Strides of 2, 4 and 8 lose none, one and three of them."""
    lengths = [40, 20, 20] + [5] * 7
    rows = [f"{'ab' * (n // 2)},100,360" for n in lengths]
    (tmp_path / "m.csv").write_text("\n".join(["text,feature_frames,duration", *rows]))
    return tmp_path / "m.csv"


@pytest.mark.parametrize(
    ("limit", "stride", "hours"), [("0", 2, 0), ("9.9%", 2, 0), ("10%", 4, 0.1), ("30%", 8, 0.3)]
)
def test_it_names_the_coarsest_setting_within_the_limit(ladder, limit, stride, hours):
    arguments = ("plan", ladder, "--stride", "1,8,2,4", "--max-loss", limit)
    result = run_cli(*arguments, "--json")
    best = result.json["recommended"]
    assert (result.code, best["arguments"]) == (0, ["--stride", str(stride)])
    assert (best["hours"], best["lost_hours"]) == pytest.approx((1, hours))
    assert f"is --stride {stride} with chars" in run_cli(*arguments).stdout


def test_it_exits_with_1_if_every_setting_loses_too_much(ladder):
    result = run_cli("plan", ladder, "--stride", "4,8")
    assert result.code == 1
    assert "The closest is --stride 4 with chars: 1 of 10 samples lost" in result.stdout
    assert run_cli("plan", ladder, "--stride", "4,8", "--json").json["recommended"] is None


def test_discarded_rows_are_lost_and_unjudged_ones_are_named(speech):
    flags = ("--frame-ms", "0.01", "--vocab", "vocab.txt", "--json")
    kept = run_cli("plan", "train.jsonl", *flags, cwd=speech)
    assert kept.code == 0
    assert "2 samples could not be judged" in kept.json["notes"][-1]
    assert run_cli("plan", "train.jsonl", *flags, "--unknown", "skip-sample", cwd=speech).code == 1


def test_a_frames_column_is_compared_across_tokenizers(tmp_path):
    (tmp_path / "m.csv").write_text("text,frames\nhello world,5\n")
    tokenizers = ("--tokenizer", "chars", "--tokenizer", "words")
    best = run_cli("plan", tmp_path / "m.csv", *tokenizers, "--json").json["recommended"]
    assert best["arguments"] == ["--tokenizer", "words"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--max-loss", "0.5"], "not a percentage"),
        (["--max-loss", "101%"], "not a percentage"),
        (["--stride", "4,x"], "not a list of whole numbers"),
        (["--stride", "0"], "--stride is 0"),
        (["--frame-ms", "nan"], "--frame-ms is nan"),
        (["--stride", "4"], "needs a feature_frames column"),
        (["--width", "100"], "--width does not say"),
        (["--model", "wav2vec2", "--width", "100"], "does not apply to wav2vec2"),
        (["--model", "wav2vec2", "--model", "pylaia"], "pylaia needs images"),
        (["--tokenizer", "ids", "--tokenizer", "chars"], "another column"),
        (["--root", SAMPLE_DATA / "lines"], "no sample could be measured"),
    ],
)
def test_bad_options_are_explained(flags, message):
    result = run_cli("plan", SAMPLE_DATA / "manifest.csv", *flags, "--json")
    assert result.code == 2
    assert message in result.json["error"]["message"]


def test_a_flag_that_no_preset_takes_is_not_dropped():
    result = run_cli("plan", "manifest.csv", "--height", 32, cwd=SAMPLE_DATA)
    assert (result.code, "with --height 32" in result.stderr) == (2, True)
    narrowed = run_cli("plan", "lines.csv", "--speed", 1.1, "--json", cwd=SAMPLE_DATA).json
    assert {cell["name"] for cell in narrowed["candidates"]} == {
        "crnn-keep-ratio",
        "pylaia",
        "kraken",
    }
    fitting = run_cli("plan", "lines.csv", "--height", 32, "--json", cwd=SAMPLE_DATA).json
    assert "pylaia" in [cell["name"] for cell in fitting["candidates"]]


def test_a_fixed_width_takes_the_place_of_the_height():
    flags = ("--model", "pylaia", "--height", 128, "--width", 104, "--json")
    [cell] = run_cli("plan", "lines.csv", *flags, cwd=SAMPLE_DATA).json["candidates"]
    assert cell["mean_frames"] == 104 // 8


@pytest.mark.parametrize("candidates", [[], ["--model", "wav2vec2", "--model", "zipformer"]])
def test_each_trainer_gets_its_own_samples(tmp_path, candidates):
    spans = [
        {"start": 0, "duration": 0.2, "text": "abcdef"},
        {"start": 1, "duration": 0.5, "text": "a"},
    ]
    (tmp_path / "cuts.jsonl").write_text(jsonl(cut("c", "", supervisions=spans)))
    cells = assert_cells_equal_check(tmp_path, ["cuts.jsonl"], candidates, [])
    found = {cell["name"]: (cell["samples"], cell["lost"]) for cell in cells}
    assert (found["wav2vec2"], found["zipformer"]) == ((1, 0), (2, 1))

import random

import pytest

import ctcaudit
from tests.commands.check.datasets import (
    check,
    codes,
    column,
    has_note,
    refusal,
    write_csv,
    write_jsonl,
    write_vocab,
)
from tests.media.clips import picture, write_wav
from tests.support import SAMPLE_DATA


@pytest.mark.parametrize("tokenizer", ["chars", "words", "bytes", "ids"])
def test_infeasible_exactly_when_torch_gives_inf(tokenizer, tmp_path):
    torch = pytest.importorskip("torch")
    chance = random.Random(tokenizer)
    alphabet = {"chars": "aé 語😀", "words": ["a", "aa", "é"], "bytes": "aé။"}.get(tokenizer, "123")
    rows, infinite = [], []
    for _ in range(400):
        pieces = chance.choices(alphabet[: chance.randint(1, 5)], k=chance.randint(0, 9))
        text = ("" if tokenizer in ("chars", "bytes") else " ").join(pieces)
        tokens = list(text.encode()) if tokenizer == "bytes" else pieces
        ids = torch.tensor([[tokens.index(token) + 1 for token in tokens]], dtype=torch.long)
        frames = chance.randint(max(len(tokens) - 1, 1), 2 * len(tokens) + 1)
        scores = torch.zeros(frames, 1, 30, dtype=torch.float64).log_softmax(2)
        loss = torch.nn.functional.ctc_loss(scores, ids, [frames], [len(tokens)])
        rows.append((text, frames))
        infinite.append(bool(loss.isinf()))
    report = check(write_csv(tmp_path / "m.csv", "text,frames", *rows), "--tokenizer", tokenizer)
    assert [not feasible for feasible in column(report, "feasible")] == infinite
    flagged = [index for index, code in codes(report) if code == "too-few-frames"]
    assert flagged == [index for index, is_inf in enumerate(infinite) if is_inf]
    assert 50 < len(flagged) < 350


def test_the_finding_and_the_summary(tmp_path):
    rows = [("utt1", "cat", 3), ("utt2", "hello", 5), ("utt3", "x", "many"), ("utt4", "", 1)]
    write_csv(tmp_path / "manifest.csv", "id,text,frames", *rows)
    report = check("manifest.csv", cwd=tmp_path)
    assert report["summary"] == {
        "samples": 4,
        "feasible": 2,
        "infeasible": 1,
        "unjudged": 1,
        "errors": 2,
        "warnings": 1,
        "omitted": 0,
        "by_code": {"too-few-frames": 1, "bad-row": 1, "empty-label": 1},
    }
    assert report["findings"][0] == {
        "code": "too-few-frames",
        "severity": "error",
        "id": "utt2",
        "index": 1,
        "file": "manifest.csv",
        "line": 3,
        "message": "needs 6 frames (5 labels + 1 repeat), has 5",
        "hint": "The input is 1 frame short. Equal neighbours need a blank between them: pad it, "
        "subsample less, or drop it.",
        "label_length": 5,
        "repeats": 1,
        "min_frames": 6,
        "frames": 5,
    }
    assert column(report, "feasible") == [True, False, None, True]
    assert report["settings"]["frames"] == "column frames"


def test_a_clean_dataset_gets_no_finding(tmp_path):
    rows = []
    for number in range(20):
        samples = 16_000 + 1234 * number
        write_wav(tmp_path / f"{number}.wav", samples * 3, rate=48_000)
        rows.append((f"u{number}", f"{number}.wav", round(samples / 16_000, 1), "déjà vu, hello"))
    path = write_csv(tmp_path / "m.csv", "id,audio,duration,text", *rows)
    for flags in ([], ["--media", "full"], ["--media", "skip"], ["--outliers"]):
        assert check(path, "--model", "wav2vec2", *flags)["findings"] == []


def test_indexes_count_across_manifests(tmp_path):
    write_csv(tmp_path / "a.csv", "text,frames", ("a", 1), ("b", 1))
    write_jsonl(tmp_path / "b.jsonl", {"labels": [4, 4], "frames": 2})
    report = check("a.csv", "b.jsonl", cwd=tmp_path)
    [finding] = report["findings"]
    assert [finding[key] for key in ("id", "index", "file", "line")] == ["2", 2, "b.jsonl", 1]
    assert report["settings"]["tokenizer"] == "chars; ids"


def test_an_empty_dataset_cannot_pass(tmp_path):
    assert "m.csv has no " in refusal(write_csv(tmp_path / "m.csv", "text,frames"))


def test_a_table_and_a_function():
    import pyarrow as pa

    table = pa.table({"text": ["hello", "hello"], "num_samples": [599, 600]})
    report = ctcaudit.check(table, model=lambda samples: samples // 100)
    assert report.to_arrow()["frames"].to_pylist() == [5, 6]
    assert [finding.index for finding in report.findings] == [0]


@pytest.mark.parametrize("speed", ["1", "0.9,1.0,1.1"])
def test_the_hinted_duration_is_enough_and_a_millisecond_less_is_not(speed, tmp_path):
    def judged(*durations):
        rows = [("hello", 0, seconds) for seconds in durations]
        path = write_csv(tmp_path / "m.csv", "text,offset,duration", *rows)
        return check(path, "--model", "wav2vec2", "--speed", speed)

    hint = judged(0.11)["findings"][0]["hint"]
    assert "this clip is 0.110 s" in hint
    enough = float(hint.split(" from ")[1].split()[0])
    assert enough == (0.125 if speed == "1" else 0.138)
    assert column(judged(enough, enough - 0.001), "feasible") == [True, False]


def test_the_hinted_width_is_enough_and_a_pixel_less_is_not(tmp_path):
    rows = [("bookkeepers", width, 48) for width in (77, 78)]
    path = write_csv(tmp_path / "m.csv", "text,width,height", *rows)
    report = check(path, "--model", "crnn-keep-ratio")
    assert column(report, "frames") == [32 * 77 // 48 // 4 + 1, 14]
    assert "from a width of 78 pixels at a height of 48" in report["findings"][0]["hint"]


def test_repeats_are_marked_in_the_excerpt(tmp_path):
    def excerpt(text, **options):
        path = write_csv(tmp_path / "m.csv", "text,frames", (text, 1))
        found = ctcaudit.check(path, **options).findings[-1].excerpt
        return [found.text[start:stop] for start, stop in found.marks], found.caption

    assert excerpt("a beee, too")[0] == ["eee", "oo"]
    assert excerpt("no no yes a a", tokenizer="words")[0] == ["no no", "a a"]
    assert excerpt("ab" * 5000 + "cc")[0] == ["cc"]
    marked, caption = excerpt("aé!a", vocab=write_vocab(tmp_path / "v.json", "<pad>", "<unk>", "a"))
    assert marked == ["é!"]
    assert "same id" in caption


def test_speed_divides_a_frames_column(tmp_path):
    path = write_csv(tmp_path / "m.csv", "text,frames", ("abcdefghij", 11), ("abcdefghij", 10))
    report = check(path, "--speed", "0.9,1.0,1.1")
    assert column(report, "frames") == [10, 9]
    assert report["findings"][0]["message"].endswith("has 9 at speed 1.1")


def test_speed_is_refused_where_it_would_do_nothing():
    assert "--speed" in refusal(SAMPLE_DATA / "lines.csv", "--model", "crnn", "--speed", "1.1")


def test_margin_and_label_limit(tmp_path):
    rows = [("hello", frames) for frames in (5, 6, 7, 8)]
    path = write_csv(tmp_path / "m.csv", "text,frames", *rows, ("hellos", 99))
    assert codes(check(path)) == [(0, "too-few-frames")]
    assert codes(check(path, "--margin", 2, "--max-label-length", 5)) == [
        (0, "too-few-frames"),
        (1, "tight-fit"),
        (2, "tight-fit"),
        (4, "label-too-long"),
    ]


def test_a_verdict_that_could_flip_within_the_rounding_says_so(tmp_path):
    # 0.3 s is 14 frames, and anything from 12 to 17 before it was rounded.
    rows = [("abcdefghijklmnopqrstuvwxyz"[:length], "0.3") for length in (12, 13, 17, 18)]
    report = check(write_csv(tmp_path / "m.csv", "text,duration", *rows), "--model", "wav2vec2")
    assert column(report, "feasible") == [True, True, False, False]
    assert [finding.get("frames_at_most") for finding in report["findings"]] == [None, 17, None]
    assert codes(report)[0] == (1, "may-not-fit")
    assert "rounded to 0.1 s" in report["findings"][1]["message"]


def test_the_rule_wins_over_the_column(tmp_path):
    rows = [("a", 16_000, 49), ("a" * 30, 16_000, 100)]
    path = write_csv(tmp_path / "m.csv", "text,num_samples,frames", *rows)
    report = check(path, "--model", "wav2vec2")
    assert column(report, "frames") == [49, 49]
    assert has_note(report, "disagrees with it on 1 of 2 samples")
    assert codes(report) == [(1, "too-few-frames")]


def test_input_frames_in_the_frames_column_are_suspect(tmp_path):
    def judged(frames):
        return check(write_csv(tmp_path / "m.csv", "text,duration,frames", ("a", 2.0, frames)))

    assert codes(judged(180)) == []
    assert codes(judged(198)) == [(None, "frames-suspect")]


def test_stages_for_features_are_not_quietly_applied_to_samples(tmp_path):
    stages = ["--model", "conv:k=3,s=2,times=2"]
    path = write_csv(tmp_path / "m.csv", "text,duration", ("a", 1))
    assert codes(check(path, *stages)) == [(None, "frames-suspect")]
    path = write_csv(tmp_path / "m.csv", "text,duration,feature_frames", ("a", 1, 100))
    report = check(path, *stages)
    assert column(report, "frames") == [24]
    assert "from feature frames" in report["settings"]["frames"]


def test_feature_frames_stand_in_for_a_missing_length(tmp_path):
    rows = [("a", 16_000, 98), ("abcd", "", 19)]
    path = write_csv(tmp_path / "m.csv", "text,num_samples,feature_frames", *rows)
    report = check(path, "--model", "zipformer")
    assert column(report, "frames") == [23, 3]
    assert "from 21 feature frames; this sample has 19" in report["findings"][0]["hint"]


def test_without_a_rule_the_presets_are_compared(tmp_path):
    write_wav(tmp_path / "a.wav", 16_000)
    path = write_csv(tmp_path / "m.csv", "audio,text", ("a.wav", "ab" * 10), ("gone.wav", "a"))
    text = refusal(path)
    table = {line.split()[0]: line.split()[1:] for line in text.splitlines()}
    assert table["wav2vec2"] == ["1", "0", "1"]
    assert table["nemo-fastconformer"] == ["0", "1", "1"]
    assert "crnn" not in table
    assert "--model" in text.splitlines()[-1]


@pytest.mark.parametrize(
    ("header", "flags", "words"),
    [
        ("text,other", [], "--column frames=NAME"),
        ("text,frames", ["--model", "wav2vec2"], "frames column is used"),
        ("text,duration", ["--stride", "4"], "--frame-ms"),
        ("text,width", ["--model", "kraken"], "height"),
        ("text,audio", ["--model", "wav2vec2", "--media", "skip"], "Leave out --media skip"),
        ("text,frames", ["--root", "nowhere"], "not a folder"),
        ("text,frames", ["--margin", "-1"], "--margin"),
        ("text,frames", ["--workers", "0"], "--workers"),
    ],
)
def test_refusals_name_the_remedy(header, flags, words, tmp_path):
    assert words in refusal(write_csv(tmp_path / "m.csv", header, ("a", 5)), *flags)


def test_outliers(tmp_path):
    rows = [("ab" * (20 + number % 7), 4.0) for number in range(30)]
    rows[7], rows[20] = ("ab", 4.0), ("ab" * 90, 4.0)
    path = write_csv(tmp_path / "m.csv", "text,duration", *rows)
    assert codes(check(path, "--model", "wav2vec2")) == []
    report = check(path, "--model", "wav2vec2", "--outliers")
    assert codes(report) == [(7, "rate-outlier"), (20, "rate-outlier")]
    assert [(f["rate"], f["median_rate"]) for f in report["findings"]] == [(0.5, 11.5), (45, 11.5)]


def test_outliers_among_images_carry_their_picture(tmp_path):
    (tmp_path / "a.png").write_bytes(picture())
    rows = [("a.png", "ab" * 10)] * 9 + [("a.png", "a")]
    path = write_csv(tmp_path / "m.csv", "image,text", *rows)
    [finding] = ctcaudit.check(path, frames=99, outliers=True, ignore="duplicate-input").findings
    assert (finding.index, finding.media.source) == (9, str(tmp_path / "a.png"))


def test_outliers_say_when_they_cannot_be_found(tmp_path):
    path = write_csv(tmp_path / "m.csv", "text,frames", ("a", 5))
    assert "--outliers needs" in check(path, "--outliers")["summary"]["left_out"][0]


@pytest.mark.parametrize("flag", ["--height", "--sample-rate"])
def test_a_models_input_needs_a_model(flag, tmp_path):
    path = write_csv(tmp_path / "m.csv", "text,frames", ("a", 5))
    assert f"leave out {flag}" in refusal(path, flag, 32)

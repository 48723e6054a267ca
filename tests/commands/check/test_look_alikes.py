"""Files that resemble a known layout, and mean something else."""

import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet

from tests.commands.check.datasets import (
    check,
    codes,
    column,
    has_note,
    refusal,
    write_jsonl,
    write_vocab,
)
from tests.media.clips import write_wav

W2V = ("--model", "wav2vec2")


@pytest.fixture
def write(tmp_path):
    def write(text, name="m.txt"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


def test_a_segment_with_an_unknown_end_is_refused(write, tmp_path):
    write_wav(tmp_path / "a.wav", 32000)
    path = write("audio,start,stop,text\na.wav,1.0,1.1,good morning\n")
    assert "--column end=stop" in refusal(path, *W2V)
    assert column(check(path, *W2V, "--column", "end=stop"), "frames") == [(1600 - 80) // 320]
    assert column(check(path, *W2V, "--column", "end="), "frames") == [49]


@pytest.mark.parametrize("start, end", [("start_time", "end_time"), ("begin", "end")])
def test_unused_times_are_named(start, end, write, tmp_path):
    write_wav(tmp_path / "a.wav", 32000)
    path = write(f"audio,{start},{end},text\na.wav,1.0,1.1,good morning\n")
    assert has_note(check(path, *W2V), f"--column start={start} --column end={end}")
    report = check(path, *W2V, "--column", f"start={start}", "--column", f"end={end}")
    assert column(report, "frames") == [4]
    assert not has_note(report, "not used")


def test_milliseconds_under_the_name_duration_are_suspect(write):
    one_of_two = write("duration,text\n2.5,good morning\n4176,good morning\n")
    assert [each["code"] for each in check(one_of_two, *W2V)["findings"]] == ["frames-suspect"]
    path = write("duration,text\n200,good morning\n550,good morning\n")
    [finding] = check(path, *W2V)["findings"]
    assert finding["code"] == "not-checked"
    assert "--column duration_ms=NAME" in finding["hint"]
    report = check(path, *W2V, "--column", "duration_ms=duration")
    assert column(report, "feasible") == [False, True]
    assert codes(report) == [(0, "too-few-frames")]
    assert codes(check(write(f"duration,text\n4176,{'a lecture ' * 900}\n"), *W2V)) == []


def test_a_label_that_fits_the_audio_but_not_its_duration_is_a_risk(tmp_path):
    write_wav(tmp_path / "a.wav", 2300)  # 6 frames, where 0.1 s gives 4
    rows = [{"audio_filepath": "a.wav", "duration": 0.1, "text": text} for text in ("hi", "hello")]
    path = write_jsonl(tmp_path / "m.json", *rows)
    report = check(path, *W2V)
    assert column(report, "feasible") == [True, True]
    assert (1, "may-not-fit") not in codes(report), "Hugging Face's loader reads all of it"
    assert (1, "may-not-fit") in codes(check(path, "--model", "window:k=400,s=320"))
    assert column(check(path, *W2V, "--media", "skip"), "feasible") == [True, False]


def test_features_at_another_frame_shift_are_noted(write):
    path = write("duration,feature_frames,text\n2.0,200,hi\n2.0,100,hi\n")
    assert has_note(check(path, "--model", "zipformer"), f"feature frames of 1 sample ({path}:3)")
    path = write(f"duration,feature_frames,text\n2.0,100,{'hi' * 15}\n")
    assert codes(check(path, "--model", "zipformer")) == [(0, "may-not-fit")]


@pytest.mark.parametrize("tokens", [("<pad>", "a", "b"), ("c", "a", "b", "<blk>")])
def test_a_models_last_blank_is_never_a_letter(tokens, write, tmp_path):
    vocab = write_vocab(tmp_path / "v.json", *tokens)
    report = check(write("duration,text\n1.0,ab\n"), "--model", "nemo-conformer", "--vocab", vocab)
    assert (report["settings"]["blank"], codes(report)) == ("3 (the model's)", [])


def test_sampling_rate_is_a_rate(write):
    path = write("num_samples,sampling_rate,text\n48000,48000,hi\n")
    assert column(check(path, *W2V), "frames") == [49]


@pytest.mark.parametrize(
    "text",
    [
        "u1|good morning to you|spk1\nu2|hello there|spk2\n",
        "u1 a.wav 1000.0 good morning\nu2 b.wav 200.0 hello\n",
        "a1.wav 1.0 good morning\na2.wav 0.2 hello\n",
        "u1 1.5 good morning\nu2 0.2 hello\n",
    ],
)
def test_another_field_is_not_taken_for_the_transcript(text, write):
    assert "--columns" in refusal(write(text), "--frames", 9, "--media", "skip")


@pytest.mark.parametrize("label", ["12 13 14", "a b c", "▁go od ▁day"])
def test_tokens_that_are_counted_as_text_are_noted(label, write):
    path = write(f"label,frames\n{label},3\n")
    assert has_note(check(path), "--tokenizer words")
    report = check(path, "--tokenizer", "words")
    assert column(report, "feasible") == [True]
    assert not has_note(report, "--tokenizer words")


def test_prose_is_not_taken_for_tokens(write):
    assert not check(write("text,frames\nI am a cat,20\n")).get("notes")


def test_word_timings_are_not_a_second_transcript(tmp_path):
    row = {"text": "hello", "words": [{"word": "hello", "start": 0}], "frames": 6}
    assert column(check(write_jsonl(tmp_path / "m.jsonl", row)), "feasible") == [True]


@pytest.mark.parametrize(
    "flags", [(), ("--normalize", "collapse-spaces"), ("--tokenizer", "words")]
)
def test_rows_joined_by_stray_quotes_get_one_warning(flags, write):
    path = write('id,frames,text\nz,9,ok\na,99,"Go on\nb,1,mid\nc,9,stop"\n', "m.csv")
    found = check(path, *flags)["findings"]
    assert [(each["code"], each["line"]) for each in found] == [("invisible-character", 3)]


def test_a_file_named_twice_is_read_once(write, tmp_path):
    path = write("id,text,frames\na,hello,6\n", "m.csv")
    report = check(path, tmp_path / "*.csv")
    assert (report["summary"]["samples"], codes(report)) == (1, [])


def test_audio_in_a_kaldi_archive_is_not_missing(write, tmp_path):
    write_wav(tmp_path / "a.wav", 16000)
    write("u1 HI\nu2 HI\nu3 HI\n", "text")
    write("u1 a.wav\nu2 dump/data_wav.ark:17\nu3\n", "wav.scp")
    write("u1 1.0\nu2 1.0\nu3 1.0\n", "utt2dur")
    assert codes(check(tmp_path, *W2V)) == [(2, "bad-row")]


def test_a_bar_is_not_the_space_where_there_is_another(write):
    path = write("text,frames\na | b,5\n", "m.csv")
    symbols = write("<ctc> 0\n<space> 1\na 2\nb 3\n| 4\n", "syms.txt")
    assert column(check(path, "--vocab", symbols), "min_frames") == [5]


def test_a_bar_is_text_in_an_ocr_dictionary_and_a_space_in_a_speech_alphabet(write):
    path = write("text,frames\na | b,5\n", "m.csv")
    report = check(path, "--vocab", write("a\nb\n{\n|\n}\n"), "--unknown", "drop")
    assert column(report, "min_frames") == [3]
    assert has_note(report, "use_space_char")
    assert column(check(path, "--vocab", write("|\na\nb\n'\n")), "min_frames") == [7]


@pytest.mark.parametrize("name", ["-", "clean.parquet", "clean.jsonl.gz"])
def test_rows_are_not_written_under_a_misleading_name(name, write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = write("text,frames\nhello,6\n", "m.csv")
    assert "written" in refusal(path, "--write-clean", name)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("origin", ["x,y", "Left,Top"])
def test_a_box_is_a_crop_of_its_page(origin, write, tmp_path):
    Image.new("L", (800, 600)).save(tmp_path / "page.png")
    path = write(f"image,{origin},width,height,text\npage.png,5,5,20,10,hello\n")
    report = check(path, "--stride", 4)
    assert (column(report, "frames"), codes(report)) == ([5], [(0, "too-few-frames")])
    assert has_note(report, "a crop")
    assert column(check(path, "--stride", 4, "--height", 30), "frames") == [15]
    assert column(check(path, "--stride", 4, "--column", "width="), "frames") == [200]


def test_a_box_of_another_kind_is_named(write, tmp_path):
    Image.new("L", (800, 600)).save(tmp_path / "page.png")
    path = write("image,width,height,x,y,w,h,text\npage.png,800,600,5,5,20,10,hello\n")
    assert has_note(check(path, "--stride", 4), "the box in x, y, w is not used")
    named = ("--column", "width=w", "--column", "height=h")
    assert column(check(path, "--stride", 4, *named), "frames") == [5]


@pytest.mark.parametrize("more", [{}, {"path": "/gone/a.wav"}, {"path": None}])
def test_decoded_audio_is_as_long_as_its_array(more, tmp_path):
    clips = [{"array": [0.1] * 8000, "sampling_rate": rate, **more} for rate in (16000, 8000)]
    path = tmp_path / "m.parquet"
    parquet.write_table(pa.table({"audio": [*clips, None], "text": ["a"] * 3}), path)
    report = check(path, *W2V, "--write-clean", tmp_path / "clean.parquet")
    assert (column(report, "frames"), codes(report)) == ([24, 49, None], [(2, "bad-row")])
    assert parquet.read_table(tmp_path / "clean.parquet")["audio"].to_pylist() == clips
    parquet.write_table(pa.table({"audio": [{"array": [[0.1], [0.1]]}], "text": ["a"]}), path)
    assert "not one channel" in refusal(path, *W2V)

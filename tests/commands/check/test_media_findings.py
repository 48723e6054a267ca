import os
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import ctcaudit
from ctcaudit.report.findings import Media
from tests.commands.check.datasets import check, codes, column, has_note, write_csv, write_jsonl
from tests.media.clips import encode, picture, signal, write_wav
from tests.support import run_cli

W2V = ("--model", "wav2vec2")
BY_SAMPLE = ("--model", "div:s=1", "--ignore", "frames-suspect")  # frames are then samples


def test_each_kind_of_fault(tmp_path):
    whole = write_wav(tmp_path / "whole.wav", 16_000).read_bytes()
    (tmp_path / "cut.wav").write_bytes(whole[:16_044])
    (tmp_path / "page.mp3").write_text("<html>404</html>")
    os.mkfifo(tmp_path / "pipe.wav")
    names = ["whole.wav", "cut.wav", "page.mp3", "pipe.wav", "gone.wav", "sox a.wav - |"]
    path = write_csv(tmp_path / "m.csv", "audio,text", *((name, "a") for name in names))
    report = check(path, *W2V)
    assert codes(report) == [
        (1, "truncated-media"),
        (2, "unreadable-media"),
        (3, "unreadable-media"),
        (4, "missing-media"),
        (5, "length-unknown"),
    ]
    assert column(report, "frames") == [49, 24, None, None, None, None]
    assert column(report, "id") == names


def test_a_length_comes_from_the_first_source_that_has_it(tmp_path):
    write_wav(tmp_path / "a.wav", 16_000)
    stated = {"text": "a", "num_samples": 15_900, "duration": 0.95}
    rows = [
        {**stated, "audio": "a.wav", "offset": 0.01},
        {**stated, "audio": "a.wav"},
        {**stated, "audio": "gone.wav"},
        {**stated, "audio": "gone.wav", "sample_rate": 8000},
        {"text": "a", "duration": 0.95, "audio": "cat a.wav |"},
        {"text": "a", "audio": "a.wav", "offset": 0.25},
    ]
    report = check(write_jsonl(tmp_path / "m.jsonl", *rows), *BY_SAMPLE)
    assert column(report, "frames") == [15_200, 16_000, 15_900, 31_800, 15_200, 12_000]
    assert codes(report) == [(2, "missing-media"), (3, "missing-media"), (3, "duration-mismatch")]
    assert has_note(report, "the stated length is used")


def test_resampling_rounds_down_and_is_noted(tmp_path):
    write_wav(tmp_path / "a.wav", 180_697, rate=44_100)
    report = check(write_csv(tmp_path / "m.csv", "audio,text", ("a.wav", "a")), *BY_SAMPLE)
    assert column(report, "frames") == [65_559]
    assert has_note(report, "44100 Hz")


def test_a_segment_cannot_pass_the_end_of_its_file(tmp_path):
    write_wav(tmp_path / "a.wav", 16_000)
    rows = [("a.wav", "a", start, end) for start, end in [(0.5, 1.05), (0.5, 2), (3, 4)]]
    report = check(write_csv(tmp_path / "m.csv", "audio,text,start,end", *rows), *BY_SAMPLE)
    assert column(report, "frames") == [8000, 8000, 0]
    assert codes(report) == [(1, "truncated-media"), (2, "input-too-short"), (2, "truncated-media")]
    message = report["findings"][0]["message"]
    assert f"ends at 2.000 s, but '{tmp_path / 'a.wav'}' lasts 1.000 s" in message


def test_duration_mismatch_needs_a_tenth_of_a_second_and_one_percent(tmp_path):
    write_wav(tmp_path / "short.wav", 8000, rate=8000)
    write_wav(tmp_path / "long.wav", 30 * 8000, rate=8000)
    stated = [("short", 1.1), ("short", 1.11), ("short", 0.5), ("long", 30.25), ("long", 30.35)]
    rows = [(f"{name}.wav", "a", seconds) for name, seconds in stated]
    report = check(write_csv(tmp_path / "m.csv", "audio,text,duration", *rows), *W2V)
    assert codes(report) == [(index, "duration-mismatch") for index in (1, 2, 4)]


def test_samples_at_an_unstated_rate_are_held_against_the_duration(tmp_path):
    rows = [("a", 1.0, 16_000, ""), ("a", 1.0, 48_000, ""), ("a", 1.0, 48_000, 48_000)]
    path = write_csv(tmp_path / "m.csv", "text,duration,num_samples,sample_rate", *rows)
    report = check(path, *W2V)
    assert column(report, "frames") == [49, 149, 49]
    assert codes(report) == [(1, "duration-mismatch")]
    assert has_note(report, "no sample rate is stated for 2 samples")


def test_bad_signal_is_judged_on_the_segment(tmp_path):
    data = signal(48_000)
    data[16_000:32_000], data[40_000] = 0, np.nan
    (tmp_path / "a.wav").write_bytes(encode(data, subtype="FLOAT"))
    rows = [("a.wav", "a", start, 1) for start in (0, 0.5, 1, 2)]
    path = write_csv(tmp_path / "m.csv", "audio,text,offset,duration", *rows)
    assert codes(check(path, *W2V)) == []
    assert codes(check(path, *W2V, "--media", "full")) == [(2, "bad-signal"), (3, "bad-signal")]


def test_the_base_is_beside_the_manifest_then_the_working_directory(tmp_path):
    def frames(*flags):
        return column(check("lists/m.csv", *BY_SAMPLE, *flags, cwd=tmp_path), "frames")

    write_wav(tmp_path / "root/a.wav", 300)
    write_wav(tmp_path / "a.wav", 100)
    write_wav(tmp_path / "b.wav", 101)
    (tmp_path / "lists").mkdir()
    rows = [(tmp_path / "root/a.wav", "a"), ("a.wav", "a"), ("b.wav", "a")]
    write_csv(tmp_path / "lists/m.csv", "audio,text", *rows)
    assert frames() == [300, 100, 101]
    write_wav(tmp_path / "lists/a.wav", 200)
    assert frames() == [300, 200, None]  # chosen once, not for each row
    assert frames("--root", "root") == [300, 300, None]


def test_a_format_with_its_own_folder_and_extension(tmp_path):
    write_wav(tmp_path / "cv/clips/a.mp3", 123)
    (tmp_path / "cv/dev.tsv").write_text("client_id\tpath\tsentence\nc\ta\tx\nc\tb\tx\n")
    report = check("cv/dev.tsv", *BY_SAMPLE, cwd=tmp_path)
    assert column(report, "frames") == [123, None]
    assert report["findings"][0]["message"] == f"'{Path('cv/clips/b.mp3')}' does not exist"


def test_a_home_folder_is_expanded(tmp_path, monkeypatch):
    for variable in "HOME", "USERPROFILE":
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    write_wav(tmp_path / "home/a.wav", 123)
    path = write_csv(tmp_path / "m.csv", "audio,text", ("~/a.wav", "a"))
    assert column(check(path, *BY_SAMPLE), "frames") == [123]


def test_auto_skips_absent_media_only_if_lengths_are_stated(tmp_path):
    missing = [(0, "missing-media")]
    path = write_csv(tmp_path / "m.csv", "audio,text,duration,frames", ("a.wav", "a", 1, 49))
    report = check(path, *W2V)
    assert (codes(report), report["settings"]["media"]) == ([], "skipped")
    assert has_note(report, "the media is not read")
    assert codes(check(path, *W2V, "--media", "header")) == missing
    assert codes(check(path, *W2V, "--root", tmp_path)) == missing
    path = write_csv(tmp_path / "m.csv", "audio,text,frames", ("a.wav", "a", 49))
    assert codes(check(path)) == []
    assert codes(check(path, *W2V)) == missing


def test_absent_media_names_the_columns_that_would_do_instead(tmp_path):
    advice = "With a duration or num_samples column, it can be judged without the media."
    path = write_csv(tmp_path / "m.csv", "audio,text,frames", ("a.wav", "a", 49), ("b.wav", "a", 9))
    assert [advice in each["hint"] for each in check(path, *W2V)["findings"]] == [True, True]
    write_wav(tmp_path / "a.wav", 16_000)  # so the other file is lost, and training would fail
    assert [advice in each["hint"] for each in check(path, *W2V)["findings"]] == [False]


def test_a_row_without_a_path_or_a_length(tmp_path):
    write_wav(tmp_path / "a.wav", 16_000)
    rows = [("a.wav", "a", 49), ("", "a", 49), ("a.wav", "a", "")]
    report = check(write_csv(tmp_path / "m.csv", "audio,text,frames", *rows))
    assert codes(report) == [(1, "missing-media"), (2, "length-unknown")]


def test_an_unsupported_codec_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    (tmp_path / "a.m4a").write_bytes(b"\0\0\0\x10ftypM4A \0\0\0\0")
    [finding] = check(write_csv(tmp_path / "m.csv", "audio,text", ("a.m4a", "a")), *W2V)["findings"]
    assert finding["code"] == "length-unknown"
    assert "[av]" in finding["hint"]


@pytest.mark.parametrize(("model", "frames"), [("pylaia", 400 // 8), ("kraken", (9 + 32) // 8)])
def test_exif_rotation_follows_the_loader(model, frames, tmp_path):
    (tmp_path / "a.jpg").write_bytes(picture("JPEG", orientation=6))
    report = check(write_csv(tmp_path / "m.csv", "image,text", ("a.jpg", "a")), "--model", model)
    assert column(report, "frames") == [frames]
    assert has_note(report, "EXIF")


def test_embedded_media(tmp_path):
    write_wav(tmp_path / "beside.wav", 800)
    short = encode(signal(400), "FLAC")
    audio = [{"bytes": short, "path": "x.flac"}, {"bytes": None, "path": "beside.wav"}]
    audio += [{"bytes": b"junk", "path": None}]
    pq.write_table(pa.table({"audio": audio, "text": ["ab"] * 3}), tmp_path / "m.parquet")
    report = ctcaudit.check(tmp_path / "m.parquet", model="wav2vec2")
    assert report.to_arrow()["frames"].to_pylist() == [1, 2, None]
    assert [finding.code for finding in report.findings] == ["too-few-frames", "unreadable-media"]
    assert report.findings[0].media == Media("audio", short)


def test_only_the_worst_findings_hold_on_to_large_embedded_media(monkeypatch):
    size = len(encode(signal(40_000)))
    monkeypatch.setattr("ctcaudit.report.tally._EMBEDDED_MEDIA_BYTES", 100 * size)
    audio = [{"bytes": encode(signal(40_000)), "path": None}] * 130
    table = pa.table({"audio": audio, "text": ["a" * (100 + n) for n in range(130)]})
    findings = ctcaudit.check(table, model="wav2vec2").findings
    assert [finding.media is not None for finding in findings] == [False] * 30 + [True] * 100


def test_a_finding_carries_its_segment(tmp_path):
    clip = write_wav(tmp_path / "a.wav", 16_000)
    path = write_csv(tmp_path / "m.csv", "audio,text,start,end", ("a.wav", "ab" * 9, 0.5, 0.75))
    [finding] = ctcaudit.check(path, model="wav2vec2").findings
    assert finding.media == Media("audio", str(clip), (0.5, 0.75))


def test_a_member_of_a_zip_file(tmp_path):
    clip = encode(signal(700), "FLAC")
    (tmp_path / "all.zip").write_bytes(bytes(40) + clip + bytes(60))
    path = write_csv(tmp_path / "m.csv", "audio,text", (f"all.zip:40:{len(clip)}", "a"))
    assert column(check(path, *BY_SAMPLE), "frames") == [700]


def test_the_cache_and_the_workers_change_nothing(tmp_path):
    rows = [(write_wav(tmp_path / f"{n}.wav", 300 + 9 * n).name, "ab") for n in range(80)]
    path = write_csv(tmp_path / "m.csv", "audio,text", *rows, ("gone.wav", "a"))
    plain = check(path, *W2V)
    for workers in (1, 5):
        assert check(path, *W2V, "--cache", tmp_path / "new/cache", "--workers", workers) == plain
    assert os.listdir(tmp_path / "new/cache")


@pytest.mark.parametrize(
    "form", ["{}.wav", "clips/{}.wav", "s{0}/{0}.wav", "../x/{}.wav", "ROOT/{}"]
)
def test_auto_reads_the_media_if_any_of_it_is_there(form, tmp_path, monkeypatch):
    monkeypatch.setattr("ctcaudit.manifests.parsing.input_file.CHUNK_BYTES", 1000)
    (tmp_path / "lists").mkdir()
    paths = [form.replace("ROOT", str(tmp_path)).format(n) for n in range(300)]
    rows = [(path, "hello", 2.0) for path in paths]
    manifest = write_csv(tmp_path / "lists/m.csv", "audio,text,duration", *rows)
    report = ctcaudit.check(manifest, model="wav2vec2")
    assert (report.ok, report.summary["left_out"]) == (True, ["the audio was not read"])

    write_wav(Path(os.path.normpath(manifest.parent / paths[250])), 500)
    report = ctcaudit.check(manifest, model="wav2vec2")
    assert "left_out" not in report.summary
    counts = {"too-few-frames": 1, "missing-media": 299, "duration-mismatch": 1}
    assert (report.summary["samples"], report.summary["by_code"]) == (300, counts)
    plan = run_cli("plan", manifest, "--model", "wav2vec2", "--json").json
    assert plan["candidates"][0]["infeasible"] == 1


def test_an_image_or_a_crop_of_one_colour(tmp_path):
    page = Image.new("L", (200, 100), 255)
    page.save(tmp_path / "blank.png")
    page.putpixel((10, 10), 0)
    page.save(tmp_path / "page.png")
    path = write_csv(tmp_path / "m.csv", "image,text", ("page.png", "a"), ("blank.png", "a"))
    assert codes(check(path, "--stride", 4)) == []
    assert codes(check(path, "--stride", 4, "--media", "full")) == [(1, "bad-signal")]
    rows = [("page.png", "a", 0, y, 100, 40) for y in (0, 50)]
    path = write_csv(tmp_path / "m.csv", "image,text,x,y,width,height", *rows)
    assert codes(check(path, "--stride", 4, "--media", "full")) == [(1, "bad-signal")]


def test_exif_rotation_is_a_risk_if_the_loader_is_not_known(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("L", (400, 32)).save(tmp_path / "a.jpg", exif=exif)
    path = write_csv(tmp_path / "m.csv", "image,text", ("a.jpg", "ab" * 8))
    assert codes(check(path, "--stride", 4)) == [(0, "may-not-fit")]
    assert codes(check(path, "--model", "crnn")) == []


def test_a_command_is_named_without_its_arguments(tmp_path):
    write_csv(tmp_path / "m.csv", "id,audio,text", ("a", "curl -u me:secret host/a.wav |", "x"))
    [finding] = check("m.csv", "--model", "wav2vec2", cwd=tmp_path)["findings"]
    assert finding["message"].startswith("'curl ... |' is a command")

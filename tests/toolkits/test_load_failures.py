"""Files that look like a toolkit's own format, but on which its loader raises."""

import gzip
import json

import pytest
from PIL import Image

import ctcaudit

NEMO = [{"audio_filepath": "a.wav", "text": text, "duration": 2} for text in ("ab", "é", "c")]
WENET = [{"key": "k" + text, "wav": "a.wav", "txt": text, "duration": 2} for text in "ab"]
PADDLE = "a.png\tab\nb.png\té\nc.png\tc\n"
LHOTSE = {"set": {"model.train_ds.use_lhotse": True}}


def json_lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def failures(path, content, model, **options):
    """Return how many rows cannot be loaded for each reason."""
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    report = ctcaudit.check(path, model=model, media="skip", **options)
    found = [each for each in report.findings if each.code == "bad-row"]
    assert report.ok == (not found)
    return {each.details["setting"]: each.details["count"] for each in found}


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        (PADDLE, {}, {}),
        ('a.png, "ab"\nb.png, "c"\n', {}, {"Train.dataset.delimiter": 2}),
        ("a.png ab\n" * 19 + "b.png\tc\n", {}, {"Train.dataset.delimiter": 19}),
        ("a.png ab\nb.png c\n", {"set": {"Train.dataset.delimiter": " "}}, {}),
        (PADDLE.encode("utf-8-sig"), {}, {"encoding": 1}),
        (PADDLE.encode("utf-16"), {}, {"encoding": 3}),
        (PADDLE.encode("cp1252"), {"encoding": "cp1252"}, {"encoding": 1}),
        ("image,text\na.png,ab\n".encode("utf-16"), {}, {}),  # a plain table is converted first
    ],
)
def test_paddleocr_lists(tmp_path, content, options, expected):
    assert failures(tmp_path / "list.txt", content, "paddleocr", **options) == expected


@pytest.mark.parametrize(
    ("name", "content", "options", "expected"),
    [
        ("m.json", json_lines(NEMO), {}, {}),
        ("m.json", "\n" + json_lines(NEMO).replace("\n", "\r\n"), {}, {}),
        ("m.json", json.dumps(NEMO), {}, {"JSON lines": 3}),
        ("m.json", json.dumps(NEMO, indent=2), {}, {"JSON lines": 3}),
        ("m.json", json_lines(NEMO).encode("utf-8-sig"), {}, {"encoding": 1}),
        ("m.json", json_lines(NEMO).encode("utf-16"), {}, {"encoding": 3}),
        ("m.json.gz", gzip.compress(json_lines(NEMO).encode()), {}, {"gzip": 3}),
        ("m.json.gz", gzip.compress(json_lines(NEMO).encode()), LHOTSE, {}),
        (
            "m.json",
            json_lines([*NEMO, {"audio_filepath": "b.wav", "text": "a"}]),
            {},
            {"duration": 1},
        ),
    ],
    ids=range(9),
)
def test_nemo_manifests(tmp_path, name, content, options, expected):
    assert failures(tmp_path / name, content, "nemo-conformer", **options) == expected


def test_only_the_toolkit_s_own_format_is_held_to_its_loader(tmp_path):
    path = tmp_path / "m.json"
    assert failures(path, json.dumps(WENET), "wenet-conv2d") == {"JSON lines": 2}
    assert failures(path, json.dumps(WENET), "nemo-conformer") == {}
    assert failures(path, json.dumps(NEMO), "wav2vec2") == {}
    table = "filename,words\na.png,é\nb.png,c\n".encode("cp1252")
    assert failures(tmp_path / "labels.csv", table, "easyocr", encoding="cp1252") == {"encoding": 1}
    assert failures(tmp_path / "labels.csv", table, "crnn", encoding="cp1252") == {}


@pytest.mark.parametrize("model", ["kraken", "tesseract"])
@pytest.mark.parametrize(("suffix", "codes"), [(".gt.txt", []), (".txt", ["bad-row"])])
def test_transcripts_beside_line_images_must_end_in_gt_txt(tmp_path, model, suffix, codes):
    Image.new("L", (400, 40)).save(tmp_path / "a.png")
    (tmp_path / f"a{suffix}").write_text("a low wall")
    assert [each.code for each in ctcaudit.check(tmp_path, model=model).findings] == codes

"""Every command in formats.md runs, on datasets with real media where the toolkit keeps it."""

import gzip
import io
import re
import shlex
import sys

import numpy as np
import pytest
import soundfile
from PIL import Image

from tests.manifests.support import (
    DATASETS,
    cut,
    jsonl,
    kraken_file,
    parquet_bytes,
    save_dataset,
    tar_bytes,
    write,
)
from tests.support import ROOT, run_cli

MANUAL = (ROOT / "docs" / "reference" / "formats.md").read_text()
COMMANDS = dict(re.findall(r"^\| `([\w-]+)` \| `ctcaudit check (.*?)` \|", MANUAL, re.MULTILINE))
MEDIA = {
    "tsv": "a.png b.png",
    "jsonl": "a.flac b.flac",
    "deepspeech": "a.wav b.wav",
    "common-voice": "clips/a.mp3 clips/b.mp3",
    "nemo": "a.wav",
    "wenet": "a.wav b.wav",
    "lhotse": "r.wav",
    "speechbrain": "corpus/a.wav corpus/b.wav",
    "kaldi": "b.wav",
    "fairseq": "a.flac b.flac",
    "ljspeech": "wavs/u1.wav wavs/u2.wav",
    "librispeech": "1/2/1-2-0.flac 1/3/1-3-0.flac",
    "paddleocr": "a.jpg b.jpg c.jpg",
    "path-list": "my*scans/a.jpg b.jpg",
    "icdar": "word_1.png word_2.png",
    "easyocr": "1.jpg 2.jpg",
    "iam": "lines/z01/z01-000u/z01-000u-00.png lines/z01/z01-000u/z01-000u-01.png",
    "gt-pairs": "1.bin.png 2.tif",
    "text-pairs": "s/1.wav s/2.flac",
    "media-list": "gt/1.nrm.png gt/2.png",
    "stm": "talk.wav",
    "pylaia": "images/u1.PNG images/u2.jpg",
    "doctr": "images/a.png images/b.png",
    "mmocr": "a.png b.png",
    "mjsynth": "1/2/5_see*me_45.jpg 1/2/6_bookkeeper_9.jpg",
    "file-names": "see.png me.jpg",
    "page": "p.png",
    "alto": "p.png",
}


def media(name):
    file, kind = io.BytesIO(), name.rpartition(".")[2].lower()
    if kind in ("wav", "flac", "mp3"):
        soundfile.write(file, np.sin(np.arange(14 * 8000)) / 2, 8000, format=kind)
    else:
        Image.new("L", (320, 48)).save(file, Image.registered_extensions()[f".{kind}"])
    return file.getvalue()


def dataset(folder, format):
    path = _manifest(folder, format)
    for name in MEDIA.get(format, "").split():
        write(folder / name.replace("*", " "), media(name))
    return path


def _manifest(folder, format):
    clip = media("a.wav")
    columns = {"audio": [{"bytes": clip, "path": None}] * 2, "text": ["a", "b"]}
    if format == "parquet":
        return write(folder / "m.parquet", parquet_bytes(columns))
    if format in ("arrow", "saved-dataset"):
        pytest.importorskip("datasets").Dataset.from_dict(columns).save_to_disk(folder)
        return next(folder.glob("*.arrow")) if format == "arrow" else folder
    if format in ("webdataset", "wenet-shards"):
        members = {"a.wav": clip, "a.txt": b"a", "b.wav": clip, "b.txt": b"b"}
        shard = write(folder / "s.tar", tar_bytes(members))
        return shard if format == "webdataset" else write(folder / "data.list", "s.tar\n")
    if format == "lhotse-shar":
        members = {"a.wav": clip, "a.json": b"{}", "b.wav": clip, "b.json": b"{}"}
        write(folder / "recording.000000.tar", tar_bytes(members))
        write(folder / "cuts.000000.jsonl", jsonl(cut("a", "a"), cut("b", "b")))
        return folder
    if format == "file-names":
        return folder
    if format == "kraken":
        return kraken_file(folder / "m.arrow", ["see", "me"], media("a.png"))
    if format == "lmdb":
        lmdb = pytest.importorskip("lmdb")
        with lmdb.open(str(folder)) as database, database.begin(write=True) as entries:
            entries.put(b"num-samples", b"2")
            for number in (1, 2):
                entries.put(b"image-%09d" % number, media("a.png"))
                entries.put(b"label-%09d" % number, b"a")
        return folder
    texts = {"spaced": "u1 9 see me\nu2 9 too\n", "pylaia": "u1 s e e\nu2 m e\n"}
    return (
        save_dataset(folder, format) if format in DATASETS else write(folder / "m", texts[format])
    )


@pytest.mark.parametrize("format", COMMANDS)
def test_the_command_of_each_format_judges_every_sample(tmp_path, format):
    _, *flags = shlex.split(COMMANDS[format])
    summary = run_cli("check", dataset(tmp_path, format), *flags, "--json", cwd=tmp_path).json[
        "summary"
    ]
    assert (summary["samples"], summary["unjudged"]) == (2, 0)
    assert summary["by_code"].keys() <= {"too-few-frames", "duration-mismatch"}


@pytest.mark.parametrize("command", re.findall(r"^(?:cat .*)?ctcaudit (.*)", MANUAL, re.MULTILINE))
def test_the_examples(tmp_path, monkeypatch, command):
    train = write(tmp_path / "train.csv", "text,frames\nhello,6\n")
    write(tmp_path / "shards/1.jsonl.gz", gzip.compress(b'{"text": "a", "frames": 1}\n'))
    write(tmp_path / "other.csv", "caption,n_frames\nhello,6\n")
    write(tmp_path / "bare.csv", "u1,speaker,hello,6\n")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(train.read_bytes())))
    result = run_cli(*shlex.split(command), "--json", cwd=tmp_path)
    assert result.code == 0
    assert result.json["summary"]["feasible"] >= 1

import os
import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from ctcaudit.checks import repeats
from ctcaudit.sources.manifest.paths import absolute_paths
from tests.commands.check.datasets import check, codes, write_csv, write_jsonl
from tests.media.clips import encode, signal, write_wav


def random_ids(chance, count):
    stems = ["", "a", "é", "speaker-", "x" * 15, "y" * 300, "é" * 150]
    return [
        chance.choice(stems)
        + str(chance.randrange(40)) * chance.randrange(3)
        + chance.choice(stems)
        for _ in range(count)
    ]


def test_a_hash_depends_on_the_id_alone():
    chance, seen = random.Random(0), {}
    for _ in range(200):
        ids = random_ids(chance, chance.randint(1, 12))
        hashes = repeats.hash_keys(pa.array(["before", *ids]).slice(1))
        for text, value in zip(ids, hashes.tolist(), strict=True):
            assert seen.setdefault(text, value) == value
            assert (value == 0) == (text == "")


@pytest.mark.parametrize("gap", [0, 3, 7])
def test_numbered_ids_do_not_collide(gap):
    ids = pa.array(["".join("-" * gap + digit for digit in str(n)) for n in range(100_000)])
    assert len(set(repeats.hash_keys(ids).tolist())) == len(ids)


@pytest.mark.parametrize("limit", [2**64 - 1, 1], ids=["real hash", "colliding hash"])
def test_duplicates_are_exact(limit, monkeypatch):
    hash_keys = repeats.hash_keys
    monkeypatch.setattr(repeats, "hash_keys", lambda *args: np.minimum(hash_keys(*args), limit))
    ids = [*random_ids(random.Random(1), 3000), None, None]
    blocks = [(start, pa.array(ids[start : start + 700])) for start in range(0, len(ids), 700)]
    hashes = repeats.hash_keys(pa.array(ids))
    expected = [(n, ids.index(text)) for n, text in enumerate(ids) if text and ids.index(text) < n]
    assert list(zip(*repeats.find_repeats(hashes, blocks), strict=True)) == expected


def test_the_finding_names_the_first_row(tmp_path):
    write_csv(tmp_path / "a.csv", "id,text,frames", *((name, "a", 1) for name in "xyx"))
    write_csv(tmp_path / "b.csv", "text,frames", ("a", 1))
    write_csv(tmp_path / "c.csv", "id,text,frames", ("y", "a", 1), ("3", "a", 1))
    report = check("a.csv", "b.csv", "c.csv", cwd=tmp_path)
    assert [(f["index"], f["first_index"], f["message"]) for f in report["findings"]] == [
        (2, 0, "has the same id as line 2"),
        (4, 1, "has the same id as a.csv:3"),
    ]


def test_paths_that_stand_in_for_ids_may_repeat(tmp_path):
    rows = [(name, "a.wav", "a", 1) for name in ("", "", "a.wav", "u", "u")]
    report = check(write_csv(tmp_path / "m.csv", "id,audio,text,frames", *rows))
    assert codes(report) == [(4, "duplicate-id")]


def duplicate_inputs(*arguments, cwd):
    report = check(*arguments, cwd=cwd)
    found = [f for f in report["findings"] if f["code"] == "duplicate-input"]
    return [(f["index"], f["first_index"]) for f in found], report["summary"].get("repeated_rows")


@pytest.mark.parametrize("media", ["header", "skip"])
def test_one_clip_under_several_spellings(media, tmp_path):
    for name in "ab":
        write_wav(tmp_path / f"clips/{name}.wav", 16000)
    (tmp_path / "dev").mkdir()
    rows = [("clips/a.wav", "x"), ("clips/b.wav", "x"), ("clips/a.wav", "x"), ("clips/b.wav", "y")]
    others = {
        "train.csv": rows,
        "dev/dev.csv": [("../clips/a.wav", "x")],
        "test.csv": [(tmp_path / "clips/b.wav", "x"), ("./clips//a.wav", "x"), ("c/a.wav", "x")],
    }
    for name, own in others.items():
        write_csv(tmp_path / name, "audio,text,duration", *((*row, 1.0) for row in own))
    found = duplicate_inputs(*others, "--model", "wav2vec2", "--media", media, cwd=tmp_path)
    assert found == ([(3, 1), (4, 0), (5, 1), (6, 0)], 1)


def test_a_link_to_a_clip_is_that_clip(tmp_path):
    write_wav(tmp_path / "a.wav", 16000)
    (tmp_path / "link.wav").symlink_to("a.wav")
    write_csv(tmp_path / "m.csv", "audio,text", ("a.wav", "x"), ("link.wav", "y"))
    assert duplicate_inputs("m.csv", "--model", "wav2vec2", cwd=tmp_path) == ([(1, 0)], None)


def test_an_absent_file_is_one_input_whatever_duration_is_stated(tmp_path):
    write_csv(tmp_path / "train.csv", "audio,text,duration", ("a.wav", "x", 3.204))
    write_csv(tmp_path / "test.csv", "audio,text,duration", ("a.wav", "x", 3.2))
    found = duplicate_inputs("train.csv", "test.csv", "--model", "wav2vec2", cwd=tmp_path)
    assert found == ([(1, 0)], None)


def test_the_channels_of_segments_from_align_are_other_inputs(tmp_path):
    segment = {"audio_filepath": "call.wav", "offset": 1.0, "duration": 2.0, "confidence": 0.9}
    rows = [segment | {"channel": n % 2, "text": text} for n, text in enumerate("abc")]
    write_jsonl(tmp_path / "m.jsonl", *rows)
    assert duplicate_inputs("m.jsonl", "--model", "wav2vec2", cwd=tmp_path) == ([(2, 0)], None)


def test_other_parts_of_a_file_are_other_inputs(tmp_path):
    parts = [(0, 2), (2, 2), (0, 1), (2, 2)]
    rows = [("a.wav", f"a{'b' * 300}{n}"[::-1], *part) for n, part in enumerate(parts)]
    write_csv(tmp_path / "a.csv", "audio,text,offset,duration", *rows)
    assert duplicate_inputs("a.csv", "--model", "wav2vec2", cwd=tmp_path) == ([(3, 1)], None)
    boxes = [(0, 9, 50, 20), (9, 0, 50, 20), (0, 9, 20, 50), (0, 9, 50, 20)]
    rows = [("p.png", f"a{n}", *box) for n, box in enumerate(boxes)]
    write_csv(tmp_path / "b.csv", "image,text,x,y,width,height", *rows)
    assert duplicate_inputs("b.csv", "--stride", 4, cwd=tmp_path) == ([(3, 0)], None)


@pytest.mark.parametrize(("media", "found"), [("full", [(2, 0)]), ("auto", []), ("skip", [])])
def test_embedded_media_goes_by_its_content_and_not_by_its_name(media, found, tmp_path):
    clips = [signal(8000), -signal(8000), signal(8000)]
    audio = [{"bytes": encode(clip), "path": "audio.wav"} for clip in clips]
    table = pa.table({"audio": audio, "text": list("abc"), "duration": [0.5] * 3})
    parquet.write_table(table, tmp_path / "m.parquet")
    flags = "--model", "wav2vec2", "--media", media
    assert duplicate_inputs("m.parquet", *flags, cwd=tmp_path) == (found, None)


@pytest.mark.parametrize("spelling", ["ab//c.wav", "ab/./c.wav", "ab/d/../c.wav", "./ab/c.wav"])
@pytest.mark.parametrize("other", ["x.wav", "xy.wav", "ab/x.wav", None])
def test_two_spellings_of_a_path_become_equal_at_any_offset(spelling, other):
    paths = absolute_paths(pa.array([other, spelling, "ab/c.wav"]), os.path.abspath("data"))
    assert paths[1:].to_pylist() == [Path("data/ab/c.wav").absolute().as_posix()] * 2

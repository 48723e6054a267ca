"""Each toolkit's format: recognised by content, and read as its toolkit reads it."""

import gzip
import json
import os
import random
from itertools import pairwise
from pathlib import Path

import pytest

from ctcaudit.errors import InputError
from ctcaudit.manifests import FORMAT_NAMES, open_manifests, split_manifest
from tests.manifests.support import (
    ALTO,
    DATASETS,
    cut,
    jsonl,
    open_one,
    page,
    page_line,
    read,
    rows_of,
    save_dataset,
    tar_bytes,
    write,
)
from tests.support import ROOT, run_cli, shared_file


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("format", DATASETS)
def test_each_format_is_read(tmp_path, format, named):
    manifest = open_one(save_dataset(tmp_path, format), format=format if named else None)
    first, second = rows_of(manifest)
    first.pop("file", None)
    assert manifest.format == format
    assert first == {"text": "see me", **DATASETS[format][2]}
    assert second["text"] == "bookkeeper"
    assert "problem" not in second
    assert first.keys() <= manifest.columns


@pytest.mark.parametrize("format", DATASETS)
def test_each_format_is_judged(tmp_path, format):
    path = save_dataset(tmp_path, format)
    result = run_cli("check", path, "--frames", 12, "--media", "skip", "--all", "--json")
    assert [sample["min_frames"] for sample in result.json["samples"]] == [7, 13]
    assert result.json["summary"]["by_code"] == {"too-few-frames": 1}


def test_every_format_has_a_fixture_and_a_row_in_the_docs():
    own_tests = {"lmdb", "pylaia", "spaced", "lhotse-shar", "arrow", "saved-dataset"}
    own_tests |= {"kraken", "file-names"}
    assert set(FORMAT_NAMES) - DATASETS.keys() == own_tests
    manual = (ROOT / "docs" / "reference" / "formats.md").read_text()
    assert [name for name in FORMAT_NAMES if f"| `{name}`" not in manual] == []


@pytest.mark.parametrize(
    ("name", "format", "answer"),
    [
        ("nemo/an4_val.json", "nemo", (10, 47, 1)),
        ("wenet/data.list", "wenet", (2, 155, 3)),
        ("speechbrain/ASR_train.csv", "speechbrain", (2, 72, 2)),
        ("speechbrain/ASR_dev.json", "speechbrain", (2, 61, 2)),
        ("coqui-stt/ru.csv", "deepspeech", (1, 44, 0)),
        ("coqui-tts/common_voice.tsv", "common-voice", (3, 188, 2)),
        ("coqui-tts/metadata.csv", "ljspeech", (8, 783, 20)),
        ("lhotse-cuts/cuts.json", "lhotse", (2, 40, 3)),
        ("lhotse-kaldi", "kaldi", (3, 584, 11)),
        ("lhotse-kaldi/text", "kaldi", (3, 584, 11)),
        ("paddleocr/rec_gt_test.txt", "paddleocr", (20, 213, 3)),
        ("easyocr/labels.csv", "easyocr", (6, 101, 3)),
        ("mmocr/old_label.txt", "path-list", (10, 64, 2)),
        ("kraken/0006.gt.txt", "gt-pairs", (1, 8, 0)),
        ("kraken/explicit_ro.xml", "page", (5, 90, 0)),
    ],
)
def test_files_from_the_toolkits_give_the_known_counts(name, format, answer):
    path = shared_file(f"real/{name}")
    assert open_one(path).format == format
    report = run_cli("check", path, "--frames", 500, "--media", "skip", "--all", "--json").json
    totals = (
        sum(sample[key] for sample in report["samples"]) for key in ("label_length", "repeats")
    )
    assert (report["summary"]["samples"], *totals) == answer
    assert report["findings"] == []


def test_files_from_the_toolkits_give_the_known_lengths():
    assert read(shared_file("real/lhotse-kaldi"), "duration", "features") == [
        (19.89, 1987),
        (6.95, 693),
        (9.71, 969),
    ]
    assert read(shared_file("real/lhotse-cuts/cuts.json"), "features") == [77, 80]
    assert read(shared_file("real/speechbrain/ASR_train.csv"), "segment_samples") == [16000] * 2
    texts = read(shared_file("real/coqui-tts/metadata.csv"), "text", roles={"text": "raw"})
    assert sum(map(len, texts)) == 768
    assert sum(a == b for text in texts for a, b in pairwise(text)) == 20


def test_common_voice_keeps_unmatched_quotes(tmp_path):
    path = write(tmp_path / "a.tsv", 'client_id\tpath\tsentence\nc\ta\t"Go on\nc\tb\t"a ""b"""\n')
    assert read(path, "text") == ['"Go on', '"a ""b"""']
    assert open_one(path).media_suffixes == (".mp3",)


def test_nemo_has_several_ways_to_give_text(tmp_path):
    write(tmp_path / "t.txt", "from a file\n")
    rows = [
        {"audio_filepath": "a.wav", "text": "plain", "normalized_text": "other"},
        {"audio_filename": "b.wav", "normalized_text": "normal"},
        {"audio_filepath": "c.wav", "text_filepath": "t.txt"},
        {"audio_filepath": "d.wav"},
        {"audio_filepath": "e.wav", "text_filepath": "."},
    ]
    assert read(write(tmp_path / "m.json", jsonl(*rows)), "audio", "text", "problem") == [
        ("a.wav", "plain", None),
        ("b.wav", "normal", None),
        ("c.wav", "from a file", None),
        ("d.wav", "", None),
        (None, None, "has a text_filepath that is not a file"),
    ]
    tokens = jsonl({"audio_filepath": "a.wav", "text": "x", "token_labels": [4, 4]})
    assert read(write(tmp_path / "m.json", tokens), "ids") == [[4, 4]]


def test_a_segment_far_down_a_file_is_not_missed(tmp_path):
    plain = {"audio_filepath": "a.wav", "duration": 1.5, "text": "a"}
    path = write(tmp_path / "m.json", jsonl(*[plain] * 1500, plain | {"offset": 7}))
    assert read(path, "offset")[-2:] == [None, 7]


def test_lhotse_cuts_of_every_kind(tmp_path):
    features = {"duration": 10, "num_frames": 500, "frame_shift": 0.02, "sampling_rate": 16000}
    parts = [{"start": 1, "text": "second"}, {"start": 0, "text": "first"}]
    padding = {"id": "p", "duration": 0.5, "type": "PaddingCut"}
    tracks = [{"cut": cut("t", "mixed"), "offset": 0}, {"cut": padding, "offset": 1.5}]
    command = {"sources": [{"type": "command", "source": "sox a.sph -t wav -"}]}
    faster = cut("x", "x")["recording"] | {
        "transforms": [{"name": "Speed", "kwargs": {"factor": 2}}]
    }
    rows = [
        cut("a", "", supervisions=parts, features=features, recording=None),
        {"id": "b", "tracks": tracks, "type": "MixedCut"},
        cut("c", "piped", recording=command),
        cut("d", "fast", recording=faster),
        cut("e", "x", supervisions=7),
    ]
    path = write(tmp_path / "cuts.jsonl.gz", gzip.compress(jsonl(*rows).encode()))
    assert read(path, "text", "duration", "loaded_duration", "features", "audio") == [
        ("first second", 1.5, None, 75, None),
        ("mixed", 1.5, 2.0, None, "r.wav"),
        ("piped", 1.5, None, None, "sox a.sph -t wav - |"),
        ("fast", 3.0, 1.5, None, "r.wav"),
        (None, None, None, None, None),
    ]


def test_lhotse_supervisions_are_joined_with_their_recordings(tmp_path):
    part = {"id": "s", "recording_id": "r", "start": 2, "duration": 1, "channel": 0, "text": "a"}
    write(tmp_path / "x_supervisions.jsonl", jsonl(part, part | {"recording_id": "lost"}))
    write(tmp_path / "x_recordings.jsonl", jsonl(cut("", "")["recording"] | {"id": "r"}))
    first, second = rows_of(open_one(tmp_path / "x_*.jsonl"))
    assert (first["audio"], first["offset"], first["duration"]) == ("r.wav", 2, 1)
    assert "has no entry in" in second["problem"]
    with pytest.raises(InputError, match="recordings, which have no transcripts"):
        open_one(tmp_path / "x_recordings.jsonl")


def test_kaldi_rows_that_do_not_join_are_bad_rows(tmp_path):
    write(tmp_path / "text", "u1\nu2 a\nu3 b\nu4 c\nu5 d\nu6 e\n")
    write(tmp_path / "wav.scp", "r a.wav\nq raw.ark:12\ntwice a.wav\ntwice b.wav\n")
    write(tmp_path / "reco2dur", "r 9.5\n")
    write(tmp_path / "segments", "u1 r 2 -1\nu3 q 0 1\nu4 r 5 4\nu5 twice 0 1\nu6 r 1\n")
    assert read(tmp_path / "*", "text", "audio", "duration", "problem") == [
        ("", "a.wav", 7.5, None),
        ("a", None, None, "has no entry in segments"),
        ("b", None, 1, None),
        ("c", "a.wav", None, "ends before it starts"),
        ("d", None, None, "has 2 different entries in wav.scp"),
        ("e", None, None, "has an entry in segments that is not: recording start end"),
    ]


def test_a_glob_over_a_kaldi_folder_reads_it_once(tmp_path):
    assert read(save_dataset(tmp_path, "kaldi") / "*", "id") == ["u1", "u2"]


def test_linked_folders_are_read_once(tmp_path):
    write(tmp_path / "a/b/1.gt.txt", "café\n")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    (tmp_path / "z").symlink_to(tmp_path / "a/b")
    assert read(tmp_path, "id", "text") == [("a/b/1", "café")]


def test_kaldi_without_segments(tmp_path):
    write(tmp_path / "text", "u1 a\n")
    write(tmp_path / "wav.scp", "u1 a.wav\n")
    write(tmp_path / "utt2dur", "u1 1.50\n")
    write(tmp_path / "utt2num_frames", "u1 37\n")
    columns = ("audio", "offset", "duration", "duration_step", "frames", "features")
    assert read(tmp_path, *columns) == [("a.wav", None, 1.5, 0.01, None, 37)]
    assert read(tmp_path, "frames", roles={"frames": "utt2num_frames"}) == [37]


def test_fairseq_letters_are_tokens_and_match_by_position(tmp_path):
    table = write(tmp_path / "train.tsv", "/root\na.flac\t9\nb.flac\t8\nc.flac\t7\n")
    write(tmp_path / "train.wrd", "SEE ME\n\nA\n")
    letters = write(tmp_path / "train.ltr", "S E E | M E |\n\nA |\n")
    manifest = open_one(table)
    assert (manifest.tokenizer, manifest.media_folders[0]) == ("words", "/root")
    assert read(table, "text") == ["S E E | M E |", "", "A |"]
    assert read(tmp_path / "train.wrd", "text") == ["SEE ME", "", "A"]
    assert read(table, "text", tokenizer="chars") == ["SEE ME", "", "A"]
    assert len(open_manifests([tmp_path / "train.*"])) == 1
    write(letters, "S E E | M E |\nA |\n")
    with pytest.raises(InputError, match=r"lists 3 clips, but .*train\.ltr has 2 lines"):
        open_one(table)


def test_fairseq_n_frames_follows_what_is_stored(tmp_path):
    header = "id\taudio\tn_frames\ttgt_text\n"
    path = write(tmp_path / "m.tsv", header + 'u\tall.zip:2:6\t150\t"a\\\\b\\"\n')
    assert read(path, "text", "features", "samples") == [('"a\\b"', None, None)]
    assert "--column" in open_one(path).notes[0]
    write(tmp_path / "all.zip", b"PK\x93NUMPY")
    assert read(path, "features", "samples") == [(150, None)]
    write(tmp_path / "all.zip", b"PKfLaC..")
    assert read(path, "features", "samples") == [(None, 150)]
    write(path, header + "u\ta.wav:100:800\t5\ta\n")
    assert read(path, "audio", "offset_samples", "segment_samples") == [("a.wav", 100, 800)]


@pytest.mark.parametrize(
    ("times", "values", "expected"),
    [
        ("start", "3.0", {"offset": 3, "duration": 1.5}),
        ("start,stop", "3.0,4.5", {"offset": 3, "duration": 1.5}),
        ("start,stop", "3,4.5", {"offset": 3, "duration": 1.5}),
        (
            "start,stop,channel",
            "80,12080,B",
            {"segment_samples": 12000, "rate": 8000, "channel": 1},
        ),
        ("start,stop", "0,66150", {"segment_samples": 66150, "rate": 44100}),
        ("start,stop", "0,5000", {"segment_samples": 5000, "rate": None}),
    ],
)
def test_speechbrain_durations_show_the_unit_of_the_times(tmp_path, times, values, expected):
    path = write(tmp_path / "m.csv", f"ID,duration,{times},wav,wrd\nu,1.5,{values},a.wav,A\n")
    assert read(path, *expected) == [tuple(expected.values())]
    if times == "start,stop":
        write(path, path.read_text().upper())
        assert read(path, *expected) == [tuple(expected.values())]


@pytest.mark.parametrize("ordinary", [0, 150])
def test_wenet_s_keys_may_have_dots(tmp_path, ordinary):
    keys = [f"plain{number}" for number in range(ordinary)] + ["u1", "u1.1", "sp0.9-u2"]
    members = {f"{key}.{kind}": f" {key}\n".encode() for key in keys for kind in ("txt", "wav")}
    shard = write(tmp_path / "s.tar", tar_bytes(members))
    expected = [(key, key) for key in keys]
    assert read(shard, "id", "text", wenet_shards=True) == expected
    assert read(write(tmp_path / "data.list", f"{shard}\n" * 2), "id", "text") == expected * 2
    if not ordinary:
        assert read(shard, "id", "text") == expected
    with pytest.raises(InputError, match=r"data\.list:2: the shard 'gone.tar'"):
        open_one(write(tmp_path / "data.list", f"{shard}\ngone.tar\n"))
    if os.name != "nt":  # where a file's name ends before trailing spaces
        with pytest.raises(InputError, match=r"data\.list:1: the shard 's.tar '"):  # nor for WeNet
            open_one(write(tmp_path / "data.list", "s.tar \n"))


def test_common_voice_durations_are_joined_across_chunks(tmp_path, monkeypatch):
    clips = "".join(f"c\t{name}\thi\n" for name in ("a.mp3", "b", "c.mp3", "d.mp3", "a.mp3"))
    path = write(tmp_path / "train.tsv", "client_id\tpath\tsentence\n" + clips)
    write(tmp_path / "clip_durations.tsv", "clip\tms\nd.mp3\t1\nb.mp3\t900\na.mp3\t50\nd.mp3\t2\n")
    monkeypatch.setattr("ctcaudit.manifests.parsing.input_file.CHUNK_BYTES", 25)
    assert read(path, "duration")[:3] + read(path, "duration")[4:] == [0.05, 0.9, None, 0.05]
    assert read(path, "problem")[3] == "has 2 different entries in clip_durations.tsv"


@pytest.mark.parametrize("seed", range(12))
def test_kaldi_s_join_is_that_of_plain_dictionaries(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    files = {}
    for name, values in {
        "text": ["a b", ""],
        "wav.scp": ["a.wav", "é b.wav"],
        "utt2dur": "12",
    }.items():
        files[name] = [(f"u{rng.randrange(25)}", rng.choice(values)) for _ in range(20)]
        space, end = rng.choice([" ", "\t", "  "]), rng.choice(["\n", " \r\n", "\n\n"])
        write(tmp_path / name, "".join(f"{key}{space}{value}{end}" for key, value in files[name]))
    expected = []
    for key, text in files["text"]:
        clips, times = ({v for k, v in files[name] if k == key} for name in ("wav.scp", "utt2dur"))
        causes = {
            "has no entry in wav.scp": not clips,
            "has 2 different entries in wav.scp": len(clips) > 1,
            "has 2 different entries in utt2dur": len(times) > 1,
        }
        problem = next(filter(causes.get, causes), None)
        sizes = (None, None) if problem else (clips.pop(), float(times.pop()) if times else None)
        expected.append((key, text, *sizes, problem))
    known = {key for key, _ in files["text"]}
    lost = [key for key, _ in files["wav.scp"] if key not in known]
    expected += [(key, None, None, None, "has no entry in text") for key in lost]
    monkeypatch.setattr("ctcaudit.manifests.parsing.input_file.CHUNK_BYTES", rng.choice([9, 999]))
    assert read(tmp_path, "id", "text", "audio", "duration", "problem") == expected


@pytest.mark.parametrize("format", DATASETS)
def test_every_file_that_is_read_is_listed(tmp_path, monkeypatch, format):
    path = save_dataset(tmp_path / "in", format)
    write(tmp_path / "in/fbank80.zip", bytes(4096) + b"\x93NUMPY")
    if format == "nemo":
        write(tmp_path / "in/t.txt", "see me")
        write(path, jsonl(*[{"audio_filepath": "a.wav", "text_filepath": "t.txt"}] * 2))
    opened, real_open = set(), open
    with monkeypatch.context() as patch:
        for module in ("builtins", "io"):
            patch.setattr(
                f"{module}.open",
                lambda name, *a, **k: opened.add(Path(str(name))) or real_open(name, *a, **k),
            )
        manifest = open_one(path)
        rows_of(manifest)
        split_manifest(manifest, [True, False], tmp_path / f"out{path.suffix}", None)
    inputs = {
        path for path in opened if tmp_path / "in" in path.parents and "mets" not in path.name
    }
    assert inputs
    assert inputs <= set(manifest.files)


def test_speechbrain_csv(tmp_path):
    content = "ID,duration,wav,start,stop,wrd\nu1,1.5,$data_root/a.wav,5,5, GOOD\n"
    assert read(
        write(tmp_path / "m.csv", content), "audio", "text", "offset_samples", "offset"
    ) == [("a.wav", "GOOD", 5, None)]
    one_line = json.dumps({"u1": {"wav": "a.wav", "length": "1.5", "words": "YES"}})
    assert read(write(tmp_path / "m.json", one_line), "id", "duration") == [("u1", 1.5)]


@pytest.mark.parametrize(
    ("content", "format", "texts"),
    [
        ('filename,words\n7.jpg,Hello, "you"\n8.jpg,"a"\n', "easyocr", ['Hello, "you"', '"a"']),
        ('a.png, "5,000"\nb.png, "say \\"hi\\""\n', "icdar", ["5,000", 'say "hi"']),
        (
            'a.jpg\t"TOTAL 1,100.00\nb.jpg\ttext\nc.jpg\t\n',
            "paddleocr",
            ['"TOTAL 1,100.00', "text", ""],
        ),
        ("a.jpg\ttext\nb.jpg\tid\n", "paddleocr", ["text", "id"]),
        ("z01-0-00-00 ok 154 408 768 27 51 AT A\n", "iam", ["A"]),
        ("z01-0-00 ok 154 3 408 768 27 51 No # 5\n", "iam", ["No # 5"]),
        ("u1|two columns\nu2|only\n", "ljspeech", ["two columns", "only"]),
        ("u1|text|text\nu2|a, words|a, words\n", "ljspeech", ["text", "a, words"]),
        ("utt1 GOOD MORNING\nutt2 YES\n", "kaldi", ["GOOD MORNING", "YES"]),
        ("utt1 well, text\nutt2 YES\n", "kaldi", ["well, text", "YES"]),
        ("a.wav\tgood morning\n", "path-list", ["good morning"]),
        ("# note\nim01 s e e <space> m e\n", "pylaia", ["s e e <space> m e"]),
        ("im01 a | b\nim02 c | d\n", "pylaia", ["a | b", "c | d"]),
    ],
)
def test_look_alikes_are_told_apart(tmp_path, content, format, texts):
    path = write(tmp_path / "list.txt", content)
    assert (open_one(path).format, read(path, "text")) == (format, texts)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('a.jpg\t[{"transcription": "x", "points": [[1, 2]]}]\n', "detection"),
        ("1,2,3,4,5,6,7,8,###\n", "detection"),
        ("a.png\t12\thello\n", "--columns"),
        ("a.wav|hello|3\n", "--columns"),
        ("u1|hello|3\n", "--columns"),
        ('"u1"|"hello"|"hello"\n', "--columns"),
        ("u1| hello| hello\n", "--columns"),
        ("u1,hello world,3\n", "--columns"),
        ("a.wav\t16000\n", "--columns"),
        ("u1 a.wav\nu2 b.wav\n", "--columns"),
        ('a.png,"say ""hi"""\n', "--columns"),
        ("./1/2/word_123.jpg 123\n", "--columns"),
        ("Some plain prose.\nMore of it.\n", "no known format"),
        ("/root\na.flac\t9\n", "no label file"),
    ],
)
def test_what_cannot_be_told_is_refused(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        open_one(write(tmp_path / "list.txt", content))


def test_pylaia_counts_tokens(tmp_path):
    path = write(tmp_path / "tr.txt", "im01 s e e <space> m e\n")
    (sample,) = run_cli("check", path, "--frames", 9, "--media=skip", "--all", "--json").json[
        "samples"
    ]
    assert (sample["label_length"], sample["repeats"]) == (6, 1)


def test_a_broken_file_in_a_set_is_one_bad_row(tmp_path):
    write(tmp_path / "1.gt.txt", "one\n")
    write(tmp_path / "2.gt.txt", "two\nlines\n")
    write(tmp_path / "3.gt.txt", b"\xef\xbb\xbfcut \xd0")
    assert [bool(problem) for problem in read(tmp_path, "problem")] == [False, True, True]


def test_xml_lines(tmp_path):
    readings = (
        '<TextLine id="b"><Coords><Point x="1" y="2"/><Point x="31" y="12"/></Coords>'
        '<TextEquiv index="10"><Unicode>worse</Unicode></TextEquiv>'
        '<TextEquiv index="2"><Unicode>a &amp; b</Unicode></TextEquiv></TextLine>'
    )
    write(tmp_path / "p.png", "")
    write(tmp_path / "page/1.xml", page(page_line("a", "x"), readings, '<TextLine id="c"/>'))
    write(tmp_path / "page/2.xml", page(page_line("a", "x"))[:-9])
    assert read(tmp_path, "id", "text", "crop_width", "image")[:2] == [
        ("page/1.xml#a", "x", 200, "page/../p.png"),
        ("page/1.xml#b", "a & b", 30, "page/../p.png"),
    ]
    no_box, broken = read(tmp_path, "problem")[2:]
    assert "no coordinates" in no_box
    assert "cannot be read" in broken
    other_unit = ALTO.replace("pixel", "mm10").replace('"me"/>', '"me"/><HYP CONTENT="¬"/>')
    path = write(tmp_path / "a.xml", other_unit)
    assert read(path, "text", "crop_width", "image")[0] == ("see me¬", None, None)


def test_webdataset_with_json_members_and_faults(tmp_path):
    data = tar_bytes(
        {
            "a.json": b'{"caption": "one", "id": 7, "offset": 30}',
            "a.png": b"PNG",
            "b.json": b'{"caption": "alone"}',
            "c.json": b"{",
            "c.png": b"PNG",
        }
    )
    path = write(tmp_path / "s.tar.gz", gzip.compress(data))
    options = {"roles": {"text": "caption"}}
    assert read(path, "id", "text", "media", "offset", **options)[0] == ("a", "one", b"PNG", None)
    assert read(path, "media", load_media=False, **options) == [None] * 3
    assert [bool(problem) for problem in read(path, "problem", **options)] == [False, True, True]
    for length in (1024, 1200, 1537):
        with pytest.raises(InputError, match="damaged or cut tar"):
            read(write(tmp_path / "cut.tar", data[:length]), "id", **options)


def test_lmdb(tmp_path):
    lmdb = pytest.importorskip("lmdb")
    for name in ("a", "b"):
        with lmdb.open(str(tmp_path / name)) as database, database.begin(write=True) as entries:
            entries.put(b"num-samples", b"2")
            entries.put(b"image-000000001", b"PNG" * 9000)
            entries.put(b"label-000000001", "é".encode())
            entries.put(b"label-000000002", b"no image")
        (tmp_path / name / "lock.mdb").unlink()
    assert read(tmp_path / "a", "id", "text", "media", "problem") == [
        ("image-000000001", "é", b"PNG" * 9000, None),
        ("image-000000002", "no image", None, "has no image in the database"),
    ]
    assert read(tmp_path, "id")[::2] == ["a/image-000000001", "b/image-000000001"]
    assert [path.name for path in (tmp_path / "a").iterdir()] == ["data.mdb"]
    file = tmp_path / "a" / "data.mdb"
    write(file, file.read_bytes()[:12288])
    with pytest.raises(InputError, match="cut short"):
        read(file, "id")


def test_a_row_that_is_not_utf8_is_bad_and_its_hint_names_the_flag(tmp_path):
    russian = "привет мир".encode("cp1251")
    write(tmp_path / "set/1.gt.txt", "plain")
    write(tmp_path / "set/2.gt.txt", russian)
    write(tmp_path / "m.csv", b"text;frames\nplain;9\n" + russian + b";9\n")
    write(tmp_path / "kaldi/text", b"u1 plain\nu2 " + russian)
    for name in "set", "m.csv", "kaldi":
        good, bad = read(tmp_path / name, "hint")
        assert good is None
        assert "--encoding" in bad
        assert read(tmp_path / name, "text", encoding="cp1251") == ["plain", "привет мир"]


@pytest.mark.parametrize("encoding", ["GBK", "Shift_JIS", "Big5", "UTF-16", "UTF-8"])
def test_xml_follows_its_declaration(tmp_path, encoding):
    content = page(page_line("a", "日本")).replace('"1.0"', f"'1.0' encoding='{encoding}'")
    assert read(write(tmp_path / "p.xml", content.encode(encoding)), "text") == ["日本"]

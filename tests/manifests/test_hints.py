"""What a reader's hints and notes suggest is followed here, and has to work."""

import bz2
import io
import lzma
import re
import shlex
import sys

import pytest

from tests.manifests.support import jsonl, tar_bytes, write
from tests.support import run_cli

FLAG = re.compile(r"(?: ?--(?:column|manifest-format|tokenizer) (?:'[^']*'|[\w=#-]+))+")


def check(*arguments):
    return run_cli("check", *arguments, "--frames", 99, "--media", "skip", "--json")


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("Utt Id,Text,Transcript\n1,a,b\n", None),
        ("text,text\na,b\n", None),
        ("Token Ids,frames\n2024,5\n", None),
        ("audio,text,start,End Time\na.wav,a,1,2\n", None),
        ("audio,text,Start Time,End Time\na.wav,a,1,2\na.wav,b,2,3\n", None),
        ("id,caption\n1,a\n", "caption"),
        ("caption;speaker\na;b\n", "caption"),
        (jsonl({"image": "a.png", "label": 2024}, {"image": "b.png", "label": 7}), "label"),
        (tar_bytes({"a.wav": b"", "a.json": b'{"caption": "a"}'}), "caption"),
    ],
    ids=range(9),
)
def test_each_flag_in_a_hint_cures_the_error(tmp_path, content, name):
    path = write(tmp_path / "m", content)
    error = check(path).json["error"]
    flags = FLAG.findall(error["hint"])
    assert flags
    assert "__" not in str(error["message"])
    for flag in flags[:1] if name else flags:
        result = check(path, *shlex.split(flag.replace("NAME", name or "")))
        assert result.code == 0, flag
        assert result.json["summary"]["feasible"] >= 1


@pytest.mark.parametrize(
    "content",
    [
        "text,Num Frames\na,100\n",
        "audio,text,Start Time,End Time\na.wav,a,1,2\n",
        'id\ttext\na\t"x ""y"""\n',
        'id\ttext\na\tx "y"\nb\tz\n',
        'filename,words\n1.jpg,"a"\n',
        "u1|c me|see me\nu2|bk|book\n",
        "text\n1 2 3\n4 5 6\n",
    ],
)
def test_each_flag_in_a_note_works(tmp_path, content):
    path = write(tmp_path / "m", content)
    flags = FLAG.findall(" ".join(check(path).json["notes"]))
    assert flags
    for flag in flags:
        assert check(path, *shlex.split(flag)).code == 0, flag


def test_the_manifest_that_a_folder_suggests_can_be_read(tmp_path):
    write(tmp_path / "a_vocab.json", '{"a": 0}')
    write(tmp_path / "b_durations.tsv", "clip\tduration[ms]\na\t1\n")
    write(tmp_path / "my train.csv", "text\na\n")
    (name,) = shlex.split(check(tmp_path).json["error"]["hint"].partition("such as ")[2])
    assert check(name).code == 0


@pytest.mark.parametrize(("tool", "module"), [("xz", lzma), ("bzip2", bz2)])
def test_a_packed_file_is_to_be_unpacked_into_a_pipe(tmp_path, monkeypatch, tool, module):
    path = write(tmp_path / "my m.csv", module.compress(b"text\na\n"))
    command = shlex.split(check(path).json["error"]["hint"].partition(": ")[2])
    assert command == [tool, "-dc", str(path), "|", "ctcaudit", "check", "-"]
    unpacked = module.decompress(path.read_bytes())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(unpacked)))
    assert check("-").code == 0


@pytest.mark.parametrize(
    "content", [bytes(range(256)) * 9, b"\xff\xff\xff\xff\x78" + bytes(999)], ids=range(2)
)
def test_a_binary_file_is_not_told_to_name_an_encoding(tmp_path, content):
    assert "--encoding" not in check(write(tmp_path / "m", content)).json["error"]["hint"]


def test_the_header_shows_no_made_up_column(tmp_path):
    path = write(tmp_path / "s.tar", tar_bytes({"a.wav": b"", "a.txt": b"a"}))
    assert "__" not in str(check(path).json["settings"]).replace(str(tmp_path), "")

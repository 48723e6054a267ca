"""An input that changes during a run is exit 2, and nothing is written."""

import os
from pathlib import Path

import numpy as np
import pytest

import ctcaudit
from ctcaudit.checks.fit import FitCheck
from ctcaudit.ctc.survey import RowSurvey
from ctcaudit.sources.manifest import dataset
from tests.support import run_cli

ROWS = "text,frames\n" + "hello,9\nhello,1\n" * 200
OUTPUTS = ["-o", "r.json", "--write-baseline", "known.json"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ctcaudit.manifests.parsing.input_file.CHUNK_BYTES", 200)
    (tmp_path / "m.csv").write_text(ROWS)
    return tmp_path


def empty(path):
    path.write_bytes(b"")


def replace(path):
    path.with_name("new").write_bytes(path.read_bytes())
    path.with_name("new").replace(path)


def append(path):
    path.write_bytes(path.read_bytes() * 2)


def rewrite_with_the_same_size(path):
    before = path.stat()
    while path.stat().st_mtime_ns == before.st_mtime_ns:
        path.write_bytes(path.read_bytes())


CHANGES = [empty, replace, append, rewrite_with_the_same_size, os.remove]


def on_first_call(monkeypatch, owner, name, action):
    original, pending = getattr(owner, name), [action]

    def changing(*args, **keywords):
        while pending:
            pending.pop()()
        return original(*args, **keywords)

    monkeypatch.setattr(owner, name, changing)


def assert_refused(folder, name, *args):
    before = set(folder.rglob("*"))
    result = run_cli(*args)
    assert (result.code, result.stdout) == (2, "")
    assert f"{Path(name)} changed while it was being read" in result.stderr
    assert set(folder.rglob("*")) <= before


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(
    ("owner", "step"), [(dataset, "make_parts"), (FitCheck, "block"), (FitCheck, "finish")]
)
def test_a_manifest(change, owner, step, folder, monkeypatch):
    if os.name == "nt" and step == "block" and change in (replace, os.remove):
        pytest.skip("Windows does not let an open file be replaced or removed")
    on_first_call(monkeypatch, owner, step, lambda: change(folder / "m.csv"))
    cleaning = "--write-clean", "clean.csv", "--write-rejected", "rejected.csv"
    assert_refused(folder, "m.csv", "check", "m.csv", *cleaning, *OUTPUTS)


@pytest.mark.parametrize("name", ["kaldi/text", "kaldi/utt2dur", "vocab.txt"])
def test_a_side_file(name, folder, monkeypatch):
    (folder / "kaldi").mkdir()
    (folder / "kaldi/text").write_text("a ab\nb ba\n")
    (folder / "kaldi/utt2dur").write_text("a 1.0\nb 0.01\n")
    (folder / "vocab.txt").write_text("a\nb\n")
    on_first_call(monkeypatch, FitCheck, "block", lambda: replace(folder / name))
    flags = "--model", "wav2vec2", "--vocab", "vocab.txt", "--write-clean", "clean"
    assert_refused(folder, name, "check", "kaldi", *flags, *OUTPUTS)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", ["x.npy", "y.txt", "lengths.txt"])
def test_a_saved_batch(name, change, folder, monkeypatch):
    np.save("x.npy", np.zeros((100, 20, 60), np.float32))  # too few frames to compile a kernel
    (folder / "y.txt").write_text("1 2\n" * 20)
    (folder / "lengths.txt").write_text("100\n" * 20)
    monkeypatch.setattr("ctcaudit.sources.arrays.source.PART_BYTES", 1)
    on_first_call(monkeypatch, RowSurvey, "add", lambda: change(folder / name))
    flags = "--lengths", "lengths.txt", "--grad", "g.npy"
    assert_refused(folder, name, "loss", "x.npy", "y.txt", *flags, *OUTPUTS)


@pytest.mark.parametrize("command", [["plan", "--frames", "5"], ["explain", "--sample", "3"]])
def test_the_other_commands(command, folder, monkeypatch):
    on_first_call(monkeypatch, dataset, "make_parts", lambda: append(folder / "m.csv"))
    assert_refused(folder, "m.csv", *command, "m.csv")


def test_in_python(folder, monkeypatch):
    on_first_call(monkeypatch, FitCheck, "block", lambda: empty(folder / "m.csv"))
    with pytest.raises(ctcaudit.InputError, match="changed while"):
        ctcaudit.check("m.csv")


@pytest.mark.parametrize("checksum_bytes", [1 << 20, 0])
def test_a_rewrite_that_keeps_the_size_and_the_time(checksum_bytes, folder, monkeypatch):
    if not checksum_bytes and os.name == "nt":
        pytest.skip("Python gives no change time on Windows")

    def rewrite(path=folder / "m.csv"):
        before = path.stat()
        while path.stat().st_mtime_ns == before.st_mtime_ns:
            path.write_bytes(path.read_bytes().replace(b"9", b"1"))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    monkeypatch.setattr("ctcaudit.util.changes.CHECKSUM_BYTES", checksum_bytes)
    on_first_call(monkeypatch, FitCheck, "block", rewrite)
    assert_refused(folder, "m.csv", "check", "m.csv", *OUTPUTS)


@pytest.mark.parametrize("checksum_bytes", [1 << 20, 0])
def test_reading_a_file_or_changing_its_mode_is_no_change(checksum_bytes, folder, monkeypatch):
    def busy():
        (folder / "copy.csv").write_bytes((folder / "m.csv").read_bytes())
        (folder / "m.csv").chmod(0o400)

    monkeypatch.setattr("ctcaudit.util.changes.CHECKSUM_BYTES", checksum_bytes)
    on_first_call(monkeypatch, FitCheck, "block", busy)
    assert run_cli("check", "m.csv", "--write-clean", "clean.csv").code == 1
    assert (folder / "clean.csv").read_text() == "text,frames\n" + "hello,9\n" * 200

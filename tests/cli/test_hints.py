"""A user who does what a hint says gets further."""

import ast
import re
import shlex
import sys

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from ctcaudit.cli.flags import flags_of
from ctcaudit.options.commands import COMMANDS
from tests.snapshots.inputs import write_inputs
from tests.support import ROOT, run_cli

ODD_NAME = "a b$(x)'"


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hints")
    write_inputs(folder)
    (folder / f"{ODD_NAME}.csv").write_text("text,frames\nhi,9\n")
    (folder / f"{ODD_NAME}.json").write_text((folder / "letters.json").read_text())
    scores = np.load(folder / "scores.npy")
    np.savez(folder / f"{ODD_NAME}.npz", first=scores, second=scores)
    np.save(folder / "square.npy", scores[:3])
    np.save(folder / "padded.npy", np.array([[1, 2, 3], [2, 0, 0], [4, 1, 0]]))
    (folder / "upper.csv").write_text("text,frames\nABE,9\nabe,9\nabe,9\n")
    (folder / "not-a-baseline.json").write_text("{}")
    return folder


@pytest.fixture(autouse=True)
def inside(inputs, monkeypatch):
    monkeypatch.chdir(inputs)


def hints(*args):
    document = run_cli(*args, "--json").json
    found = [document["error"]] if "error" in document else document["findings"]
    return {each.get("code"): each["hint"] for each in found}


@pytest.mark.parametrize(
    ("command", "code", "flag"),
    [
        ("loss square.npy good.txt", None, "--layout"),
        ("loss scores.npy good.txt --layout NTV", "length-mismatch", "--layout"),
        ("loss flat.npy good.txt", "length-mismatch", "--layout"),
        ("loss scores.npy padded.npy", "blank-in-label", "--pad"),
        ("loss probs.npy good.txt", "looks-like-probs", "--input"),
        ("loss probs.npy good.txt --input log-probs", "unnormalized-scores", "--input"),
        ("loss scores.npy good.txt --input probs", "nan-scores", "--input"),
        ("loss blank_last.npy good.txt", "blank-suspect", "--blank"),
        ("loss scores.npy words.txt --vocab letters.json", "label-out-of-range", "--unknown"),
        ("check upper.csv --vocab letters.json", "label-out-of-range", "--unknown"),
        ("check upper.csv --vocab letters.json", "unknown-token", "--normalize"),
        ("check rows.csv", "mixed-unicode", "--normalize"),
        ("check ids.csv", "blank-suspect", "--blank"),
    ],
)
def test_the_flag_in_a_hint_ends_that_fault(command, code, flag):
    words = command.split()
    value = re.search(rf"{flag} ([\w-]+)", hints(*words)[code])[1]
    after = hints(*words, flag, value)
    assert code not in after
    assert None not in after


def test_a_suggested_command_runs_as_it_is_printed():
    command = hints(f"{ODD_NAME}.csv")[None].partition(": ")[2]
    assert run_cli(*shlex.split(command)[1:]).code == 0
    command = hints("scores.npy")[None].partition(": ")[2].replace("LABELS", "good.txt")
    assert run_cli(*shlex.split(command)[1:]).code == 0


def test_a_suggested_name_is_quoted():
    name = shlex.split(hints("loss", f"{ODD_NAME}.npz", "good.txt")[None].partition("as in ")[2])
    assert run_cli("loss", *name, "good.txt").code == 0


def test_a_file_that_is_no_baseline_can_be_started_afresh(inputs):
    hint = hints("check", "rows.csv", "--baseline", "not-a-baseline.json")[None]
    assert "delete the file and give --write-baseline" in hint
    (inputs / "not-a-baseline.json").unlink()
    assert run_cli("check", "rows.csv", "--write-baseline", "not-a-baseline.json").code == 0


def test_a_full_temporary_folder_is_not_blamed_on_the_input(inputs, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(inputs / "gone"))
    assert "TMPDIR" in hints("loss", f"{ODD_NAME}.npz:first", "good.txt")[None]


def test_explain_refuses_a_huge_label(inputs):
    (inputs / "huge.csv").write_text(f"text,frames\n{'ab' * 50_001},9\n")
    assert "explain takes 100,000" in run_cli("explain", "huge.csv", "--sample", "0").stderr
    assert run_cli("check", "huge.csv").code == 1


def test_every_flag_that_a_message_names_exists():
    flags = {f"--{each.key}" for command in COMMANDS for each in flags_of(command)}
    flags |= {"--config", "--debug", "--help", "--version"}
    flags |= {"--upgrade", "--gpus", "--epochs", "--nproc-per-node"}  # of other programs
    unknown = {
        (path.name, flag)
        for path in (ROOT / "ctcaudit").rglob("*.py")
        if "toolkits" not in path.parts  # those also name the toolkits' own flags
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
        for flag in re.findall(r"(?<= )--[a-z]+(?:-[a-z]+)*(?=[ .,:;]|$)", node.value)
        if flag not in flags
    }
    assert not unknown


def test_the_encoding_of_a_parquet_column_can_be_named(inputs):
    table = pa.table({"id": ["é"], "text": ["谢谢你".encode("gbk")], "frames": [4]})
    parquet.write_table(table, inputs / "gbk.parquet")
    assert "--encoding" in run_cli("check", "gbk.parquet").stdout
    [sample] = run_cli("check", "gbk.parquet", "--encoding=gbk", "--all", "--json").json["samples"]
    assert (sample["id"], sample["min_frames"]) == ("é", 4)


def test_score_names_the_extra_that_is_enough_for_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    (tmp_path / "m.csv").write_text("audio,text\na.wav,hello\n")
    assert '".[score]"' in run_cli("score", tmp_path / "m.csv", "--model", "some/model").stderr

"""What a config that was found, and not named with --config, may do."""

import shlex
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from pydantic import TypeAdapter

from ctcaudit.cli.flags import flags_of
from ctcaudit.options.commands import COMMANDS
from ctcaudit.options.declaring import Option
from tests.support import run_cli


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    data = tmp_path / "data"
    data.mkdir()
    (data / "m.csv").write_text("text,duration,frames\nhello,1.5,9\nmoon,0.01,1\n")
    monkeypatch.chdir(data)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return data


def run(config, command):
    Path("ctcaudit.toml").write_text(config)
    return run_cli(*command.split())


def test_every_option_declares_its_path_and_effect_with_known_values():
    """No type checker looks inside an `Annotated`."""
    for command in COMMANDS:
        for each in flags_of(command):
            TypeAdapter(Option).validate_python(asdict(each.option))


@pytest.mark.parametrize(
    ("config", "flags"),
    [
        ('model = "wav2vec2"\noutput = "inside.json"\ncache = "kept"', ""),
        ('output = "../new.json"', "--config ctcaudit.toml"),
        ('output = "../new.json"', "-o ../typed.json"),
        ('model = "absent:frames"', "--frames 9"),
        ('[loss]\ngrad = "../g.npy"', ""),
    ],
)
def test_settings_that_are_harmless_named_or_unused_are_allowed(config, flags):
    assert run(config, f"check m.csv {flags}").stderr == ""


@pytest.mark.parametrize(
    ("config", "command", "action"),
    [
        ('model = "helper:f"', "check m.csv", "import and run helper:f"),
        ('normalize = ["lower", "helper:f"]', "check m.csv", "import and run"),
        ('tokenizer = ["chars", "helper:f"]', "plan m.csv", "import and run helper:f"),
        ('scheduler = "not a scheduler"', "check m.csv", "connect to"),
        ('output = ["a.json", "../new.json"]', "check m.csv", "outside its folder"),
        ('cache = "../kept"', "check m.csv", "outside its folder"),
        ('dump-dir = "../dumps"', "run absent.py", "outside its folder"),
        ('write-clean = "clean.csv"', "check m.csv", "write clean.csv"),
        ('grad = "g.npy"', "loss x.npy y.txt", "write g.npy"),
        ('[align]\noutput = "m.jsonl"', "align x.npy y.txt", "write m.jsonl"),
    ],
)
def test_unsafe_settings_are_refused_before_any_work(config, command, action, data):
    (data / "helper.py").write_text("open('ran', 'w')")
    result = run(config, command)
    assert (result.code, action in result.stderr) == (2, True)
    written = {path.name for path in data.parent.rglob("*")}
    assert written == {"data", "m.csv", "helper.py", "ctcaudit.toml"}


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege")
def test_a_link_does_not_lead_out_of_the_folder(data):
    (data / "link.json").symlink_to(data.parent / "new.json")
    assert "outside its folder" in run('output = "link.json"', "check m.csv").stderr


def test_the_hinted_flag_allows_the_setting(data):
    hint = run('write-clean = "clean.csv"', "check m.csv").stderr.partition("give ")[2]
    assert run_cli("check", "m.csv", *shlex.split(hint.partition(". ")[0])).code == 1
    assert (data / "clean.csv").exists()


def test_a_picture_replaces_only_an_earlier_picture(data):
    np.save("x.npy", np.zeros((5, 3), np.float32))
    (data / "y.txt").write_text("1 2\n")
    (data / "photo.png").write_text("mine")
    for name, code in ("l.png", 0), ("l.png", 0), ("photo.png", 2):
        assert run(f'[explain]\noutput = "{name}"', "explain x.npy y.txt --sample 0").code == code
    assert (data / "photo.png").read_text() == "mine"

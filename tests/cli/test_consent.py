"""What a config that was found, and not named, may do."""

import io
import shlex
import sys
from dataclasses import asdict

import numpy as np
import pytest
from pydantic import TypeAdapter

from ctcaudit.cli import streams
from ctcaudit.cli.flags import group_by_code
from ctcaudit.options.commands import COMMANDS
from ctcaudit.options.declaring import Option
from ctcaudit.report.writers import formats
from tests.support import run_cli

MANIFEST = "text,duration,frames\nhello,1.5,9\nmoon,0.01,1\n"


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    data = tmp_path / "data"
    data.mkdir()
    (data / "m.csv").write_text(MANIFEST)
    monkeypatch.chdir(data)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    return data


def check(config, *flags):
    with open("ctcaudit.toml", "w") as file:
        file.write(config)
    return run_cli("check", "m.csv", *flags)


def on_a_terminal(monkeypatch, typed):
    monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
    monkeypatch.setattr(streams, "is_terminal", lambda stream: stream is not sys.stdout)


def test_a_script_goes_on_and_is_told(data):
    (data / "told_helper.py").write_text("def frames(n): return n // 320\ndef clean(t): return t")
    config = 'model = "told_helper:frames"\nnormalize = ["lower", "told_helper:clean"]\n'
    result = check(config + 'output = "../new.json"\ncache = "../kept"')
    assert result.code == 1
    assert (data.parent / "new.json").exists()
    for effect in "run told_helper:frames", "run told_helper:clean", "write ../new.json", "../kept":
        assert effect in result.stderr


def test_a_folder_for_dumps_is_announced_too(data):
    (data / "ctcaudit.toml").write_text('dump-dir = "../dumps"')
    assert "write ../dumps" in run_cli("run", "absent.py").stderr


def test_every_option_says_what_it_does_in_words_that_consent_knows():
    """No type checker looks inside an `Annotated`."""
    for command in COMMANDS:
        for each in group_by_code(command):
            TypeAdapter(Option).validate_python(asdict(each.option))


@pytest.mark.parametrize(
    ("config", "flags"),
    [
        ('model = "wav2vec2"\noutput = "inside.json"', []),
        ('output = "../new.json"', ["--config", "ctcaudit.toml"]),
        ('output = "../new.json"', ["-o", "../typed.json"]),
        ('model = "absent:frames"', ["--frames", "9"]),
        ('[loss]\ngrad = "../g.npy"', []),
    ],
)
def test_nothing_is_said_of_what_is_harmless_named_or_unused(config, flags):
    assert check(config, *flags).stderr == ""


@pytest.mark.parametrize(
    ("config", "effect"),
    [
        ('model = "absent:frames"', "import and run absent:frames"),
        ('tokenizer = "absent:split"', "import and run absent:split"),
        ('scheduler = "tcp://127.0.0.1:1"', "connect to tcp://127.0.0.1:1"),
        ('model = "owner/model"', "download owner/model"),
    ],
)
def test_a_terminal_is_asked_first(config, effect, monkeypatch):
    on_a_terminal(monkeypatch, "\n")
    result = check(config)
    assert result.code == 2
    assert result.stderr.index(effect) < result.stderr.index("[y/N]")
    assert "ctcaudit.toml was not allowed" in result.stderr


def test_the_answer_is_kept_for_that_content(monkeypatch):
    on_a_terminal(monkeypatch, "y\nn\n")
    allowed, refused = 'output = "../a.json"', 'output = "../b.json"'
    results = [check(config) for config in (allowed, allowed, refused, refused, allowed)]
    assert ["[y/N]" in each.stderr for each in results] == [True, False, True, False, False]
    assert [each.code for each in results] == [1, 1, 2, 2, 1]
    assert all("outside its folder" in each.stderr for each in results)
    assert check(refused, "--config", "ctcaudit.toml").code == 1


@pytest.mark.parametrize(
    ("config", "name", "content"),
    [
        ('output = "../notes.txt"', "notes.txt", "mine\n"),
        ('output = "../package.json"', "package.json", '{"name": "ctcaudit"}'),
        ('output = "../.profile"\nformat = "text"', ".profile", ""),
        ('output = "../dev.csv"', "dev.csv", MANIFEST),
        ('output = "link.txt"', "notes.txt", "mine\n"),
        ('write-clean = "../costs.csv"', "costs.csv", "item,cost\nrent,9\n"),
        ('write-rejected = "../notes.txt"', "notes.txt", "mine\n"),
        ('write-clean = "../a.csv"\ncolumns = "text,duration,frames"', "a.csv", "x,y,z\n"),
    ],
)
def test_other_files_outside_its_folder_are_spared(config, name, content, data):
    (data.parent / name).write_text(content)
    (data / "link.txt").symlink_to(data.parent / "notes.txt")
    result = check(config)
    assert (result.code, (data.parent / name).read_text()) == (2, content)
    hinted = shlex.split(result.stderr.rpartition("give ")[2])
    assert check(config, *hinted).code == 1
    assert (data.parent / name).read_text() != content


@pytest.mark.parametrize("name", formats.Format.__args__)
def test_our_own_outputs_are_replaced(name):
    config = f'format = "{name}"\noutput = "../report"\nwrite-clean = "../clean.csv"'
    assert [check(config).code for _ in range(2)] == [1, 1]


def test_a_manifest_without_a_header_is_cleaned_again(data):
    (data / "m.csv").write_text("moon,1\nhello,9\n")
    config = 'columns = "text,frames"\nwrite-clean = "../a.csv"\nwrite-rejected = "../b.csv"'
    assert [check(config).code for _ in range(2)] == [1, 1]


def test_gradients_and_pictures_replace_only_their_kind(data):
    np.save("x.npy", np.zeros((5, 3), np.float32))
    (data / "y.txt").write_text("1 2\n")
    (data.parent / "photo.png").write_text("mine")
    for command, key, ours in (
        (["loss"], "grad", "g.npy"),
        (["explain", "--sample=0"], "output", "l.png"),
    ):
        for name, code in (ours, 0), (ours, 0), ("photo.png", 2):
            (data / "ctcaudit.toml").write_text(f'[{command[0]}]\n{key} = "../{name}"')
            assert run_cli(*command, "x.npy", "y.txt").code == code
    assert (data.parent / "photo.png").read_text() == "mine"

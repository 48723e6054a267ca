import json
import os
import re

import pytest

from tests.support import ROOT, SAMPLE_DATA, run_cli


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "m.csv").write_text("id,text,frames\na,cat,3\nb,hello,5\n")
    monkeypatch.chdir(tmp_path / "data")
    return tmp_path


def check(*flags):
    return run_cli("check", "m.csv", *flags)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("ctcaudit.toml", b'tokenizer = "words"'),
        ("ctcaudit.toml", b'[check]\r\ntokenizer = "words"\r\n'),
        ("ctcaudit.toml", b'[tool.ctcaudit]\ntokenizer = "words"'),
        ("ctcaudit.toml", 'tokenizer = "words"'.encode("utf-8-sig")),
        ("ctcaudit.toml", 'tokenizer = "words"'.encode("utf-16")),
        ("pyproject.toml", b'[project]\nname = "x"\n[tool.ctcaudit]\ntokenizer = "words"'),
    ],
)
def test_the_file_is_found_upward_and_flags_win(name, content, project):
    (project / name).write_bytes(content)
    (project / "data" / "pyproject.toml").write_text("[not ours, and broken")
    result = check("--json")
    assert (result.code, result.json["settings"]["config"]) == (0, os.path.join("..", name))
    assert check("--tokenizer", "chars").code == 1
    assert check("--config", os.devnull).code == 1


def test_the_nearest_file_and_the_command_table_win(project):
    (project / "ctcaudit.toml").write_text("nonsense = 1")
    (project / "data" / "pyproject.toml").write_text("[tool.ctcaudit]\nnonsense = 1")
    (project / "data" / "ctcaudit.toml").write_text("max-errors = 0\n[check]\nmax-errors = 1")
    assert check().code == 0


def test_one_file_serves_all_commands(project):
    (project / "ctcaudit.toml").write_text('reduction = "sum"\nmargin = 2\nformat = "json"')
    assert "tight-fit" in check().json["summary"]["by_code"]
    loss = run_cli("loss", SAMPLE_DATA / "logits.npy", SAMPLE_DATA / "labels.txt")
    assert loss.json["summary"]["reduction"] == "sum"
    assert not run_cli("models").stdout.startswith("{")
    assert check("--no-such-flag").json["ok"] is False
    assert run_cli("check", "absent.csv").json["ok"] is False


def test_paths_are_relative_to_the_file(project):
    (project / "vocab.json").write_text(json.dumps({c: n for n, c in enumerate("_cathelo")}))
    settings = 'vocab = "vocab.json"\noutput = "r.json"\nbaseline = "known.json"\nblank = 0'
    (project / "other.toml").write_text(settings)
    assert check("--config", "../other.toml", "--write-baseline", "../known.json").code == 0
    assert check("--config", "../other.toml").code == 0
    assert json.loads((project / "r.json").read_text())["summary"]["suppressed"] == 1


def test_a_typed_format_never_changes_a_configured_file_or_the_reverse(project):
    (project / "ctcaudit.toml").write_text('output = "r.xml"')
    assert check("--json").json["ok"] is False
    assert (project / "r.xml").read_text().startswith("<?xml")
    (project / "ctcaudit.toml").write_text('format = "github"')
    assert check("-o", "r.xml").stdout.startswith("::notice")
    assert (project / "data" / "r.xml").read_text().startswith("<?xml")
    assert check("--json").json["ok"] is False


def test_a_typed_frame_rule_replaces_a_configured_one(project):
    (project / "ctcaudit.toml").write_text('model = "wav2vec2"')
    assert check("--frames", "6").code == 0


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('modle = "wav2vec2"', "Did you mean 'model'"),
        ('fail_on = "never"', "Did you mean 'fail-on'"),
        ("[chek]\nall = true", "Did you mean 'check'"),
        ('[loss]\nlayuot = "TNV"', "Did you mean 'layout'"),
        ('[check]\nlayout = "TNV"', "'layout' for check"),
        ("check = 1", "is a command"),
        ('write-baseline = "x"', "cannot be configured"),
        ('all = "yes"', "true or false"),
        ("tokenizer = true", "takes what --tokenizer takes"),
        ('fail-on = "sometimes"', "bad value for fail-on"),
        ("max-findings = -1", "bad value for max-findings"),
        ('baseline = ["a", "b"]', "one path"),
        ("model = wav2vec2", "line 1"),
    ],
)
def test_a_bad_setting_names_the_file_and_the_cause(content, cause, project):
    (project / "ctcaudit.toml").write_text(content)
    result = check()
    assert result.code == 2
    assert "ctcaudit.toml" in result.stderr
    assert cause in result.stderr
    assert run_cli("check", "--help").code == 0


def test_a_named_file_must_exist_and_hold_settings(project):
    (project / "pyproject.toml").write_text('[project]\nname = "x"')
    assert "absent.toml" in check("--config", "absent.toml").stderr
    assert "no [tool.ctcaudit]" in check("--config", "../pyproject.toml").stderr


def test_the_example_in_the_docs_works(project):
    example = re.search(
        r"```toml\n(.*?)```", (ROOT / "docs/reference/configuration.md").read_text(), re.S
    )
    (project / "ctcaudit.toml").write_text(example[1])
    # 0.13 s gives six frames, but only five when played 10% faster.
    (project / "data" / "m.csv").write_text("sentence,words,duration\nhello,x,0.13\n,x,1\n")
    assert check().code == 1
    summary = json.loads((project / "ctcaudit.json").read_text())["summary"]
    assert (summary["by_code"], summary["suppressed"]) == ({"too-few-frames": 1}, 1)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a = " + "[" * 5000 + "]" * 5000, "not valid TOML"),
        ("a = " + "{b = " * 5000 + "1" + "}" * 5000, "not valid TOML"),
        ("#" * 2**20 + "\n", "larger than 1 MiB"),
    ],
    ids=["lists", "tables", "size"],
)
def test_a_config_past_a_limit_is_refused(content, cause, project):
    (project / "ctcaudit.toml").write_text(content)
    result = check()
    assert (result.code, cause in result.stderr) == (2, True)

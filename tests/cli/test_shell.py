"""Exit codes, errors and outputs: what every command gets from the shell."""

import json
import re
import subprocess
import sys

import pytest

import ctcaudit
from ctcaudit.cli.config import Configuration
from ctcaudit.cli.flags import flags_of
from ctcaudit.cli.main import main
from ctcaudit.cli.parsing import parse
from ctcaudit.options.commands import COMMANDS
from ctcaudit.report.writers import formats
from ctcaudit.util.version import __version__
from tests.report.builders import HOSTILE
from tests.support import parse_report, run_cli

MANIFEST = "id,text,frames\na,cat,3\nb,hello,5\nc,,4\nd,ok,9\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    (tmp_path / "m.csv").write_text(MANIFEST)
    return tmp_path


def test_version_and_help():
    assert run_cli("--version").stdout == f"ctcaudit {__version__}\n"
    overview = run_cli("--help")
    assert overview.code == 0
    assert all(f"\n  {name} " in overview.stdout for name in COMMANDS)
    assert (run_cli().code, run_cli().stderr) == (2, overview.stdout.replace("\r\n", "\n"))
    assert run_cli("check", "--help").stdout == run_cli("check", "-h").stdout


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help_with_examples(name):
    result = run_cli(name, "--help")
    lines = result.stdout.splitlines()
    assert result.code == 0
    examples = COMMANDS[name].__doc__.partition("Examples:")[2].strip().splitlines()
    assert examples and {line.strip() for line in examples} <= set(map(str.strip, lines))
    assert not re.search(r"<(bool|str|list|path)", result.stdout)
    assert all(f"--{f.key}" in result.stdout for f in flags_of(name) if not f.option.positional)


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from ctcaudit.cli.main import COMMANDS, main\n"
        "heavy = {'numba', 'cupy', 'torch', 'pandas', 'pyarrow'}\n"
        "for name in COMMANDS: main([name, '--help'])\n"
        "sys.exit(' '.join(heavy & set(sys.modules)) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["chekc", "m.csv"], "Did you mean 'check'"),
        (["m.csv"], "ctcaudit check m.csv"),
        (["check", "m.csv", "--config", "absent.toml"], "cannot read the configuration"),
        (["check"], "Missing argument"),
        (["check", "m.csv", "--fail-onn", "never"], "--fail-on"),
        (["check", "m.csv", "--fail-on", "all"], "'never'"),
        (["check", "m.csv", "--max-findings", "-1"], "--max-findings"),
        (["check", "absent.csv"], "absent.csv"),
        (["check", "m.csv", "--ignore", "empty-lable"], "Did you mean 'empty-label'"),
        (["check", "m.csv", "--select", "bad-row", "--ignore", "bad-row"], "no code"),
        (["check", "m.csv", "--select", ""], "no code"),
        (["check", "m.csv", "--max-errors", "0.5"], "0.5%"),
        (["check", "m.csv", "--max-errors", "101%"], "--max-errors"),
        (["check", "m.csv", "--baseline", "absent.json"], "--write-baseline"),
        (["check", "m.csv", "--write-baseline", "m.csv"], "is an input"),
        (["check", "m.csv", "-o", "a.json", "-o", "./m.csv"], "is an input"),
        (["check", "m.csv", "-o", "a.json", "-o", "report"], "which format"),
    ],
)
def test_a_run_that_cannot_start_gives_one_message_and_one_document(args, cause, folder):
    plain = run_cli(*args)
    assert (plain.code, plain.stdout, plain.stderr.count("error:")) == (2, "", 1)
    assert cause in plain.stderr
    for flags in (["--json"], ["--format", "json"], ["--format=json"]):
        result = run_cli(*args, *flags)
        assert (result.code, result.json["ok"]) == (2, False)
        assert cause in "{message} {hint}".format(**result.json["error"])
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"m.csv": MANIFEST}


def test_a_crash_is_exit_2_and_debug_shows_where(monkeypatch, capsys):
    monkeypatch.setattr("ctcaudit.report.tally.Tally.report", lambda *_, **__: 1 / 0)
    assert main(["check", "m.csv", "--json"]) == 2
    stdout, stderr = capsys.readouterr()
    assert "ZeroDivisionError" in parse_report(stdout)["error"]["message"]
    assert "Traceback" not in stderr
    assert main(["check", "m.csv", "--debug"]) == 2
    assert "Traceback" in capsys.readouterr().err


def test_an_error_message_cannot_command_the_terminal():
    stderr = run_cli("check", "a\x1b[2J\n::error::x.csv").stderr
    assert "\x1b" not in stderr
    assert not any(line.lstrip().startswith("::") for line in stderr.splitlines())


def test_hostile_rows_stay_text_from_the_manifest_to_every_report(folder):
    rows = [json.dumps({"id": text, "text": text, "frames": 1}) for text in HOSTILE]
    (folder / "m.jsonl").write_text("\n".join(rows))
    names = [f"r.{ending}" for ending in ("txt", "json", "jsonl", "csv", "sarif", "xml", "html")]
    flags = ["--all", "--max-findings=0", "--format=github", *(f"-o{name}" for name in names)]
    annotations = run_cli("check", "m.jsonl", *flags).stdout
    assert annotations.count("\n") == 1 + 10 + 8  # the summary, ten errors, the warnings
    for name in names:
        lines = (folder / name).read_bytes().decode().split("\n")
        assert all(line.isprintable() and not line.lstrip().startswith("::") for line in lines)
    assert [
        each["id"] for each in parse_report((folder / "r.json").read_text())["samples"]
    ] == HOSTILE


def test_one_run_writes_every_format(folder):
    openings = {
        "r.txt": b"ctcaudit check",
        "r.JSON": b'{\n  "schema_version"',
        "r.sarif": b'{\n  "$schema"',
        "r.sarif.json": b'{\n  "$schema"',
        "r.xml": b"<?xml",
        "r.html": b"<!doctype html>",
        "r.jsonl": b'{"id": "a"',
        "r.csv": b'"id","index"',
        "r.parquet": b"PAR1",
    }
    result = run_cli("check", "m.csv", *(f"--output={name}" for name in openings))
    assert result.code == 1
    for name, opening in openings.items():
        assert (folder / name).read_bytes().startswith(opening), name
    assert (folder / "r.txt").read_text() == result.stdout
    assert parse_report((folder / "r.JSON").read_text()) == run_cli("check", "m.csv", "--json").json


def test_format_names_an_only_output_and_otherwise_stdout(folder):
    result = run_cli("check", "m.csv", "--json", "-o", "r.out")
    assert result.stdout.startswith("ctcaudit check")
    assert parse_report((folder / "r.out").read_text())["ok"] is False
    assert run_cli("check", "m.csv", "--json", "-o", "a.xml", "-o", "b.txt").json["ok"] is False
    assert run_cli("check", "m.csv", "--json", "--format", "csv").code == 2


def test_all_lists_samples_where_the_report_goes(folder):
    assert "\n       3  d " in run_cli("check", "m.csv", "--all").stdout
    assert " d " not in run_cli("check", "m.csv", "--all", "-o", "r.json").stdout
    assert len(parse_report((folder / "r.json").read_text())["samples"]) == 4


def test_each_format_has_its_own_cap(folder):
    (folder / "m.csv").write_text("text,frames\n" + "hello,5\n" * 1200)
    assert run_cli("check", "m.csv", "-o", "r.json").stdout.count("error[") == 10
    assert json.loads((folder / "r.json").read_text())["summary"]["omitted"] == 200
    assert run_cli("check", "m.csv", "--max-findings", "0").stdout.count("error[") == 1200
    assert len(run_cli("check", "m.csv", "--json", "--max-findings", "3").json["findings"]) == 3


def test_github_adds_to_the_job_summary(folder, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(folder / "summary.md"))
    (folder / "summary.md").write_text("earlier\n")
    run_cli("check", "m.csv")
    assert "\n::error file=m.csv,line=3," in run_cli("check", "m.csv", "--format", "github").stdout
    summary = (folder / "summary.md").read_text()
    assert summary.startswith("earlier\n")
    assert summary.count("| m.csv:3 | too-few-frames | b needs 6 frames") == 1


@pytest.mark.parametrize(
    ("flags", "code", "ok", "suppressed"),
    [
        ("", 1, False, None),
        ("--fail-on never", 0, False, None),
        ("--max-errors 0", 1, False, None),
        ("--max-errors 1", 0, False, None),
        ("--max-errors 25%", 0, False, None),
        ("--max-errors 24.9%", 1, False, None),
        ("--max-errors 1 --fail-on warning", 1, False, None),
        ("--ignore too-few-frames", 0, True, 1),
        ("--ignore too-few-frames --fail-on warning", 1, True, 1),
        ("--ignore too-few-frames,empty-label --fail-on warning", 0, True, 2),
        ("--ignore too-few-frames --ignore empty-label", 0, True, 2),
        ("--select empty-label", 0, True, 1),
        ("--select too-few-frames", 1, False, 1),
    ],
)
def test_gates(flags, code, ok, suppressed):
    result = run_cli("check", "m.csv", "--json", *flags.split())
    summary = result.json["summary"]
    assert (result.code, result.json["ok"], summary.get("suppressed")) == (code, ok, suppressed)
    assert (summary["infeasible"], result.json["passed"]) == (1, code == 0)


def test_max_errors_does_not_excuse_a_batch_that_was_never_judged(folder):
    import numpy as np

    np.save("x.npy", np.zeros((5, 2, 3), np.float32))
    (folder / "y.txt").write_text("1\n2\n")
    result = run_cli("loss", "x.npy", "y.txt", "--lengths", "5,5,5", "--max-errors", "9")
    assert result.code == 1
    assert "does not cover" in result.stdout


@pytest.mark.parametrize("header", ["id,text,frames", "speaker,text,frames"])
def test_a_baseline_survives_moved_rows_and_catches_new_faults(header, folder):
    def check(*rows):
        (folder / "m.csv").write_text("\n".join([header, *rows]) + "\n")
        result = run_cli("check", "m.csv", "--json", "--baseline", "known.json")
        findings = result.json["findings"]
        return result.code, [each["line"] for each in findings if each["severity"] == "error"]

    (folder / "m.csv").write_text(f"{header}\na,cat,3\nb,hello,5\nc,too,3\n")
    assert run_cli("check", "m.csv", "--write-baseline", "known.json").code == 0
    assert check("new,fine,9", "c,too,3", "a,cat,3", "b,hello,5") == (0, [])
    assert check("e,see,3", "c,too,3", "b,hello,5") == (1, [2])
    assert check("b,hello,5", "c,too,3", "b,hello,5") == (1, [4])
    assert check("b,hello there,5") == (1, [2])
    renew = ["--baseline", "known.json", "--write-baseline", "known.json"]
    assert run_cli("check", "m.csv", *renew).code == 0
    assert check("b,hello there,5") == (0, [])
    assert run_cli("check", "m.csv", "--baseline", "known.json", "-o", "known.json").code == 2


def test_a_baseline_never_replaces_another_kind_of_file(folder):
    (folder / "dev.csv").write_text(MANIFEST)
    assert "not a baseline" in run_cli("check", "--write-baseline", "m.csv", "dev.csv").stderr
    assert (folder / "m.csv").read_text() == MANIFEST


def test_the_command_and_python_both_list_every_finding(tmp_path):
    manifest = tmp_path / "m.csv"
    manifest.write_text("id,text,frames\n" + "".join(f"u{n % 20},aa,{n % 3}\n" for n in range(30)))
    report = ctcaudit.check(manifest, max_findings=0)
    assert isinstance(report.findings, list) and len(report.findings) == 40
    document = run_cli("check", manifest, "--max-findings", 0, "--json").json
    assert (document["findings"], document["summary"]) == (
        report.to_dict()["findings"],
        report.summary,
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [("notes.txt", "mine\n"), ("package.json", '{"name": "ctcaudit"}'), ("dev.csv", MANIFEST)],
)
def test_a_report_never_replaces_another_kind_of_file(name, content, folder):
    (folder / name).write_text(content)
    result = run_cli("check", "m.csv", "-o", name)
    assert (result.code, (folder / name).read_text()) == (2, content)
    assert "not a report" in result.stderr


@pytest.mark.parametrize("name", formats.Format.__args__)
def test_a_report_replaces_an_empty_file_and_an_earlier_report(name, folder):
    (folder / "report").touch()
    codes = [run_cli("check", "m.csv", "--format", name, "-o", "report").code for _ in range(2)]
    assert codes == [1, 1]


def test_flags_after_the_program_of_run_are_the_programs_own():
    parsed = parse(["run", "-o", "r.json", "train.py", "-o", "x", "--help"], Configuration())
    assert list(parsed.options.program) == ["train.py", "-o", "x", "--help"]
    assert list(map(str, parsed.output_options.output)) == ["r.json"]


def test_what_a_users_function_prints_stays_out_of_the_report(folder, monkeypatch):
    (folder / "talkative.py").write_text("print('loading')\ndef same(text): return text")
    monkeypatch.syspath_prepend(folder)
    result = run_cli("check", "m.csv", "--normalize", "talkative:same", "--json")
    assert (result.json["ok"], result.stderr) == (False, "loading\n")

"""A pass needs evidence, and a report leaks nothing."""

import html
import json
import re

import pytest

from ctcaudit.options.groups import GateOptions
from ctcaudit.report.findings import Finding, LeftOut
from ctcaudit.report.gates import Gates
from ctcaudit.report.tally import Tally
from ctcaudit.report.writers import formats
from tests.report.builders import add_rows, written
from tests.support import run_cli


def judged(notes=(), findings=(), **options):
    gates = Gates(GateOptions(**options))
    tally = Tally(gates.selection)
    add_rows(tally, [("a", "cat", 9)])
    for finding in findings:
        tally.add_finding(finding)
    return gates.judge(tally.report("check", {}, list(notes)))


def last_line(report):
    return written("text", report, exit_reason=report.exit_reason).decode().splitlines()[-1]


def test_only_ignore_accepts_not_checked(tmp_path):
    gap, known = [Finding("not-checked", "no loss was seen")], tmp_path / "known.json"
    for options in (
        {"select": ["empty-label"]},
        {"max_errors": "100%"},
        {"write_baseline": known},
        {"baseline": known},
    ):
        report = judged(findings=gap, **options)
        assert (report.passed, report.summary["by_code"]) == (False, {"not-checked": 1}), options
    report = judged(findings=gap, ignore=["not-checked"])
    assert report.passed and "--ignore not-checked" in last_line(report)


def test_the_last_line_says_what_was_left_out():
    report = judged(["a remark", LeftOut("the audio was not read")])
    assert last_line(report) == "No errors in 1 sample, feasible; the audio was not read."
    assert report.notes == ["a remark"]
    for name in "json", "sarif", "github", "html":
        assert b"the audio was not read" in written(name, report)
    failing = judged([LeftOut("x was not read")], [Finding("bad-row", "")], fail_on="never")
    assert "x was not read. Exit 0" in last_line(failing)


@pytest.mark.parametrize("id_column", ["id", "speaker"])
def test_no_report_has_the_secrets_of_a_url(id_column, tmp_path):
    url = f"https://me:{'hunter2' * 50}@example.invalid/a.wav?key=hunter2&x=1"
    (tmp_path / "m.csv").write_text(f"{id_column},audio,text\nu,{url},hello\n")
    common = "m.csv", "--model", "wav2vec2"
    runs = [("check", "--all", "--format", name) for name in formats.Format.__args__]
    runs += [("explain", "--sample", "0", "--format", name) for name in ("text", "json")]
    for command, *flags in runs:
        result = run_cli(command, *common, *flags, cwd=tmp_path)
        assert result.code == 1
        assert b"hunter2" not in result.stdout_bytes, flags
    assert "hunter2" not in run_cli("check", url).stderr


def test_the_text_report_shows_each_cause_once():
    missing = [
        Finding("missing-media", f"'{page}' does not exist", details={"path": page})
        for page in ["a.png"] * 30 + ["b.png"]
    ]
    dropped = [
        Finding("unknown-token", "", details={"token": t, "count": n, "dropped": True}, rank=n)
        for n, t in enumerate("!?,", 1)
    ]
    odd = [
        Finding("odd-character", f"{t} is odd", details={"token": t, "count": 1, "reason": reason})
        for t, reason in [
            ("1", "digits are rare"),
            ("я", "it is Cyrillic"),
            ("2", "digits are rare"),
        ]
    ]
    report = judged(findings=[*missing, *dropped, *odd])
    lines = written("text", report, text_limit=10).decode().splitlines()
    assert [line.partition("] ")[2] for line in lines if "] " in line] == [
        "'a.png' does not exist (also for 29 more samples)",
        "'b.png' does not exist",
        "3 tokens are not in the vocabulary, so they are dropped: ',' (3), '?' (2), '!' (1)",
        "2 characters are odd, as digits are rare: '1' (1), '2' (1)",
        "я is odd",
    ]
    assert len(json.loads(written("json", report))["findings"]) == 37


@pytest.mark.parametrize("flag", ["--vocab", "--config"])
def test_a_url_in_place_of_a_path_keeps_its_secrets(flag, tmp_path):
    (tmp_path / "m.csv").write_text("text,frames\nhello,9\n")
    result = run_cli("check", "m.csv", flag, "https://me:secret@host/a?key=secret", cwd=tmp_path)
    assert result.code == 2
    assert "https://host" in result.stderr
    assert "secret" not in result.stderr


@pytest.mark.parametrize(("column", "copies"), [("id", "2211"), ("speaker", "3331")])
def test_the_page_counts_the_rows_that_a_decision_could_be_confused_with(column, copies, tmp_path):
    rows = "a,hello,1\na,hello,1\nb,hello,1\nc,other,1\nd,fine,9\n"
    (tmp_path / "m.csv").write_text(f"{column},text,frames\n{rows}")
    page = run_cli("check", "m.csv", "--format", "html", cwd=tmp_path).stdout
    found = re.findall(r'"copies": "(\d*)"', html.unescape(page))
    assert sorted(found, reverse=True) == list(copies)

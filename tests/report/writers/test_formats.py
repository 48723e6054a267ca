"""Each format is read back by a library that did not write it."""

import csv
import io
import json
import random
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from junitparser import JUnitXml
from sarif.loader import load_sarif_file
from sarif_pydantic import Sarif

from ctcaudit.report.findings import Finding
from ctcaudit.report.tally import Selection, Tally
from ctcaudit.report.writers import github, sarif
from ctcaudit.report.writers.sample_rows import json_objects
from tests.report.builders import (
    HOSTILE,
    add_rows,
    hostile_report,
    loss_report,
    report_of,
    written,
)
from tests.support import parse_report

ROWS = [("a", "cat", 3), ("b", "hello", 5), ("c", "", 4), ("d", "coffee", 4)]
MANY = [(f"u{n}", "x" * (n % 50 + 2), 1) for n in range(200)]


@pytest.fixture(autouse=True)
def outside_a_repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "make",
    [
        lambda: report_of(ROWS),
        lambda: report_of(ROWS, block_rows=3, list_samples=True),
        lambda: report_of([], list_samples=True),
        lambda: loss_report([1.0, None, 1e-20] * 5, loss=float("nan"), reduction="sum"),
        hostile_report,
    ],
)
def test_json_is_strict_and_equals_to_dict(make):
    report = make()
    assert parse_report(written("json", report).decode("ascii")) == report.to_dict()


def test_rows_as_json_equal_what_the_json_module_gives():
    rng = random.Random(0)
    alphabet = [*map(chr, range(130)), "é", "谢", "😀", "##["]
    records = [
        {
            "text": rng.choice([None, "plain", "".join(rng.choices(alphabet, k=rng.randrange(4)))]),
            "float": rng.choice([None, -3.0, rng.random() * 10.0 ** rng.randrange(-300, 300)]),
            "list": rng.choices(["a", '"'], k=rng.randrange(3)),
            "flag": rng.choice([None, True, False]),
        }
        for _ in range(500)
    ]
    lines = json_objects(pa.Table.from_pylist(records).slice(3), "\n").split(b"\n")
    assert [repr(json.loads(line)) for line in lines] == list(map(repr, records[3:]))
    assert json_objects(pa.table({"x": [float("inf")]}), "") == b'{"x": null}'


def test_the_three_row_formats_agree():
    report = report_of(ROWS, block_rows=3)
    expected = report.to_arrow().to_pylist()
    assert [row["codes"] for row in expected[:3]] == [[], ["too-few-frames"], ["empty-label"]]
    assert [json.loads(line) for line in written("jsonl", report).splitlines()] == expected
    assert pq.read_table(io.BytesIO(written("parquet", report))).to_pylist() == expected
    rows = list(csv.DictReader(io.StringIO(written("csv", report).decode())))
    assert [list(row) for row in rows] == [list(row) for row in expected]
    assert ",".join(rows[1].values()) == "b,1,train.csv,3,5,1,6,5,false,too-few-frames"


def test_sarif_is_read_by_other_libraries(tmp_path):
    data = written("sarif", report_of(ROWS, file="my data/tr#in.csv"))
    (tmp_path / "r.sarif").write_bytes(data)
    records = load_sarif_file(str(tmp_path / "r.sarif")).get_records()
    assert [(r["Code"], r["Severity"], r["Location"], r["Line"]) for r in records] == [
        ("too-few-frames", "error", "my%20data/tr%23in.csv", 5),
        ("too-few-frames", "error", "my%20data/tr%23in.csv", 3),
        ("empty-label", "warning", "my%20data/tr%23in.csv", 4),
    ]
    (run,) = Sarif.model_validate_json(data).runs
    for result in run.results:
        assert run.tool.driver.rules[result.rule_index].id == result.rule_id
    assert all(len(rule.full_description.text) <= 1000 for rule in run.tool.driver.rules)


def test_sarif_keeps_the_worst_and_counts_the_rest(monkeypatch):
    monkeypatch.setattr(sarif, "MOST_RESULTS", 4)
    (run,) = json.loads(written("sarif", report_of([*MANY, ROWS[2]], max_findings=100)))["runs"]
    assert [result["properties"]["label_length"] for result in run["results"]] == [51] * 4
    assert run["properties"]["summary"]["omitted"] == 197
    assert "197 more" in run["invocations"][0]["toolExecutionNotifications"][0]["message"]["text"]


def test_sarif_fingerprints_are_distinct_and_survive_moved_rows():
    def fingerprints(rows):
        (run,) = json.loads(written("sarif", report_of(rows)))["runs"]
        return {each["partialFingerprints"]["ctcaudit/v1"] for each in run["results"]}

    rows = [(None, "aa", 1), (None, "aa", 1), ("x", "bb", 1)]
    assert len(fingerprints(rows)) == 3
    assert fingerprints([ROWS[0], *rows[::-1]]) == fingerprints(rows)


def test_sarif_leaves_the_line_hash_to_the_upload_action_wherever_that_computes_it(
    tmp_path, monkeypatch
):
    (tmp_path / "repository" / ".git").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "repository")
    Path("kaldi").mkdir()
    for file in ("train.csv", "../outside.csv"):
        Path(file).touch()
    for file, given in {"train.csv": False, "../outside.csv": True, "kaldi": True}.items():
        (run,) = json.loads(written("sarif", report_of(ROWS[1:2], file=file)))["runs"]
        assert ("primaryLocationLineHash" in run["results"][0]["partialFingerprints"]) == given


def test_ci_paths_start_at_the_repository_root(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    (tmp_path / "data").mkdir()
    monkeypatch.chdir(tmp_path / "data")
    tally = Tally(Selection())
    tally.add_finding(Finding("blank-suspect", "has no file"))
    report = tally.report("check", {}, [])
    assert b"file=data/train.csv,line=1," in written("github", report)
    assert b'"uri": "data/train.csv"' in written("sarif", report)


def junit_cases(report, **view):
    suites = JUnitXml.fromstring(written("junit", report, **view))
    return suites, {(suite.name, case.name): case for suite in suites for case in suite}


def test_junit_has_a_suite_per_manifest_and_exact_counts():
    tally = Tally(Selection(max_findings=3))
    add_rows(tally, [*MANY, ROWS[2]], "train.csv")
    add_rows(tally, ROWS[:1], "dev.csv")
    report = tally.report("check", {}, [])
    suites, cases = junit_cases(report)
    assert [(suite.name, suite.failures) for suite in suites] == [("train.csv", 1), ("dev.csv", 0)]
    (failure,) = cases["train.csv", "too-few-frames"].result
    assert failure.message.startswith("200 errors")
    assert failure.text.endswith("... and 197 more")
    assert cases["dev.csv", "too-few-frames"].is_passed
    assert cases["train.csv", "empty-label"].is_passed
    assert not junit_cases(report, warnings_fail=True)[1]["train.csv", "empty-label"].is_passed


def test_junit_does_not_pass_a_code_that_was_ignored():
    report = report_of(ROWS, ignored=frozenset({"too-few-frames"}))
    report.settings["ignore"] = ["too-few-frames"]
    assert junit_cases(report)[1]["train.csv", "too-few-frames"].is_skipped


def test_github_annotates_the_worst_ten_after_the_totals():
    report = report_of([*MANY, ROWS[2]], file="a,b:c%.csv")
    totals, *errors, warning = written("github", report).decode().splitlines()
    assert totals.startswith("::notice title=ctcaudit check::Found 200 errors and 1 warning")
    assert "190 more" in totals
    assert len(errors) == 10
    assert errors[0].startswith("::error file=a%2Cb%3Ac%25.csv,line=51,title=too-few-frames::u49 ")
    assert warning.startswith("::warning ")
    assert "101 more are left out" in github.job_summary(report)


@pytest.mark.parametrize(
    "name", ["text", "json", "jsonl", "csv", "sarif", "junit", "github", "html"]
)
def test_no_format_lets_data_command_a_terminal_or_a_runner(name):
    output = written(name, hostile_report(), every_sample=True).decode()
    assert "forged" in output
    assert all(line.isprintable() for line in output.split("\n"))
    assert not re.search(r"##(vso)?\[", output)
    commands = [line for line in output.split("\n") if line.lstrip().startswith("::")]
    if name == "github":
        assert len(commands) == output.count("\n") == 21
        assert all(re.match(r"::(notice title|error file|warning file)=", c) for c in commands)
        assert "%0A|" not in output
    else:
        assert commands == []


def test_hostile_text_comes_back_exactly_from_json_and_parquet():
    report = hostile_report()
    assert [json.loads(line)["id"] for line in written("jsonl", report).splitlines()] == HOSTILE
    assert pq.read_table(io.BytesIO(written("parquet", report)))["id"].to_pylist() == HOSTILE


def test_hostile_text_stays_text_in_markup():
    report = hostile_report()
    body = junit_cases(report)[1][HOSTILE[7], "too-few-frames"].result[0].text
    assert all(text in body for text in (HOSTILE[1], HOSTILE[2], HOSTILE[3], "nul\\x00here"))
    summary = github.job_summary(report)
    assert not re.search(r"<script|<img|\[link\]|`|\x1b", summary)
    assert all(line.count("|") in (0, 3, 4, 5) for line in summary.splitlines())
    assert not re.search(r"<script|<img|\" onmouseover", report._repr_html_())
    messages = [
        r["message"]["text"] for r in json.loads(written("sarif", report))["runs"][0]["results"]
    ]
    assert not any("](" in message or "*{0}" in message for message in messages)


def test_csv_cells_are_never_formulas():
    ids = ["=1+1", "+cmd", "-cmd", " @SUM(1)", "\t=1", "-12", "a=b", 'say "hi", ok', "谢谢"]
    rows = csv.DictReader(
        io.StringIO(written("csv", report_of([(i, "a", 1) for i in ids])).decode())
    )
    expected = ["'=1+1", "'+cmd", "'-cmd", "' @SUM(1)", "\\t=1", *ids[5:]]
    assert [row["id"] for row in rows] == expected


@pytest.mark.parametrize("name", ["text", "json", "csv", "sarif", "junit", "github", "html"])
def test_a_file_name_that_is_not_utf8_is_spelt_out(name):
    file = b"caf\xe9.csv".decode(errors="surrogateescape")
    assert b"udce9.csv" in written(name, report_of(ROWS, file=file), source=file)


def test_the_notebook_view_is_short():
    view = report_of(MANY)._repr_html_()
    assert "Found 200 errors" in view
    assert view.count("<tr") == 10
    assert "190 more" in view

"""A report that streams its findings from a file equals one that holds them in memory."""

import json
import random

import pytest

import ctcaudit
from ctcaudit.report import tally
from ctcaudit.report.findings import Finding
from ctcaudit.report.tally import Selection, Tally
from ctcaudit.report.writers import sample_table
from tests.report.builders import add_rows, report_of, written
from tests.support import run_cli


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(tally, "_WORST_BESIDE_SPOOL", 4)
    monkeypatch.setattr(tally, "_SPOOLED_AT_ONCE", 3)


def random_report(seed, spool):
    rng = random.Random(seed)
    counting = Tally(Selection(max_findings=0, spool=spool))
    for block in range(4):
        rows = [(f"u{block}-{n}", "é" * rng.randrange(4), rng.randrange(-1, 4)) for n in range(12)]
        add_rows(counting, rows)
        for token in rng.sample("abcdef", 2):
            counting.add_finding(Finding("unknown-token", token, rank=rng.randrange(3)))
    return counting.report("check", {}, [])


@pytest.mark.parametrize("seed", range(5))
def test_streamed_reports_equal_those_from_memory(seed):
    streamed, held = random_report(seed, spool=True), random_report(seed, spool=False)
    assert len(streamed.findings) <= 12 < len(held.findings)
    assert json.loads(written("json", streamed)) == held.to_dict()
    assert written("text", streamed) == written("text", held)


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


def test_a_table_made_in_parts_is_aligned_as_a_whole(monkeypatch):
    rows = [(None, "a", 1)] * 9 + [("a late and long id 日本", "aa", 2), ("z", "a", 12345678)]
    whole = written("text", report_of(rows), every_sample=True)
    monkeypatch.setattr(sample_table, "_PAGE_ROWS", 2)
    assert written("text", report_of(rows, block_rows=3), every_sample=True) == whole
    assert (
        "       9  a late and long id 日本       2      3         2  too-few-frames\n"
        in whole.decode()
    )

import json
import random
from collections import Counter

import pytest

from ctcaudit.errors import InputError
from ctcaudit.report import baseline
from ctcaudit.report.findings import Finding
from ctcaudit.report.tally import Selection, Tally
from tests.report.builders import report_of
from tests.support import ROOT

STORED = ROOT / "tests/releases/0.1.0"


def baseline_of(rows, path):
    baseline.write(path, report_of(rows, record_baseline=True).baseline)
    return baseline.read(path)


@pytest.mark.parametrize("seed", range(10))
def test_new_findings_are_the_multiset_difference(seed, tmp_path):
    rng = random.Random(seed)
    pool = [(f"u{n}", text, 2) for n in range(4) for text in ("aa", "bb", "ab")]
    before, after = rng.choices(pool, k=25), rng.choices(pool, k=30)
    failing = [Counter(row[:2] for row in rows if row[1] != "ab") for rows in (before, after)]
    report = report_of(after, rng.choice([1, 4, 30]), baseline=baseline_of(before, tmp_path / "b"))
    assert Counter(after[each.index][:2] for each in report.findings) == failing[1] - failing[0]
    assert report.summary["suppressed"] == (failing[0] & failing[1]).total()
    gone = (failing[0] - failing[1]).total()
    assert [f"lists {gone} finding" in note for note in report.notes] == [True] * bool(gone)


def test_the_file_does_not_depend_on_row_order_and_holds_no_text(tmp_path):
    rows = [(f"u{n}", "secret  words", 2) for n in range(9)]
    baseline_of(rows, tmp_path / "a")
    baseline_of(rows[::-1], tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert json.loads((tmp_path / "a").read_text())["version"] == 2
    assert b"secret" not in (tmp_path / "a").read_bytes()


def test_version_1_files_keep_their_meaning(tmp_path):
    known = {"too-few-frames": ["f50fe26150be2ef6"]}  # printf 'u\nhello' | b2sum -l 64
    document = {"format": "ctcaudit-baseline", "version": 1, "findings": known}
    (tmp_path / "b").write_text(json.dumps(document))
    report = report_of([("u", "hello", 5)], baseline=baseline.read(tmp_path / "b"))
    assert report.ok
    assert report.to_arrow()["codes"].to_pylist() == [["too-few-frames"]]


def test_only_version_1_is_matched_by_the_keys_of_the_first_release(tmp_path):
    document = json.loads((STORED / "baselines/check-ids.json").read_text())
    for version, warnings in (1, 0), (2, 1):
        (tmp_path / "b").write_text(json.dumps(document | {"version": version}))
        tally = Tally(Selection(baseline=baseline.read(tmp_path / "b")))
        tally.add_finding(Finding("blank-suspect", "", subject="labels"))
        assert tally.report("check", {}, []).summary["warnings"] == warnings


def test_dataset_findings_stay_known_when_their_counts_change():
    def run(findings, **selection):
        tally = Tally(Selection(**selection))
        for finding in findings:
            tally.add_finding(finding)
        return tally.report("check", {}, [])

    def unknown(token, count):
        message = f"'{token}' occurs {count} times"
        return Finding("unknown-token", message, details={"token": token}, subject=token)

    first = [unknown("3", 2), Finding("blank-suspect", "1 label holds id 0")]
    later = [unknown("4", 2), unknown("3", 9), Finding("blank-suspect", "in other words")]
    report = run(later, baseline=baseline.Baseline(run(first, record_baseline=True).baseline))
    assert [each.details for each in report.findings] == [{"token": "4"}]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not a baseline"),
        (b"\xff\x00\x80", "not JSON text"),
        (b'{"format": "ctcaudit-baseline",\n<<<<<<< HEAD', "b:2"),
        (b"[]", "not a ctcaudit baseline"),
        (b'{"schema_version": 1, "findings": []}', "not a ctcaudit baseline"),
        (b'{"format": "ctcaudit-baseline", "version": 3}', "version 3"),
        (b'{"format": "ctcaudit-baseline", "version": 1}', "damaged"),
        (b'{"format": "ctcaudit-baseline", "version": 1, "findings": {"a": ["00"]}}', "damaged"),
        (b'{"format": "ctcaudit-baseline", "version": 1, "findings": {"a": [7]}}', "damaged"),
    ],
)
def test_a_file_that_is_no_baseline_is_refused(content, cause, tmp_path):
    (tmp_path / "b").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        baseline.read(tmp_path / "b")

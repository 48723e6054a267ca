"""The tally, the sample store and the report."""

import random

import numpy as np
import pytest

from ctcaudit.errors import CtcAuditError
from ctcaudit.report import spool
from ctcaudit.report.codes import CODES
from ctcaudit.report.findings import Finding, FlaggedRows, Media
from ctcaudit.report.tally import Selection, Tally
from tests.report.builders import add_rows, report_of


def random_rows(seed, count=60):
    rng = random.Random(seed)
    texts = ("".join(rng.choices("ab", k=rng.randrange(6))) for _ in range(count))
    return [(f"u{n}", text, rng.randrange(1, 7)) for n, text in enumerate(texts)]


def shortfall(text, frames):
    return len(text) + sum(a == b for a, b in zip(text, text[1:], strict=False)) - frames  # noqa: RUF007


def test_summary_and_finding_of_a_small_dataset():
    document = report_of([("utt1", "cat", 3), ("utt2", "hello", 5), ("utt3", "ok", 9)]).to_dict()
    assert document["ok"] is False
    assert document["summary"] == {
        "samples": 3,
        "feasible": 2,
        "infeasible": 1,
        "unjudged": 0,
        "errors": 1,
        "warnings": 0,
        "omitted": 0,
        "by_code": {"too-few-frames": 1},
    }
    assert document["findings"] == [
        {
            "code": "too-few-frames",
            "severity": "error",
            "id": "utt2",
            "index": 1,
            "file": "train.csv",
            "line": 3,
            "message": "needs 6 frames (5 labels + 1 repeat), has 5",
            "hint": CODES["too-few-frames"].hint,
            "label_length": 5,
            "repeats": 1,
            "min_frames": 6,
            "frames": 5,
        }
    ]
    assert "samples" not in document


@pytest.mark.parametrize("seed", range(8))
def test_a_cap_keeps_the_worst_and_exact_counts_whatever_the_blocks(seed):
    rows = random_rows(seed)
    short = {n: shortfall(text, frames) for n, (_, text, frames) in enumerate(rows)}
    failing = sorted((n for n in short if short[n] > 0), key=lambda n: (-short[n], n))
    empty = [n for n, (_, text, _) in enumerate(rows) if not text]
    reports = [report_of(rows, size, max_findings=4) for size in (1, 7, 60)]
    for report in reports:
        assert [each.index for each in report.findings] == sorted(failing[:4] + empty[:4])
        assert (report.summary["errors"], report.summary["warnings"]) == (len(failing), len(empty))
        assert report.summary["omitted"] == len(failing[4:]) + len(empty[4:])


def test_findings_about_the_whole_dataset_come_first():
    tally = Tally(Selection())
    add_rows(tally, [("a", "aa", 1)])
    tally.add_finding(Finding("blank-suspect", "ids include 0"))
    assert [each.index for each in tally.report("check", {}, []).findings] == [None, 0]


def test_a_rank_of_nan_counts_as_the_worst():
    tally = Tally(Selection(max_findings=1))
    add_rows(tally, [("a", "a", 1), ("b", "b", 1)])
    describe = lambda row: Finding("nan-scores", "x")  # noqa: E731
    tally.add_flags(FlaggedRows("nan-scores", np.arange(2), describe, np.array([1, np.nan])))
    assert [each.id for each in tally.report("loss", {}, []).findings] == ["b"]


def test_the_index_stands_in_for_a_missing_id():
    table = report_of([("a", "x", 1), (None, "x", 1), (None, "xx", 1)], block_rows=2).to_arrow()
    assert table["id"].to_pylist() == ["a", "1", "2"]
    assert table["codes"].to_pylist() == [[], [], ["too-few-frames"]]
    assert "_key" not in table.column_names


def test_samples_that_spill_to_disk_come_back_the_same(monkeypatch):
    rows = random_rows(0)
    in_memory = report_of(rows, 7)
    monkeypatch.setattr(spool, "MEMORY_BYTES", 500)
    spilled = report_of(rows, 7)
    assert spilled.to_arrow().equals(in_memory.to_arrow())
    expected = [shortfall(text, frames) > 0 for _, text, frames in rows]
    assert spilled.store.having("too-few-frames").tolist() == expected


def test_a_spill_that_fails_names_the_remedy(monkeypatch, tmp_path):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 0)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "gone"))
    with pytest.raises(CtcAuditError, match="TMPDIR"):
        report_of([("a", "x", 1)])


def test_an_ignored_code_leaves_counts_findings_and_rows():
    report = report_of([("a", "aa", 2), ("b", "", 2)], ignored=frozenset({"too-few-frames"}))
    assert report.ok
    assert report.summary["by_code"] == {"empty-label": 1}
    assert (report.summary["suppressed"], report.summary["infeasible"]) == (1, 1)
    assert report.to_arrow()["codes"].to_pylist() == [[], ["empty-label"]]


def test_a_sample_can_have_every_code_and_has_each_once():
    tally = Tally(Selection())
    add_rows(tally, [("a", "x", 1), ("b", "y", 1)])
    for code in [*CODES, *CODES]:
        tally.add_flags(FlaggedRows(code, np.array([1]), lambda row, code=code: Finding(code, "x")))
    report = tally.report("check", {}, [])
    assert report.to_arrow()["codes"].to_pylist() == [[], list(CODES)]
    assert report.summary["by_code"] == dict.fromkeys(CODES, 1)


def test_only_the_worst_findings_hold_on_to_embedded_media(monkeypatch):
    monkeypatch.setattr("ctcaudit.report.tally._EMBEDDED_MEDIA_BYTES", 1000)
    rows = [(f"u{n}", "a" * (n + 2), 1) for n in range(30)]
    media = {name: Media("audio", bytes(100)) for name, _, _ in rows}
    for limit in 0, 25:
        findings = report_of(rows, 7, media=media, max_findings=limit).findings
        assert [each.index for each in findings if each.media] == list(range(20, 30))

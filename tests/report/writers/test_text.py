import pyarrow as pa
import pytest

from ctcaudit.report.findings import Excerpt, Finding
from ctcaudit.report.samples import SampleBlock
from ctcaudit.report.tally import Selection, Tally
from ctcaudit.report.writers import sample_table, text
from ctcaudit.report.writers.formats import View
from ctcaudit.report.writers.layout import COLOURED, Palette
from tests.report.builders import loss_report, report_of, written
from tests.report.writers.html.pages import span, suspects


def shown(report, **view):
    return written("text", report, **view).decode()


def excerpt_lines(label, *marks):
    finding = Finding("too-few-frames", "m", excerpt=Excerpt(label, marks))
    return [line.removeprefix("    | ") for line in list(text.describe([finding]))[1:-1]]


def test_a_whole_report():
    rows = [("a", "hello", 5), ("b", "", 4), ("c", "cat", 3), ("d", "coffee", 4), ("e", "aa", 2)]
    assert shown(report_of(rows, max_findings=2)) == (
        "ctcaudit check\n"
        "  tokenizer  chars\n"
        "\n"
        "train.csv:5: error[too-few-frames] d needs 8 frames (6 labels + 2 repeats), has 4\n"
        "    | coffee\n"
        "    |   ^^^^ a blank must separate these\n"
        "    hint: Check the transcript against the input, or drop the sample. If many fail, "
        "subsample less or use longer tokens.\n"
        "train.csv:2: error[too-few-frames] a needs 6 frames (5 labels + 1 repeat), has 5\n"
        "    | hello\n"
        "    |   ^^ a blank must separate these\n"
        "... and 1 more too-few-frames; --max-findings 0 lists them all\n"
        "\n"
        "train.csv:3: warning[empty-label] b: the label is empty\n"
        "    hint: Restore the transcript, or drop the sample unless it really holds nothing.\n"
        "\n"
        "Found 3 errors and 1 warning in 5 samples: 2 feasible, 3 infeasible.\n"
    )


def test_a_clean_verdict_and_a_silenced_one_differ():
    assert shown(report_of([("a", "ab", 2)] * 2)).endswith(
        "No errors in 2 samples, all feasible.\n"
    )
    silenced = report_of([("a", "aa", 2)], ignored=frozenset({"too-few-frames"}))
    assert "No errors to report in 1 sample: 1 infeasible; 1 finding suppressed." in shown(silenced)


@pytest.mark.parametrize(
    ("label", "mark", "expected"),
    [
        ("我们谢谢你", (2, 4), ["我们谢谢你", "    ^^^^"]),
        ("e\u0301te\u0301 ll", (6, 8), ["e\u0301te\u0301 ll", "    ^^"]),
        ("ae\u0301\u0301", (2, 4), ["ae\u0301\u0301", " ^"]),
        ("a\tbb", (2, 4), ["a\\tbb", "   ^^"]),
        ("a\n\nb", (1, 3), ["a\\n\\nb", " ^^^^"]),
    ],
)
def test_carets_line_up(label, mark, expected):
    assert excerpt_lines(label, mark) == expected


@pytest.mark.parametrize("before", [0, 30, 100, 100_000])
@pytest.mark.parametrize("after", [0, 100, 100_000])
def test_a_long_label_is_cut_around_its_mark(before, after):
    label, carets = excerpt_lines("x" * before + "LL" + "y" * after, (before, before + 2))
    assert len(label) <= 72
    assert label.index("LL") == carets.index("^^")
    assert label.startswith("...") == (label.count("x") < before)
    assert label.endswith("...") == (label.count("y") < after)


def test_only_the_new_part_of_a_hint_is_repeated():
    hints = ["This clip is 0.1 s. Drop it.", "This clip is 0.2 s. Drop it."]
    lines = list(text.describe([Finding("too-few-frames", "m", hint) for hint in hints]))
    assert lines[1::2] == [
        "    hint: This clip is 0.1 s. Drop it.",
        "    hint: This clip is 0.2 s.",
    ]


def test_losses_come_before_the_reduced_loss_and_the_findings():
    output = shown(loss_report([2.46286, None, 1.7139e-15], loss=None, reduction="mean"))
    assert output.split("\n\n")[1].splitlines() == [
        "  sample  labels  needs  frames        loss  findings",
        "       0       3      3       9      2.4629",
        "       1       3      3       2         inf  too-few-frames",
        "       2       3      3       9  1.7139e-15",
        "  loss (mean): not finite",
    ]


def test_a_large_batch_shows_its_worst_losses_unless_all_are_asked_for():
    report = loss_report([*(float(n * 37 % 100) for n in range(100)), None])
    table = shown(report).split("\n\n")[1].splitlines()
    losses = [line.split()[4] for line in table[1:-1]]
    assert losses == ["inf", *(f"{n}.0000" for n in range(99, 89, -1))]
    assert "the worst 11 of 101" in table[-1]
    assert len(shown(report, every_sample=True).split("\n\n")[1].splitlines()) == 102


def test_a_ranking_is_ordered_by_misfit_and_shows_the_decoding():
    columns = {"misfit": [0.1, 0.9, None, 0.5], "decoded": ["a", "b\n", None, "c" * 99]}
    table = shown(loss_report([9.0, 1.0, None, 5.0], columns)).split("\n\n")[1].splitlines()
    assert [(line.split()[0], line.split()[6]) for line in table[1:]] == [
        ("2", "-"),
        ("1", "b\\n"),
        ("3", "c" * 34 + "..."),
        ("0", "a"),
    ]


def test_colour_adds_nothing_but_colour():
    report = report_of([("a", "hello", 5), ("b", "", 4)])
    coloured = "".join(f"{line}\n" for line in text.lines(report, View(), COLOURED))
    assert "\x1b[1;31merror[too-few-frames]" in coloured
    for code in ("1;31", "1;33", "36", "1", "2", "0"):
        coloured = coloured.replace(f"\x1b[{code}m", "")
    assert coloured == shown(report)


def test_hints_wrap_on_a_narrow_terminal():
    lines = list(text.describe([Finding("too-few-frames", "m")], Palette(columns=50)))
    assert len(lines) > 3
    assert max(map(len, lines)) <= 50


def test_a_suspect_is_shown_around_its_worst_span():
    filler = "and so on " * 20
    spans = [
        span("cat", "hat", start_seconds=61.0, end_seconds=61.25),
        span("", "oh", start_seconds=0.0, end_seconds=0.5),
    ]
    report = suspects(("a", f"{filler}the cat sat", f"oh {filler}the hat sat", None, spans))
    assert list(text.describe(report.findings))[1:7] == [
        f"    label | ...{(filler + 'the cat sat')[-66:]}",
        f"          | {' ' * 62}^^^",
        f"    model | ...{(filler + 'the hat sat')[-66:]}",
        f"          | {' ' * 62}^^^",
        "    61.00-61.25 s: the label has 'cat', the model 'hat' (cost 31.0)",
        "    0.00-0.50 s: the label has nothing, the model 'oh' (cost 31.0)",
    ]


def test_a_table_made_in_parts_is_aligned_as_a_whole(monkeypatch):
    rows = [(None, "a", 1)] * 9 + [("a late and long id 日本", "aa", 2), ("z", "a", 12345678)]
    whole = written("text", report_of(rows), every_sample=True)
    monkeypatch.setattr(sample_table, "_PAGE_ROWS", 2)
    assert written("text", report_of(rows, block_rows=3), every_sample=True) == whole
    assert (
        "       9  a late and long id 日本       2      3         2  too-few-frames\n"
        in whole.decode()
    )


def test_each_gap_has_a_line_with_its_time_in_the_recording():
    gaps = [{"decoded": "AND SO", "start_seconds": n, "end_seconds": n + 0.5} for n in (1.0, 4.0)]
    finding = Finding("untranscribed-input", "x", details={"gaps": gaps, "offset_seconds": 60.0})
    assert list(text.describe([finding]))[1:3] == [
        "    61.00-61.50 s: the model reads 'AND SO'",
        "    64.00-64.50 s: the model reads 'AND SO'",
    ]


def test_the_table_of_a_ranked_run_needs_no_status():
    tally = Tally(Selection())
    counts = {
        "label_length": [1] * 3,
        "repeats": [0] * 3,
        "frames": [2] * 3,
        "feasible": [True] * 3,
    }
    ranks = {"loss": [0.5, None, 9.0], "misfit": [0.1, None, 3.0]}
    tally.add_block(SampleBlock(pa.table(counts | ranks)), [])
    report = tally.report("run", {}, [])
    rows = written("text", report).decode().splitlines()[3:6]
    assert [row.split()[0] for row in rows] == ["2", "0", "1"]
    assert b"9.0000" in written("html", report)

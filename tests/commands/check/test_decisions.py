"""--decisions: each applies to exactly one row, or is reported."""

import csv
import random
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import parquet

import ctcaudit
from ctcaudit.errors import InputError
from ctcaudit.report.decisions_csv import COLUMNS
from ctcaudit.sources.manifest.decisions_file import read_decisions
from tests.commands.check.datasets import write_csv, write_jsonl
from tests.media.clips import write_wav
from tests.support import run_cli


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def manifest(*lines, name="m.csv"):
    Path(name).write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return name


def decision(id, action, label, correction="", **cells):
    return {"id": id, "decision": action, "label": label, "correction": correction, **cells}


def save(*rows, old=False):
    with open("d.csv", "w", newline="", encoding="utf-8-sig") as file:
        table = csv.DictWriter(file, COLUMNS[:8] if old else COLUMNS)
        table.writeheader()
        table.writerows(row if old else {**row, "format": 2} for row in rows)


def clean(name="m.csv", target="clean.csv", **options):
    """The rows of the clean copy, and the lines of the stale decisions."""
    report = ctcaudit.check(name, decisions="d.csv", write_clean=target, **options)
    stale = [each.line for each in report.findings if each.code == "stale-decision"]
    return Path(target).read_text("utf-8").splitlines()[1:], stale


def test_a_dropped_row_gives_no_finding_and_no_token():
    manifest("id,text,duration", "a,r\ufffdo,0.01", "b,ab,36", "c,x,?")
    save(decision("a", "drop", "r\ufffdo"), decision("c", "drop", "x"))
    report = ctcaudit.check("m.csv", model="wav2vec2", decisions="d.csv", write_rejected="r.csv")
    assert (report.findings, [each["token"] for each in report.tokens]) == ([], ["a", "b"])
    assert report.summary["split"]["rejected_by_code"] == {"drop": 2}
    assert report.summary["decisions"] == {"keep": 0, "drop": 2, "correct": 0}


def test_a_finding_about_a_correction_carries_the_transcript_of_the_dataset():
    manifest("id,text,frames", "a,moon,5")
    save(decision("a", "correct", "moon", "mooon"))
    [finding] = ctcaudit.check("m.csv", decisions="d.csv").findings
    assert (finding.details["min_frames"], finding.transcript) == (7, "moon")


def test_keep_silences_early_and_late_warnings_but_no_error():
    manifest("id,text,frames", "a,x,9", "a,,9", "b,hello,1")
    save(decision("a", "keep", ""), decision("b", "keep", "hello"))
    report = ctcaudit.check("m.csv", decisions="d.csv")
    assert report.summary["by_code"] == {"too-few-frames": 1}


@pytest.mark.parametrize(
    ("place", "expected"),
    [
        ({"file": "m.csv", "line": 3}, (["a,yes,1000", "a,no,3000"], [])),
        ({"file": "moved/m.csv", "line": 2}, (["a,yes,2000", "a,no,3000"], [])),
        ({"file": "m.csv", "line": 4}, (["a,yes,1000", "a,yes,2000", "a,no,3000"], [2])),
        ({}, (["a,yes,1000", "a,yes,2000", "a,no,3000"], [2])),
    ],
)
def test_the_line_decides_among_equal_ids(place, expected):
    manifest("id,text,frames", "a,yes,1000", "a,yes,2000", "a,no,3000")
    save(decision("a", "drop", "yes", **place))
    assert clean() == expected


def test_a_unique_id_is_found_after_rows_have_moved():
    manifest("id,text,frames", "new,moon,9", "a,moon,9")
    save(decision("a", "correct", "moon", "noon", file="m.csv", line=2, index=0))
    assert clean() == (["new,moon,9", "a,noon,9"], [])


def test_an_index_that_has_shifted_hits_no_other_row():
    manifest("text,frames", "new,9", "sun,9", "moon,9")
    save(decision(1, "drop", "moon", file="m.csv", line=3), decision(0, "drop", "new", line=2))
    assert clean() == (["sun,9", "moon,9"], [2])


@pytest.mark.parametrize("header", ["id,text,frames", "speaker,text,frames"])
def test_a_second_run_over_the_clean_copy_changes_nothing(header):
    manifest(header, "a,yes,8", "a,yes,9", "b,helo,9", "c,,9")
    ids = "abc" if header.startswith("id") else "023"
    save(
        decision(ids[0], "drop", "yes", file="m.csv", line=2, codes="duplicate-id"),
        decision(ids[1], "correct", "helo", "hello", file="m.csv", line=4),
        decision(ids[2], "keep", "", file="m.csv", line=5),
    )
    expected = (["a,yes,9", "b,hello,9", "c,,9"], [])
    assert clean(fail_on="warning") == expected
    assert clean("clean.csv", "again.csv", fail_on="warning") == expected


@pytest.mark.parametrize("codes", ["", "suspect-label"])
def test_a_drop_does_not_reach_the_twin_of_its_row_in_the_clean_copy(codes):
    manifest("id,text,frames", "a,yes,8", "a,yes,9", "b,no,9")
    save(decision("a", "drop", "yes", file="m.csv", line=2, codes=codes), old=True)
    assert clean() == clean("clean.csv", "again.csv") == (["a,yes,9", "b,no,9"], [])


def test_a_drop_reaches_its_own_row_in_a_copy():
    for name in "m.csv", "copy.csv":
        manifest("id,text,frames", "a,yes,8", "b,no,9", name=name)
    save(decision("a", "drop", "yes", file="m.csv", line=2))
    assert clean("copy.csv") == (["b,no,9"], [])


@pytest.mark.parametrize("header", ["id,text,frames", "speaker,text,frames"])
def test_twins_are_safe_when_the_clean_copy_replaces_the_manifest(header):
    manifest(header, "a,yes,7", "a,yes,8", "a,yes,9", "a,yes,10")
    ids, place = "aa" if header.startswith("id") else "01", {"file": "m.csv", "copies": 4}
    save(
        decision(ids[0], "drop", "yes", line=2, **place),
        decision(ids[1], "correct", "yes", "no", line=3, **place),
    )
    for _ in range(2):
        assert clean() == (["a,no,8", "a,yes,9", "a,yes,10"], [])
        Path("clean.csv").replace("m.csv")


def test_a_row_that_had_no_twin_is_found_without_its_line():
    manifest("text,frames", "new,9", "moon,9")
    save(decision(0, "drop", "moon", file="m.csv", line=2, copies=1))
    assert clean() == (["new,9"], [])
    assert clean(manifest("text,frames", "sun,9", "moon,9", name="dev.csv"))[0][1] == "moon,9"
    for name in "m.csv", "copy.csv":
        manifest("audio,text,offset,duration", "a.wav,hi,0,1", "a.wav,ho,1,1", name=name)
    save(decision("a.wav", "drop", "hi", file="m.csv", line=2, copies=1))
    assert clean("copy.csv", model="wav2vec2") == (["a.wav,ho,1,1"], [])


def test_swapped_transcripts_are_not_swapped_back_in_a_second_run():
    manifest("audio,text,offset,duration", "a.wav,hi,0,1", "a.wav,ho,1,1")
    save(
        decision("a.wav", "correct", "hi", "ho", file="m.csv", line=2, copies=1),
        decision("a.wav", "correct", "ho", "hi", file="m.csv", line=3, copies=1),
    )
    expected = (["a.wav,ho,0,1", "a.wav,hi,1,1"], [])
    assert clean(model="wav2vec2") == clean("clean.csv", "again.csv", model="wav2vec2") == expected


def test_a_correction_does_not_reach_the_twin_of_its_row_in_a_second_run():
    manifest("id,text,frames", "a,yes,8", "a,yes,9")
    save(decision("a", "correct", "yes", "no", file="m.csv", line=2))
    assert clean() == clean("clean.csv", "again.csv") == (["a,no,8", "a,yes,9"], [])


def test_dropping_a_leak_from_the_test_set_leaves_the_training_set_alone():
    write_wav(Path("a.wav"), 16000), write_wav(Path("b.wav"), 16000)
    for name in "train.csv", "test.csv":
        manifest("audio,text", "a.wav,hi", "b.wav,ho", name=name)
    save(decision("a.wav", "drop", "hi", file="test.csv", line=2, codes="duplicate-input"))
    assert clean("train.csv", model="wav2vec2") == (["a.wav,hi", "b.wav,ho"], [])
    assert clean("test.csv", model="wav2vec2") == (["b.wav,ho"], [])


@pytest.mark.parametrize(
    ("row", "is_stale"),
    [
        (decision("a", "drop", "as it was"), True),
        (decision("a", "keep", "as it was"), True),
        (decision("a", "drop", "GOOD|MORNING"), True),
        (decision("gone", "correct", "x", "y"), True),
        (decision("gone", "drop", "x"), False),
        (decision("gone", "keep", "x"), False),
        (decision("a", "correct", "good mornin", "good morning"), False),
    ],
)
def test_what_is_not_applied_is_stale_unless_it_was_applied_before(row, is_stale):
    manifest("id,text,frames", "a,good morning,40")
    save(row)
    assert clean() == (["a,good morning,40"], [2] * is_stale)


def test_a_drop_whose_id_a_spreadsheet_has_changed_is_reported():
    manifest("id,text,frames", "007,x,9")
    Path("d.csv").write_text("id, file, line, decision, label\n7, m.csv, 2.0, drop, x\n")
    assert clean() == (["007,x,9"], [2])


def test_the_later_of_two_decisions_about_one_row_wins():
    manifest("id,text,frames", "a,x,9")
    save(decision("a", "drop", "x"), decision("a", "correct", "x", "y"))
    assert clean() == (["a,y,9"], [2])


def test_a_file_of_release_0_2_0_keeps_and_drops_but_does_not_correct():
    rows = ["a,Good morning!,40", "b,Millé,40", "c,Sun,40", "d,edited,40", "e,no audio,40"]
    manifest("id,text,frames", *rows)
    save(
        decision("a", "drop", "GOOD|MORNING"),
        decision("b", "drop", "M I L L <unk>"),
        decision("c", "correct", "SUN", "SON"),
        decision("d", "drop", "AS|IT|WAS"),
        decision("e", "drop", "", codes="missing-media"),
        old=True,
    )
    assert clean() == (rows[2:4], [4, 5])


@pytest.mark.parametrize("folder", [".", "/on/another/machine"])
def test_a_decision_from_training_is_found_by_its_media(folder):
    for name in "a/1.wav", "b/1.wav":
        write_wav(Path(name), 16000)
    manifest("id,audio,text", "u1,a/1.wav,hi", "u2,b/1.wav,hi")
    save(decision(7, "correct", "hi", "ho", media=Path(folder, "b/1.wav").absolute()))
    assert clean(model="wav2vec2") == (["u1,a/1.wav,hi", "u2,b/1.wav,ho"], [])


def test_ids_are_corrected_with_ids():
    write_jsonl(Path("m.jsonl"), {"id": "a", "ids": [1, 1], "frames": 2})
    save(decision("a", "correct", "1 1", "1 2"))
    assert ctcaudit.check("m.jsonl", column="ids=ids", decisions="d.csv").findings == []
    save(decision("a", "correct", "1 1", "one"))
    with pytest.raises(InputError, match=r"d\.csv:2: the correction has 'one'"):
        ctcaudit.check("m.jsonl", column="ids=ids", decisions="d.csv")


def test_rows_without_ids_or_lines_are_found_by_their_index():
    parquet.write_table(pa.table({"text": ["a", "a", "b"], "frames": [1, 2, 3]}), "m.parquet")
    save(decision(1, "drop", "a", file="m.parquet"), decision(1, "correct", "b", "c"))
    ctcaudit.check("m.parquet", decisions="d.csv", write_clean="c.parquet")
    assert parquet.read_table("c.parquet").to_pydict() == {"text": ["a", "c"], "frames": [1, 3]}


def test_random_decisions_reach_their_own_rows_in_any_shard(monkeypatch):
    monkeypatch.setattr("ctcaudit.manifests.parsing.input_file.CHUNK_BYTES", 300)
    chance = random.Random(0)
    rows = [(f"u{chance.randrange(40)}", chance.choice("abc"), str(n + 9)) for n in range(300)]
    write_csv("m.csv", "id,text,frames", *rows)
    actions = {n: chance.choice(["keep", "drop", "correct"]) for n in chance.sample(range(300), 90)}
    save(
        *(
            decision(rows[n][0], action, rows[n][1], f"x{n}", file="m.csv", line=n + 2)
            for n, action in actions.items()
        )
    )
    expected = [
        f"{id},{f'x{n}' if actions.get(n) == 'correct' else text},{frames}"
        for n, (id, text, frames) in enumerate(rows)
        if actions.get(n) != "drop"
    ]
    assert clean() == (expected, [])


@pytest.mark.parametrize(
    ("delimiter", "encoding"), [(",", "utf-8"), (";", "utf-8-sig"), ("\t", "utf-16")]
)
def test_texts_survive_the_guard_and_a_spreadsheet(delimiter, encoding):
    chance = random.Random(1)
    texts = ["".join(chance.choices("'=+@-\t\r\n\",; a\u200f", k=n % 5)) for n in range(300)]
    with open("d.csv", "w", newline="", encoding=encoding) as file:
        table = csv.writer(file, delimiter=delimiter)
        table.writerows(
            [["Review of May"], [], ["Correction", "ID", "Decision", "Label"], [""] * 4]
        )
        for text in texts:
            guarded = "'" * text.lstrip("'").startswith(tuple("=+@\t\r-")) + text
            table.writerow([guarded, "a", " Correct", guarded])
    read = read_decisions(Path("d.csv"))
    assert [(each["label"], each["correction"]) for each in read] == [(t, t) for t in texts]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,text,frames\n", "has no header"),
        ("id,decision,label\na,keep,x\nb,delete,x\n", "d.csv:3: 'delete' is not a decision"),
        ("id,decision,label\na,correct,x\n", "d.csv:2: says correct, but has no correction"),
        ("id,decision,label\na,drop,x,y\n", "d.csv:2: has more fields"),
        ('id,decision,label\na,drop,"x\nb,drop,y\n', "d.csv:2: is not valid CSV"),
        ("id,decision,label\na,drop,x\n", "drops every row"),
    ],
)
def test_a_file_that_cannot_be_followed_is_refused(content, message):
    Path("d.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        ctcaudit.check(manifest("id,text,frames", "a,x,9"), decisions="d.csv")


def test_fail_on_warning_rejects_rows_for_their_own_counted_warnings():
    rows = ["a,,2.0", "b,known,2.0", "b,known,2.0", "c,r\ufffdo,2.0", "d,abcdefghijklm,0.3"]
    flags = "m.csv", "--model", "wav2vec2"
    manifest("id,text,duration", *rows[1:3])
    run_cli("check", *flags, "--write-baseline", "known.json")
    manifest("id,text,duration", *rows)
    flags += "--write-clean", "clean.csv"
    result = run_cli("check", *flags, "--fail-on", "warning", "--baseline", "known.json")
    assert Path("clean.csv").read_text("utf-8").splitlines()[1:] == rows[1:]
    assert "(1 empty-label)" in result.stdout
    assert "may-not-fit" in result.stdout

    Path("ci.toml").write_text('fail-on = "warning"\n')
    assert run_cli("check", *flags, "--config", "ci.toml").code == 1
    assert Path("clean.csv").read_text("utf-8").splitlines()[1:] == rows

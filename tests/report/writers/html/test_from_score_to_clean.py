"""The whole job: score a dataset, review its page by keyboard, and get a dataset that passes."""

import csv
import shlex
import sys
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

from tests.monitor import test_ranking as ranking
from tests.report.builders import written
from tests.report.writers.html.pages import downloaded, press, visible_ids
from tests.support import parse_report, run_cli

LETTERS = " abc"
MODEL = "import numpy as np\ndef read(image): return np.asarray(image).T / 12\n"
FLAGS = "--model column_reader:read --vocab v.txt --blank first --normalize lower --unknown drop"


def draw(name, text):
    """Each column of the image is a frame, and its white pixel is the class."""
    classes = [LETTERS.index(each) + 1 for each in text.lower() if each in LETTERS]
    path = [0, *(each for number in classes for each in (number, 0))]
    Image.fromarray((255 * np.eye(len(LETTERS) + 1)[path].T).astype(np.uint8)).save(name)


def test_a_review_by_keyboard_ends_in_a_manifest_that_passes(show, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("column_reader.py").write_text(MODEL)
    Path("v.txt").write_text("|\na\nb\nc\n")
    truth = {
        f"{n}.png": f'{a.upper()}{b}{c}, "cab {b}a" abc bca!'
        for n, (a, b, c) in enumerate(product("abc", repeat=3))
    }
    wrong = {
        "1.png": truth["1.png"].replace("cab", "ccc"),
        "5.png": truth["5.png"].replace(" abc", ""),
        "9.png": truth["9.png"].replace("bca!", "b!"),
        "20.png": "Bbb bbb",
    }
    for name, text in truth.items():
        draw(name, text)
    with open("m.csv", "w", newline="") as file:
        csv.writer(file).writerows([("image", "text"), *(truth | wrong).items()])
    flags = [*FLAGS.split(), "--cache", "cache", "--ignore", "unknown-token"]
    run_cli("score", "m.csv", *flags, "-o", "review.html")

    page = show(Path("review.html").read_bytes())
    assert sorted(visible_ids(page)) == sorted(wrong)
    keys = {"1.png": "t", "5.png": "t", "9.png": "c End ArrowLeft c a Enter", "20.png": "d"}
    for _ in wrong:
        press(page, keys[page.text_content(".current bdi")])
    downloaded(page, Path("decisions.csv"))

    assert run_cli(*shlex.split(page.inner_text("#apply pre"))[1:]).code == 0
    del truth["20.png"]
    with open("fixed-m.csv", newline="") as file:
        assert list(csv.reader(file))[1:] == list(map(list, truth.items()))
    assert run_cli("score", "fixed-m.csv", *flags, "--fail-on", "warning").code == 0


def test_a_check_page_shows_and_corrects_the_datasets_own_text(show, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts = ["Good morning, Mill\u200f!", "=Long " * 300, "-Missing"]
    rows = [["a.png", texts[0]], ["c.png", texts[1]], ["absent.png", texts[2]], ["b.png", "Ab"]]
    for name in "a.png", "b.png", "c.png":
        Image.new("L", (40, 32)).save(name)
    with open("m.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([["image", "text"], *rows])
    flags = "--stride", "4", "--normalize", "upper", "--ignore", "invisible-character"
    run_cli("check", "m.csv", *flags, "-o", "review.html")
    page = show(Path("review.html").read_bytes())
    assert "MORNING" not in page.content()
    assert page.locator("article mark").all_text_contents() == ["oo", "ll"]
    page.select_option("[name=order]", "index")
    press(page, "/ Enter")
    for text in texts:
        press(page, "c")
        assert page.input_value(".current textarea") == text
        page.fill(".current textarea", text[:4])
        press(page, "Enter")
    downloaded(page, Path("decisions.csv"))
    run_cli(*shlex.split(page.inner_text("#apply pre"))[1:], "-o", "review.html")
    with open("fixed-m.csv", newline="") as file:
        assert [text for _, text in csv.reader(file)] == ["text", "Good", "=Lon", "Ab"]
    # The row with the missing file is left, and the new page passes all three decisions on.
    page = show(Path("review.html").read_bytes())
    assert (visible_ids(page)[0], page.locator("textarea").first.input_value()) == (
        "absent.png",
        "-Mis",
    )
    assert len(downloaded(page, Path("again.csv"))) == 3


def test_the_decisions_of_a_rank_page_correct_the_manifest(show, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [[f"{n}.png", label] for n, label in enumerate(ranking.LABELS)]
    for name, _ in rows:
        Image.new("L", (400, 32)).save(name)
    with open("m.csv", "w", newline="") as file:
        csv.writer(file).writerows([["image", "text"], *reversed(rows)])
    samples = [
        each._replace(id=name, path=name)
        for each, (name, _) in zip(ranking.named(range(100)), rows, strict=True)
    ]
    report = ranking.report(ranking.tally_of(ranking.epochs(16, samples=samples, sureness=20)))
    listed = parse_report(written("json", replace(report, lists_samples=True)).decode())["samples"]
    assert {each["rank"] for each in listed[:5]} == {1, 2, 3, 4, 5}

    page = show(written("html", report))
    for _ in range(5):
        press(page, "d" if "2.png" in page.text_content(".current bdi") else "t")
    downloaded(page, Path("decisions.csv"))
    flags = "--stride", "4", "--decisions", "decisions.csv", "--write-clean", "fixed.csv"
    assert run_cli("check", "m.csv", *flags, "--json").json["findings"] == []
    with open("fixed.csv", newline="") as file:
        fixed = dict(list(csv.reader(file))[1:])
    expected = {f"{n}.png": text for n, text in enumerate(ranking.TRUTH) if n != 2}
    assert fixed == expected | {"1.png": "bad cafc dig"}  # the model misreads that span

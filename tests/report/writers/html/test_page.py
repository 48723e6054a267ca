"""The HTML report, in a real browser."""

import itertools
import json
import re
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

from ctcaudit.report.findings import Media
from ctcaudit.report.samples import SampleBlock
from ctcaudit.report.tally import Selection, Tally
from ctcaudit.report.writers.html import charts
from ctcaudit.report.writers.html.page import PREVIEW_BYTES
from tests.report.builders import (
    HOSTILE,
    add_rows,
    hostile_report,
    loss_report,
    report_of,
    written,
)
from tests.report.writers.html.pages import (
    downloaded,
    line_image,
    noise,
    press,
    span,
    suspects,
    visible_ids,
)
from tests.support import SAMPLE_DATA, run_cli

ROWS = [("u10", "hello", 5), ("u9", "coffee beans", 2), ("ok", "cat", 3), ("u2", "", 4)]


def test_findings_sort_and_filter(show):
    page = show(written("html", report_of(ROWS)))
    assert page.text_content("h1") == "Found 2 errors and 1 warning"
    assert visible_ids(page) == ["u9", "u10", "u2"]
    page.select_option("[name=order]", "id")
    assert visible_ids(page) == ["u2", "u9", "u10"]
    page.select_option("[name=order]", "index")
    assert visible_ids(page) == ["u10", "u9", "u2"]
    page.select_option("[name=order]", "needs")
    assert visible_ids(page) == ["u9", "u10", "u2"]
    page.fill("#review [type=search]", "COFFEE")
    assert (visible_ids(page), page.text_content("#review output")) == (["u9"], "1 shown")
    page.fill("#review [type=search]", "")
    page.click(".chip.warning")
    assert visible_ids(page) == ["u2"]


def test_losses_sort_with_the_infinite_ones_highest(show):
    page = show(written("html", loss_report([9.0, None, 10.0, 0.5], loss=None, reduction="mean")))
    order = page.locator("#losses td:first-child")
    assert order.all_text_contents() == ["1", "2", "0", "3"]
    page.get_by_role("button", name="Loss").click()
    assert order.all_text_contents() == ["3", "0", "2", "1"]


def test_a_flagged_sample_of_the_sample_data_plays(show):
    page = show(run_cli("check", "manifest.csv", "--format", "html", cwd=SAMPLE_DATA).stdout_bytes)
    page.locator(".play").first.click()
    page.locator("audio").first.evaluate(
        "audio => new Promise((done, failed) => {"
        " audio.ontimeupdate = done; if (audio.currentTime) done(); setTimeout(failed, 20000) })"
    )
    assert page.locator("audio").first.evaluate("audio => audio.currentTime") > 0


def test_previews_show_the_segment_and_the_crop(show, tmp_path):
    Image.new("I;16", (300, 40), 30000).save(tmp_path / "page.png")
    clip = noise(0.01, rate=7777)
    (tmp_path / "archive").write_bytes(b"before" + clip + b"after")
    media = {
        "segment": Media("audio", noise(9), segment_seconds=(2.0, 5.0)),
        "member": Media("audio", str(tmp_path / "archive"), span=(6, len(clip))),
        "crop": Media("image", str(tmp_path / "page.png"), crop=(10, 0, 60, 32)),
        "broken": Media("audio", b"<html>"),
        "absent": Media("image", str(tmp_path / "absent.png")),
    }
    page = show(written("html", report_of([(name, "aa", 1) for name in media], media=media)))
    seconds = page.locator("audio").evaluate_all(
        "all => Promise.all(all.map(audio => new Promise((done, failed) => {"
        " audio.onloadedmetadata = () => done(audio.duration); audio.onerror = failed;"
        " audio.preload = 'auto'; audio.load() })))"
    )
    assert seconds == [pytest.approx(3, abs=0.15), pytest.approx(0.01, abs=0.001)]
    assert page.locator("img").evaluate("i => [i.naturalWidth, i.naturalHeight]") == [50, 32]
    assert "2 inputs" in page.text_content("p.caveat")


def test_hostile_text_is_inert(show):
    page = show(written("html", hostile_report(), source=f"</title>{HOSTILE[2]}"))
    assert page.evaluate("window.hacked") is None
    assert page.locator("img, [onmouseover], a").count() == 0
    assert page.locator("script").count() == 1
    assert {HOSTILE[1], HOSTILE[2], HOSTILE[3], HOSTILE[-1]} <= set(visible_ids(page))


def test_dots_lie_on_their_side_of_the_line(show):
    for outlier in ([], [("long", "ab" * 400, 90_000)]):
        rows = [("a", "abc", 1), ("b", "abcdefgh", 5), ("c", "ab", 4), ("d", "abcd", 9), *outlier]
        page = show(written("html", report_of(rows)))
        inside = page.locator(".dots").evaluate_all(
            "all => all.flatMap(path => [...path.getAttribute('d').matchAll(/M(\\d+) (\\d+)/g)]"
            ".map(([, x, y]) => [path.classList[1],"
            " document.querySelector('.zone').isPointInFill(new DOMPoint(x, y))]))"
        )
        assert inside == [["good", False]] * (2 + len(outlier)) + [["bad", True]] * 2


@pytest.mark.parametrize(
    ("largest", "bars"),
    [
        (40, ["3: -5 to -1", "5: 0 to 4", "1: 40 to 44"]),
        (900, ["1: -8 to -5", "2: -1", "1: 0", "1: 1", "3: 2 to 3", "1: 512 to 1,023"]),
    ],
)
def test_the_histogram_counts_every_sample(largest, bars):
    spare = [-5, -1, -1, 0, 1, 2, 3, 3, largest]
    report = report_of([(None, "abcdef", 6 + n) for n in spare], block_rows=2)
    drawn = charts.histogram(charts.collect(report.store))
    assert (
        list(map(": ".join, re.findall(r"(\d+) samples? with (.*?) spare frames", drawn))) == bars
    )


def test_a_million_samples_with_large_findings_stay_under_10_mb():
    rng = np.random.default_rng(0)
    tally = Tally(Selection(max_findings=0))
    rows = [(f"{n}" + "<" * 700, "&" * 300, 1) for n in range(3000)]
    clip = noise(1.4)  # so short that it is embedded without compression
    media = {row[0]: Media("audio", clip, (n / 1e5, 30)) for n, row in enumerate(rows)}
    add_rows(tally, rows, media=media)
    needed, frames = rng.integers(0, 3000, (2, 1_000_000))
    columns = {"label_length": needed, "repeats": needed * 0, "frames": frames}
    tally.add_block(SampleBlock(pa.table(columns | {"feasible": frames >= needed})), [])
    page = written("html", tally.report("check", {}, []))
    assert PREVIEW_BYTES < len(page) < 10_000_000
    assert b"of 3,000 too-few-frames" in page


FILLER = " ".join(f"word{n}" for n in range(150))


def test_a_late_difference_is_in_view_and_folded_text_is_searched(show):
    long = ("long", f"{FILLER} the cat sat", f"{FILLER} the hat sat", None, [])
    page = show(written("html", suspects(long, ("short", "a b", "a", None, []))))
    row = page.locator("article").first
    assert "the cat sat" in row.inner_text() and "the hat sat" in row.inner_text()
    assert "word75" not in row.inner_text()
    page.fill("#review [type=search]", "word75")
    assert visible_ids(page) == ["long"]
    assert "word75" in row.inner_text()
    page.fill("#losses [type=search]", "hat")
    assert page.locator("#losses tbody tr:visible").count() == 1


@pytest.mark.parametrize("width", [360, 900, 1100])
def test_inputs_and_decisions_are_on_screen_at_any_width(show, width):
    image = (
        "i" * 80,
        FILLER,
        "x",
        line_image(2294, 110),
        [span("a", "b", start_pixel=2100, end_pixel=2200)],
    )
    clip = ("clip", "a", "b", Media("audio", noise(1)), [])
    page = show(written("html", suspects(image, clip)), width)
    page.locator(".strip").scroll_into_view_if_needed()
    page.wait_for_timeout(200)
    for element in page.locator(".strip, .box, .play, .decision").all():
        box = element.bounding_box()
        assert 0 <= box["x"] < box["x"] + box["width"] <= width
    assert page.locator("#losses .scroll").evaluate("e => e.scrollWidth <= e.clientWidth")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator(".line").bounding_box()["height"] >= 36
    page.locator(".strip").click()
    assert page.locator(".line").bounding_box()["height"] >= 110


def test_the_advice_on_findings_that_are_left_out_works(show, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = "".join(f"u{n},{'ab' * 9},{n % 9 + 1}\n" for n in range(12))
    Path("my data.csv").write_text(f"id,words,frames\n{rows}")
    flags = "--column", "text=words", "--max-findings", "5", "--format", "html"
    page = show(run_cli("check", "my data.csv", *flags).stdout_bytes)
    assert page.locator("#left-out b").all_text_contents() == ["7 of 12 too-few-frames"]
    to_list, to_go_on = (
        shlex.split(each)[1:] for each in page.locator("#left-out pre").all_inner_texts()
    )
    run_cli(*to_list)
    assert len(json.loads(Path("findings.json").read_text())["findings"]) == 12
    dropped = visible_ids(page)
    press(page, "n ArrowUp d d d d d")
    downloaded(page, Path("decisions.csv"))
    run_cli(*to_go_on)
    rest = visible_ids(show(Path("next.html").read_bytes()))
    assert sorted(dropped + rest) == sorted(f"u{n}" for n in range(12))


def test_the_table_of_tokens_is_rarest_first(show):
    tokens = [{"token": t, "count": n + 1, "file": "m.csv", "line": 7} for n, t in enumerate("ü<a")]
    report = replace(report_of(ROWS), tokens=tokens)
    page = show(written("html", report))
    assert page.locator("#tokens tbody tr").first.inner_text().split() == [
        "ü",
        "U+00FC",
        "1",
        "m.csv:7",
    ]
    assert "3 distinct; the rarest: 'ü' (1), '<' (2)" in written("text", report).decode()


def test_back_restores_the_filter_and_its_effect(show):
    page = show(written("html", report_of(ROWS)))
    page.fill("#review [type=search]", "u")
    page.click(".chip.warning")
    page.goto("about:blank")
    page.go_back()
    page.locator("#review output", has_text="1 shown").wait_for(timeout=10_000)
    assert visible_ids(page) == ["u2"]


def test_a_clip_stops_when_it_is_filtered_out(show):
    page = show(written("html", suspects(("clip", "a", "b", Media("audio", noise(25)), []))))
    page.click(".play")
    assert not page.locator("audio").evaluate("audio => audio.paused")
    page.fill("#review [type=search]", "nothing like it")
    assert page.locator("audio").evaluate("audio => audio.paused")


def test_chart_labels_never_overprint(show):
    rng = np.random.default_rng(0)
    for largest, samples in ((12, 50), (900, 200_000), (2_500_000, 50_000), (2**31 - 1, 50_000)):
        needed, frames = (largest ** rng.random((2, samples))).astype(int)
        columns = {"label_length": needed, "repeats": needed * 0, "frames": frames}
        tally = Tally(Selection())
        tally.add_block(SampleBlock(pa.table(columns | {"feasible": frames >= needed})), [])
        page = show(written("html", tally.report("check", {}, [])), width=500)
        assert page.locator("svg .count").count()  # the bars have no axis
        labels = page.locator("svg text").evaluate_all(
            "all => all.map(e => [e.textContent, e.getBoundingClientRect().toJSON()])"
        )
        assert not [
            (first, second)
            for (first, a), (second, b) in itertools.combinations(labels, 2)
            if a["left"] < b["right"] and b["left"] < a["right"]
            if a["top"] < b["bottom"] and b["top"] < a["bottom"]
        ]

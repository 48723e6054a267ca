"""The HTML report, in a real browser."""

import io
import re
import shutil

import numpy as np
import pyarrow as pa
import pytest
import soundfile
from PIL import Image

from ctcaudit.results.findings import Media
from ctcaudit.results.samples import SampleBlock
from ctcaudit.results.tally import Selection, Tally
from ctcaudit.writers.html import charts
from ctcaudit.writers.html.page import PREVIEW_BYTES
from tests.results.builders import (
    HOSTILE,
    add_rows,
    hostile_report,
    loss_report,
    report_of,
    written,
)
from tests.support import SAMPLE_DATA, run_cli

ROWS = [("u10", "hello", 5), ("u9", "coffee beans", 2), ("ok", "cat", 3), ("u2", "", 4)]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    found = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    path = next(found, None) or pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def show(browser, tmp_path):
    """Open a report. The test fails if the page logs anything or asks for another file."""
    page = browser.new_page(offline=True)
    file = tmp_path / "report.html"
    trouble, requests = [], []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on("request", lambda request: requests.append(request.url))

    def open_page(content):
        file.write_bytes(content)
        page.goto(file.as_uri())
        return page

    yield open_page
    page.close()
    assert trouble == []
    assert {url for url in requests if not url.startswith("data:")} == {file.as_uri()}


def visible_ids(page):
    return page.locator("#findings tr:visible bdi").all_text_contents()


def noise(seconds, rate=16000):
    file = io.BytesIO()
    wave = np.random.default_rng(0).uniform(-0.5, 0.5, int(seconds * rate))
    soundfile.write(file, wave, rate, format="WAV")
    return file.getvalue()


def test_findings_sort_and_filter(show):
    page = show(written("html", report_of(ROWS)))
    assert page.text_content("h1") == "Found 2 errors and 1 warning"
    assert visible_ids(page) == ["u9", "u10", "u2"]
    page.get_by_role("button", name="Sample").click()
    assert visible_ids(page) == ["u2", "u9", "u10"]
    page.get_by_role("button", name="Needs").click()
    assert visible_ids(page) == ["u10", "u9", "u2"]  # 6 before 14, and the empty cell last
    page.get_by_role("button", name="Needs").click()
    assert visible_ids(page) == ["u9", "u10", "u2"]
    page.fill("#findings input", "COFFEE")
    assert (visible_ids(page), page.text_content("#findings output")) == (["u9"], "1 of 3")
    page.fill("#findings input", "")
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
    assert "2 inputs" in page.text_content(".caveat")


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
    assert list(map(": ".join, re.findall(r"(\d+) samples? with (.*?) spare", drawn))) == bars


def test_a_million_samples_with_large_findings_stay_under_10_mb():
    rng = np.random.default_rng(0)
    tally = Tally(Selection(max_findings=0))
    rows = [(f"{n}" + "<" * 700, "&" * 300, 1) for n in range(3000)]
    clip = noise(30, rate=17000)  # a rate that is embedded without compression
    media = {row[0]: Media("audio", clip, (n / 1e4, 30)) for n, row in enumerate(rows)}
    add_rows(tally, rows, media=media)
    needed, frames = rng.integers(0, 3000, (2, 1_000_000))
    columns = {"label_length": needed, "repeats": needed * 0, "frames": frames}
    tally.add_block(SampleBlock(pa.table(columns | {"feasible": frames >= needed})), [])
    page = written("html", tally.report("check", {}, []))
    assert PREVIEW_BYTES < len(page) < 10_000_000
    assert b"of 3,000 findings" in page

"""Reviewing suspects in the HTML report, in a real browser."""

import base64
import csv
import io
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

from ctcaudit.report.findings import Media
from ctcaudit.report.writers.html.previews import preview
from tests.report.builders import written
from tests.report.writers.html.pages import line_image, noise, span, suspects

ROWS = [
    ("a", "the cat sat", "the hat sat", None, []),
    ("=cmd()", "+1 今天天气", "+1 今天夭气", None, []),
    ("c", "one three", "one two three", None, []),
    ("d", "left alone", "left along", None, []),
]


def row_of(page, name, code="suspect-label"):
    return page.locator(f"tr[data-code={code}]", has=page.locator(f"bdi:text-is('{name}')"))


def decide(row, decision):
    row.get_by_role("button", name=decision).click()


def downloaded(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    data = Path(download.value.path()).read_bytes()
    assert data.startswith(b"\xef\xbb\xbf")
    return list(csv.DictReader(io.StringIO(data.decode("utf-8-sig"), newline="")))


def test_the_differing_words_and_characters_are_marked(show):
    page = show(written("html", suspects(*ROWS[:3])))
    marks = page.locator("#findings mark").evaluate_all(
        "all => all.map(mark => `${mark.className} ${mark.textContent}`)"
    )
    assert marks == [
        *("stressed c", "marked at", "stressed h", "marked at"),
        *("marked 天", "marked 夭"),
        *("missing ", "marked two"),
    ]


def test_decisions_download_as_a_csv_that_is_safe_in_a_spreadsheet(show):
    page = show(written("html", suspects(*ROWS, also=[2])))
    assert page.get_by_role("button", name="Download").is_disabled()
    decide(row_of(page, "c", "duplicate-id"), "Drop")
    decide(row_of(page, "a"), "Keep")
    decide(row_of(page, "=cmd()"), "Correct")
    field = row_of(page, "=cmd()").locator("textarea")
    assert field.input_value() == "+1 今天天气"
    field.fill('\n@SUM(1), "今"')
    for _ in range(2):  # the second click takes the decision back
        decide(row_of(page, "d"), "Drop")
    assert row_of(page, "c").locator("[aria-pressed=true]").text_content() == "Drop"
    assert page.text_content("[role=status]") == "Decided: 3 of 4."
    page.fill("#findings [type=search]", "alone")  # hidden rows keep their decisions
    file = "a/rather/long/path/to/the/train.csv"
    expected = [
        ["0", "a", file, "123456", "suspect-label", "keep", "the cat sat", ""],
        [
            "1",
            "'=cmd()",
            file,
            "123457",
            "suspect-label",
            "correct",
            "'+1 今天天气",
            '\' @SUM(1), "今"',
        ],
        ["2", "c", file, "123458", "duplicate-id suspect-label", "drop", "one three", ""],
    ]
    records = downloaded(page)
    assert ",".join(records[0]) == "index,id,file,line,codes,decision,label,correction"
    assert [list(record.values()) for record in records] == expected
    page.reload()
    assert downloaded(page) == records


def test_another_report_starts_with_no_decisions(show):
    decide(row_of(show(written("html", suspects(*ROWS))), "a"), "Drop")
    page = show(written("html", suspects(*ROWS[::-1])))
    assert page.text_content("[role=status]") == "Decided: 0 of 4."


@pytest.mark.parametrize(("words", "offered"), [(1000, True), (3000, False)])
def test_a_correction_starts_from_the_whole_label_or_from_nothing(show, words, offered):
    label = "word " * words + "cat"
    page = show(written("html", suspects(("a", label, label[:-3] + "dog", None, []))))
    assert page.locator("#findings mark:visible").all_text_contents() == ["cat", "dog"]
    decide(row_of(page, "a"), "Correct")
    assert page.input_value("textarea") == (label if offered else "")


def test_the_spans_of_a_long_transcript_stay_near_its_heading(show):
    row = ("a", "the cat sat " * 400, "the hat sat " * 400, None, [span("cat", "hat")])
    page = show(written("html", suspects(row)))
    top, spans = (page.locator(name).bounding_box()["y"] for name in (".detail", ".spans"))
    assert spans - top < 500


def test_a_span_plays_alone(show):
    spans = [span("cat", "hat", start_seconds=5.0, end_seconds=5.2)]
    page = show(written("html", suspects(("a", "cat", "hat", Media("audio", noise(25)), spans))))
    page.locator("audio").evaluate("a => a.onplaying = () => a.startedAt ??= a.currentTime")
    page.get_by_role("button", name="5.00-5.20 s").click()
    page.locator(".spans [aria-pressed=false]").wait_for(timeout=20_000)
    start, end = page.locator("audio").evaluate("a => [a.startedAt, a.currentTime]")
    assert 4.59 < start < 5
    assert 5.5 < end < 9


def test_a_long_clip_is_embedded_around_its_worst_span(show):
    wave = np.zeros(100 * 8000)
    wave[70 * 8000 : 71 * 8000] = np.sin(np.arange(8000) / 3) / 2
    file = io.BytesIO()
    soundfile.write(file, wave, 8000, format="WAV")
    media = Media("audio", file.getvalue(), segment_seconds=(10.0, 100.0))
    spans = [span("a", "b", start_seconds=s, end_seconds=s + 1) for s in (60.0, 2.0)]
    page = show(written("html", suspects(("a", "a", "b", media, spans))))
    [start] = page.locator(".spans .play").evaluate_all("all => all.map(e => e.dataset.start)")
    data = base64.b64decode(page.get_attribute("audio", "src").partition(",")[2])
    copy, rate = soundfile.read(io.BytesIO(data))
    assert np.argmax(abs(copy) > 0.1) / rate == pytest.approx(float(start), abs=0.15)
    assert preview(media, 89.0).end == pytest.approx(90)


def test_a_span_is_boxed_on_its_line_image(show):
    spans = [span("a", "b", start_pixel=1500, end_pixel=2000)]
    page = show(written("html", suspects(("a", "a", "b", line_image(5000, 400), spans))))
    image, box = (page.locator(name).bounding_box() for name in ("img", ".box"))
    assert (box["x"] - image["x"]) / image["width"] == pytest.approx(0.3, abs=0.005)
    assert box["width"] / image["width"] == pytest.approx(0.1, abs=0.005)


@pytest.mark.parametrize(("crop", "size"), [(None, (40, 300)), ((200, 0, 300, 40), (100, 40))])
def test_a_preview_is_turned_only_where_the_model_saw_it_turned(crop, size):
    image, tags = Image.new("L", (300, 40), 255), Image.Exif()
    tags[0x0112] = 6  # a quarter turn
    image.save(file := io.BytesIO(), "JPEG", exif=tags)
    picture = preview(Media("image", file.getvalue(), crop=crop))
    copy = Image.open(io.BytesIO(base64.b64decode(picture.url.partition(",")[2])))
    assert (picture.width, picture.height) == size
    assert np.asarray(copy).min() > 250

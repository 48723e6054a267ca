"""Reviewing samples in the HTML report, in a real browser."""

import base64
import io
import random
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from PIL import Image

from ctcaudit.report.decisions_csv import COLUMNS, unguard
from ctcaudit.report.findings import Media
from ctcaudit.report.writers.html import page as html_page
from ctcaudit.report.writers.html.previews import previews
from tests.report.builders import written
from tests.report.writers.html.pages import (
    FILE,
    downloaded,
    line_image,
    noise,
    press,
    span,
    suspects,
    visible_ids,
)

ROWS = [
    ("a", "the cat sat", "the hat sat", None, []),
    ("=cmd()", "+1 今天天气", "+1 今天夭气", None, []),
    ("c", "one three", "one two three", None, []),
    ("d", "left alone", "left along", None, []),
]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "decisions.csv"


def current(page):
    return page.text_content(".current bdi")


def decisions(page):
    return page.locator("article").evaluate_all("all => all.map(card => card.dataset.decision)")


def test_the_differing_words_and_characters_are_marked(show):
    page = show(written("html", suspects(*ROWS[:3])))
    marks = page.locator("article mark").evaluate_all(
        "all => all.map(mark => `${mark.className} ${mark.textContent}`)"
    )
    assert marks == [
        *("stressed c", "marked at", "stressed h", "marked at"),
        *("marked 天", "marked 夭"),
        *("missing ", "marked two"),
    ]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_marked_letters_have_a_contrast_of_4_5(show, scheme):
    page = show(written("html", suspects(*ROWS)))
    page.emulate_media(color_scheme=scheme)
    colours = page.locator("mark:not(.missing)").evaluate_all(
        """all => all.map(mark => ["color", "backgroundColor"].map(name => {
            const canvas = new OffscreenCanvas(1, 1).getContext("2d");
            canvas.fillStyle = getComputedStyle(mark)[name];
            canvas.fillRect(0, 0, 1, 1);
            return [...canvas.getImageData(0, 0, 1, 1).data];
        }))"""
    )
    values = np.array(colours) / 255
    assert (values[..., 3] == 1).all()
    linear = np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)
    light = linear[..., :3] @ [0.2126, 0.7152, 0.0722] + 0.05
    assert (light.max(1) / light.min(1)).min() >= 4.5


def test_one_key_decides_a_sample_and_the_file_is_safe_in_a_spreadsheet(show, file):
    page = show(written("html", suspects(*ROWS, also=[2])))
    assert page.get_by_role("button", name="Download").is_disabled()
    press(page, "k c")
    assert page.input_value("textarea") == "+1 今天天气"
    page.fill("textarea", '@SUM(1), "今"')
    press(page, "Enter d d u")
    assert (current(page), page.text_content("[role=status]")) == ("d", "Decided: 3 of 4.")
    records = downloaded(page, file)
    assert tuple(records[0]) == COLUMNS
    assert [list(record.values()) for record in records] == [
        ["0", "a", FILE, "123456", "suspect-label", "keep", "the cat sat", "", "", "2", ""],
        [
            *("1", "'=cmd()", FILE, "123457", "suspect-label"),
            *("correct", "'+1 今天天气", '\'@SUM(1), "今"', "", "2", ""),
        ],
        [
            "2",
            "c",
            FILE,
            "123458",
            "suspect-label duplicate-id",
            "drop",
            "one three",
            "",
            "",
            "2",
            "",
        ],
    ]


def test_any_transcript_comes_back_exactly(show, file):
    rng = random.Random(0)
    signs = "''=+-@\t\r\n\",; a\u200f\x1b\\𝒳<"
    labels = ["".join(rng.choices(signs, k=rng.randrange(6))) for _ in range(60)]
    page = show(
        written("html", suspects(*((f"u{n}", t, "x", None, []) for n, t in enumerate(labels))))
    )
    page.evaluate("document.querySelectorAll('[value=keep]').forEach(button => button.click())")
    cells = [record["label"] for record in downloaded(page, file)]
    assert list(map(unguard, cells)) == labels
    assert not any(cell.startswith(tuple("=+-@\t\r")) for cell in cells)


def test_taking_the_models_reading_changes_nothing_else(show):
    text = "𝒳 Good mourning, my my Édith!"
    spans = [
        span("my", "", start_char=20, end_char=22, start_frame=9),
        span("MOURNING", "MORNING", start_char=7, end_char=15),
    ]
    page = show(written("html", suspects(("a", text, "X GOOD MORNING MY EDITH", None, spans))))
    press(page, "t")
    assert page.input_value("textarea") == "𝒳 Good morning, my my Édith!"
    press(page, "c End ! Escape t")
    assert page.input_value("textarea") == "𝒳 Good morning, my Édith!!"
    page.locator(".take").first.click()  # gives the first one back
    assert page.input_value("textarea") == "𝒳 Good mourning, my Édith!!"
    page.fill("textarea", "Something else")
    press(page, "Escape t")
    assert page.input_value("textarea") == "Something else"
    assert "was edited" in page.text_content("[role=status]")


def test_the_key_t_goes_on_and_never_gives_a_reading_back(show, file):
    spans = [
        span("cat", "hat", start_char=4, end_char=7),
        span("sat", "sang", start_char=8, end_char=11, start_frame=9),
    ]
    page = show(
        written("html", suspects(("a", "the cat sat", "the hat sang", None, spans), ROWS[3]))
    )
    visited = []
    for _ in range(4):
        press(page, "t")
        visited.append(current(page))
    assert visited == ["a", "d", "d", "d"]
    assert [each["correction"] for each in downloaded(page, file)] == ["the hat sang", "left along"]
    press(page, "u")
    assert decisions(page) == ["correct", ""]


def test_a_swapped_transcript_is_one_comparison(show):
    spans = [span(word, "x") for word in ("The", "cat", "sat")]
    report = suspects(("a", "The cat sat.", "A DOG RAN", None, spans), cer=0.9)
    page = show(written("html", report))
    assert (page.locator(".spans li").count(), page.locator("article mark").count()) == (1, 0)
    press(page, "t")
    assert page.input_value("textarea") == "A dog ran"
    assert b"cost" not in written("text", report)


@pytest.mark.parametrize("width", [400, 1280])
def test_the_current_sample_is_wholly_in_view_and_a_reload_keeps_the_place(show, width):
    long = "the cat sat " * 1500
    rows = [(f"u{n}", long if n % 3 else "cat", "hat", line_image(900, 60), []) for n in range(9)]
    page = show(written("html", suspects(*rows)), width)
    assert page.locator("#review ~ .charts").count() == 1
    for keys in ("", "k", "c", "Escape d", "f", "ArrowDown", "k", "ArrowUp", "reload"):
        page.reload() if keys == "reload" else press(page, keys)
        card, bar = (page.locator(name).bounding_box() for name in (".current", ".progress"))
        assert bar["y"] + bar["height"] <= card["y"] < card["y"] + card["height"] <= 720, keys
        if keys == "c":
            assert page.input_value("textarea") == long
    assert (current(page), visible_ids(page)) == ("u2", ["u2", "u4", "u5", "u6", "u7", "u8"])


def test_a_double_click_on_drop_drops_that_sample_alone(show):
    page = show(written("html", suspects(*ROWS)))
    press(page, "f")
    drop = page.get_by_role("button", name="Drop").first
    drop.dblclick()
    assert decisions(page) == ["drop", "", "", ""]
    page.wait_for_timeout(50)
    drop.click()
    assert decisions(page) == [""] * 4


def test_decisions_follow_their_samples_into_the_next_report(show):
    press(show(written("html", suspects(*ROWS))), "d k d k")
    edited = ("c", "one two three", "one too three", None, [])
    page = show(written("html", suspects(ROWS[3], edited, ROWS[0])))
    assert decisions(page) == ["keep", "", "drop"]
    elsewhere = show(written("html", suspects(*ROWS), source="other/train.csv"))
    assert decisions(elsewhere) == [""] * 4


def test_a_page_made_with_decisions_starts_from_them_and_keeps_the_rest(show, file):
    press(show(written("html", suspects(*ROWS))), "k")
    given = [
        {"id": "gone", "decision": "drop", "label": "A|B", "correction": ""},
        {
            "id": "a",
            "decision": "correct",
            "label": "the cat sat",
            "correction": "=",
            "format": "2",
            "copies": "",
        },
        {"id": "c", "decision": "keep", "label": "ONE|THREE", "correction": ""},
    ]
    page = show(written("html", replace(suspects(*ROWS), decisions=given)))
    assert decisions(page) == ["correct", "", "keep", ""]
    page.get_by_role("button", name="Drop").nth(2).click()
    page.reload()
    records = downloaded(page, file)
    assert [(r["id"], r["decision"], r["correction"], r["format"]) for r in records] == [
        ("gone", "drop", "", ""),
        ("a", "correct", "'=", "2"),
        ("c", "drop", "", "2"),
    ]


def test_previews_go_first_to_the_samples_that_need_them(monkeypatch):
    monkeypatch.setattr(html_page, "MOST_PREVIEWS", 5)
    rows = [(f"u{n}", "cat", "hat", line_image(40 + n, 20), []) for n in range(16)]
    cards = written("html", suspects(*rows, errors=10)).split(b"<article")[1:]
    assert [(b"suspect-label" in card, b"<img" in card) for card in cards[:7]] == [
        *[(True, True)] * 6,
        (False, False),
    ]


def test_a_span_plays_alone(show):
    spans = [span("cat", "hat", start_seconds=5.0, end_seconds=5.2)]
    page = show(written("html", suspects(("a", "cat", "hat", Media("audio", noise(25)), spans))))
    page.locator("audio").evaluate("a => a.onplaying = () => a.startedAt ??= a.currentTime")
    press(page, "s")
    page.locator(".spans .play[aria-pressed=false]").wait_for(timeout=20_000)
    start, end = page.locator("audio").evaluate("a => [a.startedAt, a.currentTime]")
    assert 4.59 < start < 5
    assert 5.5 < end < 9


def test_every_span_of_a_long_clip_has_its_sound(show):
    rate, starts = 22050, (2.0, 4.0, 60.0, 89.0)
    wave = np.zeros(100 * rate)
    for start in starts:
        wave[round((10 + start) * rate) :][: rate // 4] = np.sin(np.arange(rate // 4) / 9) / 2
    soundfile.write(file := io.BytesIO(), wave, rate, format="WAV")
    media = Media("audio", file.getvalue(), segment_seconds=(10.0, 100.0))
    spans = [span("a", "b", start_seconds=s, end_seconds=s + 0.25) for s in starts]
    page = show(written("html", suspects(("a", "a", "b", media, spans))))
    places = page.locator(".spans .play").evaluate_all("all => all.map(e => ({...e.dataset}))")
    assert len(places) == len(starts)
    for place in places:
        url = page.locator("audio").nth(int(place["sound"])).get_attribute("src")
        copy, copy_rate = soundfile.read(io.BytesIO(base64.b64decode(url.partition(",")[2])))
        before = round((float(place["start"]) - 0.5) * copy_rate)
        assert np.argmax(abs(copy[before:]) > 0.1) / copy_rate == pytest.approx(0.5, abs=0.15)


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
    [picture] = previews(Media("image", file.getvalue(), crop=crop))
    copy = Image.open(io.BytesIO(base64.b64decode(picture.url.partition(",")[2])))
    assert (picture.width, picture.height) == size
    assert np.asarray(copy).min() > 250


def test_a_row_never_inherits_the_decision_of_its_twin(show, file):
    press(show(written("html", suspects(ROWS[0], ROWS[0]))), "d")
    given = [{"id": "a", "line": "7", "decision": "drop", "label": ROWS[0][1], "format": "2"}]
    page = show(written("html", replace(suspects(ROWS[0]), decisions=given)))
    assert decisions(page) == [""]
    assert [(each["line"], each["decision"]) for each in downloaded(page, file)] == [("7", "drop")]

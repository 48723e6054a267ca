"""Taking a model's reading changes the words of its span, and nothing around them."""

import pytest

from ctcaudit.report.writers.html.review import model_edit


@pytest.mark.parametrize(
    ("marked", "reading", "one_case", "expected"),
    [
        ("[Mourning], all.", "MORNING", True, "Morning, all."),
        ("the [NATO] plan", "nasa", True, "the NASA plan"),
        ("SO [A] GO", "we", True, "SO WE GO"),
        ("[Fresh] bread", "fresh", False, "fresh bread"),
        ("the [usb] plug", "USB", False, "the USB plug"),
        ("one [two] three", "", True, "one three"),
        ("one [two].", "", True, "one."),
        ("[one] two", "", True, "two"),
        ('say "[one] two"', "", True, 'say "two"'),
        ("one [two], three", "", True, "one, three"),
        ("one []three", "TWO", True, "one two three"),
        ("one[] three", "TWO", True, "one two three"),
        ("one,[] three", "TWO", True, "one, two three"),
        ("one[].", "TWO", True, "one two."),
        ('say "[]two"', "ONE", True, 'say "one two"'),
        ("[]two", "ONE", True, "one two"),
        ("[]", "one", False, "one"),
        ("今天[]气", "天", False, "今天天气"),
        ("今天[]。", "好", False, "今天好。"),
    ],
)
def test_the_reading_gets_the_spaces_and_case_of_the_transcript(
    marked, reading, one_case, expected
):
    text = marked.replace("[", "").replace("]", "")
    place = marked.index("["), marked.index("]") - 1
    start, stop, new = model_edit(text, place, reading, one_case)
    assert text[:start] + new + text[stop:] == expected

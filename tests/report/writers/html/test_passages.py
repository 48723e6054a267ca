"""Whatever the texts, their pieces add up to them, and only what differs is marked."""

import random

from ctcaudit.report.writers.html.passages import compared


def joined(passage, *looks):
    return "".join(text for text, look in passage if not looks or look in looks)


def test_random_edits_are_marked_and_never_folded():
    rng = random.Random(0)
    for _ in range(200):
        gap, words = rng.choice([(" ", ["cat", "cats", "é", "b"]), ("", list("今天气好ก"))])
        label = rng.choices(words, k=rng.choice([0, 1, 5, 200]))
        decoded = list(label)
        for _ in range(edits := rng.randrange(4)):
            start = rng.randrange(len(decoded) + 1)
            decoded[start : start + rng.randrange(2)] = rng.choices(words, k=rng.randrange(2))
        texts = gap.join(label), gap.join(decoded)
        ours, theirs = compared(*texts)
        assert (joined(ours), joined(theirs)) == texts
        unmarked = [joined(each, "plain", "folded").replace(" ", "") for each in (ours, theirs)]
        assert unmarked[0] == unmarked[1]
        assert len(joined(ours, "marked", "stressed")) <= 5 * edits


def test_a_stray_space_between_chinese_characters_is_marked():
    assert joined(compared("今天 天气", "今天天气")[0], "marked", "stressed") == " "


def test_an_accent_is_marked_with_its_letter():
    assert joined(compared("cafe\u0301s", "cafes")[0], "stressed") == "e\u0301"

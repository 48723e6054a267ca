"""Spans, against a search of every path and on outputs whose reading is plain."""

import numpy as np
import pytest

from ctcaudit.ctc.alignment import collapse
from ctcaudit.ctc.devices import cpu_backend
from ctcaudit.ctc.spans import WordBreaks, find_spans, margins
from ctcaudit.util.progress import ignore
from tests.ctc.oracles import every_path

TOKENS = "- abcdefgh甲乙丙ABC"  # the blank first; capitals stand for pieces that open a word
BREAKS = WordBreaks(1, frozenset({13, 14, 15}), frozenset({10, 11, 12}))


def ids(text):
    return np.array([TOKENS.index(token) for token in text], int)


def plainly(text, margin=10.0):
    """Each token takes one frame, between blanks."""
    return margin * np.eye(len(TOKENS))[ids("--" + "--".join(text) + "--")]


def spans(scores, label, breaks=BREAKS):
    return find_spans(scores, ids(label), 0, breaks, cpu_backend(1, ignore))


def words(found):
    return [
        tuple("".join(TOKENS[id] for id in side) for side in (s.label, s.decoded)) for s in found
    ]


@pytest.mark.parametrize(
    ("label", "read", "expected"),
    [
        ("ab cd ef", "ab cd ef", []),
        ("ab cg ef", "ab cd ef", [("cg", "cd")]),
        ("ab ef", "ab cd ef", [("", "cd")]),
        ("ab g ef", "ab ef", [("g", "")]),
        ("ab cd", "ab cd ef", [("", "ef")]),
        ("abcd ef", "ab cd ef", [("abcd", "ab cd")]),
        ("ag cd hh", "ab cd ef", [("hh", "ef"), ("ag", "ab")]),
        ("ab cd", " ab cd ", []),
        (" ab cd ", "ab cd", []),
        ("abgd", "abcd", [("g", "c")]),
        ("甲丙 ab", "甲乙丙 ab", [("", "乙")]),
        ("AbBgCd", "AbBcCd", [("Bg", "Bc")]),
        ("", "ab cd", [("", "ab cd")]),
    ],
)
def test_a_span_holds_whole_words_or_else_characters(label, read, expected):
    assert words(spans(plainly(read), label)) == expected


def test_a_span_has_the_frames_and_the_cost_of_its_word():
    [span] = spans(plainly("ab cd ef"), "ab cg ef")
    assert (span.start, span.end, span.cost) == (11, 15, 10)
    assert span.decoding_loss < 0.01


def test_a_separator_at_the_end_adds_nothing_to_the_last_word():
    assert spans(plainly("ab cd "), "ab cg")[0].cost == pytest.approx(10, abs=1e-3)


def test_words_that_extra_ones_push_out_of_place_are_in_no_span():
    scores = 10.0 * np.eye(len(TOKENS))[ids("ab---------- cd ef")]
    assert words(spans(scores, "ab cd g ef")) == [("g", "")]


def test_a_span_has_the_loss_of_the_models_own_reading():
    scores = 5 * plainly("ab cd")
    scores[14, TOKENS.index("e")] = 50 - 1e-9  # d or e
    assert spans(scores, "ab cg")[0].decoding_loss == pytest.approx(np.log(2))


def test_costs_never_pass_what_the_best_path_loses_and_differences_are_never_missed():
    random, equal = np.random.default_rng(0), 0
    for _ in range(150):
        frames = int(random.integers(1, 7))
        scores = 3 * random.normal(size=(frames, 3))
        label = random.integers(1, 3, random.integers(0, 4))
        paths = [path for path, _ in every_path(label.tolist(), frames, 3, 0)]
        found = find_spans(scores, label, 0, WordBreaks(), cpu_backend(1, ignore))
        if not paths or label.tolist() == collapse(scores.argmax(1), 0).tolist():
            assert found == []
            continue
        lost = scores.max(1).sum() - max(scores[np.arange(frames), path].sum() for path in paths)
        costs = [span.cost for span in found]
        assert costs and costs == sorted(costs, reverse=True) and sum(costs) <= lost + 1e-9
        equal += sum(costs) == pytest.approx(lost)
    assert equal > 50


def test_margins_leave_out_separators():
    scores = plainly("a b")
    scores[2, TOKENS.index("c")] = 7
    assert margins(scores, 0, 1) == pytest.approx([3, 10 - np.log(2)])


@pytest.mark.parametrize("separator", [0, len(TOKENS)], ids=["the blank", "past the classes"])
def test_a_separator_with_no_class_of_its_own_changes_nothing(separator):
    scores = plainly("abcd")
    assert words(found := spans(scores, "abgd", WordBreaks(separator))) == [("g", "c")]
    assert found == spans(scores, "abgd", WordBreaks())
    assert margins(scores, 0, separator).tolist() == [10.0] * 4

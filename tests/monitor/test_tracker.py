"""A row gets an index only on the evidence of its label."""

import numpy as np
import pytest

from ctcaudit.monitor.loss_call import DatasetName
from ctcaudit.monitor.naming.items import summarise_items
from ctcaudit.monitor.naming.tracker import SampleTracker
from tests.monitor.awkward_pipelines import SIZE, loss_call, outcomes, prefetched, survey


def identify(items, labels, frames=None, ids=None):
    tracker, summary = SampleTracker(), summarise_items(items)
    summary.indices = range(10, 10 + len(items))
    tracker.add(DatasetName("Lines", 99), summary)
    samples = tracker.identify(loss_call(labels, frames or [50] * len(labels)), ids)
    return [list(each.candidates) if each.index is None else each.index for each in samples]


def test_no_index_is_wrong_in_10_000_rows_of_awkward_pipelines():
    found = survey(10_000)
    assert not found["wrong index"] and not found["wrong candidates"]
    assert found["right index"] > 3000


@pytest.mark.parametrize("fetching", [iter, prefetched])
@pytest.mark.parametrize(
    "labels", ["ids", "padded ids", "start and end", "shifted ids", "characters"]
)
def test_labels_of_one_length_are_named_from_the_first_shuffled_batch(labels, fetching):
    options = {"texts": "captchas", "order": "shuffled", "batch_size": 32}
    assert outcomes(0, labels=labels, fetching=fetching, **options) == {"right index": 2 * SIZE}


def test_a_table_of_words_names_most_rows():
    options = {"texts": "sentences", "order": "by label", "batch_size": 16, "fetching": iter}
    assert outcomes(0, labels="words", sizes="varied", **options)["right index"] > 1.9 * SIZE


def test_order_and_sizes_alone_give_only_candidates():
    items = [(np.empty(width), "text") for width in (40, 80, 120)]
    assert identify(items, [[1], [2], [3]], [10, 20, 30]) == [[10, 11, 12]] * 3


def test_texts_that_two_tables_explain_are_not_told_apart():
    items = [("aabb",), ("bbaa",), ("abcabc",)]
    assert identify(items[:2], [[1, 1, 2, 2], [2, 2, 1, 1]]) == [[10, 11]] * 2
    assert identify(items, [[1, 1, 2, 2], [2, 2, 1, 1], [2, 1, 3, 2, 1, 3]]) == [11, 10, 12]


@pytest.mark.parametrize(
    ("frames", "expected"),
    [([30, 10, 20], [12, 10, 11]), ([30, 30, 30], [[10, 12], [10, 12], 11])],
    ids=["own frames", "padded"],
)
def test_equal_labels_are_told_apart_only_by_size(frames, expected):
    items = [(np.empty(40), [7]), (np.empty(80), [8]), (np.empty(120), [7])]
    assert identify(items, [[7], [7], [8]], frames) == expected


def test_the_users_ids_name_items_that_hold_no_label():
    assert identify([(np.empty(4), n) for n in (5, 6)], [[1], [2]], ids=["6", "5"]) == [11, 10]

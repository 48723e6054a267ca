"""Pipelines that leave little to know a sample by. It may go unnamed, but never misnamed."""

import random
from collections import Counter
from itertools import product

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from ctcaudit.torch.naming.loaders import Listener
from ctcaudit.torch.naming.matching import LossRows
from tests.torch.pipelines import accumulated, prefetched

SIZE = 64
INPUTS = {
    "features": lambda n, width, height: np.empty((width, 80), np.float32),
    "image": lambda n, width, height: np.empty((1, height, width * height // 32), np.float32),
    "path": lambda n, width, height: f"{n}.wav",
}


class Truth:
    """Carries a sample's index to the test, where nothing of ours looks."""

    __slots__ = ("index", "text", "width")

    def __init__(self, index, text, width):
        self.index, self.text, self.width = index, text, width


def items(kind, seed):
    rng = random.Random(seed)
    for n in range(SIZE):
        text = "".join(rng.choices("abcdefgh ", k=rng.randint(5, 40)))
        width = rng.randint(40, 400)
        yield INPUTS[kind](n, width, rng.randint(20, 60)), text, Truth(n, text, width)


def pieces(text, size=3):
    return tuple(sum(map(ord, text[n : n + size])) % 97 for n in range(0, len(text), size))


def names(kind, order, own_frames, fetching, batch_size=8, second_loss=None):
    """How many rows were named rightly, wrongly, and not at all."""
    torch.manual_seed(0)
    tally = Counter()

    def collate(items):
        return {"truths": order([truth for *_, truth in items])}

    loader = DataLoader(list(items(kind, 0)), batch_size, shuffle=True, collate_fn=collate)
    with Listener().alone() as listener:
        for batch in fetching(loader):
            truths = batch["truths"]
            frames = [each.width // 4 if own_frames else 100 for each in truths]
            for size in filter(None, [3, second_loss]):
                rows = LossRows([pieces(each.text, size) for each in truths], frames, 100 + size)
                found = listener.batches.name(rows)
                for row, truth in enumerate(truths):
                    index = found and found.indices[row]
                    tally[None if index is None else index == truth.index] += 1
    return tally


def by_width(truths):
    return sorted(truths, key=lambda each: -each.width)


def by_label(truths):
    return sorted(truths, key=lambda each: len(each.text))


@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize("order", [list, by_width, by_label])
def test_subwords_that_are_made_after_the_dataset(kind, order):
    fetchings = iter, prefetched, accumulated
    for options in product([True, False], fetchings, [8, 16], [None, 5]):
        assert names(kind, order, *options)[False] == 0, options


@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize("own_frames", [True, False])
def test_a_plain_loop_in_the_samplers_order_names_all(kind, own_frames):
    assert names(kind, list, own_frames, iter) == {True: SIZE}


@pytest.mark.parametrize("kind", ["features", "image"])
def test_sizes_tell_prefetched_batches_apart(kind):
    assert names(kind, list, True, prefetched) == {True: SIZE}


def test_sizes_undo_a_sort():
    assert names("features", by_width, True, iter)[True] > 0.8 * SIZE  # some have equal frames


def test_a_step_that_turns_round_what_the_default_collate_function_made():
    lines = [(torch.zeros(3, 32, 100), text) for text in ("abcdef", "badcfehgji", "fedcbaabcdefgh")]
    with Listener().alone() as listener:
        [(_, texts)] = DataLoader(lines, 3)
        found = listener.batches.name(LossRows(list(map(pieces, texts[::-1])), [25] * 3, 100))
    assert found.indices == [None] * 3


def test_a_waveform_that_comes_without_a_batch_is_not_taken_apart():
    class Waveform(list):
        def __iter__(self):
            taken_apart.append(self)
            return super().__iter__()

    taken_apart, item = [], (Waveform([0.0] * 16000), "text")
    with Listener().alone():
        assert len(list(DataLoader([item], None, collate_fn=tuple))) == 1
    assert not taken_apart


def test_a_bucket_that_was_nearly_in_the_order_that_it_is_sorted_into():
    texts = [("abcdefg" * 9)[:length] for length in (60, 45, 51, 30, 21, 9)]
    loader = DataLoader(
        texts, 6, collate_fn=lambda texts: sorted(map(pieces, texts), key=len)[::-1]
    )
    with Listener().alone() as listener:
        [labels] = loader
        found = listener.batches.name(LossRows(labels, [25] * 6, 100))
    assert found.indices[1] in (2, None)

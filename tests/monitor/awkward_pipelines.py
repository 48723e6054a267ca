"""Random input pipelines that make it hard to tell which item a row of the loss is.

`python -m tests.monitor.awkward_pipelines ROWS [FIRST_SEED]` counts the right and wrong names.
"""

import random
import sys
from collections import Counter, deque
from itertools import count, islice

import numpy as np

from ctcaudit.ctc.counting import offsets_of
from ctcaudit.ctc.targets import Targets
from ctcaudit.ctc.validation import ValidatedBatch
from ctcaudit.monitor.loss_call import DatasetName, LossCall
from ctcaudit.monitor.naming.items import summarise_items
from ctcaudit.monitor.naming.tracker import SampleTracker

SIZE = 96
WORDS = ["the", "a", "of", "and", "river", "stone", "market", "yellow", "window", "garden", "bread"]
TEXTS = {
    "sentences": lambda rng: " ".join(rng.choices(WORDS, k=rng.randint(1, 6))),
    "digits": lambda rng: "".join(rng.choices("0123456789", k=rng.randint(2, 8))),
    "captchas": lambda rng: "".join(rng.choices("2345678bcdefgmnpwxy", k=5)),
    "commands": lambda rng: rng.choice(["yes", "no", "up", "down", "left", "stop"]),
}


def characters(text):
    return [ord(each) - 31 for each in text]


def subwords(text):
    return [1 + sum(map(ord, text[n : n + 3])) % 97 for n in range(0, len(text), 3)]


def words(text):
    return [1 + sum(ord(c) * 31**n for n, c in enumerate(word)) % 4093 for word in text.split()]


# What the item holds, and the label that reaches the loss. `other` is an unrelated text.
LABELS = {
    "ids": lambda text, other: (characters(text), characters(text)),
    "padded ids": lambda text, other: ((characters(text) + [0] * 50)[:50], characters(text)),
    "start and end": lambda text, other: (characters(text), [200, *characters(text), 201]),
    "shifted ids": lambda text, other: ([n - 1 for n in characters(text)], characters(text)),
    "characters": lambda text, other: (text, characters(text)),
    "case folded": lambda text, other: (text.title(), characters(text)),
    "reversed": lambda text, other: (text, characters(text)[::-1]),
    "reversed ids": lambda text, other: (characters(text), characters(text)[::-1]),
    "truncated ids": lambda text, other: (characters(text), characters(text)[:5]),
    "spaces deleted": lambda text, other: (characters(text), characters(text.replace(" ", ""))),
    "spaces dropped": lambda text, other: (text, characters(text.replace(" ", ""))),
    "words": lambda text, other: (text, words(text)),
    "subwords": lambda text, other: (text, subwords(text)),
    "looked up": lambda text, other: (None, characters(text)),
    "looked up, beside a text": lambda text, other: (other, characters(text)),
}
ORDERS = {
    "kept": lambda rng, rows: rows,
    "by label": lambda rng, rows: sorted(rows, key=lambda row: -len(row[1])),
    "by size": lambda rng, rows: sorted(rows, key=lambda row: -row[2]),
    "shuffled": lambda rng, rows: rng.sample(rows, len(rows)),
    "filtered": lambda rng, rows: [row for row in rows if rng.random() < 0.8] or rows,
}


def prefetched(batches, depth=2):
    held = deque()
    for batch in batches:
        held.append(batch)
        if len(held) > depth:
            yield held.popleft()
    yield from held


def accumulated(batches):
    while group := list(islice(batches, 3)):
        yield from group


CHOICES = {
    "texts": list(TEXTS),
    "labels": list(LABELS),
    "order": list(ORDERS),
    "fetching": [iter, prefetched, accumulated, list],
    "batch_size": [1, 2, 3, 4, 8, 16, 32],
    "sizes": ["varied", "equal", "padded"],
}


def loss_call(labels, frames):
    lengths = np.array(list(map(len, labels)))
    targets = Targets(np.array([id for label in labels for id in label]), offsets_of(lengths))
    return LossCall(ValidatedBatch(targets, np.array(frames), 1000, 5000, 0))


def outcomes(seed, **fixed):
    """Run two epochs of a pipeline, and count its rows by how they were named."""
    rng = random.Random(seed)
    chosen = {name: rng.choice(values) for name, values in CHOICES.items()} | fixed
    text, size, tracker = TEXTS[chosen["texts"]], chosen["batch_size"], SampleTracker()
    held, labels = zip(*(LABELS[chosen["labels"]](text(rng), text(rng)) for _ in range(SIZE)))  # noqa: B905
    widths = [200 if chosen["sizes"] == "equal" else rng.randint(80, 400) for _ in range(SIZE)]

    def batches():
        order = rng.sample(range(SIZE), SIZE) + rng.sample(range(SIZE), SIZE)
        for start in range(0, len(order), size):
            drawn = order[start : start + size]
            items = summarise_items([{"x": np.empty((widths[n], 2)), "y": held[n]} for n in drawn])
            items.indices = drawn
            tracker.add(DatasetName("Lines", SIZE), items)
            yield [(n, labels[n], widths[n]) for n in drawn]

    found = Counter()
    for batch in chosen["fetching"](batches()):
        indices, own, sizes = zip(*ORDERS[chosen["order"]](rng, batch), strict=True)
        frames = [100 if chosen["sizes"] == "padded" else size // 4 for size in sizes]
        for index, sample in zip(indices, tracker.identify(loss_call(own, frames)), strict=True):
            if sample.index is not None:
                found["right index" if sample.index == index else "wrong index"] += 1
            elif sample.candidates:
                found["right candidates" if index in sample.candidates else "wrong candidates"] += 1
            else:
                found["no candidates"] += 1
    return found


def survey(rows, first_seed=0):
    """Count the outcomes of the pipelines with consecutive seeds, until `rows` is reached."""
    total, seeds = Counter(), count(first_seed)
    while total.total() < rows:
        total += (found := outcomes(seed := next(seeds)))
        if found["wrong index"] or found["wrong candidates"]:
            print(f"seed {seed}: {dict(found)}")
    return total


if __name__ == "__main__":
    print(dict(survey(*map(int, sys.argv[1:]))))

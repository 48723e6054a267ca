"""A small dataset with planted samples, and a model for it, as users write them."""

import random
from itertools import islice, pairwise

import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

CLASSES, FEATURES, STRIDE = 11, 3, 2


class Lines(torch.utils.data.Dataset):
    """Digits as text, or as ids. A planted sample is one frame short."""

    def __init__(self, size=48, planted=(), seed=0, as_ids=False):
        rng = random.Random(seed)
        self.as_ids = as_ids
        self.texts = ["".join(rng.choices("0123456789", k=rng.randint(3, 8))) for _ in range(size)]
        spare = [-1 if n in planted else rng.randint(2, 30) for n in range(size)]
        self.frames = [needed(text) + more for text, more in zip(self.texts, spare, strict=True)]

    def __len__(self):
        return len(self.texts)

    def __getitem__(self, n):
        label = torch.tensor(encoded(self.texts[n])) if self.as_ids else self.texts[n]
        features = torch.full((STRIDE * self.frames[n], FEATURES), n / 100)
        return {"id": f"line-{n}", "features": features, "label": label}


def needed(text):
    return len(text) + sum(a == b for a, b in pairwise(text))


def encoded(text):
    return [int(digit) + 1 for digit in text]


def collate(items, encode=encoded):
    labels = [item["label"] for item in items]
    labels = [torch.tensor(encode(each)) if isinstance(each, str) else each for each in labels]
    return {
        "features": pad_sequence([item["features"] for item in items], batch_first=True),
        "sizes": torch.tensor([len(item["features"]) for item in items]),
        "labels": pad_sequence(labels, batch_first=True),
        "label_lengths": torch.tensor([len(label) for label in labels]),
    }


def sorting_collate(items):
    return collate(sorted(items, key=lambda item: -len(item["features"])))


class Reader(nn.Module):
    """Its second loss has other labels, which the batch does not hold, and which always fit."""

    def __init__(self, losses=1, zero_infinity=True, loss=nn.functional.ctc_loss):
        super().__init__()
        self.front = nn.Conv1d(FEATURES, 8, STRIDE, STRIDE)
        self.heads = nn.ModuleList([nn.Linear(8, CLASSES), nn.Linear(8, 3)][:losses])
        self.zero_infinity, self.loss = zero_infinity, loss

    def forward(self, features, sizes, labels, label_lengths):
        hidden = self.front(features.transpose(1, 2)).permute(2, 0, 1)
        coarse = labels[:, :1] % 2 + 1, torch.ones_like(label_lengths)
        total = 0
        for head, (ids, lengths) in zip(
            self.heads, [(labels, label_lengths), coarse], strict=False
        ):
            arguments = head(hidden).log_softmax(2), ids, sizes // STRIDE, lengths
            total = total + self.loss(*arguments, zero_infinity=self.zero_infinity)
        return {"loss": total}


def loader_of(dataset, batch_size=6, collate_fn=collate, **options):
    return torch.utils.data.DataLoader(dataset, batch_size, collate_fn=collate_fn, **options)


def prefetched(batches):
    held = None
    for batch in batches:
        if held is not None:
            yield held
        held = batch
    yield held


def accumulated(batches):
    batches = iter(batches)
    while group := list(islice(batches, 3)):
        yield from group


def named(report):
    """Each finding as (dataset, index), which must all be too-few-frames."""
    document = report if isinstance(report, dict) else report.to_dict()
    assert {each["code"] for each in document["findings"]} <= {"too-few-frames"}
    return sorted((each["dataset"], each["index"]) for each in document["findings"])

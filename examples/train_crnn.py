"""Trains a small CRNN on rendered lines of digits, with torch's CTC loss and with ctcaudit's.

    python examples/train_crnn.py

One line is squeezed until its label no longer fits. It turns the weights to NaN under torch's
loss; the drop-in names it, and training goes on. Without it, the two losses follow one curve.
"""

import argparse
import random
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import nn

import ctcaudit.torch

HEIGHT, STRIDE, CLASSES, BATCH = 16, 4, 11, 16  # class 0 is the blank; digit d is class d + 1


@dataclass
class Line:
    id: str
    text: str
    pixels: torch.Tensor  # (width, HEIGHT)


class Crnn(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(
            *(nn.Conv2d(1, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(8, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)),
        )
        self.recurrence = nn.GRU(16 * HEIGHT // STRIDE, 32, bidirectional=True)
        self.classifier = nn.Linear(64, CLASSES)

    def forward(self, lines: list[Line]) -> torch.Tensor:
        """(T, N, CLASSES) log-probabilities."""
        images = nn.utils.rnn.pad_sequence([line.pixels for line in lines], batch_first=True)
        features = self.convolutions(images[:, None]).permute(2, 0, 1, 3).flatten(2)
        return self.classifier(self.recurrence(features)[0]).log_softmax(2)


def render(id: str, text: str, rng: random.Random, squeezed_to: int | None = None) -> Line:
    font = ImageFont.load_default(rng.randint(13, 16))
    image = Image.new("L", (int(font.getlength(text)) + 10, HEIGHT))
    ImageDraw.Draw(image).text((rng.randint(2, 8), rng.randint(-3, -1)), text, 255, font)
    if squeezed_to:
        image = image.resize((squeezed_to, HEIGHT))
    return Line(id, text, torch.from_numpy(np.asarray(image).T / np.float32(255)))


def random_lines(count: int, seed: int) -> list[Line]:
    rng = random.Random(seed)
    texts = ["".join(rng.choices("0123456789", k=rng.randint(3, 7))) for _ in range(count)]
    return [render(f"line-{number:04}", text, rng) for number, text in enumerate(texts)]


def train(lines: list[Line], steps: int, with_drop_in: bool) -> tuple[Crnn, list[float]]:
    torch.manual_seed(0)
    model, curve = Crnn(), []
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.1, steps)
    for step in range(steps):
        batch = [lines[(step * BATCH + n) % len(lines)] for n in range(BATCH)]
        targets = torch.tensor([int(digit) + 1 for line in batch for digit in line.text])
        frames = [len(line.pixels) // STRIDE for line in batch]
        arguments = model(batch), targets, frames, [len(line.text) for line in batch]
        if with_drop_in:
            ids = [line.id for line in batch]
            loss = ctcaudit.torch.ctc_loss(*arguments, on_infinite="zero", ids=ids)
        else:
            loss = nn.functional.ctc_loss(*arguments)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        curve.append(loss.item())
    return model, curve


def accuracy(model: Crnn, lines: list[Line]) -> float:
    """The share of lines that are read without a mistake."""
    with torch.no_grad():
        paths = model.eval()(lines).argmax(2).T.tolist()
    right = 0
    for line, path in zip(lines, paths, strict=True):
        own = path[: len(line.pixels) // STRIDE]
        right += line.text == "".join(str(id - 1) for id, _ in groupby(own) if id)
    return right / len(lines)


def main(steps: int) -> dict[str, tuple[list[float], float, bool]]:
    """Each run's losses, its accuracy on unseen lines, and whether its weights are finite."""
    clean, unseen = random_lines(1600, seed=1), random_lines(200, seed=2)
    planted = clean.copy()
    planted[500] = render("line-0500", "4477", random.Random(3), squeezed_to=20)  # needs 6, has 5

    runs = {}
    for name, lines, with_drop_in in [
        ("narrow line, torch", planted, False),
        ("narrow line, ctcaudit", planted, True),
        ("clean, torch", clean, False),
        ("clean, ctcaudit", clean, True),
    ]:
        model, curve = train(lines, steps, with_drop_in)
        finite = all(weights.isfinite().all() for weights in model.parameters())
        runs[name] = curve, accuracy(model, unseen), finite

    marks = range(0, steps, max(steps // 6, 1))
    print(f"\n{'loss at step':22}" + "".join(f"{step:8}" for step in marks) + "   read  weights")
    for name, (curve, right, finite) in runs.items():
        losses = "".join(f"{curve[step]:8.4f}" for step in marks)
        print(f"{name:22}{losses}{right:7.0%}  {'finite' if finite else 'NaN'}")
    print(f"\n{ctcaudit.torch.counts()}")
    return runs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=300)
    main(parser.parse_args().steps)

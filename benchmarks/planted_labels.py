"""Train a small CRNN from scratch on data with planted wrong labels, and judge `--rank`.

python benchmarks/planted_labels.py [print] [speech] [time] [--digits FOLDER] [--seeds N ...]

Speech needs the folder `recordings` of the Free Spoken Digit Dataset (Jakobovski and others, on
GitHub). The ranking's constants were chosen on other runs than those of the default seed.
"""

import argparse
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
import torch
from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFilter, ImageFont
from torch import nn
from torch.utils.data import DataLoader

import ctcaudit

WORDS = Path(__file__).resolve().parent / "sentences" / "measuring.txt"
LETTERS, DIGITS = "abcdefghijklmnopqrstuvwxyz ", "0123456789"
FONTS = ("DejaVu Sans", "DejaVu Serif", "DejaVu Sans Mono", "STIXGeneral")
FAULTS = ("wrong", "missing", "swapped")
HEIGHT, STRIDE, BATCH = 16, 4, 16


@dataclass
class Corpus:
    inputs: torch.Tensor  # (N, 1, HEIGHT, width)
    frames: list[int]
    texts: list[str]
    alphabet: str

    def __len__(self):
        return len(self.texts)

    def __getitem__(self, n):
        return {"input": self.inputs[n], "frames": self.frames[n], "text": self.texts[n]}


def printed_lines(random, count=1200, width=160):
    """Lines of two or three random words in four fonts, with blur and noise."""
    words = sorted(
        {word for word in WORDS.read_text().lower().split() if set(word) <= set(LETTERS)}
    )
    fonts = [ImageFont.truetype(findfont(name), size) for name in FONTS for size in (26, 28)]
    images, texts = [], []
    while len(texts) < count:
        text = " ".join(random.choice(words, random.integers(2, 4)))
        font = fonts[random.integers(len(fonts))]
        if font.getlength(text) <= 2 * width - 24:
            image = Image.new("L", (2 * width, 2 * HEIGHT))
            place = random.integers(2, 12), HEIGHT + random.integers(-2, 2)
            ImageDraw.Draw(image).text(place, text, 255, font, anchor="lm")
            image = image.filter(ImageFilter.GaussianBlur(random.uniform(0.3, 1.2))).reduce(2)
            images.append(np.asarray(image) / 255 + random.normal(0, 0.06, (HEIGHT, width)))
            texts.append(text)
    inputs = torch.tensor(np.array(images), dtype=torch.float32)[:, None]
    return Corpus(inputs, [width // STRIDE] * count, texts, LETTERS)


def spoken_digits(random, folder, width=128):
    """Log-mel features of two to four recordings of one speaker. No recording is used twice."""
    files, hertz = sorted(folder.glob("*.wav")), np.fft.rfftfreq(256, 1 / 8000)
    edges = 700 * (10 ** (np.linspace(150, 2100, HEIGHT + 2) / 2595) - 1)
    bands = np.array([np.interp(hertz, edges[n : n + 3], [0, 1, 0]) for n in range(HEIGHT)])
    inputs, frames, texts = [], [], []
    for speaker in sorted({file.name.split("_")[1] for file in files}):
        left = list(random.permutation([file for file in files if f"_{speaker}_" in file.name]))
        while len(left) >= 4:
            chosen = [left.pop() for _ in range(random.integers(2, 5))]
            wave = torch.tensor(np.concatenate([soundfile.read(file)[0] for file in chosen]))
            window = torch.hann_window(256, dtype=wave.dtype)
            power = torch.stft(wave, 256, 160, window=window, return_complex=True).abs() ** 2
            features = (torch.tensor(bands) @ power + 1e-6).log().float()
            if (room := width - STRIDE - features.shape[1]) >= STRIDE:
                features = (features - features.mean(1, keepdim=True)) / features.std()
                inputs.append(nn.functional.pad(features, (STRIDE, room)))
                frames.append(features.shape[1] // STRIDE + 2)
                texts.append("".join(file.name[0] for file in chosen))
    return Corpus(torch.stack(inputs)[:, None], frames, texts, DIGITS)


def plant(corpus, random, share):
    """Spoil a share of the labels, and return the kind of fault by index."""
    truth, faults = list(corpus.texts), {}
    for n, index in enumerate(random.choice(len(truth), round(share * len(truth)), replace=False)):
        faults[int(index)], text = FAULTS[n % 3], truth[index]
        place = random.choice([place for place, letter in enumerate(text) if letter != " "])
        while corpus.texts[index] == text:
            corpus.texts[index] = [
                text[:place] + random.choice(list(corpus.alphabet.strip())) + text[place + 1 :],
                text[:place] + text[place + 1 :],
                truth[random.integers(len(truth))],
            ][n % 3]
    return faults


class Crnn(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.convolutions = nn.Sequential(
            *(nn.Conv2d(1, 16, 4, 2, 1), nn.BatchNorm2d(16), nn.ReLU()),
            *(nn.Conv2d(16, 32, 4, 2, 1), nn.BatchNorm2d(32), nn.ReLU(), nn.Flatten(1, 2)),
            *(nn.Conv1d(8 * HEIGHT, 96, 3, padding=1), nn.BatchNorm1d(96), nn.ReLU()),
        )
        self.recurrent = nn.LSTM(96, 48, bidirectional=True)
        self.output = nn.Linear(96, classes)

    def forward(self, inputs):
        features = self.convolutions(inputs).permute(2, 0, 1)
        return self.output(features + self.recurrent(features)[0]).log_softmax(2)


def augmented(inputs):
    """Stretch, slant and shift each input, and change its contrast and noise."""
    most = torch.tensor([[0.03, 0.2 * HEIGHT / inputs.shape[3], 0.02], [0.06, 0.1, 0.12]])
    transform = torch.eye(2, 3) + most * (2 * torch.rand(len(inputs), 2, 3) - 1)
    grid = nn.functional.affine_grid(transform, inputs.shape, align_corners=False)
    moved = nn.functional.grid_sample(inputs, grid, align_corners=False)
    return moved * (0.7 + 0.6 * torch.rand(len(inputs), 1, 1, 1)) + 0.08 * torch.randn_like(moved)


def training(corpus, augments, epochs):
    """Train, and yield after each step. A watch sees it only if it runs at the first step."""
    model, ctc_loss = Crnn(len(corpus.alphabet) + 1), torch.ctc_loss
    optimizer = torch.optim.Adam(model.parameters(), 2e-3, fused=True)
    order = torch.cat([torch.randperm(len(corpus)) for _ in range(epochs)]).tolist()
    for batch in DataLoader(corpus, BATCH, sampler=order):
        scores = model(augmented(batch["input"]) if augments else batch["input"])
        ids = torch.tensor([corpus.alphabet.index(each) + 1 for each in "".join(batch["text"])])
        lengths, blank, mean = list(map(len, batch["text"])), 0, 1
        optimizer.zero_grad()
        ctc_loss(scores, ids, batch["frames"].tolist(), lengths, blank, mean).backward()
        optimizer.step()
        yield


def judge(name, corpus, random, augments, share, epochs):
    faults = plant(corpus, random, share)
    with ctcaudit.watch(rank=True) as watch:
        for _ in training(corpus, augments, epochs):
            pass
    report = watch.report(max_findings=0)
    # Samples with equal labels have no index, so a row is matched by its index or else its text.
    wrong = {corpus.texts[index]: index for index in faults}

    def sample(index, text):
        return wrong.get(text) if index is None else index

    rows = [row for row in report.to_arrow().to_pylist() if row["rank"]]
    top = {sample(row["index"], row["text"]) for row in rows if row["rank"] <= len(faults)}
    flagged = [sample(each.index, each.details["text"]) for each in report.findings]
    swapped = {index for index, fault in faults.items() if fault == "swapped"}
    print(
        f"{name}, {len(corpus)} samples, {'with' if augments else 'no'} augmentation: "
        f"{len(top & set(faults))} of {len(faults)} wrong labels rank in the top {len(faults)}; "
        f"{sum(each in faults for each in flagged)} of {len(flagged)} findings are right; "
        f"{len(swapped & set(flagged))} of {len(swapped)} swapped labels have one",
        flush=True,
    )


def overhead(corpus, epochs):
    """Time two equal trainings that take turns, of which one is ranked. Times are CPU seconds."""
    plain = training(corpus, False, epochs)
    next(plain)
    with ctcaudit.watch(rank=True):
        pair, times = (plain, training(corpus, False, epochs)), []
        for _ in range(epochs * (len(corpus) // BATCH) - 1):
            for each in pair:
                began = time.process_time()
                next(each)
                times.append(time.process_time() - began)
    plain, ranked = 1000 * np.reshape(times, (-1, 2))[20:].mean(axis=0)
    print(f"a step: {ranked:.2f} ms ranked / {plain:.2f} ms = {ranked / plain - 1:+.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=["print", "time"])
    parser.add_argument("--digits", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[102])
    parser.add_argument("--epochs", type=int, default=45)
    options = parser.parse_args()
    torch.set_num_threads(1)
    makers = {
        "print": printed_lines,
        "speech": lambda random: spoken_digits(random, options.digits),
    }
    for name in filter(makers.__contains__, options.parts):
        for seed in options.seeds:
            for augments, share in (True, 0.03), (False, 0.03), (True, 0), (False, 0):
                torch.manual_seed(seed)
                random = np.random.default_rng([seed, augments, share > 0])
                judge(
                    f"{name} {seed}", makers[name](random), random, augments, share, options.epochs
                )
    if "time" in options.parts:
        overhead(printed_lines(np.random.default_rng(0)), epochs=8)

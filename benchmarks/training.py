"""Times a dry epoch, the cost of watching a training, and the share of torch's loss in a step.

python benchmarks/training.py [dry] [watch] [share] [--batches N] [--steps N] [--repeats N]

Times are CPU seconds on one thread.
"""

import argparse
import runpy
import time
from itertools import repeat
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

import ctcaudit.torch

EXAMPLE = Path(__file__).parent.parent / "examples" / "train_crnn.py"


def seconds(job):
    began = time.process_time()
    job()
    return time.process_time() - began


def padded(clips):
    audio, labels = zip(*clips, strict=True)
    return {
        "input_values": pad_sequence(audio, batch_first=True),
        "attention_mask": pad_sequence(
            [torch.ones(len(x), dtype=torch.int32) for x in audio], True
        ),
        "labels": pad_sequence(labels, True, -100),
    }


def dry_epoch(batches, repeats):
    """wav2vec2-base in training mode, on batches of 4 clips of 2 to 10 s. No two are as long."""
    from transformers import Wav2Vec2Config, Wav2Vec2ForCTC

    model = Wav2Vec2ForCTC(Wav2Vec2Config(layerdrop=0.0)).train()
    sizes = torch.randint(2 * 16000, 10 * 16000, (4 * batches,)).tolist()
    clips = [(torch.randn(size), torch.randint(1, 32, (size // 1200,))) for size in sizes]
    loader = DataLoader(clips, 4, collate_fn=padded)
    first = seconds(lambda: ctcaudit.torch.audit(model, DataLoader(clips[:1], collate_fn=padded)))
    dry = min(seconds(lambda: ctcaudit.torch.audit(model, loader)) for _ in range(repeats))
    with torch.no_grad():
        real = seconds(lambda: [model(**batch) for batch in loader])
    print(f"a dry epoch of {len(clips)} clips: {dry:.3f} s / {real:.1f} s = {real / dry:.0f}x")
    print(f"the first audit in a process, of one clip: {first:.2f} s")


class Training:
    """The example's model and optimizer, a step at a time."""

    def __init__(self, example, batches, ctc_loss):
        torch.manual_seed(0)
        self.model, self.stride = example["Crnn"](), example["STRIDE"]
        self.optimizer = torch.optim.Adam(self.model.parameters(), 1e-2)
        self.batches, self.ctc_loss = batches, ctc_loss

    def step(self):
        batch = next(self.batches)
        targets = torch.tensor([int(digit) + 1 for line in batch for digit in line.text])
        frames = [len(line.pixels) // self.stride for line in batch]
        lengths, blank, mean = [len(line.text) for line in batch], 0, 1
        loss = self.ctc_loss(self.model(batch), targets, frames, lengths, blank, mean)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()


def step_times(example, lines, steps, with_loader=True):
    """Two equal trainings take turns. The watch sees neither the loader nor the loss of one."""
    order = np.random.default_rng(0).permutation(steps * example["BATCH"]) % len(lines)
    loader = DataLoader(lines, example["BATCH"], sampler=order.tolist(), collate_fn=list)
    if not with_loader:  # as in the example itself
        loader = list(loader)
    plain = Training(example, iter(loader), torch.ctc_loss)
    with ctcaudit.torch.watch() as watcher:
        pair = plain, Training(example, iter(loader), torch.ctc_loss)
        times = np.zeros((2, steps))
        for step in range(steps):
            for which in step % 2, 1 - step % 2:
                times[which, step] = seconds(pair[which].step)
    report = watcher.report()
    assert (report.summary["calls"], report.findings) == (steps, [])
    return times


def watching(steps, repeats):
    example = runpy.run_path(str(EXAMPLE))
    lines = example["random_lines"](1600, seed=1)
    step_times(example, lines, 3)
    for with_loader in False, True:
        runs = [step_times(example, lines, steps, with_loader) for _ in range(repeats)]
        plain, watched = 1000 * np.min(runs, axis=0).mean(axis=1)  # each step at its best
        ratio = f"{watched:.2f} ms watched / {plain:.2f} ms = {watched / plain - 1:+.1%}"
        print(f"a step of the example{', from a DataLoader' if with_loader else ''}: {ratio}")


def loss_share(name, step, steps):
    """Print how much of a step torch's profiler gives to the loss and its gradient."""
    step()
    with torch.profiler.profile() as profile:
        whole = seconds(lambda: [step() for _ in range(steps)])
    events = profile.key_averages()
    loss = sum(event.self_cpu_time_total for event in events if "ctc_loss" in event.key) / 1e6
    print(f"torch's loss in a step of {name}: {loss / whole:.2%}")


def loss_shares():
    from transformers import Wav2Vec2Config, Wav2Vec2ForCTC

    example = runpy.run_path(str(EXAMPLE))
    batches = repeat(example["random_lines"](example["BATCH"], seed=1))
    loss_share("the example", Training(example, batches, torch.ctc_loss).step, 50)
    tiny = nn.Sequential(nn.Conv1d(80, 256, 5, 2, 2), nn.ReLU(), nn.Conv1d(256, 32, 5, 1, 2))
    features, labels = torch.randn(16, 80, 500), torch.randint(1, 32, (16, 70))

    def tiny_step():
        scores = tiny(features).permute(2, 0, 1).log_softmax(2)
        nn.functional.ctc_loss(scores, labels, [250] * 16, [70] * 16).backward()

    loss_share("two convolutions on 5 s of speech", tiny_step, 20)
    model = Wav2Vec2ForCTC(Wav2Vec2Config(layerdrop=0.0)).train()
    batch = padded([(torch.randn(5 * 16000), torch.randint(1, 32, (70,)))] * 2)
    loss_share("wav2vec2-base", lambda: model(**batch).loss.backward(), 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=["dry", "watch", "share"])
    parser.add_argument("--batches", type=int, default=2)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    if "dry" in options.parts:
        dry_epoch(options.batches, options.repeats)
    if "watch" in options.parts:
        watching(options.steps, options.repeats)
    if "share" in options.parts:
        loss_shares()

"""Times the CTC loss beside torch's log_softmax + ctc_loss, and measures both against float64.

python benchmarks/loss.py [--threads N] [--seconds S]
"""

import argparse
import math
import platform
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

import ctcaudit
import ctcaudit.torch

SHAPES = [
    (32, 800, 32, 200),
    (32, 400, 1024, 80),
    (1024, 35, 60, 10),
    (256, 35, 6000, 10),
    (2, 10000, 32, 2000),
    (128, 150, 28, 40),
]
SAMPLE_DATA = Path(__file__).resolve().parent.parent / "sample_data"
RNG = np.random.default_rng(0)


@dataclass
class Case:
    name: str
    logits: torch.Tensor  # (T, N, V), torch's own layout
    labels: torch.Tensor  # (N, L)
    frames: torch.Tensor
    lengths: torch.Tensor

    @property
    def sizes(self):
        return self.frames, self.lengths

    def array(self):
        return self.logits.numpy()


def random_case(samples, frames, classes, length, ragged=False):
    share = RNG.uniform(0.2, 1, samples) if ragged else np.ones(samples)
    return Case(
        f"{samples}, {frames}, {classes}, {length}" + (" ragged" if ragged else ""),
        torch.from_numpy(RNG.standard_normal((frames, samples, classes), np.float32)),
        torch.from_numpy(RNG.integers(1, classes, (samples, length))),
        torch.from_numpy((share * frames).astype(int)),
        torch.from_numpy((share * length).astype(int)),
    )


def wav2vec2_case(samples=32, clips_each=6):
    """Real, peaked outputs: the sample clips with right labels, joined into longer utterances."""
    logits = np.load(SAMPLE_DATA / "logits.npy")
    lines = (SAMPLE_DATA / "labels.txt").read_text().splitlines()
    labels = [[int(id) for id in line.split() if id != "0"] for line in lines]
    right = np.flatnonzero(ctcaudit.ctc_loss(logits, labels) < 5)
    picks = RNG.choice(right, (samples, clips_each))
    joined = np.stack([np.concatenate([logits[:, clip] for clip in row]) for row in picks], 1)
    targets = [torch.tensor([id for clip in row for id in labels[clip]]) for row in picks]
    padded = torch.nn.utils.rnn.pad_sequence(targets, batch_first=True)
    return Case(
        f"{samples}, {len(joined)}, {joined.shape[2]}, {padded.shape[1]} wav2vec2",
        torch.from_numpy(joined),
        padded,
        torch.full((samples,), len(joined)),
        torch.tensor([len(target) for target in targets]),
    )


def torch_loss(case, logits, backward, reduction="sum"):
    logits = logits.detach().requires_grad_(backward)
    labels, sizes = case.labels, case.sizes
    return lambda: _run(
        logits, lambda: F.ctc_loss(logits.log_softmax(2), labels, *sizes, reduction=reduction)
    )


def drop_in_loss(case, reduction="sum"):
    logits = case.logits.detach().requires_grad_()
    arguments = logits, case.labels, *case.sizes
    return lambda: _run(
        logits, lambda: ctcaudit.torch.ctc_loss(*arguments, reduction=reduction, from_logits=True)
    )


def _run(logits, loss_function):
    logits.grad = None
    loss = loss_function()
    if logits.requires_grad:
        loss.backward()
    return loss, logits.grad


def api_loss(case, function, options, scores=None):
    scores = case.array() if scores is None else scores
    others = [tensor.cpu().numpy() for tensor in (case.labels, *case.sizes)]
    return lambda: function(scores, *others, layout="TNV", **options)


def best_times(jobs, seconds):
    """Each job's fastest run. They take turns, so that a busy spell hits them alike."""
    best = [math.inf] * len(jobs)
    for _ in range(3):
        for number, job in enumerate(jobs):
            end = time.perf_counter() + seconds / 3
            while True:
                began = time.perf_counter()
                job()
                best[number] = min(best[number], time.perf_counter() - began)
                if time.perf_counter() > end:
                    break
    return best


def errors(case, options):
    """The largest relative loss error and absolute gradient error: ours, then torch's."""

    def from_torch(logits):
        logits = logits.detach().requires_grad_()
        losses = F.ctc_loss(logits.log_softmax(2), case.labels, *case.sizes, reduction="none")
        losses.sum().backward()
        return losses.detach(), logits.grad

    true_losses, true_gradient = from_torch(case.logits.double())
    ours = map(torch.from_dlpack, api_loss(case, ctcaudit.ctc_loss_and_grad, options)())
    pairs = [tuple(ours), from_torch(case.logits)]
    return [(losses / true_losses - 1).abs().max().item() for losses, _ in pairs] + [
        (gradient - true_gradient).abs().max().item() for _, gradient in pairs
    ]


def measure(case, options, seconds):
    """Prints a row, and returns its three ratios."""
    jobs = [
        torch_loss(case, case.logits, False),
        torch_loss(case, case.logits, True),
        api_loss(case, ctcaudit.ctc_loss, options),
        api_loss(case, ctcaudit.ctc_loss_and_grad, options),
        drop_in_loss(case),
    ]
    forward, both, ours_forward, ours_both, drop_in = best_times(jobs, seconds)
    pairs = [(forward, ours_forward), (both, ours_both), (both, drop_in)]
    cells = [f"{1e3 * ours:.3g} / {1e3 * peer:.3g} = {peer / ours:.1f}x" for peer, ours in pairs]
    accuracy = "{:.0e} / {:.0e} | {:.0e} / {:.0e}".format(*errors(case, options))
    print(f"| {case.name} | {' | '.join(cells)} | {accuracy} |", flush=True)
    return [peer / ours for peer, ours in pairs]


def beside_a_plain_read(case, options, seconds):
    forward = api_loss(case, ctcaudit.ctc_loss, options)
    pool = ThreadPoolExecutor(options["threads"])
    parts = np.array_split(case.array().reshape(-1), options["threads"])

    def read():
        return list(pool.map(np.max, parts))

    ours, plain = best_times([forward, read], seconds)
    speed = case.logits.nbytes / 1e9
    print(
        f"\nForward at ({case.name}): {ours / plain:.2f} times one plain read of the scores "
        f"({speed / ours:.1f} against {speed / plain:.1f} GB/s)."
    )


def one_short_sample(case, seconds):
    """Here the time is all in the call, and hardly any in the kernel."""
    for reduction in ("mean", "sum"):
        peer = torch_loss(case, case.logits, True, reduction=reduction)
        ours, theirs = best_times([drop_in_loss(case, reduction), peer], seconds)
        print(
            f"({case.name}) through autograd, reduction {reduction}: "
            f"{1e6 * ours:.0f} / {1e6 * theirs:.0f} us = {theirs / ours:.2f}x"
        )


def processor_name():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--seconds", type=float, default=1.0, help="spent on each timing")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    options = {"device": "cpu", "threads": arguments.threads}
    try:
        ctcaudit.ctc_loss(np.zeros((1, 2), np.float32), [1], **options)
    except ctcaudit.CtcAuditError as error:
        parser.exit(2, f"error: {error}\n")
    print(f"{processor_name()}, {arguments.threads} threads, torch {torch.__version__}, float32")
    print("Each cell is ctcaudit / torch")
    print("\n| N, T, V, L | Forward, ms | With gradient, ms | Through autograd, ms ", end="")
    print("| Loss error | Gradient error |\n" + "|---" * 6 + "|")

    cases = [random_case(*shape) for shape in SHAPES]
    ratios = np.array([measure(case, options, arguments.seconds) for case in cases])
    means = " | ".join(f"{mean:.1f}x" for mean in np.exp(np.log(ratios).mean(axis=0)))
    print(f"| Geometric mean | {means} | | |")
    for case in random_case(*SHAPES[0], ragged=True), wav2vec2_case():
        measure(case, options, arguments.seconds)
    beside_a_plain_read(cases[3], options, arguments.seconds)
    one_short_sample(random_case(1, 50, 30, 10), arguments.seconds)


if __name__ == "__main__":
    main()

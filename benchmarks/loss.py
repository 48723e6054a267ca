"""Times the CTC loss beside torch's log_softmax + ctc_loss, and measures both against float64.

python benchmarks/loss.py [--threads N] [--seconds S] [--only TABLE] [--cpu-time]

Where jax and optax are installed, it also times optax.ctc_loss.
"""

import argparse
import importlib.util
import itertools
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
TO_LOG_PROBS = {"logits": lambda x: x.log_softmax(2), "log-probs": lambda x: x, "probs": torch.log}
FUNCTIONS = ctcaudit.ctc_loss, ctcaudit.ctc_loss_and_grad
TABLES = "float32", "float64", "probs", "log-probs", "16-bit"
clock = time.perf_counter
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


def torch_loss(case, scores, backward, reduction="sum", kind="logits"):
    scores = scores.detach().requires_grad_(backward)
    labels, sizes, to_log_probs = case.labels, case.sizes, TO_LOG_PROBS[kind]
    return lambda: _run(
        scores, lambda: F.ctc_loss(to_log_probs(scores), labels, *sizes, reduction=reduction)
    )


def optax_losses(case):
    """The loss, and the loss with its gradient, compiled, on arrays that jax already holds."""
    import jax
    import optax

    logits = jax.numpy.asarray(case.array().transpose(1, 0, 2))  # its own layout
    labels = jax.numpy.asarray(case.labels.int().numpy())
    others = jax.numpy.zeros(logits.shape[:2]), labels, jax.numpy.zeros(labels.shape)

    def total(*arguments):
        return optax.ctc_loss(*arguments).sum()

    forward, both = jax.jit(total), jax.jit(jax.value_and_grad(total))
    ours = ctcaudit.ctc_loss(case.array(), case.labels, *case.sizes, layout="TNV").sum()
    for theirs in forward(logits, *others), both(logits, *others)[0]:  # which also compiles them
        assert math.isclose(theirs, ours, rel_tol=1e-4)
    return [lambda f=f: jax.block_until_ready(f(logits, *others)) for f in (forward, both)]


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
    """Each job's fastest run. They take turns, so that a busy spell hits them alike.

    A turn has two runs or more: in a virtual machine, the first may wait for the host's memory.
    """
    best = [math.inf] * len(jobs)
    for _ in range(2):
        for number, job in enumerate(jobs):
            end = clock() + seconds / 2
            for run in itertools.count():
                began = clock()
                job()
                best[number] = min(best[number], clock() - began)
                if run and clock() > end:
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


def cell(ours, peer):
    return f"{1e3 * ours:.3g} / {1e3 * peer:.4g} = {peer / ours:.1f}x"


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def print_head(*titles):
    print(f"\n| N, T, V, L | {' | '.join(titles)} |\n" + "|---" * (len(titles) + 1) + "|")


def means(ratios, digits=1):
    return [f"{mean:.{digits}f}x" for mean in np.exp(np.log(ratios).mean(axis=0))]


def measure(case, options, seconds, with_optax=False):
    """Prints a row. Returns the times of torch (2), of ours (3) and, if asked, of optax (2)."""
    jobs = [
        torch_loss(case, case.logits, False),
        torch_loss(case, case.logits, True),
        api_loss(case, ctcaudit.ctc_loss, options),
        api_loss(case, ctcaudit.ctc_loss_and_grad, options),
        drop_in_loss(case),
    ]
    times = best_times(jobs + (optax_losses(case) if with_optax else []), seconds)
    accuracy = "{:.0e} / {:.0e} | {:.0e} / {:.0e}".format(*errors(case, options))
    print_row(case.name, *map(cell, times[2:5], [times[0], times[1], times[1]]), accuracy)
    return times


def float32_logits(cases, options, seconds):
    with_optax = importlib.util.find_spec("optax") is not None
    timed = "Forward, ms", "With gradient, ms", "Through autograd, ms"
    print_head(*timed, "Loss error", "Gradient error")
    times = np.array([measure(case, options, seconds, with_optax) for case in cases])
    print_row("Geometric mean", *means(times[:, [0, 1, 1]] / times[:, 2:5]), "", "")
    for case in random_case(*SHAPES[0], ragged=True), wav2vec2_case():
        measure(case, options, seconds)
    if with_optax:
        by_torch, ours, by_optax = times[:, :2], times[:, 2:4], times[:, 5:]
        print_head("Forward, ctcaudit / optax", "With gradient, ctcaudit / optax")
        for case, *pairs in zip(cases, ours, by_optax, strict=True):
            print_row(case.name, *map(cell, *pairs))
        print_row("Geometric mean", *means(by_optax / ours))
        print_row("The same, of the faster peer", *means(np.minimum(by_torch, by_optax) / ours))
    print()
    beside_memory(cases[3], options, seconds)
    one_short_sample(random_case(1, 50, 30, 10), seconds)


def other_scores(cases, options, seconds, name):
    """Both sides get the same array."""
    kind, convert = {
        "float64": ("logits", torch.Tensor.double),
        "probs": ("probs", lambda logits: logits.softmax(2)),
        "log-probs": ("log-probs", lambda logits: logits.log_softmax(2)),
    }[name]
    print_head(f"{name}: forward, ms", "With gradient, ms")
    ratios = []
    for case in cases:
        scores = convert(case.logits)
        jobs = [torch_loss(case, scores, backward, kind=kind) for backward in (False, True)]
        jobs += [api_loss(case, f, options | {"input": kind}, scores.numpy()) for f in FUNCTIONS]
        peer, ours = np.reshape(best_times(jobs, seconds), (2, 2))
        print_row(case.name, *map(cell, ours, peer))
        ratios.append(peer / ours)
    print_row("Geometric mean", *means(ratios))


def sixteen_bits(cases, options, seconds):
    """Each cell is a time over ctcaudit's own in float32."""
    import ml_dtypes  # here, since the GPU benchmark imports this file and may lack it

    print_head("float16 / float32", "With gradient", "bfloat16 / float32", "With gradient")
    ratios = []
    for case in cases:
        stored = [case.array().astype(t) for t in (np.float32, np.float16, ml_dtypes.bfloat16)]
        jobs = [api_loss(case, f, options, scores) for scores in stored for f in FUNCTIONS]
        times = np.reshape(best_times(jobs, seconds), (3, 2))
        ratios.append((times[1:] / times[0]).ravel())
        print_row(case.name, *means(ratios[-1:], 2))
    print_row("Geometric mean", *means(ratios, 2))


def beside_memory(case, options, seconds):
    """The least that the loss must do is to read the scores, and with its gradient to copy them."""
    pool = ThreadPoolExecutor(options["threads"])
    parts = np.array_split(case.array().reshape(-1), options["threads"])
    for function, plain, name in zip(FUNCTIONS, (np.max, np.copy), ("read", "copy"), strict=True):
        jobs = api_loss(case, function, options), lambda plain=plain: list(pool.map(plain, parts))
        ours, limit = best_times(jobs, seconds)
        print(
            f"{function.__name__} at ({case.name}): {ours / limit:.2f} times one {name} of the "
            f"scores ({1e3 * ours:.1f} / {1e3 * limit:.1f} ms)"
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
    parser.add_argument("--only", choices=TABLES, action="append", help="may be repeated")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    arguments = parser.parse_args()
    if arguments.cpu_time:
        global clock
        clock = time.process_time
    torch.set_num_threads(arguments.threads)
    options = {"device": "cpu", "threads": arguments.threads}
    try:
        ctcaudit.ctc_loss(np.zeros((1, 2), np.float32), [1], **options)
    except ctcaudit.CtcAuditError as error:
        parser.exit(2, f"error: {error}\n")
    print(f"{processor_name()}, {arguments.threads} threads, torch {torch.__version__}")
    print("Each cell is ctcaudit / torch, unless its column says otherwise")

    cases = [random_case(*shape) for shape in SHAPES]
    for name in arguments.only or TABLES:
        if name == "float32":
            float32_logits(cases, options, arguments.seconds)
        elif name == "16-bit":
            sixteen_bits(cases, options, arguments.seconds)
        else:
            other_scores(cases, options, arguments.seconds, name)


if __name__ == "__main__":
    main()

"""Times a training step's loss on a GPU, beside torch's own kernels and cuDNN.

python benchmarks/gpu.py [--seconds S] [--shape N,T,V,L ...]

Each column is measured in a process of its own, so a peer that crashes or hangs costs only its own
cells. The exit code is 1 if one of ctcaudit's cells is missing, and 2 if there is no working GPU.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import time
from collections import Counter
from typing import NamedTuple
from unittest import mock

import torch
import torch.nn.functional as F
from loss import SHAPES

import ctcaudit.torch
from ctcaudit.ctc.cuda.streams import StreamQueue
from ctcaudit.ctc.devices import open_gpu
from ctcaudit.ctc.selftest import examine_gpu

PIPELINED_STEPS = 20
HIDDEN_SIZE = 256
COLUMN_TIMEOUT = 60  # seconds


class Contender(NamedTuple):
    """One way to compute the loss and its gradient from logits."""

    loss: str  # "fused", "drop-in", "torch" or "cudnn"
    labels: str = "cpu"  # where the labels and the lengths are
    dtype: torch.dtype = torch.float32
    pipelined: bool = False  # behind a linear layer, with one wait in PIPELINED_STEPS steps

    @property
    def is_ours(self):
        return self.loss in ("fused", "drop-in")


# Each table divides the fastest peer's time by that of its first column.
TABLES = {
    "float32": {
        "ctcaudit": Contender("fused"),
        "ctcaudit, labels on the GPU": Contender("fused", "cuda"),
        "ctcaudit after log_softmax": Contender("drop-in"),
        "torch": Contender("torch"),
        "cuDNN": Contender("cudnn"),
        "cuDNN, labels on the GPU": Contender("cudnn", "cuda"),
    },
    "bfloat16": {
        "ctcaudit": Contender("fused", dtype=torch.bfloat16),
        "torch": Contender("torch", dtype=torch.bfloat16),
    },
    "float32, pipelined behind a linear layer": {
        "ctcaudit": Contender("fused", pipelined=True),
        "torch": Contender("torch", pipelined=True),
        "cuDNN, labels on the GPU": Contender("cudnn", "cuda", pipelined=True),
    },
}


class NotApplicable(Exception):
    """torch does not give this shape to cuDNN."""


def loss_function(contender, shape):
    """From (T, N, V) logits to the mean loss."""
    samples, frames, classes, length = shape
    labels = torch.randint(1, classes, (samples, length))
    sizes = torch.full((samples,), frames), torch.full((samples,), length)
    if contender.loss == "cudnn":  # torch takes that path only for concatenated int32 labels
        labels, sizes = labels.int().reshape(-1), [size.int() for size in sizes]
    others = [tensor.to(contender.labels) for tensor in (labels, *sizes)]
    if contender.loss == "fused":
        return lambda logits: ctcaudit.torch.ctc_loss(logits, *others, from_logits=True)
    if contender.loss == "drop-in":
        return lambda logits: ctcaudit.torch.ctc_loss(logits.log_softmax(2), *others)
    probe = torch.zeros(frames, samples, classes, device="cuda", requires_grad=True)
    used_cudnn = "Cudnn" in F.ctc_loss(probe, *others, reduction="none").grad_fn.name()
    if used_cudnn != (contender.loss == "cudnn"):
        raise NotApplicable
    return lambda logits: F.ctc_loss(logits.log_softmax(2, dtype=torch.float32), *others)


def training_step(contender, shape):
    samples, frames, classes, _ = shape
    loss = loss_function(contender, shape)
    width = HIDDEN_SIZE if contender.pipelined else classes
    inputs = torch.randn(frames, samples, width).to("cuda", contender.dtype).requires_grad_()
    model = torch.nn.Linear(width, classes).cuda() if contender.pipelined else torch.nn.Identity()

    def step():
        inputs.grad = None
        loss(model(inputs)).backward()

    return step


def launches_of(step):
    """Each launch of one step, with its milliseconds on the GPU."""
    launch, records = StreamQueue.launch, []

    def timed(queue, program, *arguments):
        began, ended = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        began.record()
        launch(queue, program, *arguments)
        ended.record()
        records.append((program, began, ended))

    ballast = torch.empty(1 << 28, dtype=torch.uint8, device="cuda")
    for _ in range(40):  # the host runs ahead meanwhile, so that no launch is timed waiting for it
        ballast.zero_()
    with mock.patch.object(StreamQueue, "launch", timed):
        step()
    torch.cuda.synchronize()
    return [(program, began.elapsed_time(ended)) for program, began, ended in records]


def measure(contender, shape, seconds):
    """The fastest step in milliseconds, and for ctcaudit each kernel's."""
    step = training_step(contender, shape)
    steps = PIPELINED_STEPS if contender.pipelined else 1
    step()
    best, end = math.inf, time.perf_counter() + seconds
    while best == math.inf or time.perf_counter() < end:
        torch.cuda.synchronize()
        began = time.perf_counter()
        for _ in range(steps):
            step()
        torch.cuda.synchronize()
        best = min(best, 1e3 * (time.perf_counter() - began) / steps)
    kernels = Counter()
    if contender.is_ours:
        for program, milliseconds in launches_of(step):
            kernels["float64 repeat" if program.number == "Log" else program.name] += milliseconds
        if not kernels:
            raise RuntimeError("the GPU ran none of ctcaudit's kernels")
    return {"step": best, "kernels": kernels}


def print_column(contender, shapes, seconds):
    """In the child: a line of JSON for each shape."""
    torch.manual_seed(0)
    for shape in shapes:
        try:
            cell = measure(contender, shape, seconds)
        except NotApplicable:
            cell = {"missing": "n/a"}
        except Exception as error:
            print(f"{contender} at {shape}: {error!r}", file=sys.stderr)
            cell = {"missing": "failed"}
        print(json.dumps(cell), flush=True)


def run_column(table, name, shapes):
    command = [sys.executable, __file__, *sys.argv[1:], "--column", table, name]
    try:
        output = subprocess.run(command, stdout=subprocess.PIPE, timeout=COLUMN_TIMEOUT).stdout
        missing = "crashed"
    except subprocess.TimeoutExpired as expired:
        output, missing = expired.stdout or b"", "timed out"
    cells = [json.loads(line) for line in output.splitlines()]
    return cells + [{"missing": missing}] * (len(shapes) - len(cells))


def print_rows(heads, rows):
    for row in [heads, ["---"] * len(heads), *rows]:
        print(f"| {' | '.join(row)} |", flush=True)


def print_steps(title, shapes, columns):
    rows, ratios = [], []
    for shape, *cells in zip(shapes, *columns.values(), strict=True):
        named = zip(TABLES[title].values(), cells, strict=True)
        peers = [cell["step"] for each, cell in named if "step" in cell and not each.is_ours]
        ratio = min(peers) / cells[0]["step"] if peers and "step" in cells[0] else math.nan
        texts = [cell.get("missing") or f"{cell['step']:.3g}" for cell in cells]
        rows.append([str(shape), *texts, f"{ratio:.2f}x"])
        ratios.append(ratio)
    mean = math.exp(statistics.fmean(map(math.log, ratios)))
    rows.append(["Geometric mean", *[""] * len(columns), f"{mean:.2f}x"])
    print(f"\nForward and backward in ms, {title}:\n")
    print_rows(["N, T, V, L", *columns, "Fastest peer / ctcaudit"], rows)


def print_kernels(shapes, cells, score_bytes, bandwidth):
    """A step must read the scores twice and write their gradient once."""
    names, rows = (
        list(dict.fromkeys(name for cell in cells for name in cell.get("kernels", ()))),
        [],
    )
    for shape, cell in zip(shapes, cells, strict=True):
        if kernels := cell.get("kernels"):
            speed = 3 * score_bytes * math.prod(shape[:3]) / (sum(kernels.values()) / 1e3)
            times = [f"{1e3 * kernels.get(name, 0):.1f}" for name in names]
            rows.append([str(shape), *times, f"{speed / 1e9:.0f}", f"{speed / bandwidth:.0%}"])
    print("\nIts kernels in us:\n")
    print_rows(["N, T, V, L", *names, "GB/s", "Of the memory's bandwidth"], rows)


def memory_bandwidth():
    """Bytes a second, by the GPU's specification: two transfers a clock."""
    import cupy

    attributes = cupy.cuda.Device(0).attributes
    return 2e3 * attributes["MemoryClockRate"] * attributes["GlobalMemoryBusWidth"] / 8


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.3, help="spent on each timing")
    parser.add_argument("--shape", action="append", help="N,T,V,L, instead of the usual six")
    parser.add_argument("--column", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    shapes = [tuple(map(int, shape.split(","))) for shape in arguments.shape or ()] or SHAPES
    if arguments.column:
        table, name = arguments.column
        return print_column(TABLES[table][name], shapes, arguments.seconds)

    try:
        gpu = open_gpu(0)
        mismatch = examine_gpu(gpu)
    except ctcaudit.DeviceError as error:
        parser.exit(2, f"error: {error}\n")
    if mismatch or not torch.cuda.is_available():
        parser.exit(2, f"error: {mismatch or 'this build of torch has no CUDA'}\n")
    print(f"{gpu.identity}, torch {torch.__version__}")
    complete, bandwidth = True, memory_bandwidth()
    for title, contenders in TABLES.items():
        columns = {name: run_column(title, name, shapes) for name in contenders}
        print_steps(title, shapes, columns)
        if not (ours := contenders["ctcaudit"]).pipelined:
            print_kernels(shapes, columns["ctcaudit"], ours.dtype.itemsize, bandwidth)
        own = [cell for name, each in contenders.items() if each.is_ours for cell in columns[name]]
        complete &= all("step" in cell for cell in own)
    return 0 if complete else 1


if __name__ == "__main__":
    sys.exit(main())

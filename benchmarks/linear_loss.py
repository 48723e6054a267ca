"""linear_ctc_loss beside F.linear with torch's loss: the time and the peak memory of one step.

python benchmarks/linear_loss.py [--shape N,T,V,L] [--hidden H] [--device cuda] [--repeats R]

Each runs in a process of its own. The memory is the peak above what the inputs take, and includes
their gradients: resident memory on the CPU, which needs Linux, and torch's allocations on a GPU.
"""

import argparse
import math
import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
import torch.nn.functional as F

from ctcaudit.torch import linear_ctc_loss


def plain_loss(hidden, weight, bias, *labels):
    return F.ctc_loss(F.linear(hidden, weight, bias).log_softmax(2), *labels)


def make_step(loss, shape, width, device):
    samples, frames, classes, length = shape
    torch.manual_seed(0)
    hidden = torch.randn(frames, samples, width, device=device, requires_grad=True)
    layer = torch.nn.Linear(width, classes, device=device)
    labels = torch.randint(1, classes, (samples, length)), [frames] * samples, [length] * samples

    def step():
        value = loss(hidden, layer.weight, layer.bias, *labels)
        gradients = torch.autograd.grad(value, [hidden, layer.weight, layer.bias])
        return value.item(), gradients[1].norm().item()

    return step


def peak_bytes(device, reset=False):
    if device != "cpu":
        if reset:
            torch.cuda.reset_peak_memory_stats(device)
        return torch.cuda.max_memory_allocated(device)
    if reset:
        Path("/proc/self/clear_refs").write_text("5")
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measure(loss, arguments):
    """The best seconds, the peak bytes, the loss and the norm of the weight's gradient."""
    make_step(loss, (2, 30, 50, 5), arguments.hidden, arguments.device)()  # loads the kernels
    shape = tuple(map(int, arguments.shape.split(",")))
    step = make_step(loss, shape, arguments.hidden, arguments.device)
    before, seconds = peak_bytes(arguments.device, reset=True), math.inf
    for _ in range(arguments.repeats):
        began = time.perf_counter()
        results = step()
        seconds = min(seconds, time.perf_counter() - began)
    return seconds, peak_bytes(arguments.device) - before, *results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", default="32,400,32000,80")
    parser.add_argument("--hidden", type=int, default=256)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    print(f"N, T, V, L = {arguments.shape}, H = {arguments.hidden}, float32, {arguments.device}\n")
    print("| | Seconds | Peak, MB | Loss | Norm of the weight's gradient |\n" + "|---" * 5 + "|")
    rows = []
    for name, loss in ("F.linear and torch", plain_loss), ("linear_ctc_loss", linear_ctc_loss):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds, peak, value, norm = pool.submit(measure, loss, arguments).result()
        print(f"| {name} | {seconds:.3g} | {peak / 1e6:.0f} | {value:.6g} | {norm:.6g} |")
        rows.append((seconds, peak))
    time_ratio, memory_ratio = (theirs / ours for theirs, ours in zip(*rows, strict=True))
    print(f"| Ratio | {time_ratio:.2f}x | {memory_ratio:.1f}x | | |")


if __name__ == "__main__":
    main()

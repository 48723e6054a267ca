"""Measures `ctcaudit loss` as a process: its start-up, and its memory on a large score file.

    python benchmarks/loss_command.py [--gigabytes 4] [--folder DIR]

Needs Linux, and twice that much free disk.
"""

import argparse
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

SAMPLE_DATA = Path(__file__).resolve().parent.parent / "sample_data"
FRAMES, CLASSES, LABEL_LENGTH = 500, 1000, 100


def seconds(arguments, environment, runs):
    best = math.inf
    for _ in range(runs):
        began = time.perf_counter()
        done = subprocess.run([sys.executable, *arguments], capture_output=True, env=environment)
        best = min(best, time.perf_counter() - began)
        assert b"rror:" not in done.stderr, done.stderr
    return best


def empty_caches(folder):
    return dict.fromkeys(("NUMBA_CACHE_DIR", "XDG_CACHE_HOME"), tempfile.mkdtemp(dir=folder))


def start_up(folder):
    # An installed package has its bytecode, also where a checkout is kept free of it.
    environment = os.environ | {
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
    }
    loss = ["-m", "ctcaudit", "loss", SAMPLE_DATA / "logits.npy", SAMPLE_DATA / "labels.txt"]
    jobs = [loss, ["-c", "import torch"], ["-c", "import ctcaudit"], ["-c", "pass"]]
    ours, torch, imported, bare = (seconds(job, environment, 8) for job in jobs)
    check = ["-m", "ctcaudit", "check", SAMPLE_DATA / "manifest.csv", "--model", "wav2vec2"]
    first, first_check = (
        min(seconds(job, environment | empty_caches(folder), 1) for _ in range(5))
        for job in (loss, check)
    )
    print(f"import ctcaudit: {1e3 * (imported - bare):.0f} ms more than a bare Python")
    print(f"A small loss: {ours:.2f} s, {ours / torch:.2f} of import torch's {torch:.2f} s")
    print(f"With empty caches: {first:.2f} s, against {first_check:.2f} s for a check")


def write_batch(folder, gigabytes):
    rng = np.random.default_rng(0)
    samples = round(gigabytes * 1e9 / (4 * FRAMES * CLASSES))
    shape = FRAMES, samples, CLASSES
    scores = np.lib.format.open_memmap(folder / "logits.npy", "w+", np.float32, shape)
    rows = rng.standard_normal((samples + FRAMES, CLASSES), np.float32)
    for t in range(FRAMES):
        scores[t] = rows[t : t + samples]
    scores.flush()
    np.save(folder / "labels.npy", rng.integers(1, CLASSES, (samples, LABEL_LENGTH)))
    return shape, scores.nbytes


def peak_private_bytes(command, folder):
    """The largest resident memory that is not file cache, sampled every 5 ms."""
    peak = 0
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            sizes = re.findall(r"Rss(?:Anon|Shmem):\s+(\d+) kB", status)
            peak = max(peak, 1024 * sum(map(int, sizes)))
            time.sleep(0.005)
    assert process.returncode == 0
    return peak


def memory(folder, gigabytes):
    shape, size = write_batch(folder, gigabytes)
    print(f"Scores of shape (T, N, V) = {shape}, {size / 1e9:.1f} GB")
    for name, flags in [("losses", []), ("with --grad", ["--grad", "grad.npy"])]:
        began = time.perf_counter()
        command = [sys.executable, "-m", "ctcaudit", "loss", "logits.npy", "labels.npy", *flags]
        peak = peak_private_bytes([*command, "--layout", "TNV", "--device", "cpu"], folder)
        took = time.perf_counter() - began
        print(f"  {name}: {peak / 1e6:.0f} MB, {peak / size:.2f} of the file; {took:.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gigabytes", type=float, default=4)
    parser.add_argument("--folder", type=Path, help="where to put the files; not a RAM disk")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        start_up(Path(folder))
        memory(Path(folder), options.gigabytes)


if __name__ == "__main__":
    main()

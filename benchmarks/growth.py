"""Show that time and memory grow no faster than the dataset, on paths that once did.

    python benchmarks/growth.py [--rows 50000 500000] [--runs 1] [--only NAME ...]

Each path runs as a whole process, start-up included, at both sizes. The times are processor time,
which other work on the machine disturbs least. Linear growth gives ratios no larger than the ratio
of the sizes. Needs Linux or macOS.

To add a path, write a function that takes a folder and a number of rows, writes the input there,
and returns the command's arguments. Then list it in PATHS.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from check import write_manifest


def half_infeasible(folder, rows):
    """A manifest in which about every second row has a finding."""
    write_manifest(folder / "train.csv", rows, infeasible_share=0.5, distinct_ids=rows)
    return ["check", "train.csv"]


def all_findings_json(folder, rows):
    return [*half_infeasible(folder, rows), "--max-findings", "0", "--json"]


def all_findings_text(folder, rows):
    return [*half_infeasible(folder, rows), "--max-findings", "0"]


def all_samples_text(folder, rows):
    return [*half_infeasible(folder, rows), "--all"]


def folder_of_arrays(folder, rows):
    """Each sample is a file of its own."""
    import numpy as np

    random = np.random.default_rng(0)
    (folder / "logits").mkdir()
    for n in range(rows):
        scores = random.standard_normal((random.integers(20, 60), 8), np.float32)
        np.save(folder / "logits" / f"utt{n}.npy", scores)
    (folder / "labels.txt").write_text("".join(f"utt{n} 1 2 2 3\n" for n in range(rows)))
    return ["loss", "logits", "labels.txt"]


def write_kaldi(folder, utterances):
    """Five files in step. One utterance in 40 is too short for its text."""
    rows = list(enumerate(utterances))
    files = {
        "text": (f"{key} the kettle is on the stove" for _, key in rows),
        "wav.scp": (f"{key} /absent/{key}.wav" for _, key in rows),
        "utt2dur": (f"{key} {0.5 + n % 40 / 10:.2f}" for n, key in rows),
        "utt2spk": (f"{key} s{n // 100}" for n, key in rows),
        "spk2utt": (f"s{n // 100} {' '.join(utterances[n : n + 100])}" for n, _ in rows[::100]),
    }
    (folder / "data").mkdir()
    for name, lines in files.items():
        (folder / "data" / name).write_text("\n".join(lines) + "\n")
    return ["check", "data", "--model", "wav2vec2"]


def kaldi_with_one_id(folder, rows):
    return write_kaldi(folder, ["audio"] * rows)


def kaldi_write_clean(folder, rows):
    arguments = write_kaldi(folder, [f"utterance{n:08}" for n in range(rows)])
    return [*arguments, "--write-clean", "clean"]


PATHS = [
    half_infeasible,  # the default report, to compare the next three with
    all_findings_json,
    all_findings_text,
    all_samples_text,
    folder_of_arrays,
    kaldi_with_one_id,
    kaldi_write_clean,
]


def measure(path, rows, runs):
    """The seconds and the megabytes of the fastest run."""
    with tempfile.TemporaryDirectory() as folder:
        # The input is made in a process of its own: a child's peak memory starts from its parent's.
        with multiprocessing.Pool(1) as pool:
            arguments = pool.apply(path, (Path(folder), rows))
        return min(run(arguments, folder) for _ in range(runs))


def run(arguments, folder):
    command = [sys.executable, "-m", "ctcaudit", *map(str, arguments)]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    seconds = usage.ru_utime + usage.ru_stime
    if os.waitstatus_to_exitcode(status) not in (0, 1):
        sys.exit(f"ctcaudit {' '.join(command[3:])} could not run")
    return seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def main():
    paths = {path.__name__: path for path in PATHS}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs=2, default=[50_000, 500_000])
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--only", nargs="+", choices=paths, default=list(paths))
    options = parser.parse_args()
    sizes = "".join(f"{f'{rows:,} rows':>20}" for rows in options.rows)
    print(f"{'':<24}{sizes}{'time':>9}{'memory':>9}")
    for name in options.only:
        small, large = (measure(paths[name], rows, options.runs) for rows in options.rows)
        figures = "".join(f"{seconds:9.1f} s{size:6.0f} MB" for seconds, size in (small, large))
        ratios = "".join(
            f"{after / before:8.1f}x" for before, after in zip(small, large, strict=True)
        )
        print(f"{name:<24}{figures}{ratios}", flush=True)


if __name__ == "__main__":
    main()

"""Time `ctcaudit check` beside a plain csv loop and beside pyarrow's own parsing.

    python benchmarks/check.py [--rows 10000000] [--runs 3] [--folder DIR] [--only NAME ...]
                               [--earlier CHECKOUT]

Every figure is of a whole process, start-up included, and the best of its runs. The manifests
need about 400 bytes of disk per row. Needs Linux or macOS.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

CHUNK_ROWS = 250_000
SAMPLE_MANIFEST = Path(__file__).resolve().parent.parent / "sample_data" / "manifest.csv"
WORDS = (
    "the of and to a in that he was it his is with as for had you not be her on at by which have "
    "from this but all she they were little good been will off looked between letter"
)

CSV_LOOP = """
import csv, sys
infeasible = 0
with open(sys.argv[1], newline="", encoding="utf-8") as file:
    rows = csv.reader(file)
    next(rows)
    for _, text, frames in rows:
        repeats = sum(a == b for a, b in zip(text, text[1:]))
        infeasible += len(text) + repeats > int(frames)
print(infeasible)
"""
ARROW_PARSE = {
    ".csv": "import sys, pyarrow.csv as m; print(m.read_csv(sys.argv[1]).num_rows)",
    ".jsonl": "import sys, pyarrow.json as m; print(m.read_json(sys.argv[1]).num_rows)",
    ".parquet": "import sys, pyarrow.parquet as m; "
    "print(m.ParquetFile(sys.argv[1]).read().num_rows)",
}
# Holding a whole table can cost more than parsing it, where fresh memory is slow to get.
ARROW_STREAM = "import sys, pyarrow.csv as m; print(sum(map(len, m.open_csv(sys.argv[1]))))"


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    output: str

    def __str__(self):
        return f"{self.seconds:6.2f} s  {self.cpu_seconds:6.2f} s CPU  {self.megabytes:5.0f} MB"


def write_manifest(path, rows, infeasible_share, distinct_ids):
    """Transcripts of 8 to 24 words, about 70 characters."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc
    from pyarrow import csv, parquet

    random, words = np.random.default_rng(0), pa.array(WORDS.split())
    schema = pa.schema({"id": pa.string(), "text": pa.string(), "frames": pa.int64()})
    with open(path, "wb") as file:
        writer = parquet.ParquetWriter(file, schema) if path.suffix == ".parquet" else None
        if path.suffix == ".csv":
            file.write(b"id,text,frames\n")
        for start in range(0, rows, CHUNK_ROWS):
            count = min(CHUNK_ROWS, rows - start)
            ends = np.cumsum(np.r_[0, random.integers(8, 25, count)], dtype=np.int32)
            chosen = words.take(random.integers(0, len(words), ends[-1]))
            text = pc.binary_join(pa.ListArray.from_arrays(ends, chosen), " ")
            lengths = pc.utf8_length(text).to_numpy().astype(np.int64)
            short = random.random(count) < infeasible_share
            frames = np.where(short, lengths - random.integers(1, 9, count), 3 * lengths)
            numbers = pa.array(10**9 + np.arange(start, start + count) % distinct_ids)
            ids = pc.binary_join_element_wise("utt", numbers.cast(pa.string()), "-")
            table = pa.table([ids, text, frames], schema)
            if writer:
                writer.write_table(table)
            elif path.suffix == ".csv":
                options = csv.WriteOptions(include_header=False, quoting_style="none")
                csv.write_csv(table, file, options)
            else:
                digits = table["frames"].cast(pa.string())
                parts = '{"id": "', ids, '", "text": "', text, '", "frames": ', digits, "}\n"
                file.write("".join(pc.binary_join_element_wise(*parts, "").to_pylist()).encode())
        if writer:
            writer.close()


def write_paths(path, source):
    """The same transcripts, with durations and the paths of absent audio."""
    import pyarrow as pa
    import pyarrow.compute as pc
    from pyarrow import csv

    options = csv.WriteOptions(include_header=False, quoting_style="none")
    with open(path, "wb") as file:
        file.write(b"audio,text,duration\n")
        for batch in csv.open_csv(source):
            speakers = pc.utf8_slice_codeunits(batch["id"], -3)
            paths = pc.binary_join_element_wise("clips/", speakers, "/", batch["id"], ".wav", "")
            seconds = (batch["frames"].to_numpy() / 50 + 0.003).round(3)
            csv.write_csv(pa.table([paths, batch["text"], seconds], list("atd")), file, options)


class Bench:
    def __init__(self, folder, runs):
        self.folder, self.runs = folder, runs
        # An installed package has its bytecode, also where a checkout is kept free of it.
        self.environment = os.environ | {
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
        }
        self.python("-m", "ctcaudit", "check", SAMPLE_MANIFEST, runs=1)

    def manifest(self, rows, suffix=".csv", infeasible_share=0.001, distinct_ids=None):
        arguments = rows, infeasible_share, distinct_ids or rows
        path = self.folder / ("-".join(map(str, arguments)) + suffix)
        if not path.exists():
            # In a process of its own: a child's peak memory starts from its parent's.
            writer = multiprocessing.Process(target=write_manifest, args=(path, *arguments))
            writer.start()
            writer.join()
        return path

    def with_paths(self, rows):
        path = self.folder / f"{rows}-paths.csv"
        if not path.exists():
            writer = multiprocessing.Process(target=write_paths, args=(path, self.manifest(rows)))
            writer.start()
            writer.join()
        return path

    def python(self, *arguments, runs=None, cwd=None):
        return min(self._once([sys.executable, *arguments], cwd) for _ in range(runs or self.runs))

    def check(self, path, rows):
        run = self.python("-m", "ctcaudit", "check", path, "--json")
        summary = json.loads(run.output)["summary"]
        assert summary["samples"] == rows, summary
        return run, summary

    def _once(self, command, cwd):
        start = time.perf_counter()
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, env=self.environment, cwd=cwd
        ) as process:
            output = process.stdout.read().decode()
            _, _, usage = os.wait4(process.pid, 0)
        megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
        return Run(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, megabytes, output)


def show(name, run, remark=""):
    print(f"  {name:<34}{run}  {remark}".rstrip(), flush=True)


def small(bench, _):
    print("A small check (target: 1 s)")
    runs = 5 * bench.runs
    show(
        "import pyarrow.compute, typer",
        bench.python("-c", "import pyarrow.compute, typer", runs=runs),
    )
    run = bench.python("-m", "ctcaudit", "check", SAMPLE_MANIFEST, runs=runs)
    assert "too-few-frames" in run.output
    show("check sample_data/manifest.csv", run)


def loop(bench, rows):
    rows = min(rows, 1_000_000)
    print(f"{rows:,} rows beside a csv loop that does the same count (target: 5x faster)")
    path = bench.manifest(rows)
    peer, (ours, summary) = bench.python("-c", CSV_LOOP, path), bench.check(path, rows)
    assert summary["infeasible"] == int(peer.output)
    show("csv loop", peer)
    show("check", ours, f"{peer.seconds / ours.seconds:.1f}x faster")


def parse(bench, rows):
    print(f"{rows:,} rows beside pyarrow's parsing alone (target for CSV: within 2x)")
    for suffix, program in ARROW_PARSE.items():
        path = bench.manifest(rows, suffix)
        peer, (ours, _) = bench.python("-c", program, path), bench.check(path, rows)
        show(f"pyarrow, {suffix[1:]} of {path.stat().st_size / 1e6:,.0f} MB", peer)
        show("check", ours, f"{ours.seconds / peer.seconds:.2f}x its time")
        if suffix == ".csv":
            peer = bench.python("-c", ARROW_STREAM, path)
            show(
                "pyarrow, the same csv streamed", peer, f"check: {ours.seconds / peer.seconds:.2f}x"
            )


def growth(bench, rows):
    print("Growth (target: linear time, under 600 MB)")
    for count in (rows // 10, rows // 2, rows):
        run, _ = bench.check(bench.manifest(count), count)
        show(f"{count:,} rows", run, f"{run.seconds / count * 1e6:.2f} s per million")


def findings(bench, rows):
    print(f"{rows:,} rows, half of them findings")
    cases = {
        "too-few-frames": bench.manifest(rows, infeasible_share=0.5),
        "duplicate-id": bench.manifest(rows, distinct_ids=rows // 2),
    }
    for code, path in cases.items():
        run, summary = bench.check(path, rows)
        show(f"{summary['by_code'][code]:,} {code}", run)


def versus(bench, rows, earlier):
    print(f"{rows:,} rows beside the checkout in {earlier}")
    cases = {
        "ids and frames": [bench.manifest(rows)],
        "paths and durations": [bench.with_paths(rows), "--model", "wav2vec2"],
    }
    for name, arguments in cases.items():
        command = "-m", "ctcaudit", "check", *arguments, "--json"
        peer, ours = bench.python(*command, cwd=earlier), bench.python(*command)
        show(f"earlier, {name}", peer)
        show("check", ours, f"{ours.cpu_seconds / peer.cpu_seconds:.2f}x its CPU time")


def main():
    parts = {part.__name__: part for part in (small, loop, parse, growth, findings)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="keep the manifests here, for the next run")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--earlier", type=Path, help="only compare with this other checkout")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.folder or Path(scratch)).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        print(f"{os.cpu_count()} cores, best of {options.runs}")
        if options.earlier:
            versus(Bench(folder, options.runs), options.rows, options.earlier)
            return
        for name in options.only:
            parts[name](Bench(folder, options.runs), options.rows)


if __name__ == "__main__":
    main()

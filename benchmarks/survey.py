"""Time every command and Python function beside a plain baseline, on a small and a large input.

    python benchmarks/survey.py [PATTERN ...] [--runs 1] [--folder DIR]

Patterns such as 'lhotse*' choose rows. Times are processor seconds, with libraries held to one
thread where a variable allows it. A command and its baseline are whole processes, so the last
column takes the small input's times from the large one's to leave out start-up. A function is timed
in this process, after a first call. Needs Linux or macOS, and the development requirements.
"""

import argparse
import contextlib
import fnmatch
import os
import resource
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import survey_inputs as inputs

import ctcaudit

ROWS, FILES = (1_000, 300_000), (100, 5_000)


class Program(NamedTuple):
    name: str
    arguments: list[str]


def python(name, *lines):
    return Program(name, ["-c", "\n".join(lines)])


def cli(line, name="`check` of a plain CSV"):
    return Program(name, ["-m", "ctcaudit", *shlex.split(line)])


def arrow(module, call):
    return python("pyarrow's parse", f"from pyarrow import {module}", f"{module}.{call}")


def on_texts(name, *lines):
    read = "from pyarrow import csv; texts = csv.read_csv('m.csv')['text'].to_pylist()"
    return python(name, read, *lines)


def split_lines(*names):
    return python("`str.split`", f"rows = [[x.split(None, 1) for x in open(f)] for f in {names}]")


def on_scores(name, *lines):
    load = "x, y = (torch.from_numpy(numpy.load(f)) for f in ('logits.npy', 'labels.npy'))"
    loss = "loss = lambda: F.ctc_loss(x.log_softmax(2), y, [400] * len(y), [80] * len(y))"
    return python(name, "import numpy, torch, torch.nn.functional as F", load, loss, *lines)


CHECK = "check m.csv --model wav2vec2"
LHOTSE = "check cuts.jsonl.gz --model zipformer"
LINES = "check m.csv --model "
LOSS = "logits.npy labels.npy --layout TNV"
PLAIN_CHECK, PLAIN_LINES = cli(CHECK), cli(LINES + "crnn-keep-ratio")
PARSE_CSV = arrow("csv", "read_csv('m.csv')")
PARSE_CUTS = arrow("json", "read_json('cuts.jsonl.gz')")
PARSE_PAGES = python(
    "ElementTree, and each outline's numbers",
    "import glob, xml.etree.ElementTree as tree",
    "for name in glob.glob('*.xml'):",
    "    for outline in tree.parse(name).iterfind('.//{*}Coords'):",
    "        list(map(float, outline.get('points').replace(',', ' ').split()))",
)
TORCH_LOSS = on_scores("torch", "loss()")
TRAINING = Program("The script alone", ["train.py"])
IMPORTS = python("Importing pyarrow and typer", "import pyarrow.compute, typer")
SOUND = "import glob, io, soundfile, tarfile"
IMAGE = "import glob, io; from PIL import Image"
HUGGING_FACE_LOOP = python(
    "A loop over the model",
    "import glob, soundfile, torch, transformers",
    "model = transformers.AutoModelForCTC.from_pretrained('model')",
    "prepare = transformers.AutoFeatureExtractor.from_pretrained('model')",
    "for name in glob.glob('*.wav'):",
    "    x = prepare(soundfile.read(name)[0], sampling_rate=16000, return_tensors='pt')",
    "    with torch.inference_mode(): model(**x).logits.argmax(2)",
)
ONNX_LOOP = python(
    "A loop over the model",
    IMAGE,
    "import numpy, onnxruntime",
    "options = onnxruntime.SessionOptions(); options.intra_op_num_threads = 1",
    "model = onnxruntime.InferenceSession('model.onnx', options)",
    "for name in glob.glob('lines/*.png'):",
    "    x = numpy.asarray(Image.open(name).convert('RGB'), 'f4').transpose(2, 0, 1) / 127.5 - 1",
    "    model.run(None, {'x': x[None]})[0].argmax(2)",
)


class Command(NamedTuple):
    writer: Callable[[int], None]
    sizes: tuple[int, int]
    line: str
    baseline: Program


COMMANDS = {
    # Formats
    "csv": Command(inputs.speech, ROWS, CHECK, PARSE_CSV),
    "csv-quoted-chinese": Command(inputs.quoted_chinese, ROWS, CHECK, PARSE_CSV),
    "jsonl": Command(
        inputs.tables, ROWS, "check m.jsonl --model wav2vec2", arrow("json", "read_json('m.jsonl')")
    ),
    "json": Command(
        inputs.tables,
        ROWS,
        "check m.json --model wav2vec2",
        python("`json.load`", "import json; json.load(open('m.json'))"),
    ),
    "parquet": Command(
        inputs.tables,
        ROWS,
        "check m.parquet --model wav2vec2",
        arrow("parquet", "ParquetFile('m.parquet').read()"),
    ),
    "lhotse": Command(inputs.cuts, ROWS, LHOTSE, PARSE_CUTS),
    "lhotse-clean": Command(
        inputs.cuts, ROWS, f"{LHOTSE} --write-clean out/c.jsonl.gz", PARSE_CUTS
    ),
    "lhotse-conversations": Command(inputs.conversations, (1_000, 100_000), LHOTSE, PARSE_CUTS),
    "kaldi": Command(
        inputs.kaldi, ROWS, "check . --model wav2vec2", split_lines("text", "wav.scp", "utt2dur")
    ),
    "fairseq": Command(
        inputs.fairseq,
        ROWS,
        "check train.tsv --model fairseq.yaml",
        python("`str.split`", "for f in 'train.tsv', 'train.ltr':", " for x in open(f): x.split()"),
    ),
    "stm": Command(inputs.stm, ROWS, "check m.stm --model wav2vec2", split_lines("m.stm")),
    "page": Command(inputs.pages, (400, 40_000), "check . --model crnn-keep-ratio", PARSE_PAGES),
    "wav-files": Command(
        inputs.clips,
        FILES,
        CHECK,
        python("soundfile", SOUND, "for name in glob.glob('*.wav'): soundfile.info(name)"),
    ),
    "tar": Command(
        inputs.clips,
        FILES,
        "check m.tar --model wav2vec2",
        python(
            "tarfile, soundfile",
            SOUND,
            "for member in (shard := tarfile.open('m.tar')):",
            "    content = shard.extractfile(member).read()",
            "    if member.name.endswith('wav'): soundfile.info(io.BytesIO(content))",
        ),
    ),
    "parquet-audio": Command(
        inputs.clips,
        FILES,
        "check m.parquet --model wav2vec2",
        python(
            "pyarrow, soundfile",
            SOUND,
            "from pyarrow import parquet",
            "for rows in parquet.ParquetFile('m.parquet').iter_batches(100):",
            "    for row in rows.to_pylist(): soundfile.info(io.BytesIO(row['audio']['bytes']))",
        ),
    ),
    "gt-pairs": Command(
        inputs.images,
        FILES,
        "check lines --model crnn-keep-ratio",
        python(
            "Pillow",
            IMAGE,
            "for name in glob.glob('lines/*.png'):",
            "    Image.open(name).load(), open(name[:-3] + 'gt.txt').read()",
        ),
    ),
    "lmdb": Command(
        inputs.images,
        FILES,
        "check lmdb --model crnn-keep-ratio",
        python(
            "lmdb, Pillow",
            IMAGE,
            "import lmdb",
            "for key, content in lmdb.open('lmdb', readonly=True).begin().cursor():",
            "    if key.startswith(b'image'): Image.open(io.BytesIO(content)).load()",
        ),
    ),
    # Tokenizers
    "words": Command(
        inputs.speech,
        ROWS,
        f"{CHECK} --tokenizer words",
        on_texts("`str.split`", "for text in texts: text.split()"),
    ),
    "bytes": Command(
        inputs.quoted_chinese,
        ROWS,
        f"{CHECK} --tokenizer bytes",
        on_texts("`str.encode`", "for text in texts: text.encode()"),
    ),
    "sentencepiece": Command(
        inputs.subwords,
        (1_000, 100_000),
        f"{CHECK} --tokenizer bpe.model --blank last",
        on_texts(
            "The library",
            "import sentencepiece",
            "sentencepiece.SentencePieceProcessor('bpe.model').encode(texts)",
        ),
    ),
    "tokenizers": Command(
        inputs.subwords,
        (1_000, 100_000),
        f"{CHECK} --tokenizer tokenizer.json --blank last",
        on_texts(
            "The library",
            "import tokenizers",
            "encode = tokenizers.Tokenizer.from_file('tokenizer.json').encode_batch_fast",
            "for k in range(0, len(texts), 1000): [e.ids for e in encode(texts[k : k + 1000])]",
        ),
    ),
    "own-tokenizer": Command(
        inputs.speech,
        ROWS,
        f"{CHECK} --tokenizer own:split",
        on_texts("The function", "import own", "for text in texts: own.split(text)"),
    ),
    "romanize": Command(
        inputs.quoted_chinese,
        ROWS,
        f"{CHECK} --normalize nfkc,romanize,lower",
        on_texts(
            "anyascii",
            "import anyascii, unicodedata",
            "for text in texts: anyascii.anyascii(unicodedata.normalize('NFKC', text)).lower()",
        ),
    ),
    # Toolkits
    "nemo-normalize": Command(inputs.nemo, ROWS, "check m.json --model nemo.yaml", PLAIN_CHECK),
    "hugging-face": Command(inputs.speech, ROWS, "check m.csv --model ./wav2vec2", PLAIN_CHECK),
    "wenet": Command(inputs.speech, ROWS, "check m.csv --model wenet.yaml", PLAIN_CHECK),
    "espnet": Command(inputs.speech, ROWS, "check m.csv --model espnet.yaml", PLAIN_CHECK),
    **{
        name: Command(inputs.line_sizes, ROWS, LINES + model, PLAIN_LINES)
        for name, model in {
            "paddleocr": "paddleocr --vocab dict.txt --set Global.max_text_length=25",
            "easyocr": "easyocr --vocab dict.txt",
            "tesseract": "tesseract",
            "pylaia": "pylaia",
        }.items()
    },
    "kraken": Command(
        inputs.pages,
        (400, 40_000),
        "check . --model kraken",
        cli("check . --model crnn-keep-ratio", "The row `page`"),
    ),
    # Outputs and the other commands
    "decisions-clean": Command(
        inputs.speech,
        ROWS,
        f"{CHECK} --decisions decisions.csv --write-clean out/m.csv",
        PLAIN_CHECK,
    ),
    "reports": Command(
        inputs.speech, ROWS, f"{CHECK} -o out/r.html -o out/r.json -o out/r.parquet", PLAIN_CHECK
    ),
    "plan": Command(inputs.speech, ROWS, "plan m.csv", PLAIN_CHECK),
    "explain": Command(
        inputs.speech, ROWS, "explain m.csv --model wav2vec2 --sample 999", PLAIN_CHECK
    ),
    "loss": Command(inputs.scores, (8, 1_000), f"loss {LOSS}", TORCH_LOSS),
    "loss-grad": Command(
        inputs.scores,
        (8, 1_000),
        f"loss {LOSS} --grad out/g.npy",
        on_scores(
            "torch",
            "x.requires_grad_(); loss().backward(); numpy.save('out/g.npy', x.grad.numpy())",
        ),
    ),
    "loss-rank": Command(inputs.scores, (8, 1_000), f"loss {LOSS} --rank", TORCH_LOSS),
    "align-scores": Command(inputs.scores, (8, 1_000), f"align {LOSS}", TORCH_LOSS),
    "score-wav2vec2": Command(
        inputs.hugging_face, (4, 100), "score m.csv --model model --threads 1", HUGGING_FACE_LOOP
    ),
    "score-onnx": Command(
        inputs.onnx_lines, (10, 500), "score list.txt --model model.onnx --threads 1", ONNX_LOOP
    ),
    "align-onnx": Command(
        inputs.onnx_lines, (10, 500), "align list.txt --model model.onnx --threads 1", ONNX_LOOP
    ),
    "run": Command(inputs.training, (10, 300), "run train.py", TRAINING),
    "run-rank": Command(inputs.training, (10, 300), "run --rank train.py", TRAINING),
    # These read no input, so they have one size.
    "models": Command(inputs.nothing, (0,), "models", IMPORTS),
    "schema": Command(inputs.nothing, (0,), "schema", IMPORTS),
    "doctor": Command(inputs.nothing, (0,), "doctor", IMPORTS),
}


def needed_frames(text):
    return len(text) + sum(a == b for a, b in pairwise(text))


def min_frames(length):
    text = (" ".join(inputs.PLAIN) * 20)[:length]
    return lambda: ctcaudit.min_frames(text), lambda: needed_frames(text)


def check(n):
    rows = inputs.table(n).to_pylist()
    return (
        lambda: ctcaudit.check(rows, model="wav2vec2"),
        lambda: [row for row in rows if needed_frames(row["text"]) > 50 * row["duration"]],
    )


def on_batch(function, backward):
    """Return a row that times `function` beside torch's loss, on a batch of one and of 32."""

    def pair(n):
        import torch

        x, y = inputs.batch(1, 50, 30, 10) if n == 1 else inputs.batch(n)
        logits = torch.from_numpy(x).requires_grad_(backward)
        rest = torch.from_numpy(y), [len(x)] * n, [y.shape[1]] * n

        def step(ctc_loss):
            loss = ctc_loss(logits.log_softmax(2), *rest)
            return loss.backward() if backward else loss

        def ours():
            if function == "drop-in":
                return step(ctcaudit.torch.ctc_loss)
            return getattr(ctcaudit, function)(x, y, layout="TNV")

        return ours, lambda: step(torch.nn.functional.ctc_loss)

    return pair, (1, 32), "torch's loss"


def linear_ctc_loss(n):
    import torch

    layer, hidden = torch.nn.Linear(128, 2000), torch.randn(100, n, 128)
    rest = torch.randint(1, 2000, (n, 20)), [100] * n, [20] * n
    return (
        lambda: ctcaudit.torch.linear_ctc_loss(hidden, layer.weight, layer.bias, *rest).backward(),
        lambda: torch.nn.functional.ctc_loss(layer(hidden).log_softmax(2), *rest).backward(),
    )


def on_epoch(function):
    """Return a row that times `audit` or `watch` beside the plain epoch of a small network."""

    def pair(n):
        import torch
        from torch import nn

        model = nn.Sequential(nn.Conv1d(80, 256, 8, 4), nn.ReLU(), nn.Conv1d(256, 30, 5))
        clips = [(torch.randn(80, 400), torch.randint(1, 30, (20,))) for _ in range(n)]
        loader = torch.utils.data.DataLoader(clips, 8)

        def step(batch):
            log_probs, labels = model(batch[0]).permute(2, 0, 1).log_softmax(2), batch[1]
            lengths = [len(log_probs)] * len(labels), [20] * len(labels)
            nn.functional.ctc_loss(log_probs, labels, *lengths).backward()

        def epoch():
            for batch in loader:
                step(batch)

        def ours():
            if function == "audit":
                return ctcaudit.torch.audit(model, loader, step)
            with ctcaudit.watch() as watcher:
                epoch()
            return watcher.report()

        return ours, epoch

    return pair, (8, 400), "The plain epoch"


FUNCTIONS = {
    "min_frames()": (min_frames, (20, 100_000), "A Python loop"),
    "check()": (check, (1_000, 100_000), "A Python loop"),
    "ctc_loss()": on_batch("ctc_loss", backward=False),
    "ctc_loss_and_grad()": on_batch("ctc_loss_and_grad", backward=True),
    "align()": on_batch("align", backward=False),
    "torch.ctc_loss()": on_batch("drop-in", backward=True),
    "linear_ctc_loss()": (linear_ctc_loss, (1, 32), "`Linear`, torch's loss"),
    "audit()": on_epoch("audit"),
    "watch()": on_epoch("watch"),
}


def call_seconds(job):
    """Return the mean time of a call, in the best of three rounds of at least 0.2 s."""
    job()
    timer = timeit.Timer(job, timer=time.process_time)
    calls, first = timer.autorange()
    return min(first, *timer.repeat(2, calls)) / calls


def process_seconds(program, folder):
    """Return the processor time of one run, which finds no result of an earlier one."""
    shutil.rmtree(folder / "out", ignore_errors=True)
    (folder / "out").mkdir()
    environment = os.environ | {
        "XDG_CACHE_HOME": str(folder / "out"),
        # An installed package has its bytecode, also where a checkout is kept free of it.
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": str(folder.parent / "bytecode"),
    }
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, *program.arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode not in (0, 1) or "Traceback" in done.stderr:  # 1 stands for findings
        sys.exit(f"{shlex.join(command)} failed in {folder}:\n{done.stderr}")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def time_command(command, size, root, runs):
    folder = root / f"{command.writer.__name__}-{size}"
    if not folder.exists():
        with contextlib.chdir(unfinished := tempfile.mkdtemp(dir=root)):
            command.writer(size)
        Path(unfinished).rename(folder)
        runs += size == command.sizes[0]  # the first run writes the bytecode of what it imports
    pair = cli(command.line), command.baseline
    return np.min([[process_seconds(each, folder) for each in pair] for _ in range(runs)], axis=0)


def show(name, baseline, sizes, times, with_start_up):
    cells = [f"{ours:.3g} / {theirs:.3g} = {ours / theirs:.2g}" for ours, theirs in times]
    if with_start_up and len(times) == 2:
        ours, theirs = times[1] - times[0]
        cells.append(f"{ours / theirs:.2g}")
    cells += [""] * (3 - len(cells))
    counts = ", ".join(f"{size:_}" for size in sizes)
    print(f"| {' | '.join([name, baseline, counts, *cells])} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="PATTERN")
    parser.add_argument("--runs", type=int, default=1, help="take the best of so many")
    parser.add_argument("--folder", type=Path, help="keep the inputs here, for the next run")
    options = parser.parse_args()
    names = [
        name
        for name in [*FUNCTIONS, *COMMANDS]  # the functions compile the kernels for the commands
        if any(fnmatch.fnmatchcase(name, pattern) for pattern in options.patterns)
    ]
    if not names:
        parser.error(f"no row matches; the rows are {', '.join([*FUNCTIONS, *COMMANDS])}")
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    print("| Row | Baseline | Sizes | Small | Large | Without start-up |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        root = (options.folder or Path(scratch)).absolute()
        root.mkdir(parents=True, exist_ok=True)
        for name in names:
            if name in FUNCTIONS:
                pair, sizes, baseline = FUNCTIONS[name]
                times = [[call_seconds(job) for job in pair(size)] for size in sizes]
            else:
                command = COMMANDS[name]
                sizes, baseline = command.sizes, command.baseline.name
                times = [time_command(command, size, root, options.runs) for size in sizes]
            show(name, baseline, sizes, times, with_start_up=name in COMMANDS)


if __name__ == "__main__":
    main()

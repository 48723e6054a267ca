"""Reports made straight from the report model, with no manifest or scores behind them."""

import io
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ctcaudit.report.findings import Excerpt, Finding, FlaggedRows
from ctcaudit.report.samples import SampleBlock
from ctcaudit.report.tally import Selection, Tally
from ctcaudit.report.writers import formats
from ctcaudit.util.wording import counted

HOSTILE = [
    "\x1b[31mred\x1b]0;title\x07",
    "[red]x[/red] :smile:",
    "<script>window.hacked=1</script><img src=x onerror='window.hacked=1'>",
    "a]]>b&amp;",
    "nul\x00here",
    "x\n::error::forged",
    "x\r::error::forged",
    "::error::forged",
    "x ##[error]forged ##vso[task.complete]",
    "=1+1",
    " @SUM(1)",
    "\u202eevil\x9b31m\x7f\uffff\u2028",
    "100%0A|`*{0}[link](target)",
    '" onmouseover="window.hacked=1',
]


def too_few_frames(length, repeats, frames, **fields):
    parts = f"{counted(length, 'label')} + {counted(repeats, 'repeat')}"
    message = f"needs {counted(length + repeats, 'frame')} ({parts}), has {frames:,}"
    details = {"label_length": length, "repeats": repeats, "min_frames": length + repeats}
    return Finding("too-few-frames", message, details={**details, "frames": frames}, **fields)


def add_rows(tally, rows, file="train.csv", media=None):
    """Add one block of (id, text, frames) rows. The first row of the dataset is on line 2."""
    ids, texts, frames = zip(*rows, strict=True)
    pairs = [[(n, n + 2) for n in range(len(t) - 1) if t[n] == t[n + 1]] for t in texts]
    short = np.array([len(t) + len(p) - f for t, p, f in zip(texts, pairs, frames, strict=True)])
    table = pa.table(
        {
            "id": pa.array(ids, pa.string()),
            "line": np.arange(len(rows)) + len(tally.samples) + 2,
            "label_length": [len(text) for text in texts],
            "repeats": [len(found) for found in pairs],
            "frames": frames,
            "feasible": short <= 0,
        }
    )

    def describe(row):
        excerpt = Excerpt(texts[row], tuple(pairs[row]), "a blank must separate these")
        return too_few_frames(
            len(texts[row]),
            len(pairs[row]),
            frames[row],
            excerpt=excerpt,
            media=(media or {}).get(ids[row]),
        )

    failing = np.flatnonzero(short > 0)
    empty = np.flatnonzero([not text for text in texts])
    flags = [
        FlaggedRows("too-few-frames", failing, describe, short[failing]),
        FlaggedRows("empty-label", empty, lambda row: Finding("empty-label", "the label is empty")),
    ]
    keys = pa.array([f"{name}\n{text}" for name, text in zip(ids, texts, strict=True)])
    tally.add_block(SampleBlock(table, file, keys), flags)


def report_of(rows, block_rows=1000, file="train.csv", media=None, **selection):
    tally = Tally(Selection(**selection))
    for start in range(0, len(rows), block_rows):
        add_rows(tally, rows[start : start + block_rows], file, media)
    return tally.report("check", {"tokenizer": "chars"}, [])


def hostile_report():
    rows = [(text, text, 1) for text in HOSTILE]
    tally = Tally(Selection(list_samples=True))
    add_rows(tally, rows, file=HOSTILE[7])
    for text in HOSTILE:
        tally.add_finding(Finding("unknown-token", text, text, details={"token": text}))
    return tally.report("check", {"columns": HOSTILE, "one": HOSTILE[7]}, HOSTILE)


def loss_report(losses, columns=None, **summary):
    """A sample whose loss is None is infinite."""
    tally = Tally(Selection(list_samples=True))
    table = pa.table(
        {
            "label_length": [3] * len(losses),
            "repeats": [0] * len(losses),
            "frames": [2 if loss is None else 9 for loss in losses],
            "feasible": [loss is not None for loss in losses],
            "loss": pa.array(losses, pa.float64()),
            "status": ["inf" if loss is None else "ok" for loss in losses],
            **(columns or {}),
        }
    )
    for start in range(0, len(losses), 7):
        block = table.slice(start, 7)
        infinite = np.flatnonzero(block["loss"].is_null())
        flags = [FlaggedRows("too-few-frames", infinite, lambda row: too_few_frames(3, 0, 2))]
        tally.add_block(SampleBlock(block, "labels.txt"), flags)
    return tally.report("loss", {}, [], **summary)


def written(name, report, source="train.csv", exit_reason="", **view):
    stream = io.BytesIO()
    report = replace(report, first_input=source, exit_reason=exit_reason)
    formats.write(name, report, formats.View(**view), stream)
    return stream.getvalue()

"""The text report's table of samples: their losses, or with --all their counts."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.results import phrases
from ctcaudit.results.excerpt_window import window
from ctcaudit.results.findings import Excerpt
from ctcaudit.results.report import Report
from ctcaudit.results.samples import COLUMNS
from ctcaudit.wording import inert
from ctcaudit.writers.layout import Palette, table

WHOLE_BATCH = 32  # a batch up to this size is listed in full
HIGHEST = 10  # of a larger one: this many that are not finite, and this many that are
_TEXT_COLUMNS = 40
_COUNTS = {"label_length": "labels", "min_frames": "needs", "frames": "frames"}


def sample_table(report: Report, every_sample: bool, paint: Palette) -> list[str]:
    """The table's lines, or none if there is nothing to list."""
    total = report.summary["samples"]
    if not total or not (every_sample or has_losses(report)):
        return []
    if total > WHOLE_BATCH and not every_sample:
        samples = worst_samples(report, HIGHEST)
    else:
        samples = worst_samples(report, total) if _has(report, "misfit") else report.to_arrow()
    rows = samples.to_pylist()
    columns = titles(samples, rows)
    cells = [[cell(name, row, paint) for name in columns] for row in rows]
    align = "".join(">" if is_number(samples[name].type) else "<" for name in columns)
    lines = table(list(columns.values()), cells, align, paint)
    if len(rows) < total:
        lines.append(paint.dim(f"  ... the worst {len(rows)} of {total:,}; --all lists them all"))
    if loss := phrases.reduced_loss(report.summary):
        lines.append(f"  {paint.bold(loss)}")
    return lines


def has_losses(report: Report) -> bool:
    """Whether the report's samples were scored."""
    return _has(report, "loss")


def _has(report: Report, column: str) -> bool:
    first = next(report.store.blocks(), None)
    return first is not None and column in first[1].table.column_names


def titles(samples: pa.Table, rows: list[dict[str, Any]]) -> dict[str, str]:
    """The columns worth showing, and their titles. The loss column also shows the status."""
    shown = {"index": "sample"}
    if any(row["id"] != str(row["index"]) for row in rows):
        shown["id"] = "id"
    shown |= _COUNTS
    for name in samples.column_names:
        if name not in (*COLUMNS.names, "status", "codes"):
            shown[name] = name.replace("_", " ")
    if any(row["codes"] for row in rows):
        shown["codes"] = "findings"
    return shown


def worst_samples(report: Report, count: int) -> pa.Table:
    """The first `count` samples whose loss is not finite, then the `count` that fit worst."""
    measure = "misfit" if _has(report, "misfit") else "loss"
    kept = None
    for block in report.store.tables():
        joined = block if kept is None else pa.concat_tables([kept, block])
        finite = pc.equal(joined["status"], "ok").fill_null(False).to_numpy()
        values = joined[measure].to_numpy()[finite]
        highest = np.flatnonzero(finite)[np.argsort(-values, kind="stable")[:count]]
        kept = joined.take(np.concatenate([np.flatnonzero(~finite)[:count], highest]))
    return kept


def is_number(kind: pa.DataType) -> bool:
    """Whether a column of this type is aligned to the right."""
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def cell(name: str, row: dict[str, Any], paint: Palette) -> str:
    """The value of one column of a sample, as inert text."""
    value = row[name]
    if name == "loss" and row.get("status", "ok") != "ok":
        return paint.error(row["status"] if value is None else f"{row['status']} -> {value:g}")
    if value is None:
        return "-"
    if name == "codes":
        return ", ".join(value)
    if isinstance(value, float):
        return phrases.number(value)
    if isinstance(value, str) and name != "id":
        return "".join(text for text, _ in window(Excerpt(value), _TEXT_COLUMNS))
    return inert(str(value))

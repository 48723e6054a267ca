"""Format the sample table for the text and HTML reports."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.report.findings import Excerpt
from ctcaudit.report.report import Report
from ctcaudit.report.samples import COLUMNS
from ctcaudit.report.writers import phrases
from ctcaudit.report.writers.excerpt_window import window
from ctcaudit.report.writers.layout import Palette, aligned
from ctcaudit.util.wording import escape_controls, width

WHOLE_BATCH = 32  # a batch up to this size is listed in full
HIGHEST = 10  # of a larger one: this many that are not finite, and this many that are
_TEXT_COLUMNS = 40
_PAGE_ROWS = 5000  # only so many rows exist as Python objects at a time
_NOT_SHOWN = ("status", "codes", "visits", "shared_by")  # as columns of their own
_COUNTS = {"label_length": "labels", "min_frames": "needs", "frames": "frames"}


def sample_table(report: Report, every_sample: bool, paint: Palette) -> Iterator[str]:
    """Yield the table's lines: every sample, or the worst losses, or nothing if there are none."""
    total = report.summary["samples"]
    if not total or not (every_sample or has_column(report, "loss")):
        return
    chosen = None
    if total > WHOLE_BATCH and not every_sample:
        chosen = worst_samples(report, HIGHEST)
    elif has_column(report, "misfit"):
        chosen = _worst_of(report.to_arrow(), total)

    def pages() -> Iterator[pa.Table]:
        for block in report.store.tables() if chosen is None else [chosen]:
            for start in range(0, len(block), _PAGE_ROWS):
                yield block.slice(start, _PAGE_ROWS)

    columns = titles(pages())
    align = "".join(">" if is_number(next(pages())[name].type) else "<" for name in columns)
    widths = list(map(width, columns.values()))
    for page in pages():
        widths = [
            max(size, *map(width, cells(page, name, paint)))
            for name, size in zip(columns, widths, strict=True)
        ]
    yield from aligned([[paint.dim(title)] for title in columns.values()], widths, align)
    for page in pages():
        yield from aligned([cells(page, name, paint) for name in columns], widths, align)
    if chosen is not None and len(chosen) < total:
        yield paint.dim(f"  ... the worst {len(chosen)} of {total:,}; --all lists them all")
    if loss := phrases.reduced_loss(report.summary):
        yield f"  {paint.bold(loss)}"


def has_column(report: Report, column: str) -> bool:
    """Return whether the sample table has a column, such as `loss` if the samples were scored."""
    first = next(report.store.blocks(), None)
    return first is not None and column in first[1].table.column_names


def titles(tables: Iterable[pa.Table]) -> dict[str, str]:
    """Return the titles of the columns to show, by name. `loss` also shows the status."""
    has_ids = has_codes = has_shared = False
    for table in tables:
        has_ids = has_ids or not table["id"].equals(table["index"].cast(pa.string()))
        has_codes = has_codes or len(pc.list_flatten(table["codes"])) > 0
        if "shared_by" in table.column_names:
            has_shared = has_shared or (pc.max(table["shared_by"]).as_py() or 0) > 1
    own = [name for name in table.column_names if name not in (*COLUMNS.names, *_NOT_SHOWN)]
    return {
        "index": "sample",
        **({"id": "id"} if has_ids else {}),
        **_COUNTS,
        **{name: name.replace("_", " ") for name in own},
        **({"shared_by": "shared by"} if has_shared else {}),
        **({"codes": "findings"} if has_codes else {}),
    }


def worst_samples(report: Report, count: int) -> pa.Table:
    """Return the first `count` samples with no finite loss, then the `count` that fit worst."""
    kept = None
    for block in report.store.tables():
        kept = _worst_of(block if kept is None else pa.concat_tables([kept, block]), count)
    return kept


def _worst_of(samples: pa.Table, count: int) -> pa.Table:
    values = samples["misfit" if "misfit" in samples.column_names else "loss"].to_numpy()
    broken = np.zeros(len(samples), bool)
    if "status" in samples.column_names:  # a training run has none, and no rank for broken losses
        broken = ~pc.equal(samples["status"], "ok").fill_null(False).to_numpy()
    highest = np.flatnonzero(~broken)[np.argsort(-values[~broken], kind="stable")[:count]]
    return samples.take(np.concatenate([np.flatnonzero(broken)[:count], highest]))


def is_number(kind: pa.DataType) -> bool:
    """Return whether a column of this type is numeric, and so aligned to the right."""
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def cells(samples: pa.Table, name: str, paint: Palette) -> list[str]:
    """Return one column of `samples` as escaped text."""
    column = samples[name]
    if name == "codes":
        return pc.binary_join(column, ", ").to_pylist()
    if pa.types.is_integer(column.type):
        return column.cast(pa.string()).fill_null("-").to_pylist()
    values = column.to_pylist()
    if name == "id":
        return [escape_controls(id or "-") for id in values]
    if name == "loss" and "status" in samples.column_names:
        return [
            _loss(*pair, paint) for pair in zip(values, samples["status"].to_pylist(), strict=True)
        ]
    return list(map(_cell, values))


def _loss(loss: float | None, status: str, paint: Palette) -> str:
    if status == "ok":
        return _cell(loss)
    return paint.error(status if loss is None else f"{status} -> {loss:g}")


def _cell(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return phrases.number(value)
    return "".join(text for text, _ in window(Excerpt(str(value)), _TEXT_COLUMNS))

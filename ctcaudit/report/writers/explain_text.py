"""The text output of `ctcaudit explain`."""

import math
from collections.abc import Iterator
from itertools import groupby, pairwise

from ctcaudit.report.documents import (
    BestPathEntry,
    DecodingEntry,
    ExplainBody,
    FixEntry,
    PathStepEntry,
    SampleEntry,
    SpanEntry,
    StageEntry,
    TokenEntry,
)
from ctcaudit.report.findings import Finding
from ctcaudit.report.writers import text
from ctcaudit.report.writers.differences import differences
from ctcaudit.report.writers.layout import Palette, header, table
from ctcaudit.report.writers.phrases import number
from ctcaudit.util.wording import counted, escape_controls, width

MOST_ROWS = 80  # of the best path
_COLUMNS = 88
_UNITS = {"features": "feature frame", "pixels": "pixel"}


def render(body: ExplainBody, findings: list[Finding], paint: Palette) -> str:
    """Return the sample's label, its frames or best path, its findings and the verdict."""
    paragraphs = [
        header("explain", body["settings"], body["notes"], paint),
        _tokens(body["sample"], body["tokens"], paint),
        _stages(body.get("stages"), paint),
        _decoding(body.get("decoding"), paint),
        _disagreements(body.get("spans"), paint),
        *_alignment(body.get("alignment"), paint),
        *(text.describe(list(same), paint) for _, same in groupby(findings, lambda f: f.code)),
        [verdict(body), *_fix(body.get("fix"), paint)],
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def verdict(body: ExplainBody) -> str:
    """Return a sentence on whether the sample is feasible. It is also the picture's title."""
    sample = body["sample"]
    opening = f"Sample {escape_controls(sample['id'])}"
    if sample["feasible"] is None or sample["min_frames"] is None:
        return f"{opening} cannot be judged."
    if not sample["frames"] and not sample["feasible"]:
        return f"{opening} is infeasible: it has no frames."
    counts = f"it needs {counted(sample['min_frames'], 'frame')} and has {sample['frames']:,}"
    if not sample["feasible"]:
        return f"{opening} is infeasible: {counts}."
    outcome = {
        None: "",
        "ok": f" Its loss is {number(sample.get('loss') or 0.0)}.",
        "inf": " Its loss is infinite all the same.",
        "nan": " Its loss is NaN all the same.",
        "invalid": " Its ids are not valid, so it has no loss.",
    }
    return f"{opening} is feasible: {counts}.{outcome[sample.get('status')]}"


def _tokens(sample: SampleEntry, tokens: list[TokenEntry], paint: Palette) -> list[str]:
    length, repeats = sample["label_length"], sample["repeats"]
    if length is None or repeats is None or sample["min_frames"] is None:
        return []
    parts = f"{counted(length, 'token')} + {counted(repeats, 'repeat')}"
    legend = " (^ equals the token before it, so a blank must come between)" if repeats else ""
    lines = [f"{paint.bold('Label')}: {parts} = {counted(sample['min_frames'], 'frame')}{legend}"]
    gap = "" if all(len(entry["token"]) == 1 for entry in tokens) else " "
    cells = [(escape_controls(entry["token"]), entry["repeat"]) for entry in tokens]
    for row in _wrapped(cells, len(gap), paint):
        shown = escape_controls(gap.join(token for token, _ in row))
        marks = gap.join(
            ("^" if repeat else " ") * max(width(token), repeat) for token, repeat in row
        )
        lines.append(f"    | {shown}")
        if marks.strip():
            lines.append(f"    | {paint.warning(marks.rstrip())}")
    return lines


def _wrapped(
    cells: list[tuple[str, bool]], gap: int, paint: Palette
) -> Iterator[list[tuple[str, bool]]]:
    room = max(min(_COLUMNS, (paint.columns or 100) - 8), 20)
    row: list[tuple[str, bool]] = []
    used = 0
    for cell in cells:
        if row and used + width(cell[0]) > room:
            yield row
            row, used = [], 0
        row.append(cell)
        used += width(cell[0]) + gap
    if row:
        yield row


def _stages(stages: list[StageEntry] | None, paint: Palette) -> list[str]:
    if not stages:
        return []
    rows = [(f"{step['size']:,}", escape_controls(step["stage"])) for step in stages]
    return [paint.bold("Size after each stage"), *table((), rows, "><", paint)]


def _decoding(decoding: DecodingEntry | None, paint: Palette) -> list[str]:
    if decoding is None:
        return []
    lines = [f"{paint.bold('Greedy decoding')}: error rate {decoding['cer']:.1%}"]
    found = differences(decoding["label_text"], decoding["text"])
    for side, (name, whole) in enumerate(
        (("label  ", decoding["label_text"]), ("decoded", decoding["text"]))
    ):
        edges = [0, *(edge for each in found for edge in each[side]), len(whole)]
        parts = (escape_controls(whole[start:stop]) for start, stop in pairwise(edges))
        shown = (paint.warning(f"[{part}]") if n % 2 else part for n, part in enumerate(parts))
        lines.append(f"    {paint.dim(name)} | {''.join(shown)}")
    return lines


def _disagreements(spans: list[SpanEntry] | None, paint: Palette) -> list[str]:
    if not spans:
        return []
    rows = [
        (
            f"{span['start_frame']}-{span['end_frame'] - 1}",
            *(escape_controls(text) or "(nothing)" for text in (span["label"], span["decoded"])),
            f"{span['cost']:.1f}",
        )
        for span in spans
    ]
    titles = ("frames", "label", "decoded", "cost")
    return [paint.bold("Where they disagree"), *table(titles, rows, "><<>", paint)]


def _alignment(alignment: BestPathEntry | None, paint: Palette) -> list[list[str]]:
    if alignment is None:
        return []
    spans = [span for span in alignment["spans"] if span["token"] is not None]
    best = [f"{paint.bold('Best path')}: it alone has the loss {number(alignment['loss'] or 0.0)}"]
    if spans:
        best += _span_table(spans[:MOST_ROWS], paint)
    if spans[MOST_ROWS:]:
        best.append(paint.dim(f"  ... and {len(spans) - MOST_ROWS:,} more; --json lists them all"))
    if not alignment["costliest"]:
        return [best]
    return [best, [paint.bold("What costs most"), *_span_table(alignment["costliest"], paint)]]


def _span_table(spans: list[PathStepEntry], paint: Palette) -> list[str]:
    rows = []
    for span in spans:
        token, first, last = span["token"], span["start"], span["stop"] - 1
        agrees = span["decoded"] == ([] if token is None else [token])
        rows.append(
            (
                f"{span['position']}" if token is not None else f"before {span['position']}",
                "(blank)" if token is None else _name(token),
                f"{first}" if first == last else f"{first}-{last}",
                f"{span['confidence']:.3f}",
                f"{span['cost']:.3f}",
                "" if agrees else " ".join(map(_name, span["decoded"])) or "(blank)",
            )
        )
    prefers = "the model prefers" if any(row[-1] for row in rows) else ""
    return table(
        ("position", "token", "frames", "confidence", "cost", prefers), rows, "><>>><", paint
    )


def _name(token: str) -> str:
    return "(space)" if token == " " else escape_controls(token)


def _fix(fix: FixEntry | None, paint: Palette) -> list[str]:
    if fix is None:
        return []
    frames, label = counted(fix["frames"], "more frame"), paint.hint("Smallest fix:")
    if fix["unit"] is None or fix["add"] is None:
        return [f"{label} {frames} from the model, or a shorter label."]
    if fix["seconds"] is not None:
        seconds = math.ceil(round(fix["seconds"] * 1000, 6)) / 1000  # less would be too little
        amount = f"{seconds:.3f} s ({counted(fix['add'], 'sample')})"
    else:
        amount = counted(fix["add"], _UNITS[fix["unit"]]) + " of width" * (fix["unit"] == "pixels")
    return [f"{label} add {amount}, for {frames}."]

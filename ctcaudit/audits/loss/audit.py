"""Runs the kernels over a saved batch, a part at a time, and reports on every sample."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from ctcaudit.audits.loss.options import LossInputs, LossOptions
from ctcaudit.audits.loss.ranking import ranked_table
from ctcaudit.audits.loss.reading import SavedBatch, read_batch
from ctcaudit.audits.ranking import Ranking
from ctcaudit.checks.backend_limits import batch_limits, sample_limits
from ctcaudit.checks.batches import Screening
from ctcaudit.checks.rows import RowSurvey
from ctcaudit.checks.scores import broken_loss_flags, overflowed
from ctcaudit.ctc.batch import (
    Backend,
    Batch,
    Gradient,
    ScoreKind,
    computing_type,
    lattice_cells,
    widen,
)
from ctcaudit.ctc.devices import choose_backend, parse_device
from ctcaudit.ctc.layouts import LengthMismatch, batch_major
from ctcaudit.ctc.reductions import reduction_weights
from ctcaudit.errors import InputError
from ctcaudit.results.findings import Finding
from ctcaudit.results.report import Report
from ctcaudit.results.samples import SampleBlock
from ctcaudit.results.tally import Selection, Tally
from ctcaudit.sources.arrays.gradient import gradient_file
from ctcaudit.sources.arrays.scores import Scores, type_name
from ctcaudit.support.limits import MAX_LATTICE_CELLS
from ctcaudit.support.progress import Progress

PART_BYTES = 64 << 20  # of scores at a time; a larger sample is a part of its own
_LEAST_PART = 8  # samples, if they fit in four times that, so that threads have work

_RAW_LOGITS_NOTE = (
    "softmax is applied here; if this very array went into torch's ctc_loss, --input log-probs "
    "reproduces that run"
)


def run(
    inputs: LossInputs, options: LossOptions, selection: Selection, progress: Progress
) -> Report:
    parse_device(options.device)
    ranks = options.rank or options.threshold is not None
    ranking = Ranking(options.threshold) if ranks else None
    tally = Tally(replace(selection, list_samples=True))
    try:
        saved = read_batch(inputs)
    except LengthMismatch as error:
        return _mismatch_report(error, inputs, options, tally)

    screening, kind = saved.screening, inputs.input
    _require_bounded_lattices(screening, inputs.scores)
    cells = lattice_cells(screening.safe_frames, screening.targets.lengths)
    backend = choose_backend(options.device, options.threads, cells, progress.notice)
    survey = RowSurvey(len(screening.frames), kind)
    weights = reduction_weights(options.reduction, screening.targets.lengths)
    losses = _compute(saved, kind, options, weights, backend, survey, progress)

    def rows(sample: int) -> np.ndarray:
        return saved.scores.read(sample, sample + 1)[0, : screening.safe_frames[sample]]

    broken = broken_loss_flags(screening, overflowed(losses, saved.scores.dtype), kind, rows)
    flags = [*screening.flags(), *broken, *survey.flags()]
    findings = saved.labels.findings + survey.findings(
        screening.targets.ids, screening.classes, screening.blank
    )
    if library := options.backend_limits:
        flags.append(sample_limits(library, screening))
        findings += batch_limits(library, screening, type_name(saved.scores.dtype))
    for finding in findings:
        tally.add_finding(finding if finding.file else replace(finding, file=inputs.scores))
    status = np.select(
        [screening.invalid, np.isnan(losses), np.isinf(losses)], ["invalid", "nan", "inf"], "ok"
    )
    shown = np.where(status == "ok", losses, np.nan)
    shown[(status == "inf") & options.zero_infinity] = 0
    table, notes = _sample_table(saved, shown, status, selection.needs_keys), list(saved.notes)
    if ranking:
        table, inferred = ranked_table(table, saved, parts(saved, kind), ranking, backend, progress)
        notes += inferred
    tally.add_block(SampleBlock(table, inputs.labels), flags)

    settings = saved.settings | {
        "input": kind,
        "rows_look_like": survey.appearance,
        "reduction": options.reduction,
        "device": backend.name,
    }
    summary: dict[str, Any] = {"reduction": options.reduction}
    if ranking:
        summary["threshold"], caveats = ranking.finish(tally)
        settings["threshold"] = f"{summary['threshold']:.2f}"
        notes += caveats
    if (kind, survey.appearance) == ("logits", "raw logits"):
        notes.append(_RAW_LOGITS_NOTE)
    if options.zero_infinity:
        notes.append("--zero-infinity: infinite losses count as 0, and are still errors")
    if options.grad:
        settings["gradient"] = str(options.grad)
    with np.errstate(over="ignore"):
        reduced = math.nan if options.reduction == "none" else float((weights * shown).sum())
    loss = reduced if math.isfinite(reduced) else None
    return tally.report("loss", settings, notes, loss=loss, **summary)


def parts(saved: SavedBatch, kind: ScoreKind) -> Iterator[tuple[int, Batch]]:
    """Runs of samples as float32 or float64 with adjacent classes, each after its first index."""
    dtype = computing_type(saved.scores.dtype)
    for start, stop in _spans(saved.scores, dtype.itemsize):
        scores = saved.scores.read(start, stop)
        if scores.dtype != dtype or scores.strides[2] != dtype.itemsize:
            scores = widen(scores, dtype)
        yield start, saved.screening.batch(scores, kind, start)


def _require_bounded_lattices(screening: Screening, name: str) -> None:
    frames, lengths = screening.safe_frames, screening.targets.lengths
    cells = np.where(screening.infeasible | screening.invalid, 0, frames * lengths)
    if cells[n := cells.argmax()] > MAX_LATTICE_CELLS:
        raise InputError(
            f"{name}: sample {n} has {frames[n]:,} frames and {lengths[n]:,} labels, and their "
            f"product is past the limit of {MAX_LATTICE_CELLS:.0e}",
            "If this is a whole batch, give --layout and --label-lengths. Otherwise split it.",
        )


def _spans(scores: Scores, cell_bytes: int) -> Iterator[tuple[int, int]]:
    start = longest = 0
    for n, frames in enumerate(scores.capacity.tolist()):
        longest = max(longest, frames)
        size = (n + 1 - start) * longest * scores.classes * cell_bytes
        if n > start and size > (PART_BYTES if n - start >= _LEAST_PART else 4 * PART_BYTES):
            yield start, n
            start, longest = n, frames
    yield start, len(scores.capacity)


def _compute(
    saved: SavedBatch,
    kind: ScoreKind,
    options: LossOptions,
    weights: np.ndarray,
    backend: Backend,
    survey: RowSurvey,
    progress: Progress,
) -> np.ndarray:
    scores, screening = saved.scores, saved.screening
    losses = np.empty(len(weights))
    gradient = Gradient(weights, options.zero_infinity) if options.grad else None
    dtype = computing_type(scores.dtype)
    output = gradient_file(options.grad, scores.shape, dtype) if options.grad else nullcontext()
    with output as stored:
        for start, batch in parts(saved, kind):
            stop = start + len(batch)
            progress.update("computing losses", start, len(losses))
            losses[start:stop], cells = backend.compute(
                batch, gradient and gradient.part(start, stop)
            )
            survey.add(batch, start)
            if cells is not None:
                for n in np.flatnonzero(screening.invalid[start:stop]):
                    cells[n, : max(screening.frames[start + n], 0)] = np.nan
                target = batch_major(stored, scores.layout, len(losses))
                target[start:stop, : cells.shape[1]] = cells
    return np.where(survey.unnormalized, losses, np.maximum(losses, 0))  # below 0 is only rounding


def _sample_table(
    saved: SavedBatch, losses: np.ndarray, status: np.ndarray, with_keys: bool
) -> pa.Table:
    screening, labels = saved.screening, saved.labels
    no_label, no_frames = ~screening.label_known, ~screening.frames_known
    columns = {
        "label_length": pa.array(screening.targets.lengths, mask=no_label),
        "repeats": pa.array(screening.repeats, mask=no_label),
        "frames": pa.array(screening.frames, mask=no_frames),
        "feasible": pa.array(~screening.infeasible, mask=no_label | no_frames),
        "loss": pa.array(losses, mask=np.isnan(losses)),
        "status": pa.array(status, pa.string()),
    }
    if labels.ids is not None:
        columns["id"] = pa.array(labels.ids, pa.string())
    if labels.lines is not None:
        columns["line"] = pa.array(labels.lines)
    if with_keys:
        names = labels.ids or [""] * len(losses)
        keys = [f"{name} {labels.targets.label(n).tolist()}" for n, name in enumerate(names)]
        columns["_key"] = pa.array(keys, pa.string())
    return pa.table(columns)


def _mismatch_report(
    error: LengthMismatch, inputs: LossInputs, options: LossOptions, tally: Tally
) -> Report:
    finding = Finding("length-mismatch", error.message, error.hint or "", file=inputs.labels)
    tally.add_finding(finding)
    notes = ["no loss was computed" + (f", and {options.grad} not written" if options.grad else "")]
    settings = {"scores": inputs.scores, "labels": inputs.labels}
    return tally.report("loss", settings, notes, loss=None, reduction=options.reduction)

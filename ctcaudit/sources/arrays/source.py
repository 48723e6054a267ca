"""The source of `loss`: a saved batch, whose scores are read once, a part at a time."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from ctcaudit.ctc.batch import (
    AligningBackend,
    Backend,
    Batch,
    Gradient,
    computing_type,
    lattice_cells,
    reduction_weights,
    widen,
)
from ctcaudit.ctc.devices import Notice, choose_backend, cpu_backend, parse_device
from ctcaudit.ctc.layouts import LengthMismatch
from ctcaudit.ctc.reference import ReferenceBackend, is_small
from ctcaudit.ctc.survey import RowSurvey
from ctcaudit.errors import InputError
from ctcaudit.inference.agreement import SHORTEST_RUN, Reading, are_evidence, differs, read_greedily
from ctcaudit.inference.control_losses import ControlLosses, compute_control_losses
from ctcaudit.inference.label_quality import (
    Fitter,
    LabelFit,
    are_reversed,
    reversed_fits,
    separator_of,
)
from ctcaudit.options.commands import LossOptions
from ctcaudit.sources.arrays.saved import SavedBatch, input_paths, read_batch
from ctcaudit.sources.arrays.score_files import ScoreFiles, gradient_file
from ctcaudit.sources.block import Block
from ctcaudit.util.limits import MAX_LATTICE_CELLS
from ctcaudit.util.progress import Progress

PART_BYTES = 64 << 20  # of scores at a time; a larger sample is a part of its own
_LEAST_PART = 8  # samples, if they fit in four times that, so that threads have work
PROBED_SAMPLES = 100  # at most; the others are decoded only if a mismatch seems possible


class SavedScores:
    """A saved batch as one block. If its files disagree, there is none, and `mismatch` is set."""

    def __init__(self, options: LossOptions, ranks: bool) -> None:
        self._options, self._ranks = options, ranks
        self.files = input_paths(options.logits, options.labels, options)
        self.settings: dict[str, Any] = {"scores": options.logits, "labels": options.labels}
        self.notes: list[str] = []
        self.summary: dict[str, Any] = {"loss": None, "reduction": options.reduction}
        self.mismatch: LengthMismatch | None = None

    def blocks(self, progress: Progress) -> Iterator[Block]:
        """Compute the losses, write the gradient if one is asked for, and yield the block."""
        options = self._options
        try:
            saved = read_batch(options.logits, options.labels, options)
        except LengthMismatch as error:
            self.mismatch = error
            unwritten = f", and {options.grad} not written" if options.grad else ""
            self.notes.append(f"no loss was computed{unwritten}")
            return
        require_bounded_lattices(saved, options.logits)
        yield self._compute(saved, progress)

    def _compute(self, saved: SavedBatch, progress: Progress) -> Block:
        options, validated = self._options, saved.validated
        backend, aligner = backends_for(saved, options.device, options.threads, progress.notice)
        weights = reduction_weights(options.reduction, validated.targets.lengths)
        losses, survey = np.empty(len(weights)), RowSurvey(len(weights), saved.kind)
        fits: list[LabelFit | None] = []
        controls: list[ControlLosses] = []
        readings: dict[int, Reading | None] = {}
        stride = 1 if self._ranks else -(-len(losses) // PROBED_SAMPLES)
        fitter, gradient = None, Gradient(weights, options.zero_infinity) if options.grad else None
        output = gradient_file(Path(options.grad), saved.scores) if options.grad else nullcontext()
        with output as write_gradient:
            for start, batch in saved_parts(saved):
                stop = start + len(batch)
                progress.update("computing losses", start, len(losses))
                losses[start:stop], cells = backend.compute(
                    batch, gradient and gradient.part(start, stop)
                )
                survey.add(batch, start)
                readings |= _readings(batch, start, stride)
                if start == 0 and not (self._ranks or survey.unnormalized.any()):
                    controls = compute_control_losses(
                        batch, lambda each: backend.compute(each).losses
                    )
                if self._ranks:
                    if fitter is None:
                        separator = separator_of(saved.labeler, batch)
                        fitter = Fitter(saved.labeler, separator, backend, aligner)
                    fits += fitter.fit(batch, losses[start:stop])
                if write_gradient and cells is not None:
                    for n in np.flatnonzero(validated.invalid[start:stop]):
                        cells[n, : max(validated.frames[start + n], 0)] = np.nan
                    write_gradient(start, cells)
        losses = np.where(survey.unnormalized, losses, np.maximum(losses, 0))  # below 0 by rounding
        trusted = ~validated.invalid & ~np.isnan(losses)
        if stride > 1 and _may_mismatch(saved, losses, readings):
            for start, batch in saved_parts(saved):
                progress.update("decoding", start, len(losses))
                readings |= _readings(batch, start)
        decoded = (
            [readings[n] for n in range(len(losses))] if len(readings) == len(losses) else None
        )
        fits = [fit if trusted[n] else None for n, fit in enumerate(fits)]
        ranking: dict[str, Any] = {}
        if fitter:
            backwards = bool(are_reversed(fits))
            fits = reversed_fits(fits) if backwards else fits
            ranking = {"fits": fits, "separator": fitter.separator, "reversed": backwards}
        zeroed = options.zero_infinity
        block = saved.block(
            losses, decoded, survey=survey, control_losses=controls, zeroed=zeroed, **ranking
        )
        self._describe(saved, block, backend, weights)
        return block

    def _describe(
        self, saved: SavedBatch, block: Block, backend: Backend, weights: np.ndarray
    ) -> None:
        options, scores = self._options, block.scores
        assert scores and scores.survey
        self.settings = saved.settings | {
            "rows_look_like": scores.survey.appearance,
            "reduction": options.reduction,
            "device": backend.name,
            **({"gradient": str(options.grad)} if options.grad else {}),
        }
        self.notes += saved.notes
        if saved.labeler.vocabulary is None and scores.separator is not None:
            self.notes.append(
                f"id {scores.separator} ends or opens many decodings, so it is taken for the word "
                "separator, which a label may leave out at either end"
            )
        if saved.kind == scores.survey.looks_like == "logits":
            self.notes.append(
                "softmax is applied here; if this very array went into torch's ctc_loss, --input "
                "log-probs reproduces that run"
            )
        if options.zero_infinity:
            self.notes.append("--zero-infinity: infinite losses count as 0, and are still errors")
        with np.errstate(over="ignore"):
            reduced = float((weights * scores.shown_losses).sum())
        if options.reduction != "none" and math.isfinite(reduced):
            self.summary["loss"] = reduced


def backends_for(
    saved: SavedBatch, device: str, threads: int | None, notice: Notice
) -> tuple[Backend, AligningBackend]:
    """Return the back ends for the losses and the best paths. A small batch compiles nothing."""
    frames, lengths = saved.validated.safe_frames, saved.validated.targets.lengths
    if parse_device(device) is None and is_small(frames, lengths, saved.validated.classes):
        return ReferenceBackend(), ReferenceBackend()
    backend = choose_backend(device, threads, lattice_cells(frames, lengths), notice)
    return backend, cpu_backend(threads, notice)


def _readings(batch: Batch, start: int, stride: int = 1) -> dict[int, Reading | None]:
    """Decode those samples of the part at `start` whose index is a multiple of `stride`."""
    are_probs = batch.kind == "probs"
    return {
        start + n: read_greedily(batch.scores[n, : batch.frames[n]], batch.blank, are_probs)
        for n in range(-start % stride, len(batch), stride)
    }


def _may_mismatch(saved: SavedBatch, losses: np.ndarray, spread: dict[int, Reading | None]) -> bool:
    """Return whether `labels-mismatch` is possible, so that every sample must be decoded.

    Two subsets are looked at: the decodings in `spread`, which are evenly spaced over the batch,
    and the consecutive samples with the highest losses.
    """
    validated = saved.validated
    run: dict[int, Reading | None] = {}
    per_token = np.nan_to_num(losses / np.maximum(validated.targets.lengths, 1), posinf=0)
    ranks = per_token.argsort().argsort()  # so that one huge loss does not make a run
    start = int(np.convolve(ranks, np.ones(SHORTEST_RUN), "valid").argmax())
    for n in range(start, start + SHORTEST_RUN):
        scores = widen(saved.scores.read(n, n + 1), np.float32)
        run |= _readings(validated.batch(scores, saved.kind, n), n)
    for probe in spread, run:
        differing = [
            reading
            for n, reading in probe.items()
            if reading and differs(validated.targets.label(n).tolist(), reading.ids.tolist())
        ]
        if 4 * len(differing) > len(probe) and are_evidence(differing):
            return True
    return False


def saved_parts(saved: SavedBatch) -> Iterator[tuple[int, Batch]]:
    """Yield (first index, batch) for each part, as float32 or float64 with contiguous classes."""
    dtype = computing_type(saved.scores.dtype)
    for start, stop in _part_bounds(saved.scores, dtype.itemsize):
        scores = saved.scores.read(start, stop)
        if scores.dtype != dtype or scores.strides[2] != dtype.itemsize:
            scores = widen(scores, dtype)
        yield start, saved.validated.batch(scores, saved.kind, start)


def require_bounded_lattices(saved: SavedBatch, name: str, only: int | None = None) -> None:
    """Raise InputError if a sample's frames times labels would take hours to compute.

    `name` is the file of the scores. `only` limits the test to one sample.
    """
    validated = saved.validated
    frames, lengths = validated.safe_frames, validated.targets.lengths
    cells = np.where(validated.infeasible | validated.invalid, 0, frames * lengths)
    if cells[n := cells.argmax() if only is None else only] > MAX_LATTICE_CELLS:
        raise InputError(
            f"{name}: sample {n} has {frames[n]:,} frames and {lengths[n]:,} labels, and their "
            f"product is past the limit of {MAX_LATTICE_CELLS:.0e}",
            "If this is a whole batch, give --layout and --label-lengths. Otherwise split it.",
        )


def _part_bounds(scores: ScoreFiles, cell_bytes: int) -> Iterator[tuple[int, int]]:
    start = longest = 0
    for n, frames in enumerate(scores.capacity.tolist()):
        longest = max(longest, frames)
        size = (n + 1 - start) * longest * scores.classes * cell_bytes
        if n > start and size > (PART_BYTES if n - start >= _LEAST_PART else 4 * PART_BYTES):
            yield start, n
            start, longest = n, frames
    yield start, len(scores.capacity)

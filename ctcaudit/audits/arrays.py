"""Losses of arrays in memory, on the host or on a GPU. Both Python interfaces go through here."""

import logging
from dataclasses import replace

import numpy as np

from ctcaudit.checks.batches import Screening
from ctcaudit.ctc import devices
from ctcaudit.ctc.batch import Array, Batch, Gradient, Result, ScoreKind
from ctcaudit.ctc.targets import Targets, require_count
from ctcaudit.errors import InputError
from ctcaudit.results.findings import Finding, Flags

notice = logging.getLogger("ctcaudit").warning

_MOST_NAMED = 5


def on_host(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.get()


def screen(scores: Array, targets: Targets, frames: np.ndarray, blank: int) -> Screening:
    """`scores` are (N, T, V)."""
    samples, capacity, classes = scores.shape
    require_count(frames, samples, "input length")
    require_count(targets.lengths, samples, "label")
    if not 0 <= blank < classes:
        raise InputError(
            f"blank is {blank}, but the scores have {classes} classes",
            f"Give an id from 0 to {classes - 1}, and check the order of the axes.",
        )
    return Screening(targets, frames, capacity, classes, blank)


def describe_flags(flags: list[Flags], ids: list[str] | None = None) -> list[Finding]:
    """Every finding but empty labels, which are valid CTC, in the order of their samples."""
    found = [
        replace(group.describe(n), index=n, id=ids[n] if ids else str(n))
        for group in flags
        if group.code != "empty-label"
        for n in group.rows.tolist()
    ]
    return sorted(found, key=lambda finding: finding.index or 0)


def in_words(findings: list[Finding]) -> str:
    lines = []
    for finding in findings[:_MOST_NAMED]:
        name = "" if finding.id == str(finding.index) else f" ({finding.id!r})"
        lines.append(f"sample {finding.index}{name}: {finding.code}: {finding.message}")
    if more := len(findings) - len(lines):
        lines.append(f"and {more:,} more")
    return "\n".join(lines)


def valid_batch(
    scores: Array, screening: Screening, kind: ScoreKind, ids: list[str] | None = None
) -> Batch:
    """The batch, or an InputError that names the samples whose ids or lengths are impossible."""
    if screening.invalid.any():
        flags = [group for group in screening.flags() if group.code != "too-few-frames"]
        findings = describe_flags(flags, ids)
        raise InputError(in_words(findings), findings[0].hint)
    return screening.batch(scores, kind)


def without_negative_rounding(losses: np.ndarray, batch: Batch) -> np.ndarray:
    """Correct log-probabilities, once rounded, can put a certain label's loss just below 0."""
    noise = np.finfo(batch.gradient_type).eps * batch.frames
    return np.where((losses < 0) & (losses >= -noise), 0, losses)


def compute(batch: Batch, gradient: Gradient | None, device: str, threads: int | None) -> Result:
    """The gradient ends up where the scores are."""
    if isinstance(batch.scores, np.ndarray):
        size = batch.lattice_cells if device == "auto" else 0
        return devices.choose_backend(device, threads, size, notice).compute(batch, gradient)

    index = batch.scores.device.id
    if device not in ("auto", "cpu", "cuda", f"cuda:{index}"):
        devices.parse_device(device)
        raise InputError(f"the scores are on cuda:{index}, not {device}", "Leave out `device`.")
    with batch.scores.device:
        if device.startswith("cuda"):
            return devices.open_card(index).compute(batch, gradient)
        if device == "auto" and (card := devices.trusted_card(index, notice)):
            return card.compute(batch, gradient)
        import cupy

        moved = replace(batch, scores=batch.scores.get())
        losses, cells = devices.cpu_backend(threads, notice).compute(moved, gradient)
        return Result(losses, None if cells is None else cupy.asarray(cells))

"""Find what in a sample's scores makes its loss NaN or infinite."""

from collections.abc import Iterator

import numpy as np

from ctcaudit.checks.check import Check
from ctcaudit.ctc.alignment import latest_frames
from ctcaudit.ctc.batch import ScoreKind, computing_type, overflowed, widen
from ctcaudit.ctc.reference import with_blanks
from ctcaudit.report.findings import Finding, FlaggedRows
from ctcaudit.sources.block import Block
from ctcaudit.util.wording import counted


class BrokenLossCheck(Check[Block]):
    """Report `nan-scores` and `zero-probability`. Scores are read only for listed findings."""

    def block(self, block: Block) -> Iterator[FlaggedRows]:
        """Flag the losses that are not finite although the ids and lengths allow an alignment."""
        scores, blank = block.scores, block.labeler.blank
        if scores is None or (rows := scores.rows) is None or blank is None:
            return
        losses, kind = overflowed(scores.losses, scores.dtype), scores.kind
        not_numbers = np.flatnonzero(np.isnan(losses))
        yield FlaggedRows("nan-scores", not_numbers, lambda n: _describe_nan(rows(n), kind))
        yield FlaggedRows(
            "zero-probability",
            np.flatnonzero(np.isinf(losses) & block.feasible & scores.valid),
            lambda n: _describe_zero_probability(rows(n), kind, block.labels.row_ids(n), blank),
        )


def _describe_nan(scores: np.ndarray, kind: ScoreKind) -> Finding:
    """Name the first frame that makes the loss NaN. `scores` is (T, V), without padding."""
    scores = widen(scores, computing_type(scores.dtype))
    bad_cells = ~(scores < np.inf) | ((scores < 0) & (kind == "probs"))
    bad_rows = bad_cells.any(axis=1) | ((scores == -np.inf).all(axis=1) & (kind == "logits"))
    frame = int(bad_rows.argmax())
    column = int(bad_cells[frame].argmax())
    value, hint = scores[frame, column], ""
    if not bad_cells[frame].any():
        cause = "is -inf in every class, so its softmax is undefined"
    elif value < 0:
        cause = f"has the negative probability {value:g} in class {column}"
        hint = "These are not probabilities. Give --input logits or --input log-probs."
    else:
        cause = f"has {'NaN' if np.isnan(value) else '+inf'} in class {column}"
    if frame and bad_rows[frame:].all() and not hint:
        hint = (
            f"Every frame from {frame} on is like that. If they are padding, this sample's input "
            f"length should be {frame}."
        )
    extent = f"{bad_rows.sum():,} of {counted(len(scores), 'frame')} affected"
    return Finding(
        "nan-scores", f"frame {frame} {cause} ({extent})", hint, details={"frame": frame}
    )


def _describe_zero_probability(
    scores: np.ndarray, kind: ScoreKind, label: np.ndarray, blank: int
) -> Finding:
    """Name the frame at which the last path that could still finish gets probability 0."""
    states = with_blanks(label, blank)
    may_skip = states[2:] != states[:-2]
    latest = latest_frames(label, len(scores))
    entered = np.arange(len(states)) < 2
    for frame, row in enumerate(scores):
        entered &= latest >= frame
        alive = entered & (widen(row[states], np.float64) > (0 if kind == "probs" else -np.inf))
        if not alive.any():
            furthest = int(np.flatnonzero(entered)[-1])
            position = min(furthest // 2, len(label))
            needs = f"id {states[furthest]} (label position {position})"
            return Finding(
                "zero-probability",
                f"every path ends at frame {frame}, where "
                f"{needs if furthest % 2 else 'the blank'} has probability 0",
                details={"frame": frame, "position": position},
            )
        entered = alive.copy()
        entered[1:] |= alive[:-1]
        entered[2:] |= alive[:-2] & may_skip
    return Finding(
        "zero-probability",
        "the loss is too large for the type of the scores, so in training it is inf",
        "Every path crosses masks such as finfo.min. Do not mask classes that labels use.",
    )

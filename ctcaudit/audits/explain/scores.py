"""One sample of a saved batch: its best path, the model's own decoding, and what costs most."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from ctcaudit.audits.explain import sample as common
from ctcaudit.audits.explain.sample import Explanation
from ctcaudit.audits.loss.options import LossInputs
from ctcaudit.audits.loss.reading import SavedBatch, read_batch
from ctcaudit.checks.rows import RowSurvey
from ctcaudit.checks.scores import broken_loss_flags, overflowed
from ctcaudit.ctc.alignment import best_path, posterior
from ctcaudit.ctc.batch import ScoreKind, widen
from ctcaudit.ctc.decoding import greedy_decoding
from ctcaudit.ctc.reference import to_log_probs, with_blanks
from ctcaudit.errors import InputError
from ctcaudit.labels import Labeler
from ctcaudit.sources.recognition.misfit import as_text, ending_of, error_rate

MOST_CELLS = 50_000_000  # frames times states; each takes about 25 bytes
COSTLIEST = 5
_LEAST_COST = 0.01  # nats; less is not worth a line


def explain_scores(inputs: LossInputs, wanted: str) -> Explanation:
    saved = read_batch(inputs)
    screening, labeler, kind = saved.screening, saved.labeler, inputs.input
    n, notes = _find(saved, wanted, inputs.labels)
    label, blank = screening.targets.label(n), screening.blank
    scores = widen(saved.scores.read(n, n + 1)[0, : screening.safe_frames[n]], np.float64)
    first, name = int(screening.targets.offsets[n]), saved.labels.token
    names = [name(first + i) if name else str(id) for i, id in enumerate(label.tolist())]
    tokens = common.token_entries(names, label, real_ids=True)
    lattice = common.bare_lattice(tokens, label, len(scores))
    details: dict[str, Any] = {"tokens": tokens, "decoding": None, "alignment": None}

    with np.errstate(all="ignore"):
        log_probs = to_log_probs(scores, kind)
    losses = np.zeros(len(screening.frames))
    losses[n] = np.inf if (log_probs < np.inf).all() else np.nan
    if not screening.invalid[n] and not np.isnan(losses[n]):
        details["decoding"] = _decoding(log_probs, label, blank, labeler)
        if not screening.infeasible[n]:
            _require_size(len(scores), len(label))
            losses[n], shares = posterior(log_probs, label, blank)
            if (path := best_path(log_probs, label, blank)) is not None:
                details["alignment"] = _alignment(log_probs, path, label, names, blank, labeler)
                lattice = replace(lattice, path=path, posterior=shares)

    sample = _sample(saved, n, inputs.labels, float(losses[n]), kind)
    survey = RowSurvey(len(losses), kind)
    survey.add(screening.batch(scores[None], kind, n), n)
    broken = broken_loss_flags(
        screening, overflowed(losses, saved.scores.dtype), kind, lambda _: scores
    )
    findings = common.findings_of([*screening.flags(), *broken, *survey.flags()], n, sample)
    findings += survey.findings(screening.targets.ids, screening.classes, blank)
    settings = saved.settings | {"input": kind, "rows_look_like": survey.appearance}
    drawn = None if sample["feasible"] is None else lattice
    return Explanation(settings, saved.notes + notes, sample, findings, details, drawn)


def _find(saved: SavedBatch, wanted: str, file: str) -> tuple[int, list[str]]:
    ids, count = saved.labels.ids or [], len(saved.labels.targets)
    if namesakes := [n for n, id in enumerate(ids) if id == wanted]:
        return namesakes[0], common.namesakes_notes(namesakes)
    if (index := common.as_index(wanted)) is None or index >= count:
        raise common.not_found(wanted, file, count, ids[0] if ids else None)
    return index, []


def _require_size(frames: int, tokens: int) -> None:
    if frames * (2 * tokens + 1) > MOST_CELLS:
        raise InputError(
            f"{frames:,} frames by {tokens:,} labels is too large a lattice to align",
            "Explain a shorter sample. 'ctcaudit loss' has no such limit.",
        )


def _sample(saved: SavedBatch, n: int, file: str, loss: float, kind: ScoreKind) -> dict[str, Any]:
    screening, labels = saved.screening, saved.labels
    length, repeats = int(screening.targets.lengths[n]), int(screening.repeats[n])
    has_label, has_frames = screening.label_known[n], screening.frames_known[n]
    status = "nan" if np.isnan(loss) else "inf" if np.isinf(loss) else "ok"
    status = "invalid" if screening.invalid[n] else status
    return {
        "id": labels.ids[n] if labels.ids else str(n),
        "index": n,
        "file": file,
        "line": None if labels.lines is None else int(labels.lines[n]),
        "label_length": length if has_label else None,
        "repeats": repeats if has_label else None,
        "min_frames": length + repeats if has_label else None,
        "frames": int(screening.frames[n]) if has_frames else None,
        "feasible": not screening.infeasible[n] if has_label and has_frames else None,
        "loss": (max(loss, 0.0) if kind == "logits" else loss) if status == "ok" else None,
        "status": status,
    }


def _decoding(
    log_probs: np.ndarray, label: np.ndarray, blank: int, labeler: Labeler
) -> dict[str, Any]:
    ids = greedy_decoding(log_probs, blank)
    return {
        "ids": ids.tolist(),
        "text": as_text(ids, labeler),
        "label_text": as_text(label, labeler),
        "cer": error_rate(label, ids, labeler, ending_of(labeler)),
    }


def _alignment(
    log_probs: np.ndarray,
    path: np.ndarray,
    label: np.ndarray,
    names: list[str],
    blank: int,
    labeler: Labeler,
) -> dict[str, Any]:
    """A span for each run of one state, blanks included, so that their costs add up."""
    along = log_probs[np.arange(len(path)), with_blanks(label, blank)[path]]
    edges = np.flatnonzero(np.diff(path, prepend=-1, append=-1)).tolist() if len(path) else []
    spans: list[dict[str, Any]] = []
    for start, stop in pairwise(edges):
        position, is_token = divmod(int(path[start]), 2)
        preferred = greedy_decoding(log_probs[start:stop], blank).tolist()
        with np.errstate(over="ignore"):  # scores that are not normalized may be anything
            confidence = float(np.exp(along[start:stop]).mean())
        spans.append(
            {
                "position": position,
                "token": names[position] if is_token else None,
                "start": start,
                "stop": stop,
                "confidence": confidence,
                "cost": 0.0 - float(along[start:stop].sum()),
                "decoded": list(map(labeler.token, preferred)),
            }
        )
    dearest = sorted(spans, key=lambda span: -span["cost"])[:COSTLIEST]
    return {
        "loss": 0.0 - float(along.sum()),
        "spans": spans,
        "costliest": [span for span in dearest if span["cost"] >= _LEAST_COST],
    }

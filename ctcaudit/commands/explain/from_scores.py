"""Explain one sample of a saved batch: its best path, greedy decoding and costliest tokens."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from ctcaudit.checks.normalization import NormalizationCheck
from ctcaudit.checks.suites import batch_checks
from ctcaudit.commands.explain.explanation import (
    Explanation,
    as_index,
    explain_sample,
    not_found,
    shared_id_notes,
)
from ctcaudit.ctc.alignment import best_path, greedy_decoding, posterior
from ctcaudit.ctc.batch import AligningBackend, widen
from ctcaudit.ctc.devices import cpu_backend
from ctcaudit.ctc.reference import ReferenceBackend, is_small, to_log_probs, with_blanks
from ctcaudit.ctc.spans import find_spans
from ctcaudit.ctc.survey import RowSurvey
from ctcaudit.inference.label_quality import (
    as_text,
    error_rate,
    separator_of,
    span_entries,
    word_breaks,
)
from ctcaudit.labels import Labeler
from ctcaudit.report.documents import BestPathEntry, DecodingEntry, PathStepEntry
from ctcaudit.report.samples import SampleStore
from ctcaudit.sources.arrays.saved import SavedBatch
from ctcaudit.sources.arrays.source import require_bounded_lattices
from ctcaudit.util.progress import ignore

MOST_POSTERIOR_CELLS = 10_000_000  # frames times states; each takes about 25 bytes
COSTLIEST = 5
_LEAST_COST = 0.01  # nats; less is not worth a line


def explain_scores(saved: SavedBatch, wanted: str) -> Explanation:
    """Explain the sample with the wanted id or index. No other sample's scores are read."""
    validated, labeler, kind = saved.validated, saved.labeler, saved.kind
    n, notes = _find(saved, wanted)
    label, blank = validated.targets.label(n), validated.blank
    stored = saved.scores.read(n, n + 1)
    scores = widen(stored[0, : validated.safe_frames[n]], np.float64)
    with np.errstate(all="ignore"):
        log_probs = to_log_probs(scores, kind)
    loss = np.inf if (log_probs < np.inf).all() else np.nan
    decodes = not validated.invalid[n] and not np.isnan(loss)
    small = is_small(validated.safe_frames[[n]], np.array([len(label)]), validated.classes)
    backend: AligningBackend = ReferenceBackend() if small else cpu_backend(None, ignore)
    path = shares = None
    if decodes and not validated.infeasible[n]:
        require_bounded_lattices(saved, str(saved.places.file), only=n)
        if len(scores) * (2 * len(label) + 1) <= MOST_POSTERIOR_CELLS:
            loss, shares = posterior(log_probs, label, blank)
        else:
            [loss], _ = backend.compute(validated.batch(stored, kind, n))
        path = best_path(log_probs, label, blank, backend)

    losses, survey = np.zeros(len(validated.frames)), RowSurvey(len(validated.frames), kind)
    losses[n] = max(loss, 0.0) if kind == "logits" else loss
    survey.add(validated.batch(scores[None], kind, n), n)
    checks, settings = batch_checks(), saved.settings | {"rows_look_like": survey.appearance}
    block = saved.block(losses, survey=survey)
    found = explain_sample(block, n, n, checks, settings, saved.notes + notes)
    for check in checks:
        if isinstance(check, NormalizationCheck):  # the other checks concern the whole batch
            found.add(check.finish(SampleStore()))
    found.body["decoding"] = _decoding(log_probs, label, blank, labeler) if decodes else None
    found.body["alignment"] = None
    breaks = word_breaks(labeler, separator_of(labeler))
    spans = [] if path is None else find_spans(log_probs, label, blank, breaks, backend)
    found.body["spans"] = span_entries(spans, label, labeler, block.text(n))
    if path is not None and found.lattice is not None:
        names = found.lattice.tokens
        found.body["alignment"] = _alignment(log_probs, path, label, names, blank, labeler)
        found.lattice = replace(found.lattice, path=path, is_best=True, posterior=shares)
    return found


def _find(saved: SavedBatch, wanted: str) -> tuple[int, list[str]]:
    ids, count = saved.labels.ids or [], len(saved.labels.targets)
    if same_id := [n for n, id in enumerate(ids) if id == wanted]:
        return same_id[0], shared_id_notes(same_id)
    if (index := as_index(wanted)) is None or index >= count:
        raise not_found(wanted, str(saved.places.file), count, ids[0] if ids else None)
    return index, []


def _decoding(
    log_probs: np.ndarray, label: np.ndarray, blank: int, labeler: Labeler
) -> DecodingEntry:
    ids = greedy_decoding(log_probs, blank)
    return {
        "ids": ids.tolist(),
        "text": as_text(ids, labeler),
        "label_text": as_text(label, labeler),
        "cer": error_rate(label, ids, labeler, separator_of(labeler)),
    }


def _alignment(
    log_probs: np.ndarray,
    path: np.ndarray,
    label: np.ndarray,
    names: list[str],
    blank: int,
    labeler: Labeler,
) -> BestPathEntry:
    """Describe each run of one state in the path, blanks included, so that the costs add up."""
    along = log_probs[np.arange(len(path)), with_blanks(label, blank)[path]]
    edges = np.flatnonzero(np.diff(path, prepend=-1, append=-1)).tolist() if len(path) else []
    spans: list[PathStepEntry] = []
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
    by_cost = sorted(spans, key=lambda span: -(span["cost"] or 0))[:COSTLIEST]
    return {
        "loss": 0.0 - float(along.sum()),
        "spans": spans,
        "costliest": [span for span in by_cost if (span["cost"] or 0) >= _LEAST_COST],
    }

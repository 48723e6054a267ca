"""Run the batch checks on the loss calls of one training loop."""

from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from ctcaudit.checks.check import Conclusion, Note
from ctcaudit.checks.excerpts import label_excerpt
from ctcaudit.checks.label_mismatch import LabelMismatchCheck
from ctcaudit.checks.label_order import LabelOrderCheck
from ctcaudit.checks.suites import batch_checks
from ctcaudit.ctc.batch import on_host
from ctcaudit.ctc.survey import RowSurvey
from ctcaudit.monitor.loss_call import LossCall, Site
from ctcaudit.monitor.score_sampling import widened
from ctcaudit.monitor.vocabulary import onto_pieces
from ctcaudit.pipeline import check_block
from ctcaudit.report.findings import Finding, group_by_code
from ctcaudit.report.samples import SampleStore
from ctcaudit.sources.batch import batch_block, batch_scores
from ctcaudit.sources.block import Block, Places, Scores

# Rounding alone takes a loss a little below 0. Under this, the scores are not log-probabilities.
LEAST_ORDINARY_LOSS = -0.01
SCORE_CODES = ("nan-scores", "zero-probability", "unnormalized-scores")
_COMPARED_SAMPLES = 8
_NO_SCORES_HINT = "Its scores are gone. To be told where they go wrong, give on_infinite='raise'."


class CallChecks:
    """Runs the checks on each loss call, and keeps what they have found across calls.

    unnormalized: the first finding of scores that do not sum to 1 but gave a positive loss. Some
                  users intend that, so it is an error only if they sum to 1 over another axis.
    mismatches:   the `labels-mismatch` that holds now for each output layer, by its classes.
                  It is never a warning, so it is looked for only if the monitor `has_report`.
    """

    def __init__(self, has_report: bool) -> None:
        self._has_report = has_report
        self.unnormalized: Finding | None = None
        self.mismatches: dict[int, list[Conclusion]] = {}
        self._recent: dict[int, list[Block]] = {}
        self._checks = batch_checks(is_trained=False)
        self._first_sites: dict[tuple[str, str], Site | None] = {}

    def of_samples(self, call: LossCall, losses: np.ndarray) -> list[Finding]:
        """Return the findings about the call's samples, in order. `index` is the batch row."""
        block = batch_block(call.batch, Places(), _scores(call, losses))
        if call.scores is None:
            faults = group_by_code(_findings_from_losses(call, losses))
            block = replace(block, faults=[*block.faults, *faults])
        if self._has_report and call.score_sample and not call.is_deferred:
            self._compare_readings(call, block)
        found: dict[tuple[int, str], Finding] = {}
        for group in check_block(block, self._checks):
            ranks = np.zeros(len(group.rows)) if group.rank is None else np.nan_to_num(group.rank)
            for row, rank in zip(group.rows.tolist(), ranks.tolist(), strict=True):
                finding = replace(group.describe(row), index=row, rank=rank)
                found.setdefault((row, group.code), finding)
        findings = sorted(found.values(), key=lambda each: each.index or 0)
        if not (losses < LEAST_ORDINARY_LOSS).any():
            unnormalized = [each for each in findings if each.code == "unnormalized-scores"]
            findings = [each for each in findings if each.code != "unnormalized-scores"]
            is_masked = any(each.code == "zero-probability" for each in findings)
            if unnormalized and not (self.unnormalized or is_masked):
                self.unnormalized = replace(unnormalized[0], index=None)
        return [_with_label(each, block, call) for each in findings]

    def _compare_readings(self, call: LossCall, block: Block) -> None:
        """Test whether the model's decodings of the latest few samples contradict their labels."""
        assert call.score_sample
        readings, classes = call.score_sample.readings(call.batch), call.batch.classes
        recent = self._recent.setdefault(classes, [])
        recent.append(replace(block, scores=None, faults=(), readings=readings))
        counts = [sum(each is not None for each in one.readings or ()) for one in recent]
        if sum(counts[1:]) >= _COMPARED_SAMPLES or len(recent) > _COMPARED_SAMPLES:
            del recent[0]
        check = LabelMismatchCheck(needs_cause=True)
        for each in recent:
            check_block(each, [check])
        self.mismatches[classes] = list(check.finish(SampleStore()))

    def of_run(
        self, call: LossCall, is_learning: bool, deleted_ids: set[int]
    ) -> list[Finding | Note]:
        """Return the findings and notes about the run so far, as opposed to single samples.

        `deleted_ids` are the ids that stand inside the dataset's labels, but never reach a loss.
        """
        found: list[Any] = [_deleted_id(id) for id in sorted(deleted_ids)]
        found += chain(*self.mismatches.values())
        for check in self._checks:
            if isinstance(check, LabelOrderCheck):
                check.calls = call.number if is_learning else 0
            found += check.finish(SampleStore())
        if (finding := self.unnormalized) and "axis" in finding.details:
            found.append(finding)
        elif finding:
            why = "The losses were finite and positive, so this is not counted as an error"
            found.append(Note(f"{finding.code}: {finding.message}. {finding.hint} {why}"))
        for n, each in enumerate(found):
            if isinstance(each, Finding):
                site = self._first_sites.setdefault((each.code, each.subject), call.site)
                found[n] = replace(each, file=site[0], line=site[1]) if site else each
        return [each for each in found if isinstance(each, Finding | Note)]


def _deleted_id(id: int) -> Finding:
    return Finding(
        "blank-suspect",
        f"id {id} stands inside the dataset's labels, but is deleted before they reach the loss",
        "If it is a real token, such as the word separator, the model can never learn it. "
        "transformers deletes pad_token_id, which is also its blank: set that to the tokenizer's.",
        details={"token": str(id)},
        subject=f"deleted {id}",
    )


def _scores(call: LossCall, losses: np.ndarray) -> Scores:
    """Return the call's `Scores`. All rows are surveyed if a loss is negative, else only a few."""
    batch, scores, survey, controls = call.batch, call.scores, None, []
    if scores is not None and (losses < LEAST_ORDINARY_LOSS).any():
        survey = RowSurvey(len(call), call.kind)
        survey.add(batch.batch(widened(on_host(scores)), call.kind), 0)
    elif call.score_sample and call.normalized and not call.is_deferred:
        survey = call.score_sample.survey(batch)
        if not survey.unnormalized.any():
            controls = call.score_sample.control_losses(batch, call.compute_losses)
    measured = batch_scores(
        batch,
        losses,
        call.kind,
        np.dtype(np.float64) if scores is None else scores.dtype,
        lambda row: on_host(scores[row]),  # type: ignore[index]
        survey=survey,
        control_losses=controls,
        zeroed=call.zero_infinity,
    )
    return replace(measured, rows=None) if scores is None else measured


def _findings_from_losses(call: LossCall, losses: np.ndarray) -> list[tuple[int, Finding]]:
    """Flag the rows whose loss is broken, when there are no scores to explain why."""
    fits = ~call.batch.infeasible
    rounding = 0.02 * call.batch.safe_frames  # what bfloat16 can take off a loss
    causes = [
        ("nan-scores", np.isnan(losses), "its loss is NaN"),
        ("zero-probability", np.isinf(losses) & fits, "no path has a probability"),
        ("unnormalized-scores", losses < -rounding, "its loss is negative"),
    ]
    return [
        (row, Finding(code, message, _NO_SCORES_HINT))
        for code, rows, message in causes
        for row in np.flatnonzero(rows).tolist()
    ]


def _with_label(finding: Finding, block: Block, call: LossCall) -> Finding:
    """Add the sample's counts and label to a finding, and its text if that is known."""
    row = finding.index or 0
    details = {
        "label_length": int(block.labels.lengths[row]),
        "repeats": int(block.labels.repeats[row]),
        "frames": int(block.frames[row]) if block.frames[row] >= 0 else None,
        **finding.details,
        "label": block.labels.row_ids(row).tolist(),
    }
    excerpt = finding.excerpt or label_excerpt(block, row)
    if (text := call.samples[row].text) is not None:
        details["text"] = text
        if excerpt.whole and len(text) == details["label_length"]:
            excerpt = onto_pieces(excerpt, list(text))
    return replace(finding, details=details, excerpt=excerpt)

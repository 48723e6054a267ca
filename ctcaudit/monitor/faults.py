"""Attribute a call's findings to its samples, unless the weights or the code are the cause."""

import time
from dataclasses import replace

import numpy as np

from ctcaudit.monitor.loss_call import LossCall, SampleIdentity
from ctcaudit.monitor.run_tally import NanCause, RunTally
from ctcaudit.report.findings import Finding

_CALLS_TO_NAN = 256  # a trainer that goes on for so long after a broken loss has skipped that step
_OF_SCORES = ("frame", "axis")  # the details of `unnormalized-scores` that describe no sample


class Attribution:
    """Decides whether a finding is the fault of its sample, or of the model.

    When every loss of a batch is NaN, the weights are at fault and not these samples. All such
    calls are the one finding `all_nan`, whose hint points at the broken loss that came before.
    Scores that are unnormalized from their first frame are the code's fault, and one finding too.
    """

    def __init__(self) -> None:
        self.all_nan: Finding | None = None
        self._unnormalized: Finding | None = None
        self._cause: NanCause | None = None

    @property
    def of_model(self) -> list[Finding]:
        """The findings so far that are no sample's fault."""
        return list(filter(None, [self.all_nan, self._unnormalized]))

    def add(
        self, update: RunTally, call: LossCall, losses: np.ndarray, found: list[Finding]
    ) -> list[Finding]:
        """Add a call's findings to `update`, and return them as warnings show them."""
        if self._cause and not self.all_nan and call.number - self._cause.call > _CALLS_TO_NAN:
            self._cause = None
        cause, is_nan, (file, line) = self._cause, np.isnan(losses), call.site or (None, None)
        is_all_nan = is_nan.any() and (is_nan | (call.batch.safe_frames == 0)).all()
        if is_all_nan := bool(is_all_nan and (len(call) > 1 or cause or self.all_nan)):
            message = f"every loss of a batch is NaN, first in call {call.number:,}"
            first = Finding("nan-scores", message, file=file, line=line, subject="every loss")
            self.all_nan = self.all_nan or first
            update.counts["all NaN"], update.nan_cause = 1, cause
        infinite = () if call.hides_infinity else ("too-few-frames", "zero-probability")
        shown = []
        for finding in found:
            sample = call.samples[finding.index or 0]
            if finding.code == "unnormalized-scores" and not finding.details.get("frame"):
                kept = {key: finding.details[key] for key in _OF_SCORES if key in finding.details}
                first = Finding(finding.code, finding.message, finding.hint, details=kept)
                self._unnormalized = self._unnormalized or replace(first, file=file, line=line)
            elif not (is_all_nan and finding.code == "nan-scores"):
                fault = replace(_in_dataset(finding, sample, call), file=file, line=line)
                update.add_fault(sample.dataset, fault)
                spoils_weights = call.is_training and finding.code in ("nan-scores", *infinite)
                if spoils_weights and not (self._cause or self.all_nan):
                    self._cause = NanCause(time.time(), call.number, sample.dataset, fault)
            elif cause:
                finding = replace(finding, hint=cause.hint(cause.dataset and cause.dataset.kind))
            shown.append(_in_batch(finding, sample))
        return shown


def _in_dataset(finding: Finding, sample: SampleIdentity, call: LossCall) -> Finding:
    """Return the finding as reports show it, with the sample's index in its dataset."""
    details = {**finding.details, "classes": call.batch.classes, "blank": call.batch.blank}
    known = {"candidates": list(sample.candidates), "path": sample.path}
    details |= {name: value for name, value in known.items() if value}
    return replace(finding, id=sample.id, index=sample.index, details=details, media=sample.media)


def _in_batch(finding: Finding, sample: SampleIdentity) -> Finding:
    """Return the finding as warnings and exceptions show it, with its batch row as `index`."""
    details = {**finding.details, "batch_row": finding.index}
    if sample.dataset:
        details |= {"dataset": sample.dataset.kind, "dataset_index": sample.index}
    id = str(finding.index) if sample.id is None else sample.id
    return replace(finding, id=id, details=details)

"""Runs the checks on the calls of one training loop, and keeps what they say over time."""

import time
import uuid
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ctcaudit.checks.check import Note
from ctcaudit.checks.excerpts import label_excerpt
from ctcaudit.checks.label_order import LabelOrderCheck
from ctcaudit.checks.suites import batch_checks
from ctcaudit.monitor.events import Conclusions, Culprit, Fault, Names
from ctcaudit.report.findings import Excerpt, Finding, FlaggedRows
from ctcaudit.report.samples import SampleStore
from ctcaudit.sources.block import Block

# Rounding alone takes a loss a little below 0. Under this, the scores are not log-probabilities.
LEAST_ORDINARY_LOSS = -0.01
ALL_NAN = "every loss"  # the subject of the finding that stands for batches of nothing but NaN

_CODES_OF_SCORES = ("nan-scores", "zero-probability", "unnormalized-scores")
_CALLS_A_CULPRIT_LASTS = 256  # a trainer that has gone on for so long has skipped that step


class CallSite(NamedTuple):
    """The user's line that led to a loss, and whether a gradient is to be taken of it."""

    file: str | None = None
    line: int | None = None
    trains: bool = False


class Diagnosis(NamedTuple):
    """What one call shows.

    errors: of its samples, with `index` as the place in the batch.
    doubts: findings that only warn, and have not been given before.
    faults: its errors and warnings for a record, with `index` as the index in the dataset.
    """

    errors: list[Finding]
    doubts: list[Finding]
    faults: list[Fault]


class Diagnostician:
    """Broken calls get the checks, and healthy ones too now and then. `calls` counts them all.

    is_training: False if the weights never change, so that no progress is to be expected.
    """

    def __init__(self, is_training: bool = True) -> None:
        self.calls = 0
        self._name, self._is_training = uuid.uuid4().hex, is_training
        self._checks = batch_checks(is_trained=False)
        self._given: set[tuple[str, str]] = set()
        self._standing: list[Finding] = []
        self._sites: dict[tuple[str, str], CallSite] = {}
        self._notes: list[str] = []
        self._unnormalized: Finding | None = None
        self._culprit: Culprit | None = None
        self._all_nan: Finding | None = None

    def examine(
        self, block: Block, names: Names, site: CallSite, is_repeat: bool = False
    ) -> Diagnosis:
        """Check one call. If that `is_repeat`, only what its losses add is new."""
        flags = [group for check in self._checks for group in check.block(block)]
        found: dict[tuple[int, str], Finding] = {}
        for group in [*block.faults, *flags]:
            for row, rank in _ranked(group):
                if not is_repeat or group.code in _CODES_OF_SCORES:
                    finding = replace(group.describe(row), index=row, rank=rank)
                    found.setdefault((row, group.code), finding)
        findings = sorted(found.values(), key=lambda each: each.index or 0)
        findings = self._without_intended(block, findings)
        has_spread = self._has_nan_spread(block, site)
        faults = [
            _as_fault(each, block, names, site)
            for each in findings
            if not (has_spread and each.code == "nan-scores")
        ]
        if site.trains and not has_spread:
            self._remember_culprit(block, faults)
        if has_spread and (culprit := self._culprit):
            hint = points_back(culprit, culprit.fault.dataset and culprit.fault.dataset.kind)
            findings = [replace(f, hint=hint) if f.code == "nan-scores" else f for f in findings]
        findings = [_as_in_batch(each, names) for each in findings]
        errors = [each for each in findings if each.severity == "error"]
        doubts = [each for each in findings if each.code == "padding-suspect"]
        doubts += [*self._conclude(site), *filter(None, [self._unnormalized])]
        return Diagnosis(errors, list(filter(self._is_new, doubts)), faults)

    def conclusions(self) -> Conclusions:
        """What all calls so far show together."""
        notes = list(self._notes)
        if finding := self._unnormalized:  # its code is an error's, but some users mean it
            notes.append(
                f"{finding.code}: {finding.message}. {finding.hint} The losses were finite and "
                "positive, so this is not counted as an error"
            )
        findings = [*self._standing, *filter(None, [self._all_nan])]
        return Conclusions(self._name, findings, notes, self._culprit)

    def _conclude(self, site: CallSite) -> list[Finding]:
        self._standing, self._notes, no_samples = [], [], SampleStore()
        for check in self._checks:
            if isinstance(check, LabelOrderCheck) and self._is_training:
                check.calls = self.calls
            for each in check.finish(no_samples):
                if isinstance(each, Finding):
                    first = self._sites.setdefault((each.code, each.subject), site)
                    self._standing.append(replace(each, file=first.file, line=first.line))
                elif isinstance(each, Note):
                    self._notes.append(each.text)
        return self._standing

    def _is_new(self, finding: Finding) -> bool:
        known = len(self._given)
        self._given.add((finding.code, finding.subject))
        return len(self._given) > known

    def _without_intended(self, block: Block, findings: list[Finding]) -> list[Finding]:
        """Scores that do not sum to 1 are an error only once they make a loss negative."""
        if block.scores is None or (block.scores.losses < LEAST_ORDINARY_LOSS).any():
            return findings
        is_explained = any(each.code == "zero-probability" for each in findings)  # by a mask
        for finding in findings:
            if finding.code == "unnormalized-scores" and not (self._unnormalized or is_explained):
                self._unnormalized = replace(finding, index=None)
        return [each for each in findings if each.code != "unnormalized-scores"]

    def _has_nan_spread(self, block: Block, site: CallSite) -> bool:
        """Whether every loss is NaN, for a cause that these samples need have no part in."""
        if block.scores is None or not (is_nan := np.isnan(block.scores.losses)).any():
            return False
        if not (is_nan | (block.frames <= 0)).all():
            return False
        if self._culprit and not self._all_nan and self._has_outlived(self._culprit):
            self._culprit = None
        if len(block) == 1 and not (self._culprit or self._all_nan):
            return False
        before = self._all_nan or Finding(
            "nan-scores",
            f"every loss of a batch is NaN, first in call {self.calls:,}",
            file=site.file,
            line=site.line,
            subject=ALL_NAN,
        )
        self._all_nan = replace(before, details={"times": before.details.get("times", 0) + 1})
        return True

    def _has_outlived(self, culprit: Culprit) -> bool:
        return self.calls - culprit.call > _CALLS_A_CULPRIT_LASTS

    def _remember_culprit(self, block: Block, faults: list[Fault]) -> None:
        if block.scores is None or self._all_nan:
            return
        if self._culprit and not self._has_outlived(self._culprit):
            return
        infinite = () if block.scores.zeroed else ("too-few-frames", "zero-probability")
        for fault in faults:
            if fault.finding.code in ("nan-scores", *infinite):
                self._culprit = Culprit(time.time(), self.calls, fault)
                return


def points_back(culprit: Culprit, dataset: str | None) -> str:
    """The hint for NaNs that follow a broken loss."""
    finding = culprit.fault.finding
    name = "a sample" if finding.id is None else repr(finding.id)
    if finding.index is not None:
        name = f"{dataset}[{finding.index}]"
    return (
        f"This follows the loss of {name} in call {culprit.call:,}, which was not finite "
        f"({finding.code}). Its gradient has probably destroyed the weights, so put that sample "
        "right first."
    )


def _ranked(group: FlaggedRows) -> list[tuple[int, float]]:
    ranks = np.zeros(len(group.rows)) if group.rank is None else group.rank
    return list(zip(group.rows.tolist(), np.nan_to_num(ranks).tolist(), strict=True))


def _as_in_batch(finding: Finding, names: Names) -> Finding:
    row = finding.index or 0
    index, id = names.indices[row], names.ids[row]
    details = dict(finding.details)
    if names.dataset:
        details |= {"dataset": names.dataset.kind, "dataset_index": index}
    return replace(finding, id=str(row) if id is None else id, details=details)


def _as_fault(finding: Finding, block: Block, names: Names, site: CallSite) -> Fault:
    row = finding.index or 0
    details = {
        "label_length": int(block.labels.lengths[row]),
        "repeats": int(block.labels.repeats[row]),
        "frames": int(block.frames[row]) if block.frames[row] >= 0 else None,
        **finding.details,
        "label": block.labels.row_ids(row).tolist(),
    }
    excerpt = finding.excerpt or label_excerpt(block, row)
    if (text := names.texts[row]) is not None:
        details["text"] = text
        excerpt = _as_text(excerpt, text)
    named = replace(finding, id=names.ids[row], index=names.indices[row], details=details)
    return Fault(names.dataset, replace(named, file=site.file, line=site.line, excerpt=excerpt))


def _as_text(ids: Excerpt, text: str) -> Excerpt:
    """The same marks on the text, which has a character for each of the ids."""
    if ids.text.count(" ") + 1 != len(text):
        return ids
    marks = ((ids.text.count(" ", 0, a), ids.text.count(" ", 0, b) + 1) for a, b in ids.marks)
    return Excerpt(text, tuple(marks), ids.caption)

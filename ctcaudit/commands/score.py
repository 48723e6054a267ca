"""`ctcaudit score`: the checks of `check`, and the labels that a trained model contradicts."""

from dataclasses import replace

from ctcaudit.checks.label_quality import LabelQualityCheck
from ctcaudit.checks.suites import manifest_checks
from ctcaudit.commands.auditing import audit_dataset
from ctcaudit.commands.caller import Caller
from ctcaudit.errors import InputError
from ctcaudit.options.commands import ScoreOptions
from ctcaudit.report.report import Report
from ctcaudit.sources.recognition.source import ScoredDataset


def run(options: ScoreOptions, caller: Caller) -> Report:
    """Score a dataset, and return a report that lists every sample."""
    checks = [*manifest_checks(), LabelQualityCheck(options.threshold, options.span_threshold)]
    source = ScoredDataset(options)
    report = audit_dataset(
        "score", source, source.dataset, checks, replace(options, all=True), caller
    )
    if not report.summary["scored"] and report.ok:
        raise InputError(
            "no sample has audio or an image that can be scored", "score needs local files."
        )
    return report

"""`ctcaudit score`: all that `check` finds, and then what a trained model makes of each sample."""

from dataclasses import replace

from ctcaudit.audits.pipeline import Caller, audit
from ctcaudit.checks.misfit import MisfitCheck
from ctcaudit.checks.suites import manifest_checks
from ctcaudit.errors import InputError
from ctcaudit.options.commands import ScoreOptions
from ctcaudit.results.report import Report
from ctcaudit.sources.recognition.source import Recognition


def run(options: ScoreOptions, caller: Caller) -> Report:
    """The report always lists every sample."""
    checks = [*manifest_checks(), MisfitCheck(options.threshold, options.span_threshold)]
    report = audit("score", Recognition(options), checks, replace(options, all=True), caller)
    if not report.summary["scored"] and report.ok:
        raise InputError(
            "no sample has audio or an image that can be scored", "score needs local files."
        )
    return report

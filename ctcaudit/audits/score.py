"""`ctcaudit score`: all that `check` finds, and then what a trained model makes of each sample."""

from dataclasses import replace

from ctcaudit.audits.pipeline import Caller, audit
from ctcaudit.checks.misfit import MisfitCheck
from ctcaudit.checks.suites import manifest_checks
from ctcaudit.errors import InputError
from ctcaudit.options.commands import ScoreOptions
from ctcaudit.results.report import Report
from ctcaudit.sources.recognition.running import LONGEST_CLIP_SECONDS
from ctcaudit.sources.recognition.source import Recognition


def run(options: ScoreOptions, caller: Caller) -> Report:
    """The report always lists every sample."""
    checks = [*manifest_checks(), MisfitCheck(options.threshold)]
    report = audit("score", Recognition(options), checks, replace(options, all=True), caller)
    if not report.summary["scored"] and report.ok:
        raise InputError(
            "no sample has audio that can be scored",
            f"score needs local files, in clips of up to {LONGEST_CLIP_SECONDS} s.",
        )
    return report

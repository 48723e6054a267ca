"""Run a source through the pipeline on behalf of a command."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ctcaudit.checks.check import Check
from ctcaudit.checks.decisions import DecisionCheck
from ctcaudit.commands.caller import Caller
from ctcaudit.commands.clean_copy import CleanCopy
from ctcaudit.options.commands import CheckOptions, ScoreOptions
from ctcaudit.options.groups import GateOptions
from ctcaudit.pipeline import run_checks
from ctcaudit.report.gates import Gates
from ctcaudit.report.report import Report
from ctcaudit.sources.block import Source
from ctcaudit.sources.manifest.dataset import Dataset
from ctcaudit.sources.manifest.decisions import Decisions
from ctcaudit.util.progress import ignore


def audit(
    command: str,
    source: Source[Any],
    checks: Sequence[Check[Any]],
    options: GateOptions,
    caller: Caller,
    clean_copy: CleanCopy | None = None,
) -> Report:
    """Run `checks` over all of `source`, and return the report with the verdict of the gates."""
    caller.protect(source.files, options)
    gates = Gates(options)
    selection = replace(gates.selection, keep_transcripts=caller.writes_page)
    on_block = clean_copy.add if clean_copy else ignore
    report = run_checks(command, source, checks, selection, caller.progress, on_block)
    if clean_copy:
        report = clean_copy.write(report)
    return gates.judge(replace(report, first_input=str(next(iter(source.files), "stdin"))))


def audit_dataset(
    command: str,
    source: Source[Any],
    dataset: Dataset,
    checks: Sequence[Check[Any]],
    options: CheckOptions | ScoreOptions,
    caller: Caller,
) -> Report:
    """Audit a `source` that reads `dataset`, applying decisions and writing the clean copy."""
    caller.protect(source.files, options)
    if options.decisions:
        dataset.decisions = Decisions(Path(options.decisions), dataset.parts, dataset.reading)
        checks = [*checks, DecisionCheck(dataset.decisions)]
    copy = None
    if options.write_clean or options.write_rejected:
        # A config file sets --fail-on for CI, and must not make a later cleaning lose more rows.
        is_strict = options.fail_on == "warning" and "fail_on" not in caller.configured
        copy = CleanCopy(dataset, options.write_clean, options.write_rejected, is_strict)
    report = audit(command, source, checks, options, caller, copy)
    given = dataset.decisions.given if dataset.decisions else []
    return replace(report, decisions=[decision.cells for decision in given])

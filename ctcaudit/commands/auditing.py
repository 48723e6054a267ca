"""Run a source through the pipeline on behalf of a command."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ctcaudit.checks.check import Check
from ctcaudit.commands.caller import Caller
from ctcaudit.commands.clean_copy import CleanCopy
from ctcaudit.options.groups import GateOptions
from ctcaudit.pipeline import Pipeline
from ctcaudit.report.gates import Gates
from ctcaudit.report.report import Report
from ctcaudit.sources.block import Source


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
    pipeline = Pipeline(checks, gates.selection)
    for block in source.blocks(caller.progress):
        pipeline.add(block)
        if clean_copy:
            clean_copy.add(block)
    report = pipeline.report(command, source.settings, source.notes, source.summary)
    if clean_copy:
        report = clean_copy.write(report)
    return gates.judge(replace(report, first_input=str(next(iter(source.files), "stdin"))))

"""Describe the faulty samples of one batch, in the message of an exception or a warning."""

from collections.abc import Sequence
from dataclasses import replace

from ctcaudit.checks.suites import batch_checks
from ctcaudit.ctc.batch import Array, Batch, ScoreKind
from ctcaudit.ctc.validation import ValidatedBatch
from ctcaudit.errors import InputError
from ctcaudit.pipeline import check_block
from ctcaudit.report.findings import Finding
from ctcaudit.sources.batch import batch_block
from ctcaudit.sources.block import Places

_MOST_NAMED = 5


class ArgumentError(InputError, RuntimeError):
    """An InputError that is also a RuntimeError, like the errors of torch's own loss."""


def describe(findings: Sequence[Finding]) -> str:
    """Return one line for each of the first few findings, whose `index` is the batch row."""
    lines = []
    for finding in findings[:_MOST_NAMED]:
        line = f"{finding.code}: {finding.message}"
        if finding.index is not None:
            name = "" if finding.id in (None, str(finding.index)) else f" ({finding.id!r})"
            line = f"sample {finding.index}{name}: {line}"
        if finding.dataset_index is not None:
            line += f" (dataset index {finding.dataset_index} in {finding.details['dataset']})"
        lines.append(line)
    if more := len(findings) - len(lines):
        lines.append(f"and {more:,} more")
    return "\n".join(lines)


def valid_batch(scores: Array, validated: ValidatedBatch, kind: ScoreKind) -> Batch:
    """Return the batch for a kernel, or raise InputError if an id or a length is impossible."""
    if not validated.invalid.any():
        return validated.batch(scores, kind)
    found = [
        replace(group.describe(row), index=row)
        for group in check_block(batch_block(validated, Places()), batch_checks())
        for row in group.rows.tolist()
    ]
    errors = [each for each in found if each.severity == "error" and each.code != "too-few-frames"]
    errors.sort(key=lambda each: each.index or 0)
    raise InputError(describe(errors), errors[0].hint)

"""The findings of one batch in memory, for the Python functions and for the guard in training."""

from collections.abc import Sequence
from dataclasses import replace

from ctcaudit.checks.suites import batch_checks
from ctcaudit.ctc.batch import Array, Batch, ScoreKind
from ctcaudit.ctc.validation import ValidatedBatch
from ctcaudit.errors import InputError
from ctcaudit.pipeline import check_block
from ctcaudit.report.findings import Finding
from ctcaudit.sources.batch import batch_block
from ctcaudit.sources.block import Places, Scores

_MOST_NAMED = 5


def sample_errors(
    validated: ValidatedBatch, scores: Scores | None = None, ids: Sequence[str] | None = None
) -> list[Finding]:
    """Every error of every sample, in their order. Without `scores`, those of ids and lengths."""
    block = batch_block(validated, Places(), scores)
    flags = check_block(block, batch_checks())
    found = [
        replace(group.describe(n), index=n, id=ids[n] if ids else str(n))
        for group in flags
        for n in group.rows.tolist()
    ]
    errors = [finding for finding in found if finding.severity == "error"]
    return sorted(errors, key=lambda finding: finding.index or 0)


def in_words(findings: Sequence[Finding]) -> str:
    """A line for each of the first few, for an exception or a warning."""
    lines = []
    for finding in findings[:_MOST_NAMED]:
        line = f"{finding.code}: {finding.message}"
        if finding.index is not None:
            name = "" if finding.id == str(finding.index) else f" ({finding.id!r})"
            line = f"sample {finding.index}{name}: {line}"
        if finding.dataset_index is not None:
            line += f" (dataset index {finding.dataset_index} in {finding.details['dataset']})"
        lines.append(line)
    if more := len(findings) - len(lines):
        lines.append(f"and {more:,} more")
    return "\n".join(lines)


def valid_batch(
    scores: Array, validated: ValidatedBatch, kind: ScoreKind, ids: Sequence[str] | None = None
) -> Batch:
    """The batch, or an InputError that names the samples whose ids or lengths are impossible."""
    if validated.invalid.any():
        found = [
            each for each in sample_errors(validated, None, ids) if each.code != "too-few-frames"
        ]
        raise InputError(in_words(found), found[0].hint)
    return validated.batch(scores, kind)

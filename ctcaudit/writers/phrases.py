"""The order and the wording that all formats share."""

import os
from collections import Counter
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from ctcaudit.results.codes import CODES
from ctcaudit.results.findings import Finding, worst_first
from ctcaudit.results.report import Report
from ctcaudit.wording import counted

_LONGEST_ID = 200


def by_code(report: Report) -> dict[str, list[Finding]]:
    """The listed findings of each code, worst first. Errors come before warnings."""
    groups: dict[str, list[Finding]] = {code: [] for code in codes_found(report)}
    for finding in sorted(report.findings, key=worst_first):
        groups[finding.code].append(finding)
    return groups


def codes_found(report: Report) -> list[str]:
    return sorted(report.summary["by_code"], key=lambda code: CODES[code].severity != "error")


def worst(findings: Iterable[Finding], count: int) -> list[Finding]:
    """The `count` most telling findings: errors first, and each code's worst before its others."""
    seen: Counter[str] = Counter()
    ranked = []
    for finding in sorted(findings, key=worst_first):
        seen[finding.code] += 1
        ranked.append((finding.severity != "error", seen[finding.code], finding))
    ranked.sort(key=lambda entry: entry[:2])
    return [finding for _, _, finding in ranked[:count]]


def place(finding: Finding) -> str:
    """`train.csv:3`, as much of it as is known."""
    if finding.file is None:
        return ""
    return finding.file if finding.line is None else f"{finding.file}:{finding.line}"


def sentence(finding: Finding) -> str:
    """The message, after the name of its sample."""
    if finding.id is None:
        return finding.message
    name = f"sample {finding.id}" if finding.id == str(finding.index) else finding.id
    if len(name) > _LONGEST_ID:
        name = f"...{name[-_LONGEST_ID:]}"  # the end of a path says the most
    reads_on = finding.message.startswith(("needs ", "has ", "is ", "fits "))
    return f"{name}{' ' if reads_on else ': '}{finding.message}"


def verdict(report: Report) -> str:
    """`Found 2 errors and 1 warning`, or `No errors`."""
    errors, warnings = report.summary["errors"], report.summary["warnings"]
    if errors:
        also = f" and {counted(warnings, 'warning')}" if warnings else ""
        return f"Found {counted(errors, 'error')}{also}"
    none = "No errors to report" if report.summary.get("suppressed") else "No errors"
    return f"{none}, {counted(warnings, 'warning')}" if warnings else none


def mood(report: Report) -> str:
    """`error`, `warning` or `good`: the name of the verdict's colour."""
    if report.summary["errors"]:
        return "error"
    return "warning" if report.summary["warnings"] else "good"


def census(report: Report) -> str:
    """`12 samples: 9 feasible, 3 infeasible`."""
    summary = report.summary
    kinds = [kind for kind in ("feasible", "infeasible", "unjudged") if summary[kind]]
    text = counted(summary["samples"], "sample") if summary["samples"] else "the input as a whole"
    if kinds == ["feasible"]:
        text += ", all feasible" if summary["samples"] > 1 else ", feasible"
    elif kinds:
        text += ": " + ", ".join(f"{summary[kind]:,} {kind}" for kind in kinds)
    if summary.get("skipped"):
        text += f"; {counted(summary['skipped'], 'more row')} skipped"
    if summary.get("suppressed"):
        text += f"; {counted(summary['suppressed'], 'finding')} suppressed"
    return text


def totals(report: Report) -> str:
    return f"{verdict(report)} in {census(report)}."


def split(report: Report) -> str:
    """What --write-clean and --write-rejected did, or nothing."""
    done = report.summary.get("split")
    if not done:
        return ""
    sides = [
        f"{side.capitalize()}: {counted(done[side], 'sample')}"
        + ("." if (hours := done[f"{side}_hours"]) is None else f", {duration(hours)}.")
        for side in ("clean", "rejected")
    ]
    return " ".join(sides)


def duration(hours: float) -> str:
    if hours >= 1:
        return f"{hours:,.1f} hours"
    return f"{hours * 60:.1f} minutes" if hours * 60 >= 1 else f"{hours * 3600:.1f} seconds"


def reduced_loss(report: Report) -> str:
    """`loss (mean): 1.2314`, or nothing for an audit that reduces none."""
    reduction = report.summary.get("reduction", "none")
    if reduction == "none" or "loss" not in report.summary:
        return ""
    loss = report.summary["loss"]
    return f"loss ({reduction}): {'not finite' if loss is None else number(loss)}"


def number(value: float) -> str:
    """Four decimals, unless that would show a small loss as 0 or a huge one as a row of digits."""
    return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e9 else f"{value:.4e}"


def repository_path(file: str) -> str:
    """A file as CI services want it: from the root of the working directory's repository."""
    path, root = Path(os.path.abspath(file)), _repository_root(Path.cwd())
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


@cache
def _repository_root(folder: Path) -> Path:
    roots = (each for each in (folder, *folder.parents) if os.path.exists(each / ".git"))
    return next(roots, folder)

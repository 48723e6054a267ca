"""Output for GitHub Actions: annotations on the manifest's lines, and a job summary."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import BinaryIO

from ctcaudit.report.codes import CODES
from ctcaudit.report.findings import Finding
from ctcaudit.report.report import Report
from ctcaudit.report.writers import phrases
from ctcaudit.report.writers.formats import View
from ctcaudit.util.wording import escape_controls

MOST_PER_SEVERITY = 10  # GitHub shows no more for one step
MOST_IN_SUMMARY = 100
_LONGEST_CELL = 500  # a summary may take 1 MiB
_MARKUP = {ord(character): f"&#{ord(character)};" for character in "&<>\\`*_[]|~$"}


def write(report: Report, view: View, stream: BinaryIO) -> None:
    """Write a notice with the totals, then the workflow commands of the worst findings."""
    shown = [
        finding
        for severity in ("error", "warning")
        for finding in phrases.worst(
            (each for each in report.findings if each.severity == severity), MOST_PER_SEVERITY
        )
    ]
    opening = [
        f"{phrases.verdict(report.summary)} in {phrases.sample_counts(report.summary)}.",
        phrases.reduced_loss(report.summary),
        report.exit_reason,
    ]
    if hidden := sum(report.summary["by_code"].values()) - len(shown):
        opening.append(f"The worst {len(shown)} are annotated; {hidden:,} more are left out.")
    lines = [_command("notice", {"title": f"ctcaudit {report.command}"}, *opening)]
    lines += [_annotation(finding, report.first_input) for finding in shown]
    stream.write("".join(lines).encode())


def job_summary(report: Report) -> str:
    """Return the Markdown to append to the file that GITHUB_STEP_SUMMARY names."""
    verdict, census = phrases.verdict(report.summary), phrases.sample_counts(report.summary)
    paragraphs = [
        f"### ctcaudit {report.command}",
        f"**{verdict}** in {census}. {report.exit_reason}".rstrip(),
        phrases.reduced_loss(report.summary),
    ]
    counts = report.summary["by_code"]
    if counts:
        by_code = [
            (f"{counts[code]:,}", CODES[code].severity, code, CODES[code].hint)
            for code in phrases.codes_found(report.summary)
        ]
        shown = phrases.worst(report.findings, MOST_IN_SUMMARY)
        listed = [(phrases.place(each), each.code, phrases.sentence(each)) for each in shown]
        paragraphs.append(_table(("Count", "Severity", "Code", "What to do"), by_code))
        paragraphs.append(_table(("Where", "Code", "Finding"), listed))
        if hidden := sum(counts.values()) - len(shown):
            paragraphs.append(f"These are the worst; {hidden:,} more are left out.")
    settings = phrases.setting_rows(report.settings, report.notes)
    table = _table(("Setting", "Value"), settings)
    paragraphs.append(f"<details><summary>Settings</summary>\n\n{table}\n\n</details>")
    return "\n\n".join(filter(None, paragraphs)) + "\n\n"


def repository_path(file: str) -> str:
    """Return a path relative to the root of the current repository, as CI services expect."""
    path, root = Path(os.path.abspath(file)), _repository_root(Path.cwd())
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


def is_repository_file(file: str) -> bool:
    """Return whether `file` is a regular file inside the current repository."""
    return os.path.isfile(file) and not os.path.isabs(repository_path(file))


@cache
def _repository_root(folder: Path) -> Path:
    roots = (each for each in (folder, *folder.parents) if os.path.exists(each / ".git"))
    return next(roots, folder)


def _annotation(finding: Finding, source: str) -> str:
    properties = {
        "file": repository_path(finding.file or source),
        "line": str(finding.line or 1),
        "title": finding.code,
    }
    return _command(finding.severity, properties, phrases.sentence(finding), finding.hint)


def _command(name: str, properties: dict[str, str], *lines: str) -> str:
    listed = ",".join(
        f"{key}={_escaped(value).replace(':', '%3A').replace(',', '%2C')}"
        for key, value in properties.items()
    )
    message = "%0A".join(_escaped(line) for line in lines if line)
    return f"::{name} {listed}::{message}\n"


def _escaped(text: str) -> str:
    return escape_controls(text).replace("%", "%25")


def _table(titles: tuple[str, ...], rows: Sequence[Sequence[str]]) -> str:
    cells = [
        [escape_controls(cell)[:_LONGEST_CELL].translate(_MARKUP) for cell in row] for row in rows
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in [titles, ["---"] * len(titles), *cells])

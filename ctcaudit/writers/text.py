"""The report for a person: settings, losses, findings, verdict. It reads without colour."""

import re
from typing import BinaryIO

from ctcaudit.results import phrases
from ctcaudit.results.codes import CODES
from ctcaudit.results.excerpt_window import window
from ctcaudit.results.findings import Excerpt, Finding
from ctcaudit.results.report import Report
from ctcaudit.wording import counted, inert, width
from ctcaudit.writers.formats import View
from ctcaudit.writers.layout import PLAIN, Palette, header, labelled, table
from ctcaudit.writers.sample_table import sample_table

_EXCERPT_COLUMNS = 72
_FEW_FINDINGS = 5  # so few need no table of counts
_SENTENCE_BREAK = re.compile(r"(?<=[^.]\.) (?=[A-Z])")


def write(report: Report, view: View, stream: BinaryIO) -> None:
    """Write the report without colour."""
    stream.write(render(report, view).encode())


def render(report: Report, view: View, paint: Palette = PLAIN) -> str:
    """The whole report as one string."""
    paragraphs = [
        header(report.command, report.settings, report.notes, paint),
        sample_table(report, view.every_sample, paint),
    ]
    for code, findings in phrases.by_code(report.findings, report.summary).items():
        lines = describe(findings, paint)
        if hidden := report.summary["by_code"][code] - len(findings):
            lines.append(
                paint.dim(f"... and {hidden:,} more {code}; --max-findings 0 lists them all")
            )
        paragraphs.append(lines)
    paragraphs += [_counts(report, paint), _verdict(report, view, paint)]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines) + "\n"


def describe(findings: list[Finding], paint: Palette = PLAIN) -> list[str]:
    """Findings of one code. A hint leaves out the sentences that it shares with the last."""
    lines = []
    advised: list[str] = []
    for finding in findings:
        lines.append(_headline(finding, paint))
        if finding.excerpt and finding.excerpt.text:
            lines += _excerpt(finding.excerpt, finding, paint)
        sentences = _SENTENCE_BREAK.split(finding.hint)
        if advice := [each for each in sentences if each not in advised]:
            lines += labelled(f"    {paint.hint('hint:')} ", " ".join(advice), paint)
        advised = sentences
    return lines


def _headline(finding: Finding, paint: Palette) -> str:
    place = inert(phrases.place(finding))
    if place.lstrip().startswith("::"):
        place = f"./{place}"
    label = getattr(paint, finding.severity)(f"{finding.severity}[{finding.code}]")
    opening = f"{paint.bold(place)}: {label}" if place else label
    return f"{opening} {inert(phrases.sentence(finding))}"


def _excerpt(excerpt: Excerpt, finding: Finding, paint: Palette) -> list[str]:
    colour, gutter = getattr(paint, finding.severity), f"    {paint.dim('|')} "
    runs = window(excerpt, max(20, min(_EXCERPT_COLUMNS, (paint.columns or 80) - 8)))
    label = "".join(colour(text) if marked else text for text, marked in runs)
    carets = "".join(("^" if marked else " ") * width(text) for text, marked in runs).rstrip()
    under = f"{colour(carets)} {inert(excerpt.caption)}" if carets else inert(excerpt.caption)
    return [gutter + label, (gutter + under).rstrip()] if under else [gutter + label]


def _counts(report: Report, paint: Palette) -> list[str]:
    counts = report.summary["by_code"]
    if len(counts) < 2 or sum(counts.values()) <= _FEW_FINDINGS:
        return []
    rows = []
    for code in phrases.codes_found(report.summary):
        severity = CODES[code].severity
        noun = counted(counts[code], severity).split()
        rows.append((noun[0], getattr(paint, severity)(noun[1]), code))
    return table((), rows, "><<")


def _verdict(report: Report, view: View, paint: Palette) -> list[str]:
    colour = getattr(paint, phrases.mood(report.summary))
    lines = [f"{colour(phrases.verdict(report.summary))} in {phrases.census(report.summary)}."]
    return [*lines, *filter(None, [phrases.split(report.summary), inert(view.exit_reason)])]

"""The HTML report: one file that needs no network, and stays under 10 MB whatever the data."""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import Any, BinaryIO

from ctcaudit.report.findings import Finding
from ctcaudit.report.report import Report
from ctcaudit.report.writers import phrases, sample_table
from ctcaudit.report.writers.formats import View
from ctcaudit.report.writers.html import charts
from ctcaudit.report.writers.html.passages import compared, passage
from ctcaudit.report.writers.html.previews import Picture, Sound, preview
from ctcaudit.report.writers.html.templates import PAGE, PARTS, SCRIPT
from ctcaudit.report.writers.layout import PLAIN
from ctcaudit.util.version import __version__

MOST_FINDINGS = 2000
MOST_PREVIEWS = 300
MOST_LOSSES = 500
MOST_SPANS = 5  # of one finding
FINDINGS_BYTES = 2_800_000
PREVIEW_BYTES = 5_500_000
LOSSES_BYTES = 1_000_000


def write(report: Report, view: View, stream: BinaryIO) -> None:
    """Write the page, with as many of the worst findings and losses as it has room for."""
    findings = phrases.worst(report.findings, MOST_FINDINGS)
    has_counts = any("frames" in finding.details for finding in findings)
    rows = _within((_row(each, None, has_counts) for each in findings), FINDINGS_BYTES)
    findings = findings[: len(rows)]
    review_key = _digest("".join(rows))  # names this report's decisions in the browser's storage
    previews = _previews(findings)
    for number, copy in previews.items():
        rows[number] = _row(findings[number], copy, has_counts)
    fits = charts.collect(report.store)
    page = PAGE.render(
        report=report,
        summary=report.summary,
        source=report.first_input,
        figures=(charts.scatter(fits), charts.histogram(fits)) if len(fits.counts) else None,
        findings=list(zip(findings, rows, strict=True)),
        has_counts=has_counts,
        listed=Counter(finding.code for finding in findings),
        without_preview=sum(1 for finding in findings if finding.media) - len(previews),
        review_key=review_key,
        losses=_losses(report) if sample_table.has_losses(report) else None,
        script=SCRIPT,
        script_hash=_digest(SCRIPT),
        version=__version__,
    )
    stream.write(page.encode())


def _row(finding: Finding, copy: Sound | Picture | None, has_counts: bool) -> str:
    label = decoded = None
    if excerpt := finding.excerpt:
        if isinstance(finding.details.get("decoded"), str):
            label, decoded = compared(excerpt.text, finding.details["decoded"])
        elif excerpt.text:
            label = passage(excerpt.text, excerpt.marks)
            label = replace(label, whole=label.whole and excerpt.whole)
    sound, picture = (copy, None) if isinstance(copy, Sound) else (None, copy)
    spans = finding.details.get("spans", [])[:MOST_SPANS]
    return PARTS.finding_row(finding, label, decoded, spans, sound, picture, has_counts)


def _previews(findings: list[Finding]) -> dict[int, Sound | Picture]:
    """Return the previews that fit in the page, by the position of their finding."""
    copy_of = cache(preview)
    previews, room = {}, PREVIEW_BYTES
    for number, finding in enumerate(findings):
        if copy_of.cache_info().currsize >= MOST_PREVIEWS or room < PREVIEW_BYTES // 50:
            break
        spans = finding.details.get("spans") or [{}]
        copy = finding.media and copy_of(finding.media, spans[0].get("start_seconds") or 0.0)
        if copy and len(copy.url) <= room:
            previews[number] = copy
            room -= len(copy.url) + 2000  # with its markup
    return previews


def _losses(report: Report) -> dict[str, Any]:
    samples = sample_table.worst_samples(report, MOST_LOSSES)
    titles = sample_table.titles([samples])
    numeric = {name for name in titles if sample_table.is_number(samples[name].type)}
    texts = {name: sample_table.cells(samples, name, PLAIN) for name in titles}
    rows = (
        PARTS.loss_row(
            sample,
            {name: column[number] for name, column in texts.items()},
            numeric,
            passage(sample.get("decoded") or ""),
        )
        for number, sample in enumerate(samples.to_pylist())
    )
    return {"titles": titles, "numeric": numeric, "rows": _within(rows, LOSSES_BYTES)}


def _within(rows: Iterable[str], room: int) -> list[str]:
    """Return the leading rows that fit in `room` bytes."""
    kept = []
    for row in rows:
        room -= len(row.encode())
        if room < 0:
            break
        kept.append(row)
    return kept


def _digest(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()

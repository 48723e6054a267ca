"""The HTML report: one file that needs no network, and stays under 10 MB whatever the data."""

import base64
import hashlib
from collections.abc import Iterable
from importlib.resources import files
from typing import Any, BinaryIO

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from ctcaudit.results import phrases
from ctcaudit.results.codes import CODES
from ctcaudit.results.excerpt_window import window
from ctcaudit.results.findings import Finding, Media
from ctcaudit.results.report import Report
from ctcaudit.support.version import __version__
from ctcaudit.wording import counted, inert
from ctcaudit.writers import sample_table
from ctcaudit.writers.formats import View
from ctcaudit.writers.html import charts
from ctcaudit.writers.html.previews import preview
from ctcaudit.writers.layout import PLAIN

MOST_FINDINGS = 2000
MOST_PREVIEWS = 300
MOST_LOSSES = 500
FINDINGS_BYTES = 2_500_000
PREVIEW_BYTES = 5_500_000
LOSSES_BYTES = 1_000_000
_LONGEST_TEXT = 600


def _shown(value: Any) -> Any:
    """Whatever a template prints is cut and made inert here, and then escaped by Jinja."""
    if isinstance(value, Markup) or not isinstance(value, str):
        return value
    return inert(value if len(value) <= _LONGEST_TEXT else f"{value[:_LONGEST_TEXT]}...")


_TEMPLATES = Environment(
    loader=PackageLoader(__package__, "."),
    autoescape=True,
    finalize=_shown,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["grouped"] = "{:,}".format
_TEMPLATES.globals |= {"CODES": CODES, "phrases": phrases, "counted": counted, "window": window}
_PARTS: Any = _TEMPLATES.get_template("parts.html").module


def write(report: Report, view: View, stream: BinaryIO) -> None:
    """Write the page, with as many of the worst findings and losses as it has room for."""
    script = files(__package__).joinpath("report.js").read_text("utf-8")
    findings = phrases.worst(report.findings, MOST_FINDINGS)
    cells = _within(map(_PARTS.finding_cells, findings), FINDINGS_BYTES)
    findings = findings[: len(cells)]
    fits = charts.collect(report.store)
    page = _TEMPLATES.get_template("report.html").render(
        report=report,
        summary=report.summary,
        source=view.source,
        figures=(charts.scatter(fits), charts.histogram(fits)) if len(fits.counts) else None,
        findings=list(zip(findings, cells, _previews(findings), strict=True)),
        losses=_losses(report) if sample_table.has_losses(report) else None,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        version=__version__,
    )
    stream.write(page.encode())


def _previews(findings: list[Finding]) -> list[str]:
    """The input of each finding, for as many of the worst as the page has room for."""
    made: dict[Media | None, str] = {}
    previews, room = [], PREVIEW_BYTES
    for finding in findings:
        media = finding.media
        if media and media not in made and len(made) < MOST_PREVIEWS and room > PREVIEW_BYTES // 50:
            made[media] = _PARTS.input(media.kind, copy) if (copy := preview(media)) else ""
        shown = made.get(media, "")
        previews.append(shown if len(shown) <= room else "")
        room -= len(previews[-1])
    return previews


def _losses(report: Report) -> dict[str, Any]:
    samples = sample_table.worst_samples(report, MOST_LOSSES)
    records = samples.to_pylist()
    titles = sample_table.titles(samples, records)
    numeric = {name for name in titles if sample_table.is_number(samples[name].type)}
    rows = (
        _PARTS.loss_row(record, {n: sample_table.cell(n, record, PLAIN) for n in titles}, numeric)
        for record in records
    )
    return {"titles": titles, "numeric": numeric, "rows": _within(rows, LOSSES_BYTES)}


def _within(rows: Iterable[str], room: int) -> list[str]:
    kept = []
    for row in rows:
        room -= len(row.encode())
        if room < 0:
            break
        kept.append(row)
    return kept

"""The HTML report: one file that needs no network, and stays under 10 MB whatever the data."""

import base64
import hashlib
from importlib.resources import files
from typing import Any, BinaryIO

from ctcaudit.results.codes import CODES
from ctcaudit.results.findings import Finding, Media
from ctcaudit.results.report import Report
from ctcaudit.support.version import __version__
from ctcaudit.wording import counted
from ctcaudit.writers import charts, phrases, sample_table
from ctcaudit.writers.formats import View
from ctcaudit.writers.layout import PLAIN, setting_rows
from ctcaudit.writers.markup import escaped, marked
from ctcaudit.writers.previews import preview

MOST_FINDINGS = 2000
MOST_PREVIEWS = 300
MOST_LOSSES = 500
FINDINGS_BYTES = 2_500_000
PREVIEW_BYTES = 5_500_000
LOSSES_BYTES = 1_000_000

_PAGE = """\
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; \
media-src data:; style-src 'unsafe-inline'; script-src 'sha256-{script_hash}'">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>{style}</style>
</head>
<body>
<main>
{body}
</main>
<script>{script}</script>
</body>
</html>
"""


def write(report: Report, view: View, stream: BinaryIO) -> None:
    script, style = (_asset(name) for name in ("report.js", "report.css"))
    sections = [
        _verdict(report, view),
        _charts(report),
        _findings(report),
        _losses(report),
        _guide(report),
        _settings(report),
        f"<footer>ctcaudit {__version__}</footer>",
    ]
    page = _PAGE.format(
        title=escaped(f"ctcaudit {report.command}: {view.source}"),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        body="\n".join(filter(None, sections)),
        script=script,
        style=style,
    )
    stream.write(page.encode())


def _asset(name: str) -> str:
    return files("ctcaudit.writers").joinpath(name).read_text("utf-8")


def _verdict(report: Report, view: View) -> str:
    loss = phrases.reduced_loss(report)
    facts = " ".join(
        [f"{phrases.census(report)}.", f"{loss[:1].upper()}{loss[1:]}." if loss else ""]
    )
    others = [file for file in report.by_file if file and file != view.source]
    rest = [f"and {len(others):,} other files"] if len(others) > 2 else others
    source = " ".join([view.source, *rest])
    return (
        f'<header class="{phrases.mood(report)}">'
        f'<p class="command">ctcaudit {report.command} <b>{escaped(source)}</b></p>'
        f"<h1>{phrases.verdict(report)}</h1><p>{facts}</p></header>"
    )


def _charts(report: Report) -> str:
    fits = charts.collect(report.store)
    if not len(fits.counts):
        return ""
    return (
        '<section class="charts">'
        f"<figure><figcaption>Frames against frames needed</figcaption>"
        f"{charts.scatter(fits)}</figure>"
        f"<figure><figcaption>Samples by slack</figcaption>{charts.histogram(fits)}</figure>"
        "</section>"
    )


def _findings(report: Report) -> str:
    counts = report.summary["by_code"]
    if not counts:
        return ""
    findings = phrases.worst(report.findings, MOST_FINDINGS)
    cells = _within([_finding_cells(finding) for finding in findings], FINDINGS_BYTES)
    findings = findings[: len(cells)]
    previews = _previews(findings)
    titles = ["Finding", "Sample", "What is wrong", "#Needs", "#Has", "#Spare"]
    if any(previews):
        titles.append("Input")
        cells = [
            f'{row}<td class="input">{seen}</td>' for row, seen in zip(cells, previews, strict=True)
        ]
    position = {code: number for number, code in enumerate(phrases.codes_found(report))}
    paired = sorted(zip(findings, cells, strict=True), key=lambda pair: position[pair[0].code])
    rows = [f'<tr data-code="{finding.code}">{row}</tr>' for finding, row in paired]
    chips = "".join(
        f'<button class="chip {CODES[code].severity}" data-code="{code}" aria-pressed="false">'
        f"{code} <b>{counts[code]:,}</b></button>"
        for code in position
    )
    caveats = []
    if len(rows) < sum(counts.values()):
        caveats.append(f"These are the worst {len(rows):,} of {sum(counts.values()):,} findings.")
    if missing := sum(
        1 for each, seen in zip(findings, previews, strict=True) if each.media and not seen
    ):
        caveats.append(f"{counted(missing, 'input')} did not fit the page or could not be decoded.")
    return _table("findings", "Findings", chips, titles, rows, " ".join(caveats))


def _finding_cells(finding: Finding) -> str:
    detail = f"<p>{escaped(finding.message)}</p>"
    if finding.excerpt and finding.excerpt.text:
        detail += f'<p><code dir="auto">{marked(finding.excerpt)}</code>'
        detail += f" <small>{escaped(finding.excerpt.caption)}</small></p>"
    if finding.hint != CODES[finding.code].hint:
        detail += f'<p class="hint">{escaped(finding.hint)}</p>'
    needed, frames = finding.details.get("min_frames"), finding.details.get("frames")
    spare = None if needed is None or frames is None else frames - needed
    name = "whole dataset" if finding.id is None else finding.id
    return (
        f'<td><span class="badge {finding.severity}">{finding.code}</span></td>'
        f'<td class="sample"><bdi>{escaped(name)}</bdi> <small>{escaped(phrases.place(finding))}'
        f'</small></td><td class="detail">{detail}</td>'
        + "".join(
            _number_cell(value, "" if value is None else f"{value:,}")
            for value in (needed, frames, spare)
        )
    )


def _previews(findings: list[Finding]) -> list[str]:
    """The input of each finding, for as many of the worst as the page has room for."""
    made: dict[Media, str] = {}
    previews, room = [], PREVIEW_BYTES
    for finding in findings:
        media = finding.media
        if media and media not in made and len(made) < MOST_PREVIEWS and room > PREVIEW_BYTES // 50:
            made[media] = preview(media)
        shown = made.get(media, "") if media else ""
        previews.append(shown if len(shown) <= room else "")
        room -= len(previews[-1])
    return previews


def _losses(report: Report) -> str:
    if not sample_table.has_losses(report):
        return ""
    samples = sample_table.worst_samples(report, MOST_LOSSES)
    records = samples.to_pylist()
    columns = sample_table.titles(samples, records)
    numeric = {name for name in columns if sample_table.is_number(samples[name].type)}
    rows = [
        f"<tr>{''.join(_sample_cell(n, record, n in numeric) for n in columns)}</tr>"
        for record in records
    ]
    rows = _within(rows, LOSSES_BYTES)
    titles = ["#" * (name in numeric) + title.capitalize() for name, title in columns.items()]
    total = report.summary["samples"]
    caveat = f"These are the worst {len(rows):,} of {total:,} samples." if len(rows) < total else ""
    return _table("losses", "Losses", "", titles, rows, caveat)


def _sample_cell(name: str, record: dict[str, Any], numeric: bool) -> str:
    text = escaped(sample_table.cell(name, record, PLAIN))
    if name == "loss" and record["status"] != "ok":
        return f'<td class="number error" data-value="Infinity">{text}</td>'
    return _number_cell(record[name], text) if numeric else f'<td dir="auto">{text}</td>'


def _number_cell(value: float | None, text: str) -> str:
    return f'<td class="number" data-value="{"" if value is None else value}">{text}</td>'


def _within(rows: list[str], room: int) -> list[str]:
    for count, row in enumerate(rows):
        room -= len(row.encode())
        if room < 0:
            return rows[:count]
    return rows


def _table(
    name: str, heading: str, chips: str, titles: list[str], rows: list[str], caveat: str
) -> str:
    """A section that report.js makes sortable and filterable. `#` marks a numeric column."""
    head = "".join(
        f'<th class="{"number" if title[0] == "#" else "text"}">'
        f"<button>{escaped(title.removeprefix('#'))}</button></th>"
        for title in titles
    )
    body = "\n".join(rows)
    return (
        f'<section class="listing" id="{name}"><div class="bar"><h2>{heading}</h2>'
        f'<div class="chips">{chips}</div><output></output>'
        f'<input type="search" placeholder="Filter" aria-label="Filter the {name}"></div>'
        f'<div class="scroll"><table><thead><tr>{head}</tr></thead>'
        f'<tbody>\n{body}\n</tbody></table></div><p class="caveat">{caveat}</p></section>'
    )


def _guide(report: Report) -> str:
    entries = "".join(
        f'<dt><span class="badge {code.severity}">{code.name}</span></dt>'
        f"<dd>{escaped(code.trigger)} {escaped(code.explanation)} <b>{escaped(code.hint)}</b></dd>"
        for code in map(CODES.__getitem__, phrases.codes_found(report))
    )
    return f"<section><h2>What to do</h2><dl>{entries}</dl></section>" if entries else ""


def _settings(report: Report) -> str:
    rows = setting_rows(report.settings) + [("note", note) for note in report.notes]
    entries = "".join(f"<dt>{escaped(name)}</dt><dd>{escaped(value)}</dd>" for name, value in rows)
    return f'<section id="settings"><h2>Settings</h2><dl>{entries}</dl></section>'

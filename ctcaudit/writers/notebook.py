"""A report in a notebook cell: the verdict and the worst findings, with no script."""

from ctcaudit.results.findings import Finding
from ctcaudit.results.report import Report
from ctcaudit.writers import phrases
from ctcaudit.writers.layout import setting_rows
from ctcaudit.writers.markup import escaped, marked

MOST_FINDINGS = 10
_COLOURS = {"error": "#d93a3a", "warning": "#b7791f", "good": "#1f9254"}  # for light and dark
_CELL = '<td style="text-align:left;vertical-align:top">'


def render(report: Report) -> str:
    shown = phrases.worst(report.findings, MOST_FINDINGS)
    verdict = f'<b style="color:{_COLOURS[phrases.mood(report)]}">{phrases.verdict(report)}</b>'
    parts = [f"<p>{verdict} in {phrases.census(report)}. {phrases.reduced_loss(report)}</p>"]
    if shown:
        parts.append(f"<table>{''.join(map(_row, shown))}</table>")
    if hidden := sum(report.summary["by_code"].values()) - len(shown):
        parts.append(f"<p>... and {hidden:,} more: see <code>.to_arrow()</code>.</p>")
    rows = setting_rows(report.settings) + [("note", note) for note in report.notes]
    settings = "<br>".join(escaped(f"{name}: {value}") for name, value in rows)
    parts.append(f"<details><summary>Settings and notes</summary>{settings}</details>")
    # The classes keep MathJax away from a transcript's dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _row(finding: Finding) -> str:
    excerpt = f"<br><code>{marked(finding.excerpt)}</code>" if finding.excerpt else ""
    cells = (
        f'<b style="color:{_COLOURS[finding.severity]};white-space:nowrap">{finding.code}</b>',
        escaped(phrases.place(finding)),
        escaped(phrases.sentence(finding)) + excerpt,
    )
    row = "".join(f"{_CELL}{cell}</td>" for cell in cells)
    return f'<tr title="{escaped(finding.hint)}">{row}</tr>'

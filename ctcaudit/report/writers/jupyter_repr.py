"""The HTML that a notebook shows for a report: the verdict and the worst findings."""

from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import Template

from ctcaudit.report.documents import Summary
from ctcaudit.report.findings import Finding
from ctcaudit.report.writers import phrases
from ctcaudit.report.writers.excerpt_window import window
from ctcaudit.util.wording import escape_controls

MOST_FINDINGS = 10

# The colours suit light and dark themes. The classes keep MathJax away from a transcript's dollars.
_CELL = """\
{% set colours = {"error": "#d93a3a", "warning": "#b7791f", "good": "#1f9254"} %}
<div class="tex2jax_ignore mathjax_ignore">
<p><b style="color:{{ colours[phrases.verdict_colour(summary)] }}">
{{- phrases.verdict(summary) }}</b>
in {{ phrases.sample_counts(summary) }}. {{ phrases.reduced_loss(summary) }}</p>
<table>{% for finding in shown %}<tr title="{{ finding.hint }}">
<td style="color:{{ colours[finding.severity] }};white-space:nowrap"><b>{{ finding.code }}</b></td>
<td style="text-align:left">{{ phrases.place(finding) }}</td>
<td style="text-align:left">{{ phrases.sentence(finding) }}
{% if finding.excerpt %}<br><code>{% for text, marked in window(finding.excerpt, 110) -%}
{% if marked %}<mark>{{ text }}</mark>{% else %}{{ text }}{% endif %}
{%- endfor %}</code>{% endif %}</td></tr>{% endfor %}</table>
{% set hidden = summary.errors + summary.warnings - shown | length %}
{% if hidden %}<p>... and {{ "{:,}".format(hidden) }} more: see <code>.to_arrow()</code>.</p>
{% endif %}<details><summary>Settings and notes</summary>
{% for name, value in rows %}{{ name }}: {{ value }}<br>{% endfor %}</details></div>"""


def render(
    summary: Summary, findings: Sequence[Finding], settings: Mapping[str, Any], notes: Sequence[str]
) -> str:
    """Return the HTML for the notebook cell. It contains no script."""
    return Template(_CELL, autoescape=True, finalize=escape_controls).render(
        summary=summary,
        shown=phrases.worst(findings, MOST_FINDINGS),
        rows=phrases.setting_rows(settings, notes),
        phrases=phrases,
        window=window,
    )

"""Makes docs/findings.md from the table of codes: python -m tests.report.findings_page"""

from ctcaudit.report.codes import CODES
from tests.support import ROOT

PAGE = ROOT / "docs" / "findings.md"

_OPENING = """\
<!-- Made from ctcaudit/report/codes.py by: python -m tests.report.findings_page -->
# Findings

Every finding has a code. An error gives exit 1; a warning does so only with `--fail-on warning`.
`--select`, `--ignore` and baselines silence findings: see [Reports](reports.md#gates).

| Code | Severity | Trigger |
|---|---|---|
"""


def page():
    rows = [f"| [`{c.name}`](#{c.name}) | {c.severity} | {c.trigger} |\n" for c in CODES.values()]
    sections = [
        f"\n## {c.name}\n\n{c.severity.capitalize()}. {c.trigger}\n\n"
        f"**Cause.** {c.explanation}\n\n**Fix.** {c.hint}\n"
        for c in CODES.values()
    ]
    return "".join([_OPENING, *rows, *sections])


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")

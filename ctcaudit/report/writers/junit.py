"""JUnit XML, with a test suite for each manifest and a test case for each code."""

from collections import Counter
from typing import BinaryIO
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ctcaudit.report.codes import CODES
from ctcaudit.report.findings import Finding
from ctcaudit.report.report import Report
from ctcaudit.report.tally import NOT_CHECKED
from ctcaudit.report.writers import phrases
from ctcaudit.report.writers.formats import View
from ctcaudit.report.writers.text import describe
from ctcaudit.util.wording import counted, escape_controls

MOST_PER_CASE = 50

# These have a case even when they pass. Other codes have one only when they are found, because
# whether they were looked for depends on the input and the options.
_ALWAYS_CHECKED = {
    "check": ("too-few-frames", "input-too-short", "bad-row"),
    "loss": ("too-few-frames", "blank-in-label", "label-out-of-range", "length-mismatch"),
}


def write(report: Report, view: View, stream: BinaryIO) -> None:
    """Write the suites. Errors fail their case, and so do warnings under --fail-on warning."""
    counts_by_file: dict[str, Counter[str]] = {}
    for file, counts in (report.by_file or {None: Counter()}).items():
        counts_by_file.setdefault(file or report.first_input, Counter()).update(counts)
    listed: dict[tuple[str, str], list[Finding]] = {}
    for code, findings in phrases.by_code(report.findings, report.summary).items():
        for finding in findings:
            listed.setdefault((finding.file or report.first_input, code), []).append(finding)
    always = _ALWAYS_CHECKED.get(report.command, ("too-few-frames",))
    root = Element("testsuites", name=f"ctcaudit {report.command}")
    for file, counts in counts_by_file.items():
        suite = SubElement(root, "testsuite", name=escape_controls(file))
        for code in CODES:
            if counts[code] or code in always:
                suite.append(_case(file, code, counts[code], listed.get((file, code), []), view))
                if _is_silenced(code, report):
                    SubElement(suite[-1], "skipped", message="silenced by --select or --ignore")
        _count_cases(suite)
    _count_cases(root)
    indent(root)
    stream.write(tostring(root, encoding="utf-8", xml_declaration=True) + b"\n")


def _case(file: str, code: str, count: int, findings: list[Finding], view: View) -> Element:
    case = Element("testcase", name=code, classname=escape_controls(file))
    if not count:
        return case
    shown = findings[:MOST_PER_CASE]
    lines = list(describe(shown))
    if count > len(shown):
        lines.append(f"... and {count - len(shown):,} more")
    severity = CODES[code].severity
    if severity == "error" or view.warnings_fail:
        message = f"{counted(count, severity)}: {CODES[code].trigger}"
        body = SubElement(case, "failure", message=message, type=code)
    else:
        body = SubElement(case, "system-out")
    body.text = "\n".join(lines)
    return case


def _is_silenced(code: str, report: Report) -> bool:
    settings = report.settings
    selected = [*settings.get("select", CODES), NOT_CHECKED]
    return code in settings.get("ignore", ()) or code not in selected


def _count_cases(element: Element) -> None:
    tags = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for attribute, tag in tags.items():
        element.set(attribute, str(len(element.findall(f".//{tag}"))))

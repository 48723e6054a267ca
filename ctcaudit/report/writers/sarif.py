"""SARIF 2.1.0, within the limits of GitHub's code scanning."""

from collections import Counter
from hashlib import blake2b
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote

from ctcaudit.report.codes import CODES, Code
from ctcaudit.report.findings import Finding
from ctcaudit.report.report import Report
from ctcaudit.report.writers import phrases
from ctcaudit.report.writers.formats import View
from ctcaudit.report.writers.github import is_repository_file, repository_path
from ctcaudit.report.writers.json_text import dumps
from ctcaudit.util.version import __version__
from ctcaudit.util.wording import counted, escape_controls

MOST_RESULTS = 5000  # GitHub keeps no more


def write(report: Report, view: View, stream: BinaryIO) -> None:
    """Write one run, with a rule for every code and a result for each of the worst findings."""
    findings = phrases.worst(report.findings, MOST_RESULTS)
    omitted = report.summary["errors"] + report.summary["warnings"] - len(findings)
    notes = [*report.notes, *report.summary.get("left_out", ())]
    if omitted:
        notes.append(
            f"The worst findings are listed; {counted(omitted, 'more is', 'more are')} not."
        )
    notifications = [{"level": "note", "message": {"text": _plain(note)}} for note in notes]
    seen: Counter[str] = Counter()
    run = {
        "tool": {
            "driver": {
                "name": "ctcaudit",
                "version": __version__,
                "rules": [_rule(code) for code in CODES.values()],
            }
        },
        "invocations": [{"executionSuccessful": True, "toolExecutionNotifications": notifications}],
        "results": [_result(finding, report.first_input, seen) for finding in findings],
        "properties": {
            "settings": report.settings,
            "summary": report.summary | {"omitted": omitted},
        },
    }
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    stream.write(dumps({"$schema": schema, "version": "2.1.0", "runs": [run]}).encode())


def _rule(code: Code) -> dict[str, Any]:
    return {
        "id": code.name,
        "shortDescription": {"text": code.trigger},
        "fullDescription": {"text": code.explanation},
        "help": {"text": code.hint},
        "defaultConfiguration": {"level": code.severity},
    }


def _result(finding: Finding, source: str, seen: Counter[str]) -> dict[str, Any]:
    uri = _uri(finding.file or source)
    line = finding.line or 1
    identity = _identity(finding, uri)
    seen[identity] += 1
    fingerprints = {"ctcaudit/v1": f"{identity}:{seen[identity]}"}
    # GitHub reads only this key. Its upload action fills it in for any file in the repository, and
    # warns if it finds another value there. So we give it only where the action cannot.
    if not is_repository_file(finding.file or source):
        fingerprints["primaryLocationLineHash"] = fingerprints["ctcaudit/v1"]
    location = {"artifactLocation": {"uri": uri}, "region": {"startLine": line, "endLine": line}}
    return {
        "ruleId": finding.code,
        "ruleIndex": list(CODES).index(finding.code),
        "level": finding.severity,
        "message": {"text": _plain(f"{phrases.sentence(finding)}. {finding.hint}")},
        "locations": [{"physicalLocation": location}],
        "partialFingerprints": fingerprints,
        "properties": {"id": finding.id, "index": finding.index, **finding.details},
    }


def _uri(file: str) -> str:
    path = repository_path(file)
    return (
        Path(path).as_uri() if Path(path).is_absolute() else quote(path, errors="surrogateescape")
    )


def _identity(finding: Finding, uri: str) -> str:
    """Return a hash without the line or index, so that an alert keeps its history if rows move."""
    subject = finding.id
    if subject is None or subject == str(finding.index):
        subject = finding.excerpt.text if finding.excerpt else finding.subject
    text = f"{finding.code}\n{uri}\n{subject}"
    return blake2b(text.encode(errors="backslashreplace"), digest_size=8).hexdigest()


def _plain(text: str) -> str:
    """Escape text for a SARIF message, where braces are placeholders and `[a](b)` is a link."""
    return escape_controls(text).replace("{", "{{").replace("}", "}}").replace("](", "]\\(")

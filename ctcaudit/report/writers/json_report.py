"""The JSON report: strict, in ASCII, and the same bytes on every run."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, BinaryIO

from ctcaudit.errors import CtcAuditError
from ctcaudit.report.envelope import envelope
from ctcaudit.report.writers.formats import View
from ctcaudit.report.writers.json_text import dumps, one_line

if TYPE_CHECKING:
    from ctcaudit.report.report import Report


def error_document(command: str | None, error: CtcAuditError) -> str:
    """The document of a command that could not run."""
    failure = {"message": error.message, "hint": error.hint}
    return dumps(envelope(command, ok=False) | {"error": failure})


def write(report: "Report", view: View, stream: BinaryIO) -> None:
    """Write the document. Its long lists are streamed, with an entry to a line."""
    head = report.head()
    if report.spool is None:
        head["findings"] = [finding.to_dict() for finding in report.findings]
    stream.write(dumps(head).removesuffix("\n}\n").encode())
    if report.spool:
        findings = (one_line(each.to_dict()).encode() for each in report.spool.in_index_order())
        _write_list("findings", findings, stream)
    if report.lists_samples:
        _write_list("samples", _samples(report), stream)
    stream.write(b"\n}\n")


def _samples(report: "Report") -> Iterator[bytes]:
    from ctcaudit.report.report import listed_columns
    from ctcaudit.report.writers.sample_rows import json_objects

    for table in report.store.tables():
        if table.num_rows:
            yield json_objects(listed_columns(table), separator=",\n    ")


def _write_list(name: str, entries: Iterable[bytes], stream: BinaryIO) -> None:
    stream.write(f',\n  "{name}": ['.encode())
    for number, entry in enumerate(entries):
        stream.write((b",\n    " if number else b"\n    ") + entry)
    stream.write(b"\n  ]")

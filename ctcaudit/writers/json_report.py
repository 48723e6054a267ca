"""The JSON report: strict, in ASCII, and the same bytes on every run."""

from typing import TYPE_CHECKING, BinaryIO

from ctcaudit.errors import CtcAuditError
from ctcaudit.results.envelope import envelope
from ctcaudit.writers.formats import View
from ctcaudit.writers.json_text import dumps

if TYPE_CHECKING:
    from ctcaudit.results.report import Report


def error_document(command: str | None, error: CtcAuditError) -> str:
    """The document of a command that could not run."""
    failure = {"message": error.message, "hint": error.hint}
    return dumps(envelope(command, ok=False) | {"error": failure})


def write(report: "Report", view: View, stream: BinaryIO) -> None:
    """Write the document, streaming its samples a block at a time."""
    head = dumps(report.head())
    if not report.lists_samples:
        stream.write(head.encode())
        return
    from ctcaudit.results.report import listed_columns
    from ctcaudit.writers.sample_rows import json_objects

    stream.write(head.removesuffix("\n}\n").encode() + b',\n  "samples": [')
    opening = b"\n    "
    for table in report.store.tables():
        if table.num_rows:
            stream.write(opening + json_objects(listed_columns(table), separator=",\n    "))
            opening = b",\n    "
    stream.write(b"\n  ]\n}\n")

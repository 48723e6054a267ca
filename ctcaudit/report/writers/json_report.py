"""The JSON report. It is strict JSON in ASCII, and the same input gives the same bytes."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, BinaryIO

from ctcaudit.errors import CtcAuditError
from ctcaudit.report.writers.formats import View
from ctcaudit.report.writers.json_text import dumps, envelope, one_line

if TYPE_CHECKING:
    from ctcaudit.report.report import Report


def error_document(command: str | None, error: CtcAuditError) -> str:
    """Return the JSON document for a command that could not run."""
    failure = {"message": error.message, "hint": error.hint}
    return dumps(envelope(command, ok=False) | {"error": failure})


def write(report: "Report", view: View, stream: BinaryIO) -> None:
    """Write the report, with each finding and each sample on a line of its own."""
    stream.write(dumps(report.head()).removesuffix("\n}\n").encode())
    _write_list("findings", (one_line(each.to_dict()).encode() for each in report.findings), stream)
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

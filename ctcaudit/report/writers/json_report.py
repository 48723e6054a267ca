"""The JSON report. It is strict JSON in ASCII, and the same input gives the same bytes."""

from collections.abc import Iterable
from typing import BinaryIO

from ctcaudit.report.report import Report, listed_columns
from ctcaudit.report.writers.formats import View
from ctcaudit.report.writers.json_text import dumps, one_line
from ctcaudit.report.writers.sample_rows import json_objects


def write(report: Report, view: View, stream: BinaryIO) -> None:
    """Write the report, with each finding, token and sample on a line of its own."""
    stream.write(dumps(report.head()).removesuffix("\n}\n").encode())
    _write_list("findings", (one_line(each.to_dict()).encode() for each in report.findings), stream)
    if report.tokens:
        _write_list("tokens", (one_line(each).encode() for each in report.tokens), stream)
    if report.lists_samples:
        tables = (listed_columns(table) for table in report.store.tables() if table.num_rows)
        _write_list("samples", (json_objects(table, ",\n    ") for table in tables), stream)
    stream.write(b"\n}\n")


def _write_list(name: str, entries: Iterable[bytes], stream: BinaryIO) -> None:
    stream.write(f',\n  "{name}": ['.encode())
    for number, entry in enumerate(entries):
        stream.write((b",\n    " if number else b"\n    ") + entry)
    stream.write(b"\n  ]")

"""`ctcaudit schema`."""

from ctcaudit.cli import streams
from ctcaudit.writers import json_text
from ctcaudit.writers.schema import report_schema


def schema() -> None:
    """Print the JSON Schema (draft 2020-12) of every document that --json prints.

    Examples:
        ctcaudit schema > ctcaudit.schema.json
    """
    streams.show(json_text.dumps(report_schema()))

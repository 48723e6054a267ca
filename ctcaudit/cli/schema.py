"""`ctcaudit schema`."""

from ctcaudit.cli import streams
from ctcaudit.writers import json_text


def schema() -> None:
    """Print the JSON Schema (draft 2020-12) of every document that --json prints.

    Examples:
        ctcaudit schema > ctcaudit.schema.json
    """
    from ctcaudit.writers.json_schema import report_schema

    streams.show(json_text.dumps(report_schema()))

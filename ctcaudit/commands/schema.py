"""`ctcaudit schema`: the JSON Schema of every document."""

from ctcaudit.commands.caller import Caller, Document
from ctcaudit.options.commands import SchemaOptions
from ctcaudit.report.writers.json_schema import report_schema
from ctcaudit.report.writers.json_text import dumps


def run(options: SchemaOptions, caller: Caller) -> Document:
    """The schema is printed as it is, with no envelope."""
    schema = report_schema()
    return Document(schema, lambda paint: dumps(schema))

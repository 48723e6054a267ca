"""`ctcaudit schema`: print the JSON Schema of the commands' JSON output."""

from ctcaudit.commands.caller import Caller, Document
from ctcaudit.options.commands import SchemaOptions
from ctcaudit.report.writers.json_schema import report_schema
from ctcaudit.report.writers.json_text import dumps


def run(options: SchemaOptions, caller: Caller) -> Document:
    """Return the schema, which is printed without the usual envelope."""
    schema = report_schema()
    return Document(schema, lambda paint: dumps(schema))

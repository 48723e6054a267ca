"""The published JSON Schema, generated from the types in `report.documents`.

pydantic is slow to import, so import this module only where the schema is wanted.
"""

from typing import Any

from pydantic import TypeAdapter
from pydantic.alias_generators import to_snake
from pydantic.json_schema import GenerateJsonSchema

from ctcaudit.report.documents import BODIES, Envelope, Failure


class _Generator(GenerateJsonSchema):
    def normalize_name(self, name: str) -> str:
        """Publish `FindingEntry` as `#/$defs/finding`, a name that other schemas may refer to."""
        return to_snake(super().normalize_name(name).removesuffix("Entry"))

    def field_title_should_be_set(self, schema: Any) -> bool:
        """Return False, since a title would only repeat the field's name."""
        return False


def report_schema() -> dict[str, Any]:
    """Return the schema of every document: an envelope, with a failure or the command's body."""
    kinds = dict.fromkeys([Envelope, Failure, *BODIES.values()])
    references, definitions = TypeAdapter.json_schemas(
        [(kind, "validation", TypeAdapter(kind)) for kind in kinds], schema_generator=_Generator
    )
    bodies = [
        {"if": {"properties": {"command": {"const": name}}}, "then": references[body, "validation"]}
        for name, body in BODIES.items()
    ]
    return {
        "$schema": _Generator.schema_dialect,
        **definitions["$defs"].pop("envelope"),
        "title": "ctcaudit report",
        "if": {"required": ["error"]},
        "then": references[Failure, "validation"],
        "else": {"allOf": bodies},
        **definitions,
    }

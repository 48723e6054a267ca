"""What all JSON documents share: their opening fields, and strict values."""

import math
import os
from collections.abc import Mapping
from typing import Any

from ctcaudit.util.version import __version__

SCHEMA_VERSION = 1


def envelope(command: str | None, ok: bool) -> dict[str, Any]:
    """The fields that every document opens with."""
    return {
        "schema_version": SCHEMA_VERSION,
        "tool": {"name": "ctcaudit", "version": __version__},
        "command": command,
        "ok": ok,
    }


def strict(value: Any) -> Any:
    """`value` in JSON's own types. A number that is not finite becomes null."""
    if value is None or isinstance(value, str | int):  # by far the most common, so first
        return value
    if isinstance(value, Mapping):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return strict(value.tolist()) if hasattr(value, "tolist") else value

"""Serialize values as strict JSON in ASCII, and build the fields that all documents share."""

import json
import math
import os
from collections.abc import Mapping
from typing import Any

from ctcaudit.util.version import __version__
from ctcaudit.util.wording import RUNNER_COMMAND

SCHEMA_VERSION = 1


def envelope(command: str | None, ok: bool) -> dict[str, Any]:
    """Return the fields that every JSON document begins with."""
    return {
        "schema_version": SCHEMA_VERSION,
        "tool": {"name": "ctcaudit", "version": __version__},
        "command": command,
        "ok": ok,
    }


def strict(value: Any) -> Any:
    """Convert `value` to JSON's own types. NaN and infinity become None."""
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


def dumps(document: Any) -> str:
    """Return indented JSON that ends with a newline."""
    return _escape_runner_commands(json.dumps(strict(document), indent=2, allow_nan=False)) + "\n"


def one_line(value: Any) -> str:
    """Return JSON on a single line."""
    return _escape_runner_commands(json.dumps(strict(value), allow_nan=False))


def _escape_runner_commands(text: str) -> str:
    """Return equivalent JSON in which a CI runner finds no `##[...]` command."""
    return RUNNER_COMMAND.sub(r"\\u0023", text) if "##" in text else text

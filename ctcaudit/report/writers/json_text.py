"""Values as strict JSON in ASCII."""

import json
from typing import Any

from ctcaudit.report.envelope import strict
from ctcaudit.util.wording import RUNNER_COMMAND


def dumps(document: Any) -> str:
    """An indented document that ends with a newline."""
    return _unheard(json.dumps(strict(document), indent=2, allow_nan=False)) + "\n"


def one_line(value: Any) -> str:
    """A value with no line break in it."""
    return _unheard(json.dumps(strict(value), allow_nan=False))


def _unheard(text: str) -> str:
    """The same JSON, spelt so that a CI runner finds no command in it."""
    return RUNNER_COMMAND.sub(r"\\u0023", text) if "##" in text else text

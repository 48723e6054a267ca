"""The page's Jinja templates, which escape all user text that enters the page."""

from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from ctcaudit.report.codes import CODES
from ctcaudit.report.writers import phrases
from ctcaudit.report.writers.json_text import one_line
from ctcaudit.util.wording import counted, escape_controls

_LONGEST_TEXT = 600


def _shown(value: Any) -> Any:
    """Shorten a value and escape its control characters, before Jinja escapes it for HTML."""
    if isinstance(value, Markup) or not isinstance(value, str):
        return value
    return escape_controls(value if len(value) <= _LONGEST_TEXT else f"{value[:_LONGEST_TEXT]}...")


_ENVIRONMENT = Environment(
    loader=PackageLoader(__package__, "assets"),
    autoescape=True,
    finalize=_shown,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters |= {
    "grouped": "{:,}".format,
    "json": lambda value: escape(one_line(value)),
    "uncut": lambda text: escape(escape_controls(text)),
}
_ENVIRONMENT.globals |= {"CODES": CODES, "phrases": phrases, "counted": counted, "ord": ord}

PAGE = _ENVIRONMENT.get_template("report.html")
PARTS: Any = _ENVIRONMENT.get_template("parts.html").module
SCRIPT = "".join(
    (files(__package__) / "assets" / name).read_text("utf-8")
    for name in ("listing.js", "inputs.js", "decisions.js", "review.js")
)

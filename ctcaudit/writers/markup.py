"""Users' text as HTML. Everything of theirs that enters a page passes through here."""

import html

from ctcaudit.results.findings import Excerpt
from ctcaudit.writers.excerpts import window
from ctcaudit.writers.layout import inert

_LONGEST = 600
_EXCERPT_COLUMNS = 110


def escaped(text: str) -> str:
    return html.escape(inert(text if len(text) <= _LONGEST else f"{text[:_LONGEST]}..."))


def marked(excerpt: Excerpt) -> str:
    runs = window(excerpt, _EXCERPT_COLUMNS)
    return "".join(
        f"<mark>{html.escape(text)}</mark>" if is_marked else html.escape(text)
        for text, is_marked in runs
    )

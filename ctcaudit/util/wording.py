"""Helpers for messages: plurals, quoting, escaping and display width."""

import re
import shlex
import sys
import unicodedata
from collections.abc import Iterable
from typing import Any

from rich.cells import cell_len

_ESCAPES = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}
_JOINERS = "\u200c\u200d"  # ordinary spelling in Persian, Indic scripts and emoji
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# GitHub and Azure runners obey `##[error]` and `##vso[...]` anywhere in a line.
RUNNER_COMMAND = re.compile(r"(?<=#)#(?=(?:vso)?\[)")
# A password may hold a slash, as S3's keys do, but digits before a slash are a port.
_URL_USER = r"[^/?\s]*@|[^/?\s:@]*:\d*[^\d/?\s@][^?\s@]*@"
_URL_PATH = r"(?:[^?:\n]|:[^/?\n])*"  # it may hold spaces and quotes, but not the next URL
_URL_QUERY = r"""\?[^\s'"]*[^\s'",.:;)]"""  # punctuation after it belongs to the sentence
URL = rf"://(?:{_URL_USER})?({_URL_PATH})(?:{_URL_QUERY})?"  # group 1 is what may be shown


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Return a count with its noun, as in `1 repeat` or `1,200 repeats`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def visible(text: str) -> str:
    """Return `text` with escapes for the characters that a terminal or XML would not show."""
    if text.isprintable():
        return text
    return "".join(map(_visible_character, text))


def _visible_character(character: str) -> str:
    if character.isprintable() or character in _JOINERS or unicodedata.category(character) == "Zs":
        return character
    point = ord(character)
    if point < 0x100:
        return _ESCAPES.get(character, f"\\x{point:02x}")
    return f"\\u{point:04x}" if point < 0x10000 else f"\\U{point:08x}"


def quoted(text: str, limit: int = 60) -> str:
    """Return a user's value in quotes for a message, cut to `limit` characters."""
    text = redact_urls(text)  # once it is cut, a password would not be recognised
    return f"'{text}'" if len(text) <= limit else f"'{text[: limit - 3]}...'"


def redact_urls(value: Any) -> Any:
    """Remove the user part and the query of each URL in a text, or in lists and dicts of texts.

    >>> redact_urls("'https://me:secret@host/a.wav?token=1' is a URL")
    "'https://host/a.wav' is a URL"
    """
    if isinstance(value, str):
        return re.sub(URL, r"://\1", value) if "://" in value else value
    if isinstance(value, dict):
        return {key: redact_urls(item) for key, item in value.items()}
    return type(value)(map(redact_urls, value)) if type(value) in (list, tuple) else value


def quote_word(word: str) -> str:
    """Quote one word of a suggested command for the user's shell, which is cmd.exe on Windows."""
    if sys.platform != "win32":
        return shlex.quote(word)
    if re.fullmatch(r"[\w@+=:,./\\-]+", word):
        return word
    # A quote is doubled, and so are the backslashes before one, the closing quote included.
    return '"' + re.sub(r'(\\*)("|\Z)', r"\1\1\2\2", word) + '"'


def shell_command(words: Iterable[str]) -> str:
    """Join words into a command that the user can paste."""
    return " ".join(map(quote_word, words))


def escape_controls(text: str) -> str:
    """Return a user's text as one line that neither a terminal nor a CI runner will interpret.

    Runners also obey `::` at the start of a line, so the caller must put other text before it.
    """
    text = visible(text)
    return RUNNER_COMMAND.sub(r"\\x23", text) if "##" in text else text


def width(text: str) -> int:
    """Return the number of terminal columns that `text` takes, ignoring colour codes."""
    if "\x1b" in text:
        text = _COLOUR.sub("", text)
    return len(text) if text.isascii() else cell_len(text)

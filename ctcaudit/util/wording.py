"""Small helpers for messages."""

import re
import unicodedata

_ESCAPES = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}
_JOINERS = "\u200c\u200d"  # ordinary spelling in Persian, Indic scripts and emoji
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# GitHub and Azure runners obey `##[error]` and `##vso[...]` anywhere in a line.
RUNNER_COMMAND = re.compile(r"(?<=#)#(?=(?:vso)?\[)")


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """`1 repeat`, `1,200 repeats`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def visible(text: str) -> str:
    """Spell out the characters that a terminal, a CI log or XML would act on or refuse."""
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
    """A user's value inside a message: in quotes, and cut if it is long."""
    return f"'{text}'" if len(text) <= limit else f"'{text[: limit - 3]}...'"


def escape_controls(text: str) -> str:
    """Users' text as one line that neither a terminal nor a CI runner acts on.

    Runners also obey `::` after any indentation, so something else must begin the line.
    """
    text = visible(text)
    return RUNNER_COMMAND.sub(r"\\x23", text) if "##" in text else text


def width(text: str) -> int:
    """Terminal columns: two for a wide character, none for a combining mark or a colour."""
    if "\x1b" in text:
        text = _COLOUR.sub("", text)
    return len(text) if text.isascii() else sum(map(_character_width, text))


def _character_width(character: str) -> int:
    joins_a_syllable = "\u1160" <= character <= "\u11ff"  # decomposed Hangul
    if joins_a_syllable or unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1

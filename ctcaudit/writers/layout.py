"""Building blocks of text for a terminal or a CI log."""

import re
import textwrap
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ctcaudit.wording import visible

_MOST_COLUMNS = 100
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# GitHub and Azure runners obey `##[error]` and `##vso[...]` anywhere in a line.
RUNNER_COMMAND = re.compile(r"(?<=#)#(?=(?:vso)?\[)")


@dataclass(frozen=True)
class _Style:
    code: str = ""

    def __call__(self, text: str) -> str:
        return f"\x1b[{self.code}m{text}\x1b[0m" if self.code and text else text


@dataclass(frozen=True)
class Palette:
    """`paint.error("text")` colours text, or returns it as it is. Colour never carries meaning.

    `columns` is the terminal's width, or 0 where lines are best left whole.
    """

    error: _Style = _Style()
    warning: _Style = _Style()
    good: _Style = _Style()
    hint: _Style = _Style()
    bold: _Style = _Style()
    dim: _Style = _Style()
    columns: int = 0


PLAIN = Palette()
COLOURED = Palette(
    _Style("1;31"), _Style("1;33"), _Style("1;32"), _Style("36"), _Style("1"), _Style("2")
)


def inert(text: str) -> str:
    """Users' text as one line that neither a terminal nor a CI runner acts on.

    Runners also obey `::` after any indentation, so something else must begin the line.
    """
    return RUNNER_COMMAND.sub(r"\\x23", visible(text))


def width(text: str) -> int:
    """Terminal columns: two for a wide character, none for a combining mark or a colour."""
    text = _COLOUR.sub("", text)
    return len(text) if text.isascii() else sum(map(_character_width, text))


def _character_width(character: str) -> int:
    joins_a_syllable = "\u1160" <= character <= "\u11ff"  # decomposed Hangul
    if joins_a_syllable or unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


def labelled(label: str, text: str, paint: Palette = PLAIN) -> list[str]:
    """`label` and then `text`, which a terminal gets wrapped under its own beginning."""
    text, indent = inert(text), width(label)
    room = min(paint.columns, _MOST_COLUMNS) - indent
    if room < 30 or "::" in text:
        return [label + text]
    first, *rest = textwrap.wrap(text, room, break_long_words=False, break_on_hyphens=False) or [""]
    return [label + first, *(" " * indent + line for line in rest)]


def table(
    header: Sequence[str], rows: Sequence[Sequence[str]], align: str, paint: Palette = PLAIN
) -> list[str]:
    """Aligned lines. `align` has `<` or `>` per column. Cells must be inert already."""
    rows = [[paint.dim(title) for title in header], *rows] if header else rows
    widths = [max(map(width, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        gaps = [" " * (size - width(cell)) for cell, size in zip(row, widths, strict=True)]
        cells = zip(row, gaps, align, strict=True)
        padded = (cell + gap if side == "<" else gap + cell for cell, gap, side in cells)
        lines.append(("  " + "  ".join(padded)).rstrip())
    return lines


def header(
    command: str, settings: Mapping[str, Any], notes: Sequence[str], paint: Palette = PLAIN
) -> list[str]:
    """The lines that open a text report: what was given or inferred, then the caveats."""
    rows = setting_rows(settings) + [("note", note) for note in notes]
    size = max((len(name) for name, _ in rows), default=0)
    lines = [paint.bold(f"ctcaudit {command}")]
    for name, value in rows:
        lines += labelled(f"  {paint.dim(name.ljust(size))}  ", value, paint)
    return lines


def setting_rows(settings: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The settings that have a value, in words."""
    rows = [(name.replace("_", " "), _in_words(value)) for name, value in settings.items()]
    return [(name, value) for name, value in rows if value]


def _in_words(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key}={_in_words(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_in_words, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else str(value)

"""Colours, wrapped lines and tables for a terminal or a CI log."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ctcaudit.report.writers.phrases import setting_rows
from ctcaudit.util.wording import escape_controls, width

_MOST_COLUMNS = 100


@dataclass(frozen=True)
class _Style:
    code: str = ""

    def __call__(self, text: str) -> str:
        return f"\x1b[{self.code}m{text}\x1b[0m" if self.code and text else text


@dataclass(frozen=True)
class Palette:
    """Text styles, used as in `paint.error("text")`. Output must also be readable without them.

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


def labelled(label: str, text: str, paint: Palette = PLAIN) -> list[str]:
    """Return `label` followed by `text`, wrapped with a hanging indent on a terminal."""
    text, indent = escape_controls(text), width(label)
    room = min(paint.columns, _MOST_COLUMNS) - indent
    if room < 30 or "::" in text:
        return [label + text]
    first, *rest = textwrap.wrap(text, room, break_long_words=False, break_on_hyphens=False) or [""]
    return [label + first, *(" " * indent + line for line in rest)]


def table(
    header: Sequence[str], rows: Sequence[Sequence[str]], align: str, paint: Palette = PLAIN
) -> list[str]:
    """Return a table's lines. `align` has `<` or `>` per column. Cells must already be escaped."""
    rows = [[paint.dim(title) for title in header], *rows] if header else rows
    columns = list(zip(*rows, strict=True))
    return aligned(columns, [max(map(width, column)) for column in columns], align) if rows else []


def aligned(columns: Sequence[Sequence[str]], widths: Sequence[int], align: str) -> list[str]:
    """Return table lines with given column widths, so that a long table can be made in parts."""
    padded = [
        [cell + " " * (size - width(cell)) for cell in column]
        if side == "<"
        else [" " * (size - width(cell)) + cell for cell in column]
        for column, size, side in zip(columns, widths, align, strict=True)
    ]
    return [f"  {'  '.join(row)}".rstrip() for row in zip(*padded, strict=True)]


def header(
    command: str, settings: Mapping[str, Any], notes: Sequence[str], paint: Palette = PLAIN
) -> list[str]:
    """Return the first lines of a text report: the command, its settings and its notes."""
    rows = setting_rows(settings, notes)
    size = max((len(name) for name, _ in rows), default=0)
    lines = [paint.bold(f"ctcaudit {command}")]
    for name, value in rows:
        lines += labelled(f"  {paint.dim(name.ljust(size))}  ", value, paint)
    return lines

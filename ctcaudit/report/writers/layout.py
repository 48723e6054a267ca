"""Building blocks of text for a terminal or a CI log."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ctcaudit.report.phrases import setting_rows
from ctcaudit.util.wording import escape_controls, width

_MOST_COLUMNS = 100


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


def labelled(label: str, text: str, paint: Palette = PLAIN) -> list[str]:
    """`label` and then `text`, which a terminal gets wrapped under its own beginning."""
    text, indent = escape_controls(text), width(label)
    room = min(paint.columns, _MOST_COLUMNS) - indent
    if room < 30 or "::" in text:
        return [label + text]
    first, *rest = textwrap.wrap(text, room, break_long_words=False, break_on_hyphens=False) or [""]
    return [label + first, *(" " * indent + line for line in rest)]


def table(
    header: Sequence[str], rows: Sequence[Sequence[str]], align: str, paint: Palette = PLAIN
) -> list[str]:
    """Aligned lines. `align` has `<` or `>` per column. Cells must be escaped already."""
    rows = [[paint.dim(title) for title in header], *rows] if header else rows
    columns = list(zip(*rows, strict=True))
    return aligned(columns, [max(map(width, column)) for column in columns], align) if rows else []


def aligned(columns: Sequence[Sequence[str]], widths: Sequence[int], align: str) -> list[str]:
    """Lines of a table whose widths are known, so that a long one can be made in parts."""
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
    """The lines that open a text report: what was given or inferred, then the caveats."""
    rows = setting_rows(settings, notes)
    size = max((len(name) for name, _ in rows), default=0)
    lines = [paint.bold(f"ctcaudit {command}")]
    for name, value in rows:
        lines += labelled(f"  {paint.dim(name.ljust(size))}  ", value, paint)
    return lines

"""Cut a long label down to the part around its marks, and escape it for display."""

import re

from ctcaudit.report.findings import Excerpt
from ctcaudit.util.wording import RUNNER_COMMAND, escape_controls, visible, width

_CUT = "..."


def window(excerpt: Excerpt, columns: int) -> list[tuple[str, bool]]:
    """Return (escaped text, is marked) runs around the first mark, at most `columns` wide."""
    text = excerpt.text
    anchor = min((start for start, _ in excerpt.marks), default=0)
    # Four code points to a column leaves room for combining marks, and keeps a huge label cheap.
    first, last = max(0, anchor - 4 * columns), min(len(text), anchor + 4 * columns)
    cells, sizes = _cells(text[first:last])
    start, stop = 0, len(cells)
    if sum(sizes) > columns or len(cells) < len(text):
        start, stop = _around(sizes, min(anchor - first, len(cells)), columns - 2 * len(_CUT))
    cells, marked = cells[start:stop], _marked(excerpt, first, sizes)[start:stop]
    if first + start > 0:
        cells, marked = [_CUT, *cells], b"\0" + marked
    if first + stop < len(text):
        cells, marked = [*cells, _CUT], marked + b"\0"
    runs = re.finditer(b"\0+|(\1+)", marked)
    return [("".join(cells[run.start() : run.end()]), bool(run[1])) for run in runs]


def _marked(excerpt: Excerpt, first: int, sizes: list[int]) -> bytes:
    """Return a byte for each character from `first` on: 1 if it is marked, else 0."""
    marked = bytearray(len(sizes))
    for low, high in excerpt.marks:
        low, high = max(low - first, 0), min(high - first, len(sizes))
        while 0 < low < high and not sizes[low]:  # an accent is shown on its letter
            low -= 1
        if low < high:
            marked[low:high] = b"\1" * (high - low)
    return bytes(marked)


def _cells(text: str) -> tuple[list[str], list[int]]:
    """Return each character's escaped form, and its width in columns."""
    if text.isascii() and escape_controls(text) == text:
        return list(text), [1] * len(text)
    cells = [visible(character) for character in text]
    for match in RUNNER_COMMAND.finditer(text):
        cells[match.start()] = "\\x23"
    return cells, [width(cell) for cell in cells]


def _around(sizes: list[int], anchor: int, room: int) -> tuple[int, int]:
    """Return the range that fits in `room` columns, with `anchor` about a third of the way in."""
    start = stop = anchor
    used = 0
    for limit in (room // 3, room):
        while start > 0 and used + sizes[start - 1] <= limit:
            start -= 1
            used += sizes[start]
        while stop < len(sizes) and used + sizes[stop] <= room:
            used += sizes[stop]
            stop += 1
    while start < anchor and not sizes[start]:
        start += 1
    return start, stop

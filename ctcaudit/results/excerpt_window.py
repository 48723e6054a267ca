"""A label cut down to the part around its marks, in pieces that are safe to show."""

from itertools import groupby

from ctcaudit.results.findings import Excerpt
from ctcaudit.wording import RUNNER_COMMAND, visible, width

_CUT = "..."


def window(excerpt: Excerpt, columns: int) -> list[tuple[str, bool]]:
    """Runs of inert text, each with whether it is marked. Together they fill at most `columns`."""
    text = excerpt.text
    anchor = min((start for start, _ in excerpt.marks), default=0)
    # Four code points to a column leaves room for combining marks, and keeps a huge label cheap.
    first, last = max(0, anchor - 4 * columns), min(len(text), anchor + 4 * columns)
    cells = [visible(character) for character in text[first:last]]
    for match in RUNNER_COMMAND.finditer(text[first:last]):
        cells[match.start()] = "\\x23"
    sizes = [width(cell) for cell in cells]
    start, stop = 0, len(cells)
    if sum(sizes) > columns or len(cells) < len(text):
        start, stop = _around(sizes, min(anchor - first, len(cells)), columns - 2 * len(_CUT))
    marked = [False] * len(cells)
    for low, high in excerpt.marks:
        for position in range(max(low - first, 0), min(high - first, len(cells))):
            marked[position] = True
    for position in range(len(cells) - 1, 0, -1):
        if marked[position] and not sizes[position]:  # an accent is shown on its letter
            marked[position - 1] = True
    shown = list(zip(cells[start:stop], marked[start:stop], strict=True))
    if first + start > 0:
        shown.insert(0, (_CUT, False))
    if first + stop < len(text):
        shown.append((_CUT, False))
    runs = groupby(shown, key=lambda cell: cell[1])
    return [("".join(cell for cell, _ in run), is_marked) for is_marked, run in runs]


def _around(sizes: list[int], anchor: int, room: int) -> tuple[int, int]:
    """The span that fits `room`, with `anchor` a third of the way in where the text allows."""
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

"""Format a label for display under a finding."""

from collections.abc import Iterable
from itertools import accumulate

from ctcaudit.report.findings import Excerpt
from ctcaudit.sources.block import Block

MAX_TOKENS = 1000


def label_excerpt(
    block: Block, row: int, marked: Iterable[tuple[int, int]] = (), caption: str = ""
) -> Excerpt:
    """Return a sample's label as text, with the ascending [start, stop) token runs `marked`."""
    labeler, labels, marked = block.labeler, block.labels, list(marked)
    begin, end = labels.offsets[row : row + 2].tolist()
    skipped = max(marked[0][0] - MAX_TOKENS // 2, 0) if marked and end - begin > MAX_TOKENS else 0
    codes = labels.pieces.codes[begin + skipped : min(end, begin + skipped + MAX_TOKENS)]
    tokens = list(map(labels.pieces.name, codes.tolist()))
    are_numbers = labeler.tokenizer.name == "ids" and labeler.vocabulary is None
    spaced = are_numbers or labeler.tokenizer.name == "words" or set(map(len, tokens)) != {1}
    gap = " " if spaced else ""
    if len(tokens) < end - begin:
        last = skipped + len(tokens)
        marked = [(a - skipped, min(b, last) - skipped) for a, b in marked if a < last]
    if spaced:
        starts = [0, *accumulate(len(token) + 1 for token in tokens)]
        marked = [(starts[start], starts[stop] - 1) for start, stop in marked]
    marks = tuple(marked)
    return Excerpt(gap.join(tokens), marks, caption if marks else "", len(codes) == end - begin)


def repeats_excerpt(block: Block, row: int) -> Excerpt:
    """Return a sample's label as text, with each run of equal ids marked."""
    labels = block.labels
    ids = labels.row_ids(row)
    pairs = (ids[1:] == ids[:-1]).nonzero()[0][:MAX_TOKENS].tolist()
    runs: list[tuple[int, int]] = []
    for position in pairs:
        start = runs.pop()[0] if runs and runs[-1][1] == position + 1 else position
        runs.append((start, position + 2))
    written = labels.pieces.codes[labels.offsets[row] :]
    caption = "a blank must separate these"
    if any(written.item(n) != written.item(n + 1) for n in pairs):
        caption += ": they have the same id"
    return label_excerpt(block, row, runs, caption)

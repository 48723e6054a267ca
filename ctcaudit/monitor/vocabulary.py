"""Show the labels of a training run as text, for `ctcaudit run --vocab`."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

from ctcaudit.labels.vocabulary import SPACE_NAMES, Vocabulary
from ctcaudit.labels.vocabulary_files import read_vocabulary
from ctcaudit.report.findings import Excerpt, Finding

_MOST_UNLISTED_CLASSES = 2  # such as the blank, or start and end tokens


class LabelSpeller:
    """Turns ids into text with a vocabulary file, which is read at once."""

    def __init__(self, path: Path) -> None:
        self._as_listed, self._after_blank = (read_vocabulary(path, x) for x in (False, True))

    def vocabulary(self, classes: int, blank: int) -> Vocabulary | None:
        """Return the vocabulary as an output layer numbers it, or None if it is another layer's."""
        listed = self._as_listed
        if not 0 <= classes - listed.size <= _MOST_UNLISTED_CLASSES:
            return None
        lacks_blank = blank == 0 and classes > listed.size and not listed.holds_blank
        return self._after_blank if lacks_blank else listed

    def spelled(self, finding: Finding) -> Finding:
        """Return a sample's finding with its label as text, unless the item's own text is known."""
        details, excerpt = finding.details, finding.excerpt
        if excerpt is None or "text" in details or "classes" not in details:
            return finding
        if (vocabulary := self.vocabulary(details["classes"], details["blank"])) is None:
            return finding
        pieces = _pieces(vocabulary, map(int, excerpt.text.split()))
        excerpt = onto_pieces(excerpt, pieces)
        text = "".join(_pieces(vocabulary, details["label"])).strip()
        return replace(finding, details={**details, "text": text}, excerpt=excerpt)


def onto_pieces(ids: Excerpt, pieces: list[str]) -> Excerpt:
    """Return an excerpt of ids with each id replaced by its piece of text, and its marks moved."""
    starts = [0, *accumulate(map(len, pieces))]
    positions = ((ids.text.count(" ", 0, a), ids.text.count(" ", 0, b) + 1) for a, b in ids.marks)
    marks = tuple((starts[a], starts[b]) for a, b in positions)
    return replace(ids, text="".join(pieces), marks=marks)


def _pieces(vocabulary: Vocabulary, ids: Iterable[int]) -> list[str]:
    tokens = (" " if id == vocabulary.space else vocabulary.tokens.get(id, f"<{id}>") for id in ids)
    return [token.replace(SPACE_NAMES[-1], " ") for token in tokens]

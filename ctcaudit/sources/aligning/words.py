"""Turn the best path of a label's tokens into the positions of its words."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ctcaudit.ctc.alignment import Alignment, best_path
from ctcaudit.ctc.batch import AligningBackend, ScoreKind
from ctcaudit.ctc.spans import WordBreaks, forgiving_ends
from ctcaudit.inference.label_quality import FrameScale, as_text, separator_of, word_breaks
from ctcaudit.labels import Labeler
from ctcaudit.labels.plain import Bytes, Chars
from ctcaudit.report.writers.words import AlignedSample, Word
from ctcaudit.sources.block import Block

NO_WORDS = (
    "the word boundaries are unknown, so each token is listed alone; for words, give a --vocab "
    "with a space, a | or ▁ pieces"
)


@dataclass(frozen=True)
class Placed:
    """A sample's alignment, and the scale from its frames to seconds or pixels, if known."""

    alignment: Alignment
    scale: FrameScale | None
    offset_seconds: float | None = None


def align_label(
    scores: np.ndarray,
    kind: ScoreKind,
    label: np.ndarray,
    blank: int,
    separator: int | None,
    backend: AligningBackend,
) -> Alignment | None:
    """Return the best alignment of `label` to (T, V) native float scores, or None if it has none.

    Some models open or close with a separator that labels lack. It counts as a blank there, so
    that the first or last word is not stretched over it.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = np.log(scores, dtype=np.float64) if kind == "probs" else scores
        states = best_path(forgiving_ends(logs, blank, separator), label, blank, backend)
        return None if states is None else Alignment.along(states, scores, label, blank, kind)


class WordWriter:
    """Passes each sample's words to `write`, in order, and counts the samples."""

    def __init__(self, write: Callable[[AlignedSample], object]) -> None:
        self._write = write
        self.samples = self.aligned = 0
        self.knows_words = True

    def add(self, block: Block, rows: Sequence[int], placed: Sequence[Placed | None]) -> None:
        """Write the samples in `rows` of `block`, given their alignments."""
        breaks, names = _breaks(block.labeler), block.places.names
        self.knows_words &= breaks is not None
        for row, found in zip(rows, placed, strict=True):
            name = None if names is None else names[row].as_py()
            sample = AlignedSample(id=name or str(self.samples), index=self.samples, words=None)
            if found:
                sample["words"] = list(_words(block, row, found, breaks))
                if found.offset_seconds is not None:
                    sample["offset_seconds"] = found.offset_seconds
            self._write(sample)
            self.samples, self.aligned = self.samples + 1, self.aligned + bool(found)


def _breaks(labeler: Labeler) -> WordBreaks | None:
    if isinstance(labeler.tokenizer, Bytes) and labeler.vocabulary is None:
        return WordBreaks(ord(" "))
    breaks = word_breaks(labeler, separator_of(labeler))
    return breaks if breaks.separator is not None or breaks.openers else None


def _words(block: Block, row: int, placed: Placed, breaks: WordBreaks | None) -> Iterator[Word]:
    labeler, ids, found = block.labeler, block.labels.row_ids(row), placed.alignment
    # As written, a character that the vocabulary lacks is still itself, and not <unk>.
    written = block.labels.tokens(row) if isinstance(labeler.tokenizer, Chars) else None
    frames = found.ends - found.starts
    for positions in (breaks or WordBreaks(alone=set(ids.tolist()))).words(ids.tolist()):
        tokens = slice(positions.start, positions.stop)
        text = "".join(written[tokens]) if written else as_text(ids[tokens], labeler)
        if not text.strip():
            continue
        start, end = int(found.starts[tokens][0]), int(found.ends[tokens][-1])
        confidence = round(float(np.average(found.confidences[tokens], weights=frames[tokens])), 4)
        word = Word(word=text, start_frame=start, end_frame=end, confidence=confidence)
        if scale := placed.scale:
            first, last = min(start * scale.step, scale.size), min(end * scale.step, scale.size)
            if scale.in_pixels:
                word["start_pixel"], word["end_pixel"] = math.floor(first), math.ceil(last)
            else:
                word["start_seconds"], word["end_seconds"] = round(first, 3), round(last, 3)
        yield word

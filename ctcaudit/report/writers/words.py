"""The words of an aligned sample, and their JSONL and CTM formats."""

import re
from collections.abc import Callable
from typing import NotRequired, TypedDict

from ctcaudit.report.writers.json_text import one_line
from ctcaudit.util.wording import escape_controls

_SPACES = re.compile(r"\s+")


class Word(TypedDict):
    """One word, in the frames [start_frame, end_frame). Seconds and pixels are given where known.

    Its confidence is the mean probability of its tokens over their frames.
    """

    word: str
    start_seconds: NotRequired[float]
    end_seconds: NotRequired[float]
    start_pixel: NotRequired[int]
    end_pixel: NotRequired[int]
    start_frame: int
    end_frame: int
    confidence: float


class AlignedSample(TypedDict):
    """One sample. `words` is None if it has no alignment.

    offset_seconds: for a segment, where it starts in its recording. Its words' times start there.
    """

    id: str
    index: int
    offset_seconds: NotRequired[float]
    words: list[Word] | None


def jsonl(sample: AlignedSample) -> str:
    """Format a sample as one line of JSON, even if it has no alignment."""
    return one_line(sample) + "\n"


def ctm(sample: AlignedSample) -> str:
    """Format a sample as a line per word: id, channel, start, duration, word and confidence.

    >>> word = {"word": "hi", "start_seconds": 0.5, "end_seconds": 0.74, "confidence": 0.9}
    >>> ctm({"id": "clip 1", "index": 0, "words": [word]})
    'clip_1 1 0.500 0.240 hi 0.9000\\n'
    """
    name, lines = _field(sample["id"]), []
    if name.startswith((";;", "::")):  # a comment in CTM, and a command to a CI runner
        name = f"_{name}"
    for word in sample["words"] or ():
        start, end, text = word["start_seconds"], word["end_seconds"], _field(word["word"])
        lines.append(f"{name} 1 {start:.3f} {end - start:.3f} {text} {word['confidence']:.4f}\n")
    return "".join(lines)


def _field(text: str) -> str:
    return escape_controls(_SPACES.sub("_", text)) or "_"


FORMATS: dict[str, Callable[[AlignedSample], str]] = {"jsonl": jsonl, "ctm": ctm}

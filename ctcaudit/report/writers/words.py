"""The words of an aligned sample, and their JSONL and CTM formats."""

import re
from collections.abc import Callable
from typing import NotRequired, TypedDict

from ctcaudit.report.writers.json_text import one_line
from ctcaudit.util.wording import escape_controls

_SPACES = re.compile(r"\s+")


class Place(TypedDict):
    """The frames [start_frame, end_frame) of a sample. Seconds and pixels are given where known."""

    start_frame: int
    end_frame: int
    start_seconds: NotRequired[float]
    end_seconds: NotRequired[float]
    start_pixel: NotRequired[int]
    end_pixel: NotRequired[int]


class Word(Place):
    """One word, as the tokens spell it and as its `text` is written.

    Its confidence is the mean probability of its tokens over their frames.
    """

    word: str
    text: str
    confidence: float


class GapEntry(Place):
    """Speech that the transcript lacks, with the model's greedy decoding of it."""

    decoded: str


class AlignedSample(TypedDict):
    """One sample. `words` is None if it has no alignment.

    A segment has its `recording`, and the `offset_seconds` in it from which its words' times run.
    """

    id: str
    index: int
    words: list[Word] | None
    gaps: NotRequired[list[GapEntry]]
    recording: NotRequired[str]
    offset_seconds: NotRequired[float]
    channel: NotRequired[int]


def jsonl(sample: AlignedSample) -> str:
    """Format a sample as one line of JSON, even if it has no alignment."""
    return one_line(sample) + "\n"


def ctm(sample: AlignedSample) -> str:
    """Format a sample as a line per word: recording, channel, start, duration, word and confidence.

    >>> word = {"word": "hi", "start_seconds": 0.5, "end_seconds": 0.74, "confidence": 0.9}
    >>> ctm({"id": "clip 1", "index": 0, "words": [word]})
    'clip_1 1 0.500 0.240 hi 0.9000\\n'
    """
    name, lines = _field(sample.get("recording", sample["id"])), []
    offset, channel = sample.get("offset_seconds", 0.0), sample.get("channel", 0) + 1
    if name.startswith((";;", "::")):  # a comment in CTM, and a command to a CI runner
        name = f"_{name}"
    for word in sample["words"] or ():
        start, end, text = word["start_seconds"], word["end_seconds"], _field(word["word"])
        times = f"{offset + start:.3f} {end - start:.3f}"
        lines.append(f"{name} {channel} {times} {text} {word['confidence']:.4f}\n")
    return "".join(lines)


def _field(text: str) -> str:
    return escape_controls(_SPACES.sub("_", text)) or "_"


FORMATS: dict[str, Callable[[AlignedSample], str]] = {"jsonl": jsonl, "ctm": ctm}

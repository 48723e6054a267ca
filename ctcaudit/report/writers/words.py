"""An aligned sample as lines of JSONL or of CTM."""

import re
from collections.abc import Callable
from pathlib import Path

from ctcaudit.report.words import AlignedSample
from ctcaudit.report.writers.json_text import one_line
from ctcaudit.util.wording import escape_controls

_SPACES = re.compile(r"\s+")
_OPENINGS = re.compile(
    rb'\{"id": "[^\n]*?", "index": 0, "words": |\S+ 1 (\d+\.\d{3} ){2}\S+ \d\.\d{4}\n'
)


def jsonl(sample: AlignedSample) -> str:
    """One line, also for a sample with no alignment."""
    return one_line(sample) + "\n"


def ctm(sample: AlignedSample) -> str:
    """A line for each word: id, channel, start, duration, word and confidence.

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


def holds_words(path: Path) -> bool:
    """Whether a file begins as one of these formats does."""
    if not path.is_file():
        return False
    with open(path, "rb") as file:
        return _OPENINGS.match(file.read(1 << 16)) is not None


def _field(text: str) -> str:
    return escape_controls(_SPACES.sub("_", text)) or "_"


FORMATS: dict[str, Callable[[AlignedSample], str]] = {"jsonl": jsonl, "ctm": ctm}

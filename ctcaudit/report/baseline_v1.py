"""The other keys that a version 1 baseline may hold.

Release 0.2.0 wrote version 1 with today's keys. Release 0.1.0 hashed messages in two cases: for a
row without a label, and, without numbers and plurals, for a finding about the whole dataset. The
sentences here are that release's, and must never change.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from ctcaudit.report.findings import FlaggedRows
from ctcaudit.report.samples import SampleBlock

_SHAPE_MISMATCHES = [
    f"the scores have shape {shape}, but there {verb} 1 label{layout}{empty}"
    for shape, verb, layout, empty in product(
        ("(1, 1)", "(1, 1, 1)"),
        ("is", "are"),
        ("", *(f" (layout {name})" for name in ("TNV", "NTV", "NVT", "TV", "flat"))),
        ("", ", counting 1 empty or unreadable line"),
    )
]

# By code and by the first word of the subject. The rest of the subject takes the place of {}.
_SENTENCES = {
    ("frames-suspect", "column"): [
        "the frames column gives over 1 frames per second for 1 sample: it may count input "
        "frames, not the model's output"
    ],
    ("frames-suspect", "rule"): [
        "{} gives 1 frames for a second of audio, so nearly any label fits"
    ],
    ("blank-suspect", "labels"): ["id 0 occurs 1 time in the labels, and the blank is not known"],
    ("blank-suspect", "scores"): [
        "class 1 is in no label but leads 1% of the frames, while the blank, 0, leads 1%"
    ],
    ("looks-like-probs", ""): [
        "every row is non-negative and sums to 1, yet softmax is applied to it"
    ],
    ("backend-limit", "type"): [
        "the scores are float16, and {} is used for float32 only",
        "the scores are bfloat16, and {} is used for float32 only",
    ],
    ("backend-limit", "blank"): ["the blank is 1, and cudnn needs it to be 0"],
    ("backend-limit", "size"): ["the batch has 1 scores, past warp-ctc's 32-bit offsets"],
    ("length-mismatch", ""): [
        *_SHAPE_MISMATCHES,
        *(f"1 {noun} for 1 sample" for noun in ("input length", "label length")),
        "the label lengths add up to 1, but there are 1 concatenated ids",
        "the label length of sample 1 is -1",
    ],
}


class OldKeys:
    """The keys that release 0.1.0 gave to the findings of this run."""

    def __init__(self) -> None:
        self._bad_rows: dict[int, str] = {}  # by sample index

    def add_block(self, first_index: int, block: SampleBlock, flags: Sequence[FlaggedRows]) -> None:
        """Record the old key of each unreadable row: its id and its `bad-row` message."""
        names = block.table["id"] if "id" in block.table.column_names else None
        for group in (each for each in flags if each.code == "bad-row"):
            for row in group.rows.tolist():
                name = "" if names is None else names[row].as_py() or ""
                self._bad_rows[first_index + row] = f"{name}\n{group.describe(row).message}"

    def of(
        self, code: str, keys: Sequence[bytes], indices: np.ndarray | None
    ) -> Iterator[tuple[int, bytes]]:
        """Yield (position in `keys`, old key) for each key that 0.1.0 computed differently."""
        if indices is None:
            kind, _, name = keys[0].decode().partition(" ")
            for sentence in _SENTENCES.get((code, kind), []):
                yield 0, re.sub(r"\d[\d,.]*|s\b", "", sentence.format(name)).encode()
        else:
            for position, index in enumerate(indices.tolist()):
                if index in self._bad_rows:
                    yield position, self._bad_rows[index].encode(errors="backslashreplace")

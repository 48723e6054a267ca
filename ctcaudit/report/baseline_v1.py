"""What 0.1.0 hashed into a baseline for a finding about the whole dataset.

It took the message, less its numbers and plurals. The sentences here are that release's, and must
never change, whatever the findings say today.
"""

import re
from itertools import product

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


def released_keys(code: str, subject: str) -> list[str]:
    """The keys under which a baseline from 0.1.0 may list this finding."""
    kind, _, name = subject.partition(" ")
    sentences = _SENTENCES.get((code, kind), [])
    return [re.sub(r"\d[\d,.]*|s\b", "", sentence.format(name)) for sentence in sentences]

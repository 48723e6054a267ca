"""From transcripts to the ids that the trainer will see."""

from ctcaudit.labels.choose import LabelOptions, make_labeler
from ctcaudit.labels.labeler import Labeler, Labels
from ctcaudit.labels.spellings import code_points, mixed_spellings
from ctcaudit.labels.token_counts import TokenCount

__all__ = [
    "LabelOptions",
    "Labeler",
    "Labels",
    "TokenCount",
    "code_points",
    "make_labeler",
    "mixed_spellings",
]

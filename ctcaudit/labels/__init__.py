"""Convert transcripts to the ids that the trainer will see."""

from ctcaudit.labels.choose import LabelOptions, make_labeler
from ctcaudit.labels.functions import FunctionTokenizer
from ctcaudit.labels.labeler import Labeler, Labels
from ctcaudit.labels.tokenizer_files import missing_tokenizer

__all__ = [
    "FunctionTokenizer",
    "LabelOptions",
    "Labeler",
    "Labels",
    "make_labeler",
    "missing_tokenizer",
]

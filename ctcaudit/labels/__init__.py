"""Convert transcripts to the ids that the trainer will see."""

from ctcaudit.labels.characters import code_points, mixed_spellings
from ctcaudit.labels.choose import LabelOptions, make_labeler
from ctcaudit.labels.functions import FunctionTokenizer
from ctcaudit.labels.labeler import Labeler, Labels
from ctcaudit.labels.pieces import TokenCount, Tokenizer
from ctcaudit.labels.tokenizer_files import load_tokenizer, missing_tokenizer

__all__ = [
    "FunctionTokenizer",
    "LabelOptions",
    "Labeler",
    "Labels",
    "TokenCount",
    "Tokenizer",
    "code_points",
    "load_tokenizer",
    "make_labeler",
    "missing_tokenizer",
    "mixed_spellings",
]

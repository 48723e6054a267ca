"""What each toolkit does to a dataset on the way to its CTC loss. One module for each."""

from ctcaudit.toolkits.format_risks import DATA_DOUBTS
from ctcaudit.toolkits.resolve import make_rule, make_trainer
from ctcaudit.toolkits.trainer import Dropped, EstimatedFrames, Risk, Samples, Trainer

__all__ = [
    "DATA_DOUBTS",
    "Dropped",
    "EstimatedFrames",
    "Risk",
    "Samples",
    "Trainer",
    "make_rule",
    "make_trainer",
]

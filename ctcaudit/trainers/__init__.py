"""What each toolkit does to a dataset on the way to its CTC loss. One module for each."""

from ctcaudit.trainers.data_doubts import DATA_DOUBTS
from ctcaudit.trainers.resolve import make_rule, make_trainer
from ctcaudit.trainers.trainer import Doubt, Dropped, Guess, Samples, Trainer

__all__ = [
    "DATA_DOUBTS",
    "Doubt",
    "Dropped",
    "Guess",
    "Samples",
    "Trainer",
    "make_rule",
    "make_trainer",
]

"""Models of how each training toolkit prepares a dataset for its CTC loss, one per module."""

from ctcaudit.toolkits import icefall, speechbrain
from ctcaudit.toolkits.resolve import make_rule, make_trainer
from ctcaudit.toolkits.trainer import Dropped, EstimatedFrames, Risk, Samples, Trainer

# Risks that follow from the manifest's format, whichever trainer is named.
FORMAT_RISKS = (icefall.supervision_risks, speechbrain.rounding_risks)

__all__ = [
    "FORMAT_RISKS",
    "Dropped",
    "EstimatedFrames",
    "Risk",
    "Samples",
    "Trainer",
    "make_rule",
    "make_trainer",
]

"""From the size of an input to the number of frames that a model emits."""

from ctcaudit.models.presets import PRESETS
from ctcaudit.models.resampling import at_speed, resample, to_samples, worst_speed
from ctcaudit.models.rule import FrameRule, Unit

__all__ = [
    "PRESETS",
    "FrameRule",
    "Unit",
    "at_speed",
    "resample",
    "to_samples",
    "worst_speed",
]

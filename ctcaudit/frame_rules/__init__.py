"""Compute the number of frames that a model emits from the size of its input."""

from ctcaudit.frame_rules.presets import PRESETS
from ctcaudit.frame_rules.resampling import at_speed, resample, to_samples, worst_speed
from ctcaudit.frame_rules.rule import FrameRule, Unit

__all__ = ["PRESETS", "FrameRule", "Unit", "at_speed", "resample", "to_samples", "worst_speed"]

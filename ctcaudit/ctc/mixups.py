"""Moved to `layouts`."""

from ctcaudit.ctc.layouts import SWAPPED_HINT, axes_hint, look_swapped

__all__ = ["SWAPPED_HINT", "axes_hint", "look_swapped"]

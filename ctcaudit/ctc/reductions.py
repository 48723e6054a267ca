"""Moved to `batch`."""

from ctcaudit.ctc.batch import reduction_weights

__all__ = ["reduction_weights"]

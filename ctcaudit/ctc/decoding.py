"""Moved to `alignment`."""

from ctcaudit.ctc.alignment import collapse, greedy_decoding

__all__ = ["collapse", "greedy_decoding"]

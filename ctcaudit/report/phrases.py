"""The former place of `writers.phrases`, until its last user has switched."""

from ctcaudit.report.writers.phrases import span_place

__all__ = ["span_place"]

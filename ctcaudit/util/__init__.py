"""Helpers that all other packages may use, for files, text, progress and Arrow columns."""

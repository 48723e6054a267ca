"""WeNet: its loader, its tokenizers and its frames."""

from ctcaudit.trainers.wenet.trainer import load

__all__ = ["load"]

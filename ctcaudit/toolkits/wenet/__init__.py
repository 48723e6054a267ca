"""WeNet: its loader, its tokenizers and its frames."""

from ctcaudit.toolkits.wenet.trainer import load

__all__ = ["load"]

"""NVIDIA NeMo, from a recipe, a `.nemo` file or a preset. Defaults are those of NeMo 3.0."""

from ctcaudit.toolkits.nemo.trainer import load

__all__ = ["load"]

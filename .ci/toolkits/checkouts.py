"""For the comparisons with code that is in no package, or that imports torchvision."""

import os
import sys
from pathlib import Path

import pytest
import torch


def checkout(variable):
    """The folder that an environment variable names. Without it, the test is skipped."""
    if not os.environ.get(variable):
        pytest.skip(f"set {variable} to a checkout: this code is not on PyPI")
    return Path(os.environ[variable]).absolute()


def import_from(monkeypatch, folder, *names):
    """Top-level modules of a folder, in place of any of the same names."""
    monkeypatch.syspath_prepend(folder)
    for name in [name for name in sys.modules if name.split(".")[0] in (*names, "modules")]:
        monkeypatch.delitem(sys.modules, name)
    return [__import__(name) for name in names]


def allow_torchvision():
    """Its compiled operators do not load beside a CPU build of torch, and none is needed."""
    try:
        import torchvision  # noqa: F401
    except RuntimeError:
        for name in [name for name in sys.modules if name.startswith("torchvision")]:
            del sys.modules[name]
        for operator in ("nms", "qnms"):
            torch.library.define(
                f"torchvision::{operator}", "(Tensor a, Tensor b, float c) -> Tensor"
            )

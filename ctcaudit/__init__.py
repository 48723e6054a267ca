"""Find the samples that make a CTC loss infinite, and why, before training.

The names in `__all__` and in `ctcaudit.torch.__all__` are the public interface. They are
imported on first use, so that `import ctcaudit` costs next to nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ctcaudit.errors import CtcAuditError, DeviceError, InfiniteLossError, InputError
from ctcaudit.util.version import __version__

if TYPE_CHECKING:
    from ctcaudit.api import align, check, ctc_loss, ctc_loss_and_grad
    from ctcaudit.ctc.alignment import Alignment
    from ctcaudit.ctc.counting import min_frames
    from ctcaudit.report.findings import Finding
    from ctcaudit.report.report import Report
    from ctcaudit.watching import watch

__all__ = [
    "Alignment",
    "CtcAuditError",
    "DeviceError",
    "Finding",
    "InfiniteLossError",
    "InputError",
    "Report",
    "__version__",
    "align",
    "check",
    "ctc_loss",
    "ctc_loss_and_grad",
    "min_frames",
    "watch",
]

_HOMES = {
    "Alignment": "ctc.alignment",
    "Finding": "report.findings",
    "Report": "report.report",
    "align": "api",
    "check": "api",
    "ctc_loss": "api",
    "ctc_loss_and_grad": "api",
    "min_frames": "ctc.counting",
    "watch": "watching",
}


def __getattr__(name: str) -> Any:
    if name == "torch":
        return import_module("ctcaudit.torch")
    if name not in _HOMES:
        raise AttributeError(f"module 'ctcaudit' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"ctcaudit.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return list(__all__)

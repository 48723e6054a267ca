"""The exceptions that users see. The command line turns each into one message and exit 2."""

import importlib
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ctcaudit.report.findings import Finding


class CtcAuditError(Exception):
    """Base class of our errors. `message` gives the place and the cause, and `hint` the remedy."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\nhint: {self.hint}" if self.hint else self.message


class InputError(CtcAuditError, ValueError):
    """A file, an array or an option cannot be used as given."""


class DeviceError(CtcAuditError, RuntimeError):
    """The GPU that was asked for is missing or does not work."""


class InfiniteLossError(CtcAuditError, ArithmeticError):
    """A loss in training is infinite, NaN or meaningless. `findings` says which, and why."""

    def __init__(
        self, message: str, hint: str | None = None, findings: Sequence["Finding"] = ()
    ) -> None:
        super().__init__(message, hint)
        self.findings = list(findings)


def install_command(extra: str) -> str:
    """Return the command that installs an extra from a checkout, as the project is not on PyPI."""
    return f'pip install ".[{extra}]" (in the ctcaudit checkout)'


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or raise an error that names the extra to install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise CtcAuditError(
            f"{purpose} needs {module}, which cannot be imported: {error}",
            f"Run {install_command(extra)}.",
        ) from error

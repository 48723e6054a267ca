"""`ctcaudit doctor`: what is installed, and whether each back end computes the right numbers."""

import platform
from dataclasses import dataclass
from importlib import metadata
from typing import Literal

from ctcaudit.ctc.devices import card_mismatch, open_card
from ctcaudit.ctc.selftest import self_test
from ctcaudit.errors import DeviceError
from ctcaudit.support.cores import available_threads
from ctcaudit.support.progress import Progress
from ctcaudit.support.version import __version__

_REQUIRED = ("numpy", "numba", "pyarrow", "soundfile", "pillow", "typer", "rich")
_OPTIONAL = ("cupy-cuda12x", "cupy-cuda13x", "cupy", "torch", "transformers", "tokenizers")


@dataclass(frozen=True)
class BackendState:
    name: str
    status: Literal["ok", "unavailable", "failed"]
    message: str
    hint: str | None = None


def versions() -> dict[str, str]:
    found = {"ctcaudit": __version__, "python": platform.python_version()}
    for name in (*_REQUIRED, *_OPTIONAL):
        try:
            found[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            if name in _REQUIRED:
                found[name] = "missing"
    return found


def backends(progress: Progress) -> list[BackendState]:
    """The CPU, then every card, or why there is none."""
    states = [_cpu(progress)]
    while True:
        index = len(states) - 1
        try:
            card = open_card(index)
        except DeviceError as error:
            none = BackendState("cuda", "unavailable", error.message, error.hint)
            return states if index else [*states, none]
        hint = "Use --device cpu, and report this output."
        states.append(_tested(card.name, card.identity, card_mismatch(card), hint))


def _cpu(progress: Progress) -> BackendState:
    try:
        from ctcaudit.ctc.cpu.backend import CpuBackend
    except ImportError as error:
        hint = "Run pip install --upgrade numba, which also picks a NumPy that it supports."
        return BackendState("cpu", "failed", f"numba cannot be imported: {error}", hint)
    mismatch = self_test(CpuBackend(notice=progress.notice))
    what = f"{platform.machine()}, {available_threads()} threads"
    return _tested("cpu", what, mismatch, "Trust no loss from it, and report this output.")


def _tested(name: str, what: str, mismatch: str | None, hint: str) -> BackendState:
    if mismatch:
        return BackendState(name, "failed", f"{what}; self-test failed: {mismatch}", hint)
    return BackendState(name, "ok", f"{what}; self-test passed")

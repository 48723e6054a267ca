"""Chooses where a loss is computed."""

import hashlib
import logging
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ctcaudit.ctc.batch import AligningBackend, Backend, Batch, Gradient, Result
from ctcaudit.errors import DeviceError, InputError
from ctcaudit.util.outputs import cache_folder
from ctcaudit.util.version import __version__
from ctcaudit.util.wording import quoted

if TYPE_CHECKING:
    from ctcaudit.ctc.cuda import CudaBackend

# Frames times (labels + 1), summed over the batch. The CPU does this many in about a second,
# which is also about what starting CUDA takes.
GPU_LATTICE_CELLS = 10**9

Notice = Callable[[str], None]

log_notice = logging.getLogger("ctcaudit").warning


def parse_device(device: str) -> int | None:
    """The index of the card that `device` insists on, if any."""
    if device in ("auto", "cpu"):
        return None
    if not (match := re.fullmatch(r"cuda(?::([0-9]{1,4}))?", device)):
        raise InputError(f"{quoted(device)} is not a device", "Give auto, cpu, cuda or cuda:N.")
    return int(match[1] or 0)


def choose_backend(device: str, threads: int | None, lattice_cells: int, notice: Notice) -> Backend:
    """For scores on the host. A card that is asked for by name never falls back to the CPU."""
    if (index := parse_device(device)) is not None:
        return open_card(index)
    if device == "auto" and lattice_cells >= GPU_LATTICE_CELLS:
        with suppress(DeviceError):  # having no card is nothing to remark on
            if card := trusted_card(0, notice):
                return card
    return cpu_backend(threads, notice)


def compute(batch: Batch, gradient: Gradient | None, device: str, threads: int | None) -> Result:
    """Run a batch from Python on the right back end. The gradient ends up where the scores are."""
    if isinstance(batch.scores, np.ndarray):
        size = batch.lattice_cells if device == "auto" else 0
        return choose_backend(device, threads, size, log_notice).compute(batch, gradient)

    index = batch.scores.device.id
    if device not in ("auto", "cpu", "cuda", f"cuda:{index}"):
        parse_device(device)
        raise InputError(f"the scores are on cuda:{index}, not {device}", "Leave out `device`.")
    with batch.scores.device:
        if device.startswith("cuda"):
            return open_card(index).compute(batch, gradient)
        if device == "auto" and (card := trusted_card(index, log_notice)):
            return card.compute(batch, gradient)
        import cupy

        moved = replace(batch, scores=batch.scores.get())
        losses, cells = cpu_backend(threads, log_notice).compute(moved, gradient)
        return Result(losses, None if cells is None else cupy.asarray(cells))


@lru_cache(maxsize=4)
def cpu_backend(threads: int | None, notice: Notice) -> AligningBackend:
    """The CPU's back end. Its kernels are imported only now, as that takes a while."""
    from ctcaudit.ctc.cpu.backend import CpuBackend

    return CpuBackend(threads, notice)


@cache
def open_card(index: int) -> "CudaBackend":
    """The process's one back end for this card. Raises DeviceError if the card does not work."""
    from ctcaudit.ctc import cuda

    return cuda.open_cuda(index)


def trusted_card(index: int, notice: Notice) -> "CudaBackend | None":
    """The card, if it passes the self-test. A pass is remembered per card, version and kernels."""
    card = open_card(index)
    if card not in _verdicts:
        _verdicts[card] = _test_once(card, notice)
        if _verdicts[card]:
            notice(f"{card.name} failed its self-test ({_verdicts[card]}), so the CPU is used")
    return None if _verdicts[card] else card


_verdicts: dict[Backend, str | None] = {}


def card_mismatch(card: "CudaBackend") -> str | None:
    """Run the self-test now, and remember or forget the pass."""
    from ctcaudit.ctc.selftest import self_test

    mismatch: str | None
    try:
        mismatch = self_test(card)
        card.release_memory()  # a trainer could not use what CuPy keeps
    except Exception as error:  # whatever a broken card or driver raises, it is not to be trusted
        mismatch = f"{type(error).__name__}: {error}"
    with suppress(OSError):  # with nowhere to remember it, the test runs again
        marker = _pass_marker(card)
        if mismatch:
            marker.unlink(missing_ok=True)
        else:
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()
    return mismatch


def _test_once(card: "CudaBackend", notice: Notice) -> str | None:
    with suppress(OSError):
        if _pass_marker(card).exists():
            return None
    notice(f"testing {card.name} against the reference; this happens once")
    return card_mismatch(card)


def _pass_marker(card: "CudaBackend") -> Path:
    from ctcaudit.ctc.cuda.programs import source_digest

    tested = f"{__version__} {source_digest()} {card.identity}"
    digest = hashlib.sha256(tested.encode()).hexdigest()[:16]
    return cache_folder() / f"self-test-passed-{digest}"

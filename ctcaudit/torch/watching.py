"""The guard's reports for code that calls torch's own loss."""

import os
from typing import Any

import numpy as np
import torch

from ctcaudit.ctc.batch import overflowed
from ctcaudit.ctc.devices import compute
from ctcaudit.torch import tensors
from ctcaudit.torch.guard import (
    LEAST_ORDINARY_LOSS,
    Guard,
    OnInfinite,
    check_policy,
    count_samples,
    fits,
    report_broken,
    screened_batch,
    warn_at_caller,
)


def watch(
    *, on_infinite: OnInfinite = "warn", dump_dir: str | os.PathLike[str] | None = None
) -> "Watch":
    """Report on every call of torch's CTC loss, from now until `stop()` or the end of a `with`.

    The loss itself stays torch's. To have samples named, set `.ids` before each batch.
    """
    check_policy(on_infinite)
    return Watch(on_infinite, dump_dir)


_watches: list["Watch"] = []
_torchs_own = torch.ctc_loss


class Watch:
    def __init__(self, on_infinite: OnInfinite, dump_dir: str | os.PathLike[str] | None) -> None:
        self.ids: Any = None
        self._on_infinite, self._dump_dir = on_infinite, dump_dir
        _watches.append(self)
        # F.ctc_loss and nn.CTCLoss look this name up on every call, however they were imported.
        torch.ctc_loss = _watched_loss

    def stop(self) -> None:
        if self in _watches:
            _watches.remove(self)
        if not _watches:
            torch.ctc_loss = _torchs_own

    def __enter__(self) -> "Watch":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def _watched_loss(
    log_probs: torch.Tensor,
    targets: torch.Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: int = 1,
    zero_infinity: bool = False,
) -> torch.Tensor:
    given = log_probs, targets, input_lengths, target_lengths, blank
    if _watches:
        latest = _watches[-1]
        zero_infinity = zero_infinity or latest._on_infinite == "zero"
        # torch's loss breaks a compiled graph here in any case.
        inspect = torch.compiler.disable(_inspect) if torch.compiler.is_compiling() else _inspect
        inspect(Guard(latest._on_infinite, latest.ids, latest._dump_dir), zero_infinity, *given)
    return _torchs_own(*given, reduction, zero_infinity)


def _holds_values(tensor: torch.Tensor) -> bool:
    """Tracing and function transforms pass stand-ins, which have no memory to read."""
    try:
        return tensor.untyped_storage().device.type != "meta"
    except RuntimeError:
        return False


def _inspect(guard: Guard, zeroed: bool, log_probs: torch.Tensor, *others: Any) -> None:
    """Counting and a glance at the scores clear most batches, with no kernel and no copy."""
    if not _holds_values(log_probs):
        return
    log_probs = log_probs.detach()
    frames, *batch, classes = log_probs.shape
    outline = np.broadcast_to(np.float32(0), (*(batch or [1]), frames, classes))
    screening = tensors.screen_tensors(outline, *others)
    if not fits(guard.ids, len(outline)):
        warn_at_caller("the watcher's ids do not match this batch in number, and are not used")
        guard = guard._replace(ids=None)
    count_samples(len(outline), guard.ids)
    if not (screening.invalid.any() or screening.infeasible.any() or _looks_broken(log_probs)):
        return
    scores = tensors.batch_major_scores(log_probs.cpu())
    if screening.unsafe.any():  # torch would read or write outside its arrays, so this raises
        screened_batch(guard, scores, screening, "log-probs")
    losses = compute(screening.batch(scores, "log-probs"), None, "cpu", torch.get_num_threads())[0]
    report_broken(guard, scores, screening, "log-probs", overflowed(losses, scores.dtype), zeroed)


def _looks_broken(log_probs: torch.Tensor) -> bool:
    """Whether any score is NaN, a huge mask or above 0, or the first frame is not normalised."""
    if not log_probs.numel():
        return False
    excess = torch.maximum(log_probs.amax(), log_probs[0].logsumexp(-1).amax())
    lowest, highest = torch.stack([log_probs.amin(), excess]).tolist()
    return not (lowest > -1e30 and highest <= -LEAST_ORDINARY_LOSS)

"""Report the calls on a GPU when their losses arrive, so that no step has to wait for them."""

import atexit
import os
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np
import torch

from ctcaudit.ctc.batch import Array, Batch
from ctcaudit.ctc.counting import offsets_of
from ctcaudit.ctc.cuda.tables import Tables
from ctcaudit.ctc.targets import Targets
from ctcaudit.ctc.validation import ValidatedBatch
from ctcaudit.monitor.adapters.torch_arguments import LazyScores, LossArguments, autograd
from ctcaudit.monitor.loss_call import LossCall
from ctcaudit.monitor.monitor import Monitor, flushers, lock, monitors
from ctcaudit.torch.monitoring import are_ordinary, as_trained, report_losses

_ANY_INFEASIBLE = attrgetter("any_infeasible")

Recompute = Callable[[Batch, LossArguments], np.ndarray | None]


@dataclass(slots=True)
class _Deferred:
    """A call whose losses the GPU has yet to deliver.

    scores: LazyScores if they are kept, and otherwise an empty array of their shape and type.
    share:  the fraction of the GPU's memory budget that the kept scores take.
    call:   the call as the monitor has observed it, or None if it was skipped as call `number`.
    """

    monitor: Monitor
    scores: Array
    arguments: LossArguments
    tables: Sequence[Tables]
    is_training: bool
    share: float
    recompute: Recompute | None
    call: LossCall | None
    number: int

    def finish(self) -> None:
        """Wait for the losses, and report what could not be known without them."""
        call = self.call
        if (call is None or call.score_sample is None) and all(
            map(Tables.are_ordinary, reversed(self.tables))
        ):
            return
        delivered = _receive(self.tables)
        batch, scores = _unpack(self.scores, self.arguments, self.tables), None
        losses = as_trained(delivered, batch)
        if call is None:  # the caller may have refilled its own tensors, so use the packed copy
            labels, (_, frames, classes) = Targets(batch.labels, batch.offsets), batch.scores.shape
            validated = ValidatedBatch(labels, batch.frames, frames, classes, batch.blank)
            call = self.arguments.loss_call(
                validated, None, is_training=self.is_training, number=self.number
            )
        unexplained = losses[~call.batch.infeasible | np.isnan(losses)]
        if not are_ordinary(unexplained if call.normalized else np.maximum(unexplained, 0)):
            again = self.recompute(batch, self.arguments) if self.recompute else None
            if again is not None and np.allclose(again, delivered, 1e-12, 1e-12, equal_nan=True):
                scores = self.scores  # they have not been overwritten since the call
        elif call.score_sample is None:
            return
        self.monitor.observe_losses(replace(call, scores=scores, losses=losses))


_calls: deque[_Deferred] = deque()
_inherited: list[_Deferred] = []


def report_later(
    scores: LazyScores,
    arguments: LossArguments,
    tables: Sequence[Tables],
    is_training: bool,
    share: float = 0.0,
    recompute: Recompute | None = None,
) -> None:
    """Report labels that do not fit now, and the rest once the losses have arrived in `tables`.

    With `recompute`, the scores are kept until then to explain a broken loss, and take `share` of
    the memory budget. This waits only if it may have to raise, or to dump scores that are not kept.
    """
    if autograd.is_bw:
        return
    monitor, call = monitors[-1], None
    dumps = arguments.dump_dir or monitor.dump_dir
    if monitor.raises(arguments.on_infinite) or (dumps and not recompute):
        losses = _receive(tables)
        report_all()
        report_losses(_unpack(scores, arguments, tables), arguments, losses, is_training)
        return
    if any(map(_ANY_INFEASIBLE, tables)) or not monitor.skip(scores.shape[0]):
        validated = arguments.validate(scores)
        call = arguments.loss_call(validated, scores, is_training=is_training, is_deferred=True)
        call = replace(monitor.observe(call), scores=None)
    elif (ids := arguments.ids) is not None:  # the caller may refill them
        arguments.ids = ids.clone() if isinstance(ids, torch.Tensor) else list(ids)
    kept = scores if recompute else np.broadcast_to(scores.dtype.type(0), scores.shape)
    facts = is_training, share, recompute, call, monitor.calls
    _calls.append(_Deferred(monitor, kept, arguments, tables, *facts))


def report_finished(wait: bool = False) -> None:
    """Report the calls whose losses have arrived, or with `wait` all of them.

    If the others keep too much memory, this waits for the oldest, but never for the newest: so the
    GPU has work while the host waits.
    """
    while _calls:
        with lock:
            if not (_calls and (wait or _calls[0].tables[-1].has_losses() or _keep_too_much())):
                return
            call = _calls.popleft()
        call.finish()


@atexit.register
def report_all() -> None:
    """Wait for the GPU, and report every call."""
    report_finished(wait=True)


def _keep_too_much() -> bool:
    """Return whether the scores kept for the waiting calls exceed the GPU's memory budget."""
    return len(_calls) > 1 and sum(call.share for call in list(_calls)) > 1


def _receive(tables: Sequence[Tables]) -> np.ndarray:
    last = tables[-1].losses()  # one wait, as the others are before it on the stream
    return last if len(tables) == 1 else np.concatenate([part.losses() for part in tables])


def _unpack(scores: Array, arguments: LossArguments, tables: Sequence[Tables]) -> Batch:
    """Rebuild the whole batch from the tables of its parts."""
    parts = [part.unpacked(None, arguments.blank, arguments.kind) for part in tables]
    columns = zip(*((each.frames, each.labels, each.label_lengths) for each in parts), strict=True)
    frames, labels, lengths = map(np.concatenate, columns)
    return Batch(scores, frames, labels, offsets_of(lengths), arguments.blank, arguments.kind)


def _after_fork() -> None:
    """Set the parent's calls aside: a child cannot use its GPU, not even to free their memory."""
    _inherited.extend(_calls)
    _calls.clear()


flushers.append(report_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

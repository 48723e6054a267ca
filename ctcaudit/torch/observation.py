"""One call of the drop-in as the guard sees it. No other part of the drop-in calls the guard."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch.utils.module_tracker import ModuleTracker

from ctcaudit.ctc.batch import Array, Batch, Gradient
from ctcaudit.ctc.cuda import CudaBackend
from ctcaudit.ctc.cuda.tables import Tables, tables_of
from ctcaudit.ctc.packing import packed_batch
from ctcaudit.ctc.reductions import reduction_weights
from ctcaudit.ctc.targets import Targets
from ctcaudit.ctc.validation import ValidatedBatch
from ctcaudit.monitor.batch_errors import valid_batch
from ctcaudit.monitor.diagnosis import LEAST_ORDINARY_LOSS
from ctcaudit.torch import pending, tensors
from ctcaudit.torch.arguments import screened
from ctcaudit.torch.call import Call
from ctcaudit.torch.glances import Glance
from ctcaudit.torch.guard import count_call, harmless, id_strings, refuse, report
from ctcaudit.torch.observers import Visit
from ctcaudit.torch.on_card import CardLoss
from ctcaudit.torch.on_host import are_ordinary, as_trained
from ctcaudit.torch.tensors import ArgumentError
from ctcaudit.torch.watching import watches

_autograd = ModuleTracker()  # only asked whether a backward pass is running


class Observation:
    """Made once per call, before any kernel runs. Then `report` or `report_later` gets the losses.

    A call during a backward pass repeats one that has been seen, as in activation checkpointing.
    It is neither counted nor reported.

    scores: (N, T, V), as a NumPy array or as LazyScores.
    """

    _visit: Visit | None = None
    _glance: Glance | None = None

    def __init__(self, scores: Array, call: Call, with_gradient: bool) -> None:
        self._scores, self._call, self._trains = scores, call, with_gradient
        self._batch: Batch | None = None
        self._weights: np.ndarray | None = None
        self._tables: Sequence[Tables] = ()
        self._guard = None if _autograd.is_bw else call.guard
        if self._guard:
            pending.report_finished()
            watching = watches[-1].observer if watches else None
            observer = self._observer = count_call(scores.shape[0], call.guard.ids, watching)
            if watching or observer.calls >= observer.next_glance:
                self._look_closer()

    def batch(self) -> Batch:
        """The batch, or an ArgumentError that names the samples with impossible ids or lengths."""
        if self._batch is None:
            scores, call = self._scores, self._call
            if self._tables:  # the caller may have refilled its own arrays since
                self._batch = self._tables[0].unpacked(scores, call.blank, call.kind)
            else:
                self._batch = self._packed() or self._screened()
        return self._batch

    def gradient(self) -> Gradient:
        """What the call asks of the kernels."""
        batch, weights = self.batch(), self._weights
        if weights is None:
            weights = reduction_weights(self._call.reduction, batch.label_lengths)
        return Gradient(weights, self._call.zero_infinity, self._call.normalized)

    def tables(self, card: CudaBackend) -> Tables:
        """`batch` and the weights of `gradient` for a card, without making those if it can."""
        call, shape = self._call, self._scores.shape
        targets, frames, lengths = map(tensors.integer_array, call.labels)
        if targets is not None and frames is not None and lengths is not None:
            tables = Tables(card.card, shape[0], targets.size)
            if tables.pack(targets, frames, lengths, shape, call.blank, call.reduction == "mean"):
                return tables
        return tables_of(card.card, self.batch(), self.gradient().weights)

    def report(self, losses: np.ndarray) -> None:
        """Take the back end's (N,) losses."""
        if self._glance or not are_ordinary(losses) or self._has_an_empty_label():
            losses = as_trained(losses, self.batch())
            if self._glance or self._is_broken(losses) or self._has_an_empty_label():
                self._tell_guard(losses, self._scores, self._glance)

    def report_later(self, tables: Sequence[Tables], holder: CudaBackend | None) -> None:
        """Take the tables to which a card will send the losses, a run of samples each.

        Too few frames are reported now, and the rest at a later call or in `counts`. If the scores
        are on the card `holder`, they are kept until then, to explain a broken loss. This waits
        only if it may have to raise, or to dump scores that are not kept.
        """
        if (guard := self._guard) is None:
            return
        self._tables, self._holder = tables, holder
        if guard.on_infinite == "raise" or (guard.dump_dir is not None and holder is None):
            losses = self._receive()
            pending.report_all()
            self.report(losses)
            return
        for part in tables:
            if part.any_infeasible or (self._visit and not self._visit.is_ordinary):
                self._tell_guard(np.where(self._infeasible(), np.inf, 0), self._scores)
                break
        self._keep_own_copies()
        self.share = self._scores.source.nbytes / holder.budget if holder else 0.0
        pending.add(self)

    def has_losses(self) -> bool:
        """After `report_later`: whether the card has delivered them."""
        return self._tables[-1].parcel.event.done

    def finish(self) -> None:
        """After `report_later`: report what could not be known then."""
        if are_ordinary(delivered := self._receive()) and not self._glance:
            return
        losses = as_trained(delivered, self.batch())
        if self._is_broken(losses[~self._infeasible() | np.isnan(losses)]):
            scores = self._scores if self._scores_give(delivered) else None
            self._tell_guard(losses, scores, self._glance, late=True)
        elif self._glance:
            self._tell_guard(losses, None, self._glance, late=True)

    def _look_closer(self) -> None:
        """Name the samples for a watch, and now and then set a few scores aside for a glance."""
        call, observer = self._call, self._observer
        if watches:
            self._guard = watches[-1].guard_for(len(self._scores), call.guard)
        with harmless(observer):
            self._visit = self._visited(self._screening())
            if observer.takes_a_glance():
                self._glance = Glance(self._scores, call.kind)

    def _screening(self) -> ValidatedBatch:
        try:
            return screened(self._scores.shape, self._call.labels, self._call.blank)
        except ArgumentError as error:
            if self._guard:
                self._observer.note_refusal(error)
            raise

    def _visited(self, validated: ValidatedBatch) -> Visit:
        assert self._guard
        call, ids = self._call, id_strings(self._guard.ids)
        options = call.zero_infinity, self._trains, ids, call.normalized
        return Visit(self._observer, validated, call.kind, *options)

    def _screened(self) -> Batch:
        validated = self._visit.validated if self._visit else self._screening()
        if self._guard and validated.invalid.any():
            refuse(self._guard, self._visit or self._visited(validated), self._scores)
        return valid_batch(self._scores, validated, self._call.kind)

    def _has_an_empty_label(self) -> bool:
        """One that a watch would list, or that a length of 0 has cut off."""
        ends = self.batch().offsets.tolist()  # quicker than NumPy on the few of a batch
        return len(set(ends)) < len(ends) and bool(self._visit or self._screening().targets.cut_off)

    def _packed(self) -> Batch | None:
        call = self._call
        targets, frames, lengths = map(tensors.integer_array, call.labels)
        if targets is None or frames is None or lengths is None:
            return None
        options = call.blank, call.kind, call.reduction == "mean"
        packed = packed_batch(self._scores, targets, frames, lengths, *options)
        batch, self._weights = packed or (None, None)
        return batch

    def _keep_own_copies(self) -> None:
        """The caller may refill its lengths and ids. Scores that are not kept are let go."""
        if self._guard and (ids := self._guard.ids) is not None:
            copy = ids.clone() if isinstance(ids, torch.Tensor) else list(ids)
            self._guard = self._guard._replace(ids=copy)
        if not self._holder:
            self._scores = np.broadcast_to(self._scores.dtype.type(0), self._scores.shape)
        if self._batch is not None:
            self._batch = replace(
                self._batch, scores=self._scores, frames=self._batch.frames.copy()
            )

    def _infeasible(self) -> np.ndarray:
        return np.concatenate([part.infeasible() for part in self._tables])

    def _receive(self) -> np.ndarray:
        last = self._tables[-1].losses()  # one wait, as the others are before it on the stream
        if len(self._tables) == 1:
            return last
        return np.concatenate([part.losses() for part in self._tables])

    def _scores_give(self, losses: np.ndarray) -> bool:
        """Whether the scores are kept, and have not been overwritten since the call."""
        if (card := self._holder) is None:
            return False
        again = tables_of(card.card, self.batch(), None)
        try:
            work = CardLoss(card, self._scores.source.device)
            work.queue_loss(self._scores, again, self._call, with_gradient=False)
        except RuntimeError:  # torch refuses to read the output of a CUDA graph that has run again
            return False
        return np.allclose(again.losses(), losses, rtol=1e-12, atol=1e-12, equal_nan=True)

    def _is_broken(self, losses: np.ndarray) -> bool:
        negative = self._call.normalized and bool((losses < LEAST_ORDINARY_LOSS).any())
        return negative or not np.isfinite(losses).all()

    def _tell_guard(
        self,
        losses: np.ndarray,
        scores: Array | None,
        glance: Glance | None = None,
        late: bool = False,
    ) -> None:
        if self._guard is None:
            return
        if not self._call.normalized:  # a negative loss is then nothing to report
            losses = np.maximum(losses, 0)
        with harmless(self._observer):
            if self._visit is None and late:  # the caller may have refilled its own arrays
                batch, (_, frames, classes) = self.batch(), self._scores.shape
                targets = Targets(batch.labels, batch.offsets)
                validated = ValidatedBatch(targets, batch.frames, frames, classes, batch.blank)
                self._visit = self._visited(validated)
            self._visit = self._visit or self._visited(self._screening())
            report(self._guard, self._visit, scores, losses, glance, late)

"""Keep a running summary, for each sample, of how the model's output contradicts its label.

The evidence is summed over the run, because a model memorises wrong labels in the end.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ctcaudit.ctc.batch import Batch, on_host, widen
from ctcaudit.ctc.devices import cpu_backend
from ctcaudit.monitor.loss_call import DatasetName, LossCall, SampleIdentity
from ctcaudit.util.progress import ignore

MOST_SAMPLES = 1_000_000  # an endless stream of synthetic samples would fill the memory


class Visit(NamedTuple):
    """The model's output for a sample in one step.

    Arrays are held as bytes, which are compact and quick to pickle.

    strength: how confidently it contradicts the label.
    frames:   its number of frames, which augmentation may change from step to step.
    decoding: the int32 ids of the greedy decoding.
    places:   float32 (L, 2): each label token's cost and first frame.
    """

    strength: float
    frames: int
    decoding: bytes
    places: bytes


class History(NamedTuple):
    """A summary of all the steps (visits) in which one sample reached the loss.

    label:       its int32 ids.
    evidence:    float32 (L,), summed over the visits, as is `loss`. An empty label has one entry.
    least_error: the smallest share of its tokens that had a cost in one visit.
    clearest:    the visit with the greatest strength.
    """

    sample: SampleIdentity
    label: bytes
    visits: int
    loss: float
    evidence: bytes
    least_error: float
    clearest: Visit

    @property
    def ids(self) -> np.ndarray:
        """The label."""
        return np.frombuffer(self.label, "i4")

    @property
    def decoding(self) -> np.ndarray:
        """The greedy decoding of the clearest visit."""
        return np.frombuffer(self.clearest.decoding, "i4")

    def joined(self, other: "History") -> "History":
        """Return the sum of two histories of one sample, or only `other` if its label changed."""
        if self.label != other.label:
            return other
        evidence = np.frombuffer(self.evidence, "f4") + np.frombuffer(other.evidence, "f4")
        return History(
            self.sample,
            self.label,
            self.visits + other.visits,
            self.loss + other.loss,
            evidence.tobytes(),
            min(self.least_error, other.least_error),
            max(self.clearest, other.clearest),
        )


# The dataset, whether it is trained on, and the sample's index, or else its id and label.
Key = tuple[DatasetName | None, bool, int | tuple[str | None, bytes]]


@dataclass
class LabelHistories:
    """The history of each sample. Those of one call, one process or a whole run add up.

    head:        the classes and the blank of the first loss. Losses of other sizes are left out,
                 since they give a sample another label.
    other_heads: whether there were any.
    not_kept:    the visits of samples beyond `MOST_SAMPLES`.
    """

    samples: dict[Key, History] = field(default_factory=dict)
    head: tuple[int, int] | None = None
    other_heads: bool = False
    not_kept: int = 0

    @classmethod
    def of_call(cls, call: LossCall) -> "LabelHistories":
        """Return the histories of a call's samples, except those whose loss is not finite."""
        histories = cls(head=(call.batch.classes, call.batch.blank))
        for history in _histories(call):
            sample = history.sample
            name = (sample.id, history.label) if sample.index is None else sample.index
            histories.add_sample((sample.dataset, call.is_training, name), history)
        return histories

    def add(self, other: "LabelHistories") -> None:
        """Add other histories to these."""
        self.head = self.head or other.head
        self.other_heads |= other.other_heads or other.head != self.head
        self.not_kept += other.not_kept
        for key, history in other.samples.items() if other.head == self.head else ():
            self.add_sample(key, history)

    def add_sample(self, key: Key, history: History) -> None:
        """Add the history of one sample."""
        if earlier := self.samples.get(key):
            self.samples[key] = earlier.joined(history)
        elif len(self.samples) < MOST_SAMPLES:
            self.samples[key] = history
        else:
            self.not_kept += history.visits


def _histories(call: LossCall) -> Iterator[History]:
    """Yield a history of one visit for each sample of the call that can be aligned."""
    from ctcaudit.monitor.token_evidence import token_evidence  # importing numba is slow

    scores, given = on_host(call.scores), call.batch
    scores = scores if scores.dtype == np.float32 else widen(scores, np.float32)
    if is_sound := call.has_sound_labels:  # which saves the time of validating them again
        ids = given.targets.ids.astype(np.int32)
        batch = Batch(scores, given.frames, ids, given.targets.offsets, given.blank, call.kind)
    else:
        batch = given.batch(scores, call.kind)
    backend = cpu_backend(1, ignore)
    paths = {
        n: path
        for n, path in enumerate(backend.best_paths(batch))
        if path is not None and len(path) and (is_sound or not given.invalid[n])
    }
    if not paths:
        return
    losses = (backend.compute(batch).losses if call.losses is None else call.losses).tolist()
    found = token_evidence(batch, paths, call.kind == "log-probs" and call.normalized)
    labels, offsets, summaries = batch.labels, batch.offsets.tolist(), found.summaries.tolist()
    for n, path in paths.items():
        label, (decoded, error, strength) = labels[offsets[n] : offsets[n + 1]], summaries[n]
        evidence, places = (each[n, : len(label) or 1].tobytes() for each in found[:2])
        visit = Visit(strength, len(path), found.decodings[n, : int(decoded)].tobytes(), places)
        yield History(call.samples[n], label.tobytes(), 1, losses[n], evidence, error, visit)

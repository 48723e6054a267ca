"""Keep a running summary, for each sample, of how the model's output contradicts its label.

The model's own best path takes the best class of every frame, while the label's best path must
spell the label. A token's cost is the log-probability that the label's path loses around it. Its
evidence is log(1 + cost / uncertainty), so that it counts for little while the model is untrained.
Evidence is summed over the run, because a model memorises wrong labels in the end.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ctcaudit.ctc.batch import Batch, on_host
from ctcaudit.ctc.devices import cpu_backend
from ctcaudit.monitor.loss_call import DatasetName, LossCall, SampleIdentity
from ctcaudit.monitor.score_sampling import widened
from ctcaudit.util.progress import ignore

MOST_SAMPLES = 1_000_000  # an endless stream of synthetic samples would fill the memory
_NEARBY_STATES = 8  # on each side of a token, whose frames give its uncertainty: four tokens
_LEAST_UNCERTAINTY = 0.5  # in nats
_OMISSION_WEIGHT = 0.25  # a CTC model that is unsure of a token tends to leave it out


class Visit(NamedTuple):
    """The model's output for a sample in one step.

    Arrays are held as bytes, which are compact and quick to pickle.

    strength: how confidently it contradicts the label.
    decoding: the int32 ids of the greedy decoding.
    places:   float32 (L, 2): each label token's cost and first frame.
    """

    strength: float
    decoding: bytes
    places: bytes


class History(NamedTuple):
    """The visits of one sample, summed up.

    label:       its int32 ids.
    evidence:    float32 (L,), summed over the visits, as is `loss`. An empty label has one entry.
    least_error: the smallest share of its tokens that had a cost in one visit.
    clearest:    the visit with the greatest strength.
    """

    sample: SampleIdentity
    label: bytes
    frames: int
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
        """Return the history of both. If the label has changed, only `other` is kept."""
        if self.label != other.label:
            return other
        evidence = np.frombuffer(self.evidence, "f4") + np.frombuffer(other.evidence, "f4")
        return History(
            self.sample,
            self.label,
            self.frames,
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
    batch = call.batch.batch(widened(on_host(call.scores)), call.kind)
    backend = cpu_backend(1, ignore)
    losses = backend.compute(batch).losses if call.losses is None else call.losses
    paths = backend.best_paths(batch)
    rows = [n for n, path in enumerate(paths) if path is not None and len(path)]
    if not (rows := [n for n in rows if not call.batch.invalid[n]]):
        return
    best = batch.scores.argmax(axis=2)
    is_normalized = call.kind == "log-probs" and call.normalized
    cost, uncertainty, starts = _per_token(batch, best, rows, paths, is_normalized)
    lengths = np.maximum(batch.label_lengths, 1)
    is_token = np.arange(cost.shape[1]) < lengths[:, None]
    evidence = np.log1p(cost / (uncertainty + _LEAST_UNCERTAINTY), dtype="f4") * is_token
    places = np.stack([cost, starts], axis=2, dtype="f4")
    errors = ((evidence > 0).sum(axis=1) / lengths).tolist()
    mean_uncertainty = (uncertainty * is_token).sum(axis=1) / lengths
    strengths = (evidence.max(axis=1) / (mean_uncertainty + _LEAST_UNCERTAINTY)).tolist()
    is_decoded = (best != batch.blank) & (np.arange(best.shape[1]) < batch.frames[:, None])
    is_decoded[:, 1:] &= best[:, 1:] != best[:, :-1]
    best, frames, sizes = best.astype("i4"), batch.frames.tolist(), lengths.tolist()
    for n in rows:
        visit = Visit(
            strengths[n], best[n][is_decoded[n]].tobytes(), places[n, : sizes[n]].tobytes()
        )
        sample, label = call.samples[n], batch.label(n).tobytes()
        own = evidence[n, : sizes[n]].tobytes()
        yield History(sample, label, frames[n], 1, float(losses[n]), own, errors[n], visit)


def _per_token(
    batch: Batch, best: np.ndarray, rows: list[int], paths: list, is_normalized: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (N, L) cost, uncertainty and first frame of each label token.

    `best` is the (N, T) best class of each frame. Only the samples `rows` are filled in.
    """
    lengths, frames = batch.label_lengths, batch.frames[rows]
    width = 2 * max(lengths.max(), 1) + 1
    classes = np.full((len(batch), width), batch.blank)
    classes[:, 1::2][np.arange(width // 2) < lengths[:, None]] = batch.labels
    # These have one entry for each frame of those samples.
    sample, state = np.repeat(rows, frames), np.concatenate([paths[n] for n in rows])
    frame = np.arange(len(sample)) - np.repeat(frames.cumsum() - frames, frames)
    decoded = best[sample, frame]
    top = batch.scores[sample, frame, decoded]
    lost = top - batch.scores[sample, frame, classes[sample, state]]
    lost[decoded == batch.blank] *= _OMISSION_WEIGHT
    surprise = -top
    if not is_normalized:
        surprise = np.log(np.exp(batch.scores[sample, frame] - top[:, None]).sum(axis=1))

    def per_state(values: np.ndarray | None) -> np.ndarray:
        return np.bincount(sample * width + state, values, classes.size).reshape(classes.shape)

    costs, totals = per_state(lost), per_state(np.maximum(surprise, 0)).cumsum(axis=1)
    tokens = np.arange(1, width, 2)
    before = tokens - _NEARBY_STATES - 1
    uncertainty = totals[:, np.minimum(tokens + _NEARBY_STATES, width - 1)]
    uncertainty -= totals[:, np.maximum(before, 0)] * (before >= 0)
    cost = costs[:, :-1:2] + costs[:, 1::2] + costs[:, 2::2]  # with the blanks on both sides
    return cost, uncertainty, per_state(None).cumsum(axis=1)[:, :-1:2]

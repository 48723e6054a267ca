"""The inputs and results that all back ends share."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

ScoreKind = Literal["logits", "log-probs", "probs"]
Reduction = Literal["mean", "sum", "none", "batch-mean"]
Array = Any  # a NumPy array or, for the CUDA back end, also a CuPy array

# NumPy has no bfloat16, so its raw bits are held in this type.
BFLOAT16 = np.dtype(np.uint16)
_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)

# A larger loss is recomputed in float64, as it nears the end of the fast kernels' exponent range.
FAST_LOSS_LIMIT = 1e6
# So is a sample with this many frames per label id. A path that stays in one state for so long
# repeats one rounding error, which can use up the gradient's tolerance.
FAST_FRAMES_PER_PAIR = 1000


@dataclass(slots=True)
class Batch:
    """N samples whose ids and lengths have been validated: kernels index with them unchecked.

    scores:  (N, T, V) with any strides; float16, BFLOAT16, float32 or float64. A NumPy array may
             be read-only or big-endian. N and T may be 0.
    frames:  (N,) int64 in [0, T]. Rows past a sample's frames are never read.
    labels:  int32, concatenated; each in [0, V) and not the blank.
    offsets: (N + 1,) int64 from 0. Label n is labels[offsets[n]:offsets[n + 1]].
    kind:    logits go through log-softmax; log-probs and probs are used as given.

    Only `scores` can live on a GPU.
    """

    scores: Array
    frames: np.ndarray
    labels: np.ndarray
    offsets: np.ndarray
    blank: int = 0
    kind: ScoreKind = "logits"

    def __len__(self) -> int:
        return len(self.frames)

    @property
    def label_lengths(self) -> np.ndarray:
        """The (N,) int64 number of ids in each label."""
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def lattice_cells(self) -> int:
        """The batch's total of frames * (label length + 1), a measure of the work."""
        return lattice_cells(self.frames, self.label_lengths)

    @property
    def gradient_type(self) -> np.dtype:
        """The gradient's dtype: float64 for float64 scores, and otherwise float32."""
        return computing_type(self.scores.dtype)

    def label(self, sample: int) -> np.ndarray:
        """Return one sample's ids."""
        return self.labels[self.offsets[sample] : self.offsets[sample + 1]]

    def part(self, start: int, stop: int) -> "Batch":
        """Return samples `start` to `stop` as a batch that shares this one's memory."""
        offsets = self.offsets[start : stop + 1]
        return Batch(
            self.scores[start:stop],
            self.frames[start:stop],
            self.labels[offsets[0] : offsets[-1]],
            offsets - offsets[0],
            self.blank,
            self.kind,
        )


class Gradient(NamedTuple):
    """A request for the derivative of sum(weights * losses) with respect to the scores as given.

    weights:       (N,) float64, on the host.
    zero_infinity: a sample with an infinite loss gets 0 on its frames instead of NaN.
    add_probs:     for log-probs, add weight * exp(score) to each cell, as torch's ctc_loss does.
    """

    weights: np.ndarray
    zero_infinity: bool = False
    add_probs: bool = False

    def part(self, start: int, stop: int) -> "Gradient":
        """Return the request for samples `start` to `stop`."""
        return Gradient(self.weights[start:stop], self.zero_infinity, self.add_probs)


class Result(NamedTuple):
    """The losses and the gradient of a batch.

    losses: (N,) float64 on the host.

        NaN if a row within the sample's frames holds NaN or +inf, is all -inf (logits) or holds
        a negative value (probs). Otherwise inf if no path has a probability above 0. Never
        negative for logits.

    gradient: (N, T, V) of `Batch.gradient_type`, where the scores are; None unless asked for.

        It is 0 past a sample's frames, and NaN on the frames of a sample whose loss is not finite.
    """

    losses: np.ndarray
    gradient: Array | None


class Skipping(NamedTuple):
    """Lets a best path leave the label, and come back to it at the same place or a later one.

    In between, in a gap, it may pass over any number of frames and tokens. Prices are in nats.

    at:      the places, as int64 positions from 0 to L. Position i is just before token i.
    opening: the price of leaving, for each place or for all. It must be above 0.
    frame:   in a gap, a frame scores as its best class less this price, or as the blank if higher.
    token:   the price of each token that is passed over. It must be above 0.
    """

    at: np.ndarray
    opening: np.ndarray | float
    frame: float
    token: float


class Backend(Protocol):
    """An implementation of the CTC loss on one device."""

    @property
    def name(self) -> str:
        """The device's name in reports, such as `cpu` or `cuda:0`."""

    def compute(self, batch: Batch, gradient: Gradient | None = None) -> Result:
        """Return the losses, and the gradient if one is requested."""


class AligningBackend(Backend, Protocol):
    """A back end that also finds best paths. Its scores are on the host."""

    def best_paths(self, batch: Batch) -> list[np.ndarray | None]:
        """Return each sample's most likely path, as the int64 state at each of its frames.

        State 2i + 1 is token i, and the even states are the blanks around the tokens. Of equally
        good paths it is the one that is furthest along at every frame. It is None where the loss
        is not finite.
        """


def lattice_cells(frames: np.ndarray, label_lengths: np.ndarray) -> int:
    """Return the total of frames * (label length + 1), a measure of the recursion's work."""
    return int(frames.dot(label_lengths + 1))


def reduction_weights(reduction: Reduction, label_lengths: np.ndarray) -> np.ndarray:
    """Return weights such that sum(weights * losses) is the reduced loss. `none` acts as `sum`."""
    share = 1 / max(len(label_lengths), 1)
    if reduction == "mean":  # as in torch, each loss is also divided by its label's length
        return share / np.maximum(label_lengths, 1.0)
    weights = np.empty(len(label_lengths))
    weights.fill(share if reduction == "batch-mean" else 1)
    return weights


def computing_type(stored: np.dtype) -> np.dtype:
    """Return the dtype in which scores of dtype `stored` are computed: float32 or float64."""
    return _FLOAT64 if stored.itemsize == 8 else _FLOAT32


def widen(scores: np.ndarray, dtype: np.dtype | type) -> np.ndarray:
    """Convert host scores of any supported dtype to a C-ordered array of the float `dtype`."""
    if scores.dtype.kind == "u":
        scores = (scores.astype(np.uint32) << 16).view(np.float32)
    with np.errstate(invalid="ignore"):  # signalling NaNs in the padding
        return np.ascontiguousarray(scores, dtype)


def on_host(array: Array) -> np.ndarray:
    """Return a NumPy array unchanged, or copy a CuPy array to the host."""
    return array if isinstance(array, np.ndarray) else array.get()


def overflowed(losses: np.ndarray, score_type: np.dtype) -> np.ndarray:
    """Set losses to inf where they overflow the dtype that a trainer would hold them in."""
    return np.where(losses > np.finfo(computing_type(score_type)).max, np.inf, losses)


def without_negative_rounding(losses: np.ndarray, batch: Batch) -> np.ndarray:
    """Set losses to 0 where they are negative only by rounding.

    That happens with normalised scores when the label's probability is nearly 1.
    """
    if batch.kind == "logits":
        return losses
    noise = np.finfo(batch.gradient_type).eps * batch.frames
    return np.where((losses < 0) & (losses >= -noise), 0, losses)

"""What every back end takes and returns."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

ScoreKind = Literal["logits", "log-probs", "probs"]
Array = Any  # a NumPy array or, for the CUDA back end, also a CuPy array

# NumPy has no bfloat16, so its raw bits travel under this type.
BFLOAT16 = np.dtype(np.uint16)
_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)

# The float32 kernels hand a larger loss to the float64 ones: their exponents end near here.
FAST_LOSS_LIMIT = 1e6
# They also hand over a label with this many frames per pair of states. A path that stays in one
# state for so long repeats one rounding error, which can use up the gradient's tolerance.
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
        """(N,) int64."""
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def lattice_cells(self) -> int:
        """Its size as the recursion sees it."""
        return lattice_cells(self.frames, self.label_lengths)

    @property
    def gradient_type(self) -> np.dtype:
        """float64 for float64 scores, else float32."""
        return computing_type(self.scores.dtype)

    def label(self, sample: int) -> np.ndarray:
        """One sample's ids."""
        return self.labels[self.offsets[sample] : self.offsets[sample + 1]]

    def part(self, start: int, stop: int) -> "Batch":
        """Samples start to stop, sharing this batch's memory."""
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
    """Asks for the derivative of sum(weights * losses) with respect to the scores as given.

    weights:       (N,) float64, on the host.
    zero_infinity: a sample with an infinite loss gets 0 on its frames instead of NaN.
    add_probs:     for log-probs, add weight * exp(score) to each cell, as torch's ctc_loss does.
    """

    weights: np.ndarray
    zero_infinity: bool = False
    add_probs: bool = False

    def part(self, start: int, stop: int) -> "Gradient":
        """The request for samples start to stop."""
        return Gradient(self.weights[start:stop], self.zero_infinity, self.add_probs)


class Result(NamedTuple):
    """losses: (N,) float64 on the host.

        NaN if a row within the sample's frames holds NaN or +inf, is all -inf (logits) or holds
        a negative value (probs). Otherwise inf if no path has a probability above 0. Never
        negative for logits.

    gradient: (N, T, V) of `Batch.gradient_type`, where the scores are; None unless asked for.

        It is 0 past a sample's frames, and NaN on the frames of a sample whose loss is not finite.
    """

    losses: np.ndarray
    gradient: Array | None


class Backend(Protocol):
    """Computes losses on one device."""

    @property
    def name(self) -> str:
        """What reports call the device, such as `cpu` or `cuda:0`."""

    def compute(self, batch: Batch, gradient: Gradient | None = None) -> Result:
        """The losses and, if one is asked for, the gradient."""


class AligningBackend(Backend, Protocol):
    """A back end that also finds best paths. Its scores are on the host."""

    def best_paths(self, batch: Batch) -> list[np.ndarray | None]:
        """Each sample's likeliest path, as the state at each of its frames: (frames,) int64.

        State 2i + 1 is token i, and the even states are the blanks around the tokens. Of equally
        good paths it is the one that is furthest along at every frame. It is None where the loss
        is not finite.
        """


def lattice_cells(frames: np.ndarray, label_lengths: np.ndarray) -> int:
    """The size of a batch as the recursion sees it."""
    return int(frames.dot(label_lengths + 1))


def computing_type(stored: np.dtype) -> np.dtype:
    """The type that scores are widened to, and that their gradient has."""
    return _FLOAT64 if stored.itemsize == 8 else _FLOAT32


def widen(scores: np.ndarray, dtype: np.dtype | type) -> np.ndarray:
    """Host scores of any supported type as a C-ordered array of a wider, native one."""
    if scores.dtype.kind == "u":
        scores = (scores.astype(np.uint32) << 16).view(np.float32)
    with np.errstate(invalid="ignore"):  # signalling NaNs in the padding
        return np.ascontiguousarray(scores, dtype)


def on_host(array: Array) -> np.ndarray:
    """A NumPy array as it is, or a copy of a CuPy one."""
    return array if isinstance(array, np.ndarray) else array.get()


def overflowed(losses: np.ndarray, score_type: np.dtype) -> np.ndarray:
    """The losses as a trainer holds them: inf past the range of float32, unless it uses float64."""
    return np.where(losses > np.finfo(computing_type(score_type)).max, np.inf, losses)


def without_negative_rounding(losses: np.ndarray, batch: Batch) -> np.ndarray:
    """Correct log-probabilities, once rounded, can put a certain label's loss just below 0."""
    if batch.kind == "logits":
        return losses
    noise = np.finfo(batch.gradient_type).eps * batch.frames
    return np.where((losses < 0) & (losses >= -noise), 0, losses)

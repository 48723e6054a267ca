"""Convert padded or concatenated labels, as frameworks pass them, to one form."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from ctcaudit.ctc.counting import offsets_of, rows_of
from ctcaudit.ctc.layouts import LengthMismatch
from ctcaudit.errors import InputError
from ctcaudit.report.findings import Finding
from ctcaudit.util.wording import counted

USUAL_PADDING = (-1, -100)
LARGEST_NUMBER = 2**53  # anything beyond is out of every range, and is clipped to this

INT64_AS_INT32_HINT = (
    "Every second value is 0, as when int64 data is read as int32. Convert the values, as in "
    "astype(np.int32), instead of reinterpreting their bytes."
)


@dataclass(frozen=True)
class Targets:
    """N labels, not yet checked against the scores. Label n is ids[offsets[n]:offsets[n + 1]].

    faults:  a finding for each sample whose label could not be read. Its label is empty.
    cut_off: the samples whose stated length is 0, though their row holds several distinct values.
    """

    ids: np.ndarray
    offsets: np.ndarray
    faults: dict[int, Finding] = field(default_factory=dict)
    cut_off: tuple[int, ...] = ()

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> np.ndarray:
        """The (N,) number of ids in each label."""
        return self.offsets[1:] - self.offsets[:-1]

    def label(self, sample: int) -> np.ndarray:
        """Return one sample's ids."""
        return self.ids[self.offsets[sample] : self.offsets[sample + 1]]

    def shortened(self, lengths: np.ndarray) -> "Targets":
        """Return a copy with only the first lengths[n] ids of label n."""
        offsets = offsets_of(lengths)
        kept = np.arange(offsets[-1]) + np.repeat(self.offsets[:-1] - offsets[:-1], lengths)
        return Targets(self.ids[kept], offsets, self.faults)


def whole_numbers(values: np.ndarray, name: Callable[[int], str]) -> np.ndarray:
    """Convert integers or whole floats to int64, and raise InputError for anything else.

    `name` describes a flat position in `values` for the error message.
    """
    if values.dtype.kind not in "iuf":
        raise InputError(f"{name(0)} has type {values.dtype}", "Give integers.")
    if values.dtype.kind == "f":
        values = values.astype(np.float64)
        broken = np.flatnonzero(~np.isfinite(values) | (values != np.floor(values)))
        if len(broken):
            raise InputError(
                f"{name(broken[0])} is {values.flat[broken[0]]:g}, not a whole number",
                "Ids and lengths are integers. Look for a division or a cast before the loss.",
            )
    if values.dtype.itemsize == 8 and values.dtype.kind != "i":
        values = values.clip(0 if values.dtype.kind == "u" else -LARGEST_NUMBER, LARGEST_NUMBER)
    return values.astype(np.int64)


def looks_like_int64_as_int32(values: np.ndarray) -> bool:
    """Return whether `values` look like small int64 numbers that were read as int32."""
    return len(values) > 1 and not values[1::2].any() and bool(values[::2].all())


def from_array(
    array: np.ndarray, lengths: np.ndarray | None, pad: int | None, name: str
) -> Targets:
    """Build `Targets` from padded (N, S) or concatenated ids. 1-D with no lengths is one label."""
    if array.ndim not in (1, 2):
        raise InputError(
            f"{name} has shape {array.shape}, which is not that of labels",
            "Give (N, S) padded labels, or concatenated ones with their lengths.",
        )
    if array.ndim == 1 and lengths is not None:
        targets = split(array, lengths)
    else:
        rows = np.atleast_2d(array)
        padded = Targets(rows.reshape(-1), np.arange(len(rows) + 1) * rows.shape[1])
        targets = unpad(padded, lengths, pad)

    def place(position: int) -> str:
        sample = int(rows_of(position, targets.offsets))
        return f"{name}: position {position - targets.offsets[sample]} of label {sample}"

    return replace(targets, ids=whole_numbers(targets.ids, place))


def split(ids: np.ndarray, lengths: np.ndarray) -> Targets:
    """Split concatenated ids into labels. Raise LengthMismatch if the lengths do not add up."""
    total = sum(lengths.tolist())
    if total == len(ids) and lengths.min(initial=0) >= 0:
        return Targets(ids, offsets_of(lengths))
    message = f"the label lengths add up to {total:,}, but there are {len(ids):,} concatenated ids"
    if lengths.min(initial=0) < 0:
        message = f"the label length of sample {lengths.argmin()} is {lengths.min()}"
    raise LengthMismatch(
        message,
        INT64_AS_INT32_HINT
        if looks_like_int64_as_int32(lengths) or (len(ids) > 3 and looks_like_int64_as_int32(ids))
        else "Concatenated labels have no padding: their lengths must add up to their number.",
    )


def unpad(rows: Targets, lengths: np.ndarray | None, pad: int | None) -> Targets:
    """Cut each row to its stated length or, with no lengths, drop its trailing padding."""
    if lengths is None:
        padding = USUAL_PADDING if pad is None else (*USUAL_PADDING, pad)
        ends = np.concatenate([[0], np.flatnonzero(~np.isin(rows.ids, padding)) + 1])
        last_ends = ends[ends.searchsorted(rows.offsets[1:], "right") - 1]
        return rows.shortened(np.maximum(last_ends - rows.offsets[:-1], 0))

    require_count(lengths, len(rows), "label length")
    impossible = (lengths < 0) | (lengths > rows.lengths)
    faults = {
        n: Finding(
            "length-mismatch",
            f"its label length is {lengths[n]:,}, but its row has {counted(rows.lengths[n], 'id')}",
        )
        for n in np.flatnonzero(impossible).tolist()
    }
    kept = rows.shortened(np.where(impossible, 0, lengths))
    empty = np.flatnonzero(lengths == 0).tolist()
    cut_off = tuple(n for n in empty if len(np.unique(rows.label(n))) > 1)
    return Targets(kept.ids, kept.offsets, faults | rows.faults, cut_off)


def require_count(lengths: np.ndarray, samples: int, noun: str) -> None:
    """Raise LengthMismatch unless `lengths` has one entry per sample. `noun` names an entry."""
    if len(lengths) != samples:
        raise LengthMismatch(
            f"{counted(len(lengths), noun)} for {counted(samples, 'sample')}",
            INT64_AS_INT32_HINT
            if looks_like_int64_as_int32(lengths)
            else f"Give one {noun} per sample.",
        )

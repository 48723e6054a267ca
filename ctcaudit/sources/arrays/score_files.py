"""The scores of a batch, from one array or from a folder with an array per sample."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import numpy as np

from ctcaudit.ctc.batch import BFLOAT16
from ctcaudit.ctc.layouts import Layout, batch_major
from ctcaudit.errors import InputError
from ctcaudit.report.findings import Finding
from ctcaudit.sources.arrays.files import STORED_BFLOAT16, ArrayFile, open_array
from ctcaudit.sources.arrays.stored import StoredArray
from ctcaudit.util.text import unreadable
from ctcaudit.util.wording import counted, quoted

_USUAL_NAMES = ("logits", "log_probs", "logprobs", "probs", "scores", "emissions", "activations")


class ScoreFiles(Protocol):
    """The stored scores of N samples."""

    shape: tuple[int, ...]  # as stored, which is also the gradient's
    layout: Layout
    dtype: np.dtype
    classes: int
    capacity: np.ndarray  # (N,) the frames that each sample has room for
    absent: dict[int, Finding]  # why some samples have no scores

    def read(self, start: int, stop: int) -> np.ndarray:
        """Those samples as (n, T, V), where T is at least the largest of their capacities."""


def type_name(dtype: np.dtype) -> str:
    """What users call a type of scores."""
    return "bfloat16" if dtype == BFLOAT16 else dtype.name


def open_scores(source: ArrayFile) -> StoredArray:
    """Raises InputError for an array that cannot be scores."""
    array = open_array(source, _USUAL_NAMES)
    if array.dtype == STORED_BFLOAT16:
        array = replace(array, dtype=BFLOAT16)
    elif array.dtype.kind != "f" or array.dtype.itemsize > 8:
        raise InputError(
            f"{source} holds {array.dtype} values, but scores are float16, bfloat16, float32 or "
            "float64",
            "Give the scores first and the labels second.",
        )
    if len(array.shape) not in (2, 3):
        raise InputError(
            f"{source} has shape {array.shape}, but scores have 2 or 3 axes",
            "Give frames by classes for one sample, with a third axis for a batch.",
        )
    return array


class ScoreArray:
    """All samples in one array."""

    def __init__(self, array: StoredArray, layout: Layout, samples: int) -> None:
        self.shape, self.layout, self.dtype = array.shape, layout, array.dtype
        self._order: Layout = layout
        if len(array.shape) == 2:
            # In Fortran order the samples of flat rows vary faster than the frames.
            self._order = "NTV" if array.fortran_order else "TNV"
            sizes = {"T": array.shape[0] // samples, "N": samples, "V": array.shape[1]}
            array = replace(array, shape=tuple(sizes[axis] for axis in self._order))
        self._array = array
        self.classes = array.shape[self._order.index("V")]
        self.capacity = np.full(samples, array.shape[self._order.index("T")])
        self.absent: dict[int, Finding] = {}

    def read(self, start: int, stop: int) -> np.ndarray:
        """Those samples, with all of their frames."""
        part = self._array.read_part(self._order.index("N"), start, stop)
        return batch_major(part, self._order, stop - start)


def score_files(folder: Path) -> dict[str, str]:
    """Each .npy file by its id. Ids are looked up here, so none can lead out of the folder."""
    found: dict[str, str] = {}
    for parent, _, names in os.walk(folder):
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        found |= {
            prefix + name[:-4]: parent + os.sep + name for name in names if name.endswith(".npy")
        }
    return found


class ScoreFolder:
    """Sample `id` is the (T, V) array in `id.npy`."""

    layout: Layout = "NTV"

    def __init__(self, folder: Path, ids: Sequence[str]) -> None:
        files = score_files(folder)
        self.unused = len(files.keys() - set(ids))
        self.absent: dict[int, Finding] = {}
        arrays: dict[int, StoredArray] = {}
        opened: dict[tuple[bytes, int], StoredArray] = {}
        for n, id in enumerate(ids):
            if (path := files.get(id)) is None:
                message = f"{folder} has no {id}.npy"
                self.absent[n] = Finding("missing-media", message, "Save it, or remove this line.")
                continue
            try:
                arrays[n] = _one_sample(path, opened)
            except InputError as error:
                self.absent[n] = Finding("unreadable-media", error.message, error.hint or "")
        if not arrays:
            raise InputError(
                f"no label has usable scores: {self.absent[0].message}",
                f"Start each label line with the name of its file, less .npy; {quoted(ids[0])} "
                "was taken for the first.",
            )
        self.classes = Counter(each.shape[-1] for each in arrays.values()).most_common(1)[0][0]
        self.capacity = np.zeros(len(ids), np.int64)
        self._arrays = dict(arrays)
        for n, array in arrays.items():
            frames, classes = array.shape[-2:]
            if classes == self.classes:
                self.capacity[n] = frames
            else:
                has = counted(classes, "class", "classes")
                message = f"{self._arrays.pop(n).name} has {has}, and the others {self.classes:,}"
                self.absent[n] = Finding("unreadable-media", message, "Save each as (T, V).")
        types = {dtype.newbyteorder("=") for dtype in {each.dtype for each in arrays.values()}}
        if len(types) > 1:
            names = " and ".join(sorted(map(type_name, types)))
            raise InputError(f"{folder} mixes {names} scores", "Save them all in one type.")
        self.dtype: np.dtype = types.pop()
        self.shape: tuple[int, ...] = (len(ids), int(self.capacity.max()), self.classes)

    def read(self, start: int, stop: int) -> np.ndarray:
        """Those samples, padded with zeros."""
        scores = np.zeros((stop - start, self.capacity[start:stop].max(), self.classes), self.dtype)
        for n in range(start, stop):
            if array := self._arrays.get(n):
                scores[n - start, : self.capacity[n]] = array.read()
        return scores


def _one_sample(path: str, opened: dict[tuple[bytes, int], StoredArray]) -> StoredArray:
    """Parsing a header is slow, and most files have the header and the size of one in `opened`."""
    header, size = b"", 0
    try:
        if os.path.isfile(path):
            with open(path, "rb") as file:
                header, size = file.readline(1024), file.seek(0, os.SEEK_END)
    except OSError as error:
        raise unreadable(path, error) from error
    if twin := opened.get((header, size)):
        return StoredArray(path, path, twin.offset, twin.shape, twin.dtype, twin.fortran_order)
    array = open_scores(ArrayFile(Path(path)))
    if len(array.shape) == 3 and array.shape[0] != 1:
        raise InputError(f"{path} has shape {array.shape}", "Save one (T, V) array per file.")
    if array.offset == len(header) and array.file == Path(path):
        opened[header, size] = array
    return array

"""The scores of a batch, from one array or from a folder with an array per sample."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from ctcaudit.ctc.batch import BFLOAT16
from ctcaudit.ctc.layouts import Layout, batch_major
from ctcaudit.errors import InputError
from ctcaudit.results.findings import Finding
from ctcaudit.sources.arrays.files import STORED_BFLOAT16, ArrayFile, open_array
from ctcaudit.wording import counted, quoted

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


def open_scores(source: ArrayFile) -> np.ndarray:
    """Raises InputError for an array that cannot be scores."""
    array = open_array(source, _USUAL_NAMES)
    if array.dtype == STORED_BFLOAT16:
        array = array.view(BFLOAT16)
    elif array.dtype.kind != "f" or array.dtype.itemsize > 8:
        raise InputError(
            f"{source} holds {array.dtype} values, but scores are float16, bfloat16, float32 or "
            "float64",
            "Give the scores first and the labels second.",
        )
    if array.ndim not in (2, 3):
        raise InputError(
            f"{source} has shape {array.shape}, but scores have 2 or 3 axes",
            "Give frames by classes for one sample, with a third axis for a batch.",
        )
    return array


class ScoreArray:
    """All samples in one array."""

    def __init__(self, array: np.ndarray, layout: Layout, samples: int) -> None:
        self._view = batch_major(array, layout, samples)
        self.shape, self.layout, self.dtype = array.shape, layout, array.dtype
        self.classes: int = self._view.shape[2]
        self.capacity = np.full(samples, self._view.shape[1])
        self.absent: dict[int, Finding] = {}

    def read(self, start: int, stop: int) -> np.ndarray:
        """A view of those samples."""
        return self._view[start:stop]


def score_files(folder: Path) -> dict[str, Path]:
    """Each .npy file by its id. Ids are looked up here, so none can lead out of the folder."""
    paths = sorted(folder.rglob("*.npy"))
    return {path.relative_to(folder).as_posix().removesuffix(".npy"): path for path in paths}


class ScoreFolder:
    """Sample `id` is the (T, V) array in `id.npy`."""

    layout: Layout = "NTV"

    def __init__(self, folder: Path, ids: Sequence[str]) -> None:
        files = score_files(folder)
        self.unused = len(files.keys() - set(ids))
        self.absent: dict[int, Finding] = {}
        self._paths: dict[int, Path] = {}
        forms: dict[int, tuple[int, int, np.dtype]] = {}
        for n, id in enumerate(ids):
            if (path := files.get(id)) is None:
                message = f"{folder} has no {id}.npy"
                self.absent[n] = Finding("missing-media", message, "Save it, or remove this line.")
                continue
            try:
                forms[n], self._paths[n] = _form(path), path
            except InputError as error:
                self.absent[n] = Finding("unreadable-media", error.message, error.hint or "")
        if not forms:
            raise InputError(
                f"no label has usable scores: {self.absent[0].message}",
                f"Start each label line with the name of its file, less .npy; {quoted(ids[0])} "
                "was taken for the first.",
            )
        self.classes = Counter(classes for _, classes, _ in forms.values()).most_common(1)[0][0]
        self.capacity = np.zeros(len(ids), np.int64)
        for n, (frames, classes, _) in forms.items():
            if classes == self.classes:
                self.capacity[n] = frames
            else:
                has = counted(classes, "class", "classes")
                message = f"{self._paths.pop(n)} has {has}, and the others {self.classes:,}"
                self.absent[n] = Finding("unreadable-media", message, "Save each as (T, V).")
        types = {dtype.newbyteorder("=") for _, _, dtype in forms.values()}
        if len(types) > 1:
            names = " and ".join(sorted(map(type_name, types)))
            raise InputError(f"{folder} mixes {names} scores", "Save them all in one type.")
        self.dtype: np.dtype = types.pop()
        self.shape: tuple[int, ...] = (len(ids), int(self.capacity.max()), self.classes)

    def read(self, start: int, stop: int) -> np.ndarray:
        """Those samples, padded with zeros."""
        scores = np.zeros((stop - start, self.capacity[start:stop].max(), self.classes), self.dtype)
        for n in self._paths.keys() & range(start, stop):
            scores[n - start, : self.capacity[n]] = open_scores(ArrayFile(self._paths[n]))
        return scores


def _form(path: Path) -> tuple[int, int, np.dtype]:
    array = open_scores(ArrayFile(path))
    if array.ndim == 3 and len(array) != 1:
        raise InputError(f"{path} has shape {array.shape}", "Save one (T, V) array per file.")
    return array.shape[-2], array.shape[-1], array.dtype

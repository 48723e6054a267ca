"""Read the scores of a batch from an array or a folder of arrays, and write their gradient."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from ctcaudit.ctc.batch import BFLOAT16, computing_type
from ctcaudit.ctc.layouts import Layout, batch_major
from ctcaudit.errors import InputError
from ctcaudit.report.findings import Finding
from ctcaudit.sources.arrays.files import STORED_BFLOAT16, ArrayFile, open_array
from ctcaudit.sources.arrays.stored import StoredArray
from ctcaudit.util.outputs import atomic_path
from ctcaudit.util.wording import counted, quoted

_USUAL_NAMES = ("logits", "log_probs", "logprobs", "probs", "scores", "emissions", "activations")


def type_name(dtype: np.dtype) -> str:
    """Return the name of a score type, including bfloat16, which NumPy lacks."""
    return "bfloat16" if dtype == BFLOAT16 else dtype.name


def open_scores(source: ArrayFile) -> StoredArray:
    """Open an array of scores. Raise InputError if its type or shape rules that out."""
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
    """The scores of N samples in one array.

    shape:    as stored, which is also the gradient's.
    capacity: (N,) the frames that each sample has room for.
    absent:   the finding of each sample that has no scores, which only a folder can have.
    """

    def __init__(self, array: StoredArray, layout: Layout, samples: int) -> None:
        self.shape, self.layout, self.dtype = array.shape, layout, array.dtype
        self._axes: Layout = layout
        if len(array.shape) == 2:
            # Flat rows are time-major, which in Fortran order is the same as (N, T, V).
            self._axes = "TNV" if array.order == "C" else "NTV"
            sizes = {"T": array.shape[0] // samples, "N": samples, "V": array.shape[1]}
            array = replace(array, shape=tuple(sizes[axis] for axis in self._axes))
        self._array = array
        self.classes = array.shape[self._axes.index("V")]
        self.capacity = np.full(samples, array.shape[self._axes.index("T")])
        self.absent: dict[int, Finding] = {}

    def read(self, start: int, stop: int) -> np.ndarray:
        """Return samples `start` to `stop` as (n, T, V), with all their frames."""
        part = self._array.read_part(self._axes.index("N"), start, stop)
        return batch_major(part, self._axes, stop - start)


def score_files(folder: Path) -> dict[str, str]:
    """Map ids to the folder's .npy files. Looking ids up here keeps them inside the folder."""
    found: dict[str, str] = {}
    for parent, _, names in os.walk(folder):
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        found |= {
            prefix + name[:-4]: parent + os.sep + name for name in names if name.endswith(".npy")
        }
    return found


class ScoreFolder:
    """The scores of a folder in which `ID.npy` holds the (T, V) array of sample ID."""

    layout: Layout = "NTV"

    def __init__(self, folder: Path, ids: Sequence[str]) -> None:
        files = score_files(folder)
        self.unused = len(files.keys() - set(ids))
        self.absent: dict[int, Finding] = {}
        arrays: dict[int, StoredArray] = {}
        for n, id in enumerate(ids):
            if (path := files.get(id)) is None:
                message = f"{folder} has no {id}.npy"
                self.absent[n] = Finding("missing-media", message, "Save it, or remove this line.")
                continue
            try:
                arrays[n] = _open_sample(path)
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
        self._arrays: dict[int, StoredArray] = {}
        for n, array in arrays.items():
            frames, classes = array.shape[-2:]
            if classes == self.classes:
                self.capacity[n], self._arrays[n] = frames, array
            else:
                has = counted(classes, "class", "classes")
                message = f"{array.name} has {has}, and the others {self.classes:,}"
                self.absent[n] = Finding("unreadable-media", message, "Save each as (T, V).")
        types = {each.dtype.newbyteorder("=") for each in arrays.values()}
        if len(types) > 1:
            names = " and ".join(sorted(map(type_name, types)))
            raise InputError(f"{folder} mixes {names} scores", "Save them all in one type.")
        self.dtype: np.dtype = types.pop()
        self.shape: tuple[int, ...] = (len(ids), int(self.capacity.max()), self.classes)

    def read(self, start: int, stop: int) -> np.ndarray:
        """Return samples `start` to `stop`, padded with zeros."""
        scores = np.zeros((stop - start, self.capacity[start:stop].max(), self.classes), self.dtype)
        for n in range(start, stop):
            if array := self._arrays.get(n):
                scores[n - start, : self.capacity[n]] = array.read()
        return scores


ScoreFiles = ScoreArray | ScoreFolder


@contextmanager
def gradient_file(path: Path, scores: ScoreFiles) -> Iterator[Callable[[int, np.ndarray], None]]:
    """Yield `write(start, gradient)`, which stores the (n, T, V) gradient of some samples.

    The .npy file has the shape and layout of the scores, and appears when the block ends.
    """
    if path.exists() and not path.is_file():
        raise InputError(f"--grad {path} is not a regular file", "Name a .npy file.")
    with atomic_path(path) as scratch:
        header = np.lib.format.open_memmap(
            scratch, "w+", computing_type(scores.dtype), scores.shape
        ).offset
        _allocate(scratch, header)

        def write(start: int, gradient: np.ndarray) -> None:
            # The map is closed after each part, since Windows cannot rename a mapped file.
            cells = batch_major(np.load(scratch, "r+"), scores.layout, len(scores.capacity))
            cells[start : start + len(gradient), : gradient.shape[1]] = gradient

        yield write


def _allocate(path: Path, header_bytes: int) -> None:
    """Allocate a file's blocks, since writing through a map to a full disk kills the process."""
    with open(path, "r+b") as file:
        size = file.seek(0, os.SEEK_END)
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
            return
        for start in range(file.seek(header_bytes), size, 1 << 20):
            file.write(bytes(min(1 << 20, size - start)))


def _open_sample(path: str) -> StoredArray:
    array = open_scores(ArrayFile(Path(path)))
    if len(array.shape) == 3 and array.shape[0] != 1:
        raise InputError(f"{path} has shape {array.shape}", "Save one (T, V) array per file.")
    return array

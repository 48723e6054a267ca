"""The variants of the kernels, their source code, and the struct that they take as argument."""

import ctypes
import hashlib
import math
from ctypes import c_double, c_int32, c_int64, c_uint64
from functools import lru_cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from ctcaudit.ctc.batch import FAST_FRAMES_PER_PAIR, FAST_LOSS_LIMIT

WARP = 32
ROW_THREADS = 128
LATTICE_THREADS = 512
# Rows with more classes get a block each, the others a warp.
WIDE_ROW = 2048
# Up to here a thread holds one pair of states, which makes a frame quickest. Beyond, it holds more.
SHORT_LABEL_PAIRS = 256
LONG_LABEL_PAIRS_PER_THREAD = 4

KINDS = ("logits", "log-probs", "probs")
FLOAT_TYPES = {"e": "Float16", "H": "BFloat16", "f": "Float32", "d": "Float64"}  # by dtype.char
NUMBER_BYTES = 8
ROW_BYTES = 16
OCCURRENCE_BYTES = 16
# Rows on either side of the emissions, into which walk_lattice may fetch ahead.
SPARE_ROWS = 4


def _fields(*runs: tuple[type, str]) -> list[tuple[str, type]]:
    return [(name, kind) for kind, names in runs for name in names.split()]


class Job(ctypes.Structure):
    """The one argument of every kernel. kernels/job.cuh explains the fields."""

    __slots__ = ()
    _fields_ = _fields(  # c_uint64 stands for a pointer
        (c_uint64, "scores"),
        (c_int64, "sample_stride frame_stride class_stride"),
        (c_uint64, "gradient"),
        (c_int64, "gradient_sample_stride gradient_frame_stride"),
        (c_uint64, "upstream"),
        (c_int64, "upstream_stride"),
        (c_uint64, "reduced"),
        (c_double, "largest_loss"),
        (c_uint64, "tables rows emissions lattice edges occurrences"),
        (c_uint64, "alpha_in alpha_out beta_in beta_out"),
        (c_int32, "samples first_member count classes blank kind exact_only"),
        (c_int32, "pairs columns first_frame window span"),
        (c_int32, "adds_to_loss zero_infinity add_probs per_sample"),
    )


JOB = np.dtype(Job)

_KERNELS = files("ctcaudit.ctc.cuda") / "kernels"
_CONSTANTS = (
    f"#define FAST_LOSS_LIMIT {FAST_LOSS_LIMIT}\n"
    f"#define FAST_FRAMES_PER_PAIR {FAST_FRAMES_PER_PAIR}\n"
    f"#define SPARE_ROWS {SPARE_ROWS}\n"
)


class Program(NamedTuple):
    """One compiled variant of the kernel in kernels/<name>.cu. The other fields become macros."""

    name: str
    threads: int  # the most that a block may have
    number: str = "Scaled"
    score: str | None = None
    output: str | None = None  # the type of the gradient, or of the reduced loss
    team: int = 0  # threads that share a row of scores
    pairs: int = 0  # pairs of states in a thread
    reach: str | None = None  # whether a label takes one warp, one tile or several

    @property
    def options(self) -> tuple[str, ...]:
        """The options with which NVRTC compiles this variant."""
        macros = [(key, value) for key, value in self._asdict().items() if value and key != "name"]
        return ("--std=c++17", *(f"-D{key.upper()}={value}" for key, value in macros))

    @property
    def source(self) -> str:
        """The source with its headers pasted in, as CuPy's cache ignores included files."""
        headers = ["numbers.cuh", "floats.cuh", "job.cuh", "warps.cuh"]
        headers += ["scores.cuh"] * bool(self.score) + ["sorting.cuh"] * bool(self.pairs)
        names = [*headers, f"{self.name}.cu"]
        texts = (f'#line 1 "{name}"\n{(_KERNELS / name).read_text("utf-8")}' for name in names)
        return _CONSTANTS + "".join(texts)


def source_digest() -> str:
    """Return a hash of every kernel's source."""
    texts = sorted(file.read_text("utf-8") for file in _KERNELS.iterdir())
    return hashlib.sha256("".join([_CONSTANTS, *texts]).encode()).hexdigest()


REDUCE_LOSSES = [Program("reduce_losses", WARP, output=loss) for loss in ("Float32", "Float64")]


class Programs(NamedTuple):
    """The kernels that a group of samples goes through in one number format."""

    read_rows: Program
    walk_lattice: Program
    write_gradient: Program
    lattice_threads: int  # in a block; tiles share the longest label evenly, in whole warps
    rows_per_block: int  # of the other two kernels


def choose_programs(
    scores: np.dtype, gradient: np.dtype, classes: int, pairs: int, exact: bool
) -> Programs:
    """Choose the kernel variants and block sizes for a group of samples.

    `pairs` is the longest label's length plus 1. `exact` selects float64 log space.
    """
    if exact:  # its logarithms dwarf what a shorter reach would save
        per_thread, reach = 1, "MANY_TILES"
    elif pairs <= SHORT_LABEL_PAIRS:
        per_thread, reach = 1, "ONE_WARP" if pairs <= WARP else "ONE_TILE"
    else:
        per_thread = LONG_LABEL_PAIRS_PER_THREAD
        reach = "ONE_TILE" if pairs <= per_thread * LATTICE_THREADS else "MANY_TILES"
    team = ROW_THREADS if classes > WIDE_ROW else WARP
    number = "Log" if exact else "Scaled"
    score, output = FLOAT_TYPES[scores.char], FLOAT_TYPES[gradient.char]
    warps = math.ceil(pairs / (per_thread * WARP))
    tiles = math.ceil(warps * WARP / LATTICE_THREADS)
    return Programs(
        Program("read_rows", ROW_THREADS, number, score, team=team),
        Program("walk_lattice", LATTICE_THREADS, number, pairs=per_thread, reach=reach),
        Program("write_gradient", ROW_THREADS, number, score, output, team),
        math.ceil(warps / tiles) * WARP,
        ROW_THREADS // team,
    )


@lru_cache(maxsize=4096)
def choose_formats(
    scores: np.dtype, gradient: np.dtype, classes: int, pairs: int, exact_only: bool
) -> tuple[Programs, ...]:
    """Return the kernels of each number format that a group goes through, in order."""
    formats = (True,) if exact_only else (False, True)
    return tuple(choose_programs(scores, gradient, classes, pairs, exact) for exact in formats)

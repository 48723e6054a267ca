"""The variants of the kernels, their source code, and the struct that they take as argument."""

import ctypes
import hashlib
import math
from ctypes import c_double, c_int32, c_int64, c_uint64
from functools import lru_cache, partial
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from ctcaudit.ctc.batch import FAST_FRAMES_PER_PAIR, FAST_LOSS_LIMIT, computing_type

WARP = 32
ROW_THREADS = 128
REDUCE_THREADS = 256
# A thread of walk_lattice holds one pair of states if a block can then hold the label, as that
# makes a frame quickest. Otherwise it holds more.
LATTICE_THREADS = 512
LONG_LABEL_PAIRS_PER_THREAD = 4
# The threads that share a row of scores, by the most classes that such a team takes.
TEAMS = {32: 4, 128: 8, 2048: WARP, math.inf: ROW_THREADS}
# A team of write_gradient keeps this many label positions per thread in shared memory.
SHARES_PER_THREAD = 16

KINDS = ("logits", "log-probs", "probs")
FLOAT_TYPES = {"e": "Float16", "H": "BFloat16", "f": "Float32", "d": "Float64"}  # by dtype.char
NUMBER_BYTES, PAIR_BYTES = 8, 16
ROW_BYTES = 16
RUN_BYTES = 16
POSITION_BYTES = 4
# Rows on either side of the emissions, into which walk_lattice may fetch ahead.
SPARE_ROWS = 6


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
        (c_uint64, "tables rows emissions lattice edges runs positions"),
        (c_uint64, "alpha_in alpha_out beta_in beta_out"),
        (c_int32, "samples first_member count classes blank kind"),
        (c_int32, "pairs first_frame window span"),
        (c_int32, "adds_to_loss zero_infinity add_probs per_sample"),
    )


JOB = np.dtype(Job)

_KERNELS = files("ctcaudit.ctc.cuda") / "kernels"
_CONSTANTS = (
    f"#define FAST_LOSS_LIMIT {FAST_LOSS_LIMIT}\n"
    f"#define FAST_FRAMES_PER_PAIR {FAST_FRAMES_PER_PAIR}\n"
    f"#define SPARE_ROWS {SPARE_ROWS}\n"
    f"#define SHARES_PER_THREAD {SHARES_PER_THREAD}\n"
)


class Program(NamedTuple):
    """One compiled variant of the kernel in kernels/<name>.cu. The other fields become macros."""

    name: str
    threads: int  # the most that a block may have
    real: str  # the C type in which rows of scores are summed, or the loss is returned
    number: str | None = None  # the lattice's format
    score: str | None = None
    output: str | None = None  # the type of the gradient
    team: int = 0  # threads that share a row of scores
    pairs: int = 0  # pairs of states in a thread
    crosses_tiles: int = 0  # 1 if a label may be longer than a block holds

    @property
    def options(self) -> tuple[str, ...]:
        """The options with which NVRTC compiles this variant."""
        macros = [(key, value) for key, value in self._asdict().items() if value and key != "name"]
        return ("--std=c++17", *(f"-D{key.upper()}={value}" for key, value in macros))

    @property
    def source(self) -> str:
        """The source with its headers pasted in, as CuPy's cache ignores included files."""
        headers = ["numbers.cuh", "floats.cuh", "job.cuh", "warps.cuh"]
        needed = {"scores.cuh": self.score, "teams.cuh": self.team, "sorting.cuh": self.pairs}
        headers += [header for header, is_needed in needed.items() if is_needed]
        names = [*headers, f"{self.name}.cu"]
        texts = (f'#line 1 "{name}"\n{(_KERNELS / name).read_text("utf-8")}' for name in names)
        return _CONSTANTS + "".join(texts)


def source_digest() -> str:
    """Return a hash of every kernel's source."""
    texts = sorted(file.read_text("utf-8") for file in _KERNELS.iterdir())
    return hashlib.sha256("".join([_CONSTANTS, *texts]).encode()).hexdigest()


REDUCE_LOSSES = [Program("reduce_losses", REDUCE_THREADS, real) for real in ("float", "double")]


class Programs(NamedTuple):
    """The kernels that a group of samples goes through."""

    read_rows: Program
    walks: tuple[tuple[Program, int], ...]  # for each number format, with its block size
    write_narrow: Program  # a gradient of the scores' type
    write_wide: Program  # a gradient of at least float32

    @property
    def variants(self) -> tuple[Program, ...]:
        """The kernels, without their block sizes."""
        return self.read_rows, *(walk for walk, _ in self.walks), self.write_narrow, self.write_wide


def stored_pairs(length: int) -> int:
    """Return the pairs of states per frame that the lattice holds for labels of up to `length`.

    >>> [stored_pairs(length) for length in (0, 511, 512, 2000)]
    [1, 512, 640, 2048]
    """
    if length < LATTICE_THREADS:
        return length + 1
    per_warp = WARP * LONG_LABEL_PAIRS_PER_THREAD
    return (length // per_warp + 1) * per_warp


@lru_cache(maxsize=4096)
def choose_programs(scores: np.dtype, classes: int, pairs: int, probs: bool = False) -> Programs:
    """Choose the kernel variants and block sizes for a group of samples.

    `pairs` is `stored_pairs` of the longest label. `probs` is true if the scores are probabilities.
    """
    real = "double" if probs or scores.itemsize == 8 else "float"
    score, wide = FLOAT_TYPES[scores.char], FLOAT_TYPES[computing_type(scores).char]
    walk = partial(Program, "walk_lattice", LATTICE_THREADS, real)
    walks = [walk("Log", score, pairs=1, crosses_tiles=1)]
    if real == "float":
        per_thread = 1 if pairs <= LATTICE_THREADS else LONG_LABEL_PAIRS_PER_THREAD
        crosses_tiles = int(pairs > per_thread * LATTICE_THREADS)
        walks.insert(0, walk("Scaled", pairs=per_thread, crosses_tiles=crosses_tiles))
    teams = [team for most, team in TEAMS.items() if classes <= most]
    gradient_team = next((t for t in teams if pairs <= SHARES_PER_THREAD * t), ROW_THREADS)
    return Programs(
        Program("read_rows", ROW_THREADS, real, None, score, team=teams[0]),
        tuple((each, _lattice_threads(pairs, each.pairs)) for each in walks),
        Program("write_gradient", ROW_THREADS, real, None, score, score, gradient_team),
        Program("write_gradient", ROW_THREADS, real, None, score, wide, gradient_team),
    )


def _lattice_threads(pairs: int, per_thread: int) -> int:
    """Return the block size at which tiles share `pairs` evenly, in whole warps."""
    warps = math.ceil(pairs / (per_thread * WARP))
    tiles = math.ceil(warps * WARP / LATTICE_THREADS)
    return math.ceil(warps / tiles) * WARP

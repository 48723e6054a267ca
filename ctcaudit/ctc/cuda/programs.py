"""The kernels as Python sees them: their variants, their source and the structs they take."""

from importlib.resources import files
from typing import NamedTuple

import numpy as np

WARP = 32
ROW_THREADS = 128
LATTICE_THREADS = 512
SORT_THREADS = 256
# Rows with more classes get a block each, the others a warp.
WIDE_ROW = 2048
# Up to here a thread holds one pair of states, which makes a frame quickest. Beyond, it holds more.
SHORT_LABEL_PAIRS = 256
LONG_LABEL_PAIRS_PER_THREAD = 4

KINDS = ("logits", "log-probs", "probs")
SCORE_TYPES = {"e": "Float16", "H": "BFloat16", "f": "Float32", "d": "Float64"}  # by dtype.char
NUMBER_BYTES = 8
ROW_BYTES = 16
OCCURRENCE_BYTES = 16


def _struct(*runs: tuple[type, str]) -> np.dtype:
    return np.dtype([(name, kind) for kind, names in runs for name in names.split()], align=True)


# These two mirror kernels/job.cuh, which explains the fields. uint64 stands for a pointer.
SAMPLE = _struct(
    (np.int64, "index label_start"), (np.float64, "weight"), (np.int32, "frames length feasible")
)
JOB = _struct(
    (np.uint64, "scores"),
    (np.int64, "sample_stride frame_stride class_stride"),
    (np.uint64, "gradient"),
    (np.int64, "gradient_sample_stride gradient_frame_stride"),
    (np.uint64, "labels samples losses rows emissions lattice edges occurrences"),
    (np.uint64, "alpha_in alpha_out beta_in beta_out"),
    (np.int32, "count classes blank kind pairs columns first_frame window span"),
    (np.int32, "adds_to_loss zero_infinity add_probs"),
)


class Program(NamedTuple):
    """One compiled variant of the kernel in kernels/<name>.cu. The other fields become macros."""

    name: str
    threads: int  # the most that a block may have
    number: str = "Scaled"
    score: str | None = None
    team: int = 0  # threads that share a row of scores
    pairs: int = 0  # pairs of states in a thread

    @property
    def options(self) -> tuple[str, ...]:
        macros = [(key, value) for key, value in self._asdict().items() if value and key != "name"]
        return ("--std=c++17", *(f"-D{key.upper()}={value}" for key, value in macros))

    @property
    def source(self) -> str:
        """The headers are pasted in: CuPy's cache would not notice a change to an included file."""
        headers = ["numbers.cuh", "job.cuh", "warps.cuh", *(["scores.cuh"] if self.score else [])]
        folder = files("ctcaudit.ctc.cuda") / "kernels"
        return "".join(
            f'#line 1 "{name}"\n{(folder / name).read_text("utf-8")}'
            for name in [*headers, f"{self.name}.cu"]
        )


class Programs(NamedTuple):
    """The four kernels that one group of samples goes through."""

    sort_labels: Program
    read_rows: Program
    walk_lattice: Program
    write_gradient: Program


def choose_programs(dtype: np.dtype, classes: int, pairs: int, exact: bool) -> Programs:
    """`pairs` is the longest label's length plus 1; `exact` asks for float64 log space."""
    number = "Log" if exact else "Scaled"
    score = SCORE_TYPES[dtype.char]
    team = ROW_THREADS if classes > WIDE_ROW else WARP
    per_thread = 1 if exact or pairs <= SHORT_LABEL_PAIRS else LONG_LABEL_PAIRS_PER_THREAD
    return Programs(
        Program("sort_labels", SORT_THREADS),
        Program("read_rows", ROW_THREADS, number, score, team),
        Program("walk_lattice", LATTICE_THREADS, number, pairs=per_thread),
        Program("write_gradient", ROW_THREADS, number, score, team),
    )

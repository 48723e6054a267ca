"""The stages of a frame rule: what each does to a length, and how they are written."""

import difflib
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from ctcaudit.errors import InputError
from ctcaudit.util.wording import quoted

Sizes = Any  # a Python int or an int64 array: every formula works on both

SYNTAX_HINT = (
    'Describe the model as stages, as in --model "window:k=400,s=160 conv:k=3,s=2,p=1 pool:k=2". '
    "`ctcaudit models` lists the stages and the presets."
)
_MAX_VALUE = 1_000_000_000
_MAX_TIMES = 100
LARGEST_SIZE = 2**40  # two years of audio


def bounded(sizes: np.ndarray) -> np.ndarray:
    """Convert to int64 and cap at `LARGEST_SIZE`, so that an absurd size cannot overflow."""
    return np.minimum(np.asarray(sizes, np.int64), LARGEST_SIZE)


def _slide(x: Sizes, k: int, s: int = 1, p: int = 0, d: int = 1, ceil: int = 0) -> Sizes:
    room = x + (2 * p - d * (k - 1) - 1)
    if not ceil:
        return room // s + 1
    # As in torch, a last window that would start in the right padding is left out.
    return np.minimum(-(-room // s) + 1, -(-(x + p) // s))


def _pool(x: Sizes, k: int, s: int | None = None, p: int = 0, d: int = 1, ceil: int = 0) -> Sizes:
    return _slide(x, k, s or k, p, d, ceil)


def _resize(x: Sizes, heights: Sizes, h: int, ceil: int = 0) -> Sizes:
    heights = np.maximum(heights, 1)
    return (x * h + ceil * (heights - 1)) // heights


@dataclass(frozen=True)
class StageKind:
    """One kind of stage. `keys` are its parameters, of which the first is required."""

    keys: tuple[str, ...]
    length: Callable[..., Sizes]
    example: str
    meaning: str


KINDS = {
    "conv": StageKind(
        ("k", "s", "p", "d"),
        _slide,
        "conv:k=3,s=2,p=1",
        "kernel k, stride s (1), padding p on each side (0), dilation d (1)",
    ),
    "pool": StageKind(
        ("k", "s", "p", "d", "ceil"),
        _pool,
        "pool:k=2",
        "as conv, but s defaults to k; ceil=1 is torch's ceil_mode",
    ),
    "window": StageKind(
        ("s", "k", "p"),
        lambda x, s, k=None, p=0: _slide(x, k or s, s, p),
        "window:k=400,s=160",
        "feature frames: whole windows of k samples (s), every s samples, padding p (0)",
    ),
    "stft": StageKind(
        ("s",), lambda x, s: x // s + 1, "stft:s=160", "feature frames, centred: x // s + 1"
    ),
    "stack": StageKind(
        ("k", "s"), _pool, "stack:k=2", "k frames joined into one, every s (k) frames"
    ),
    "div": StageKind(("s",), lambda x, s: x // s, "div:s=4", "divide by s, rounding down"),
    "ceil": StageKind(("s",), lambda x, s: -(-x // s), "ceil:s=4", "divide by s, rounding up"),
    "add": StageKind(("n",), lambda x, n: x + n, "add:n=32", "add n, which may be negative"),
    "resize": StageKind(
        ("h", "ceil"),
        _resize,
        "resize:h=32",
        "scale an image to height h, keeping its ratio; rounds down, or up with ceil=1",
    ),
    "cap": StageKind(
        ("w",), lambda x, w: np.minimum(x, w), "cap:w=320", "squeeze or cut to at most w"
    ),
    "pad": StageKind(("w",), lambda x, w: np.maximum(x, w), "pad:w=32", "pad to at least w"),
    "fixed": StageKind(
        ("w",), lambda x, w: x * 0 + w, "fixed:w=100", "stretch or pad to exactly w"
    ),
}
FEATURE_KINDS = ("window", "stft")
_RANGES = {"p": (0, _MAX_VALUE), "n": (-_MAX_VALUE, _MAX_VALUE), "ceil": (0, 1)}


@dataclass(frozen=True)
class Stage:
    """One stage with its parameters, such as `conv:k=3,s=2`."""

    kind: str
    values: tuple[tuple[str, int], ...]

    def __str__(self) -> str:
        return f"{self.kind}:" + ",".join(f"{key}={value}" for key, value in self.values)

    def apply(self, sizes: Sizes, heights: Sizes = None) -> Sizes:
        """Return the lengths after this stage, which are never below 0."""
        inputs = (sizes, heights) if self.kind == "resize" else (sizes,)
        after = KINDS[self.kind].length(*inputs, **dict(self.values))
        if self.kind in ("pad", "fixed"):
            return after
        return after * ((after > 0) & (sizes > 0))  # an empty input stays empty despite padding


def merged(first: object, second: object) -> Stage | None:
    """Return one stage that does the work of two plain convolutions, or None for other stages."""
    match first, second:
        case Stage("conv", (("k", k1), ("s", s1))), Stage("conv", (("k", k2), ("s", s2))):
            kernel, stride = k1 + (k2 - 1) * s1, s1 * s2
            if max(kernel, stride) <= _MAX_VALUE:
                return Stage("conv", (("k", kernel), ("s", stride)))
    return None


def parse_stages(text: str) -> tuple[Stage, ...]:
    """Read stages separated by spaces. `times=N` repeats one.

    >>> [str(stage) for stage in parse_stages("conv:k=3,s=2,times=2 pool:k=2")]
    ['conv:k=3,s=2', 'conv:k=3,s=2', 'pool:k=2']
    """
    words = re.sub(r"\s*([,=:])\s*", r"\1", text).split()
    stages = tuple(stage for word in words for stage in _parse_stage(word))
    if any(stage.kind == "resize" for stage in stages[1:]):
        raise InputError("resize must be the first stage, and come only once", SYNTAX_HINT)
    return stages


def format_stages(stages: tuple[object, ...]) -> str:
    """Write stages as the shortest text that `parse_stages` reads back."""
    runs = [(stage, len(list(run))) for stage, run in groupby(stages)]
    return " ".join(f"{stage},times={times}" if times > 1 else str(stage) for stage, times in runs)


def _parse_stage(word: str) -> list[Stage]:
    name, _, arguments = word.partition(":")
    if name not in KINDS:
        close = difflib.get_close_matches(name, KINDS, 1)
        hint = f"Did you mean {KINDS[close[0]].example}?" if close else SYNTAX_HINT
        raise InputError(f"{quoted(word)} is not a stage", hint)
    kind = KINDS[name]
    hint = f"Write it as in {kind.example}: {kind.meaning}."
    values: dict[str, int] = {}
    for argument in filter(None, arguments.split(",")):
        key, _, value = argument.partition("=")
        if key not in (*kind.keys, "times") or key in values:
            raise InputError(f"stage {quoted(word)}: unexpected {quoted(argument)}", hint)
        least, most = _RANGES.get(key, (1, _MAX_TIMES if key == "times" else _MAX_VALUE))
        if not re.fullmatch(r"-?[0-9]{1,10}", value) or not least <= int(value) <= most:
            raise InputError(
                f"stage {quoted(word)}: {key} must be a whole number from {least:,} to {most:,}",
                hint,
            )
        values[key] = int(value)
    if kind.keys[0] not in values:
        raise InputError(f"stage {quoted(word)} needs {kind.keys[0]}", hint)
    times = values.pop("times", 1)
    return [Stage(name, tuple(values.items()))] * times

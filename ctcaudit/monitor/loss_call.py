"""One call of a CTC loss, described independently of the framework that made it."""

import mimetypes
import os
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate, chain, pairwise
from operator import eq
from types import FrameType
from typing import Literal, NamedTuple

import numpy as np

from ctcaudit.ctc.batch import Array, Batch, ScoreKind
from ctcaudit.ctc.targets import Targets
from ctcaudit.ctc.validation import ValidatedBatch
from ctcaudit.monitor.score_sampling import ScoreSample, losses_on_cpu
from ctcaudit.report.findings import Media

Label = tuple[int, ...]
Site = tuple[str | None, int | None]  # a file and a line of the user's code
OnInfinite = Literal["warn", "raise", "zero"]


class DatasetName(NamedTuple):
    """The class name and length of a dataset.

    ordinal:  distinguishes datasets of the same class and length that exist at the same time.
    instance: is unique to one dataset object in one process.
    """

    kind: str
    length: int | None
    ordinal: int = 1
    instance: str = ""


class SampleIdentity(NamedTuple):
    """Which sample a row of a loss call is. Without an `index`, it is one of the `candidates`."""

    dataset: DatasetName | None = None
    index: int | None = None  # type: ignore[assignment]
    id: str | None = None
    text: str | None = None
    candidates: Sequence[int] = ()
    path: str | None = None

    @property
    def media(self) -> Media | None:
        """The sample's image or audio for the report's page, if its path is a local file."""
        if not (self.path and os.path.isfile(self.path)):
            return None
        kind = (mimetypes.guess_type(self.path)[0] or "").partition("/")[0]
        return Media("image" if kind == "image" else "audio", os.path.abspath(self.path))


class Rows(NamedTuple):
    """The labels and input lengths of a call as Python lists, with the shape of its scores.

    Between two steps the caches are cold, and a few lists then cost a fraction of the equivalent
    NumPy calls.
    """

    labels: list[Label]
    frames: Sequence[int]
    capacity: int
    classes: int
    blank: int

    def are_sound(self) -> bool:
        """Return whether every label has valid ids, is not empty, and fits its frames."""
        ids = set().union(*self.labels)
        if not ids or min(ids) < 0 or max(ids) >= self.classes or self.blank in ids:
            return False
        for label, frames in zip(self.labels, self.frames, strict=True):
            is_tight = frames < 2 * len(label)
            if (
                not label
                or frames > self.capacity
                or (is_tight and frames < len(label) + repeats(label))
            ):
                return False
        return True

    def validated(self) -> ValidatedBatch:
        """Return the same batch as arrays."""
        offsets = np.array([0, *accumulate(map(len, self.labels))])
        targets = Targets(np.fromiter(chain(*self.labels), np.int64), offsets)
        return ValidatedBatch(targets, np.array(self.frames), *self[2:])


@dataclass
class LossCall:
    """The arguments and results of one call of a CTC loss on N samples.

    batch:          the labels, input lengths, padded T, number of classes and blank.
    scores:         (N, T, V), or None if unavailable. Either a NumPy array, or an object whose
                    slices `on_host` can fetch, so that only the parts a check reads are copied.
    losses:         (N,) before `zero_infinity` is applied, or None if unknown.
    is_deferred:    whether the losses will follow later, through `Monitor.observe_losses`.
    infeasible_as:  what the framework gives a sample with too few frames, if that is not inf, such
                    as "a finite loss of about 700".
    normalized:     False if the user has declared that the scores do not sum to 1.
    is_training:    whether a gradient will be taken.
    site:           where the loss was called. By default it is read from the current stack.
    ids:            the user's name for each sample.
    on_infinite:    overrides the monitor's setting for this call, as does `dump_dir`.
    compute_losses: computes a batch's losses, for the checks that try other labels.

    The monitor fills in `number` (from 1), `score_sample`, and `samples` unless they are given.
    """

    batch: ValidatedBatch
    scores: Array | None = None
    kind: ScoreKind = "log-probs"
    losses: np.ndarray | None = None
    is_deferred: bool = False
    zero_infinity: bool = False
    infeasible_as: str | None = None
    normalized: bool = True
    is_training: bool = False
    site: Site | None = None
    ids: Sequence[str] | None = None
    on_infinite: str | None = None
    dump_dir: str | os.PathLike[str] | None = None
    compute_losses: Callable[[Batch], np.ndarray] = losses_on_cpu
    number: int = 0
    samples: Sequence[SampleIdentity] = ()
    score_sample: ScoreSample | None = None

    def __len__(self) -> int:
        return len(self.batch.frames)

    @cached_property
    def labels(self) -> list[Label]:
        """The ids of each sample's label."""
        ids, offsets = self.batch.targets.ids.tolist(), self.batch.targets.offsets.tolist()
        return [tuple(ids[start:stop]) for start, stop in pairwise(offsets)]

    @cached_property
    def used_ids(self) -> set[int]:
        """The ids that occur in any label."""
        return set().union(*self.labels)

    @cached_property
    def has_sound_labels(self) -> bool:
        """Whether every label has valid ids, is not empty, and fits its frames."""
        batch = self.batch
        shape = int(batch.capacity), batch.classes, batch.blank
        return Rows(self.labels, batch.frames.tolist(), *shape).are_sound()

    @property
    def hides_infinity(self) -> bool:
        """Whether the trainer gets a finite loss for a sample with too few frames."""
        return self.zero_infinity or self.infeasible_as is not None


def repeats(label: Label) -> int:
    """Count the equal adjacent ids of a label."""
    return sum(map(eq, label, label[1:]))


def call_site(stack: Iterable[tuple[FrameType, int]] | None = None) -> Site:
    """Return the first line of `stack`, by default the current one, that is in the user's code."""
    for frame, line in stack or traceback.walk_stack(sys._getframe()):
        if _is_user_file(path := frame.f_code.co_filename):
            return path.removeprefix(os.getcwd() + os.sep), line
    return None, None


@cache
def _is_user_file(file: str) -> bool:
    # These packages may lie outside site-packages, as after a build from source.
    packages = filter(None, map(sys.modules.get, ("ctcaudit", "torch")))
    folders = (os.path.dirname(package.__file__ or "") + os.sep for package in packages)
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(file.split(os.sep))
    of_python = (sysconfig.get_path(name) + os.sep for name in ("stdlib", "scripts"))
    return not (is_installed or file.startswith(("<", *folders, *of_python)))

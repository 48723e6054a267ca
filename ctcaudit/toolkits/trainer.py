"""The interface: the four things that a trainer decides on the way to its CTC loss."""

from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from ctcaudit.frame_rules import FrameRule
from ctcaudit.labels import Labeler, LabelOptions, Labels, make_labeler
from ctcaudit.manifests import Manifest, ManifestOptions
from ctcaudit.toolkits.inputs import Inputs


@dataclass(frozen=True)
class Samples:
    """N measured rows of a manifest, as a trainer's filters and doubts see them.

    format: the name of the manifest's format.
    rows:   the manifest's columns (`manifests.SCHEMA`), with the text as it was written.
    rule:   the trainer's, narrowed to the unit that this manifest gives.
    speed:  the fastest of --speed, or else of the trainer's own speeds.
    frames: under that rule and at that speed, shape (N,); -1 where unknown.
    """

    format: str
    rows: pa.Table
    labeler: Labeler
    labels: Labels
    inputs: Inputs
    rule: FrameRule
    speed: Fraction
    frames: np.ndarray

    @cached_property
    def seconds(self) -> np.ndarray:
        """How long each clip is at normal speed. NaN, which fails every comparison, if unknown."""
        clips = self.inputs.clips
        return clips.seconds(self.rule.sample_rate) if clips else np.full(len(self.frames), np.nan)

    def frames_under(self, rule: FrameRule) -> np.ndarray:
        """The frames that another rule would give, at the same speed."""
        return self.inputs.frames_under(rule.for_unit(self.rule.unit) or rule, self.speed)


@dataclass(frozen=True)
class Dropped:
    """The rows, as a mask of shape (N,), that the trainer leaves out for one reason.

    `setting` names the reason, and is what a baseline knows it by. `reason` completes
    "NeMo drops 3 samples that ...", as in "last over 16.7 s".
    """

    setting: str
    reason: str
    rows: np.ndarray
    hint: str = ""


@dataclass(frozen=True)
class Risk:
    """A way in which samples that fit could still fail. Those that would get `may-not-fit`.

    frames:   the fewest that each sample could get; -1 or None for no fewer than its own.
    required: the most that each label could need; None for no more than it does.
    when:     completes "needs 8 frames and has 8, but may have 7 ...", as in "in a padded batch".
    """

    when: str
    hint: str
    frames: np.ndarray | None = None
    required: np.ndarray | None = None


@dataclass(frozen=True)
class EstimatedFrames:
    """The rows, as a mask, whose frames are only an estimate. Failing it is `may-not-fit`.

    `because` completes "needs 9 frames and has about 8: ...".
    """

    because: str
    hint: str
    rows: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Trainer:
    """A trainer of which only the frames are known. Each toolkit is a subclass.

    A subclass keeps its settings as fields, since it is pickled for workers, and overrides the
    methods where its toolkit differs.

    toolkit: its name in messages; empty if it is not known.
    speed:   the fastest that its augmentation plays a sample, unless --speed is given.
    root:    where its relative media paths start, unless --root is given.
    files:   the configuration and the files that it names, so that no output replaces one.
    """

    rule: FrameRule
    toolkit: str = ""
    speed: Fraction = Fraction(1)
    root: Path | None = None
    files: tuple[Path, ...] = ()

    @property
    def has_filters(self) -> bool:
        """Whether it may drop rows."""
        return type(self).dropped is not Trainer.dropped

    def reading(self, options: ManifestOptions) -> ManifestOptions:
        """What a reader must know in order to make one row of each of this trainer's samples."""
        return options

    def for_manifest(self, manifest: Manifest) -> "Trainer":
        """This trainer as it treats one opened manifest, where that depends on the format."""
        return self

    def loaded(self, rows: pa.Table, inputs: Inputs) -> Inputs:
        """The sizes of what its loader takes from the media, given those that were measured."""
        return inputs

    def labeler(self, flags: LabelOptions, default: str) -> Labeler:
        """How text becomes ids. A subclass passes on `flags.over(...)` with its own choices.

        `default` is the tokenizer that the data calls for: `chars`, `words` or `ids`.
        """
        return make_labeler(
            flags,
            default_tokenizer=default,
            model_files=self.rule.files,
            model_blank=self.rule.blank,
            model_classes=self.rule.classes,
        )

    def dropped(self, samples: Samples) -> Iterable[Dropped]:
        """Its filters, in its own order: a row is counted under the first that drops it."""
        return ()

    def doubts(self, samples: Samples) -> Iterable[Risk | EstimatedFrames]:
        """What cannot be known of these samples. A row is reported for the first that applies."""
        return ()

    def at_width(self, width: int) -> tuple[str, ...] | None:
        """For `plan`: the values of --set under which it trains on images of this width.

        There are none if it ignores the width. None says that it has no such setting.
        """
        return None

"""The interface of a toolkit module, which takes a `ModelRequest` and returns a `Trainer`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ctcaudit.frame_rules import FrameRule
from ctcaudit.frame_rules.stages import parse_stages
from ctcaudit.labels import Labeler, LabelOptions, Labels, make_labeler
from ctcaudit.manifests import Manifest, ManifestOptions
from ctcaudit.toolkits.config import Config
from ctcaudit.toolkits.inputs import Inputs
from ctcaudit.toolkits.load_failures import LoadFailure
from ctcaudit.util.hub import ModelFiles


@dataclass(frozen=True, kw_only=True)
class ModelRequest:
    """A `--model` value without its trailing stages, and the flags that override its settings.

    name:   as the user typed it. It may be a toolkit's own notation, such as a VGSL string.
    preset: the rule of the preset of that name, if there is one.
    path:   the file or folder of that name, if there is one.
    config: the content of a YAML or JSON file, with --set applied. Otherwise it holds
            only the values of --set, so that a preset can take some too.
    files:  the folder that holds a JSON config, or that it was downloaded to.
    """

    name: str
    config: Config
    preset: FrameRule | None = None
    path: Path | None = None
    files: ModelFiles | None = None
    sample_rate: int | None = None
    max_label_length: int | None = None

    def is_preset(self, *names: str) -> bool:
        """Return whether the request names one of these presets."""
        return self.preset is not None and self.preset.name in names

    def rule(self, *stages: str, **fields: Any) -> FrameRule:
        """Build a frame rule from stages. Its input is audio samples unless `units` is given."""
        fields = {"units": ("samples",), "inferred": True, **fields}
        return FrameRule(self.name, stages=parse_stages(" ".join(stages)), **fields)


@dataclass(frozen=True)
class Samples:
    """N measured rows of a manifest: the argument of `Trainer.dropped` and `Trainer.risks`.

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
        """Each clip's duration at normal speed, or NaN (which fails every filter) if unknown."""
        clips = self.inputs.clips
        return clips.seconds(self.rule.sample_rate) if clips else np.full(len(self.frames), np.nan)

    def frames_under(self, rule: FrameRule) -> np.ndarray:
        """Return the frame counts that another rule gives at the same speed."""
        return self.inputs.frames_under(rule.for_unit(self.rule.unit) or rule, self.speed)


@dataclass(frozen=True)
class Dropped:
    """The rows, as a mask of shape (N,), that one of the trainer's filters leaves out.

    `setting` names the filter, and identifies it in a baseline. `reason` completes
    "NeMo drops 3 samples that ...", as in "last over 16.7 s". With `is_error`, the cause is
    not a filter: the trainer cannot load the rows.
    """

    setting: str
    reason: str
    rows: np.ndarray
    hint: str = ""
    is_error: bool = False


@dataclass(frozen=True)
class Risk:
    """A worst case under which samples that fit could still fail, and so get `may-not-fit`.

    frames:   the fewest frames that each sample could get; -1 or None if they cannot shrink.
    required: the most frames that each label could need; None if that cannot grow.
    when:     completes "needs 8 frames and has 8, but may have 7 ...", as in "in a padded batch".
    """

    when: str
    hint: str
    frames: np.ndarray | None = None
    required: np.ndarray | None = None


@dataclass(frozen=True)
class EstimatedFrames:
    """A mask of rows whose frame count is an estimate, so that too few gives only `may-not-fit`.

    `because` completes "needs 9 frames and has about 8: ...".
    """

    because: str
    hint: str
    rows: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Trainer:
    """How a training program turns a dataset into labels and frames. Each toolkit subclasses it.

    The base class knows only a frame rule. A subclass keeps its settings as fields, since it is
    pickled for workers, and overrides the methods where its toolkit differs.

    toolkit: its name in messages; empty if it is not known.
    speed:   the largest speed factor of its augmentation, unless --speed is given.
    root:    the folder that its relative media paths start from, unless --root is given.
    files:   the configuration and the files that it names, so that no output replaces one.
    load_failures: what it cannot load of the manifest that was given to `for_manifest`.
    """

    rule: FrameRule
    toolkit: str = ""
    speed: Fraction = Fraction(1)
    root: Path | None = None
    files: tuple[Path, ...] = ()
    load_failures: tuple[LoadFailure, ...] = ()

    @property
    def has_filters(self) -> bool:
        """Whether the trainer may drop rows."""
        return type(self).dropped is not Trainer.dropped

    def manifest_options(self, options: ManifestOptions) -> ManifestOptions:
        """Return the reader options under which each row is one of this trainer's samples."""
        return options

    def for_manifest(self, manifest: Manifest) -> "Trainer":
        """Return this trainer, adjusted to the format of an opened manifest."""
        return self

    def loaded_inputs(self, rows: pa.Table, inputs: Inputs) -> Inputs:
        """Return the input sizes after the trainer's loader, given the measured ones."""
        return inputs

    def labeler(self, flags: LabelOptions, default: str) -> Labeler:
        """Build the labeler that turns text into ids. Subclasses add their defaults to `flags`.

        `default` is the tokenizer that suits the data: `chars`, `words` or `ids`.
        """
        return make_labeler(
            flags,
            default_tokenizer=default,
            model_files=self.rule.files,
            model_blank=self.rule.blank,
            model_classes=self.rule.classes,
        )

    def unloadable(self, samples: Samples) -> Iterator[Dropped]:
        """Yield the rows that the toolkit's loader would fail on, although ctcaudit reads them."""
        for each in self.load_failures:
            yield Dropped(each.setting, each.reason, each.select(samples.rows), each.hint, True)

    def dropped(self, samples: Samples) -> Iterable[Dropped]:
        """Yield the rows that each filter drops. A row is counted under the first that drops it."""
        return ()

    def risks(self, samples: Samples) -> Iterable[Risk | EstimatedFrames]:
        """Yield the ways in which training may differ from the computed frames and labels.

        A row whose verdict one of them could change gets `may-not-fit`, for the first such.
        """
        return ()

    def width_overrides(self, width: int) -> tuple[str, ...] | None:
        """Return the --set values that make it train on images of this width, for `plan`.

        The result is empty if the width has no effect, and None if there is no such setting.
        """
        return None

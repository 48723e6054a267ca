"""A block of manifest rows: a `Block` that also knows the inputs behind its frames."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.frame_rules import FrameRule, to_samples
from ctcaudit.frame_rules.rule import DEFAULT_SAMPLE_RATE
from ctcaudit.labels import Labels
from ctcaudit.media.stored import ByteRange, StoredMedia
from ctcaudit.report.findings import Media
from ctcaudit.report.samples import SampleBlock
from ctcaudit.sources.block import Block, Column, Places
from ctcaudit.sources.manifest.hashes import hash_inputs, hash_keys
from ctcaudit.sources.manifest.rows import decided, label_texts
from ctcaudit.toolkits import Dropped, EstimatedFrames, Risk
from ctcaudit.toolkits.inputs import Inputs, InputSize, sped_up
from ctcaudit.util.columns import one_array

LARGEST_KEPT_BYTES = 1 << 20  # of embedded media, which a listed finding holds in memory


@dataclass(frozen=True, kw_only=True)
class ManifestBlock(Block):
    """N consecutive rows of a manifest. `frames` are those at the worst-case `speed`.

    rows:    the manifest's own columns, as `manifests.SCHEMA` has them.
    inputs:  the input sizes as the trainer loads them. `measured` has them before that.
    dropped: for every row that was read, whether the trainer drops it. Those are not samples.
    read:    the labels and places of every row that was read.
    drops:   the trainer's filters, with masks over every row that was read. No two overlap.
    risks:   the ways in which a verdict could still change in training.
    dropped_seconds: how long each dropped row lasts, as `seconds` has it for the samples.
    frames_from_model:  whether a trained model is run on the rows, and so gives their frames.
    """

    rows: pa.Table
    inputs: Inputs
    measured: Inputs
    rule: FrameRule | None
    speed: Fraction
    dropped: np.ndarray
    read: tuple[Labels, Places]
    toolkit: str = ""
    drops: Sequence[Dropped] = ()
    risks: Sequence[Risk | EstimatedFrames] = ()
    dropped_seconds: np.ndarray | None = None
    frames_from_model: bool = False
    media_folder: str | None = None  # where paths start, unless they only name embedded media
    is_uniform: np.ndarray | None = None  # the images and crops of one colour, if they were decoded
    delimiter: str | None = None  # between the manifest's fields

    @cached_property
    def too_short(self) -> np.ndarray:
        """Return a mask of the inputs that give no frame."""
        return self.frames == 0

    @cached_property
    def function_failed(self) -> np.ndarray:
        """Return a mask of the samples for whose size the --model function raises."""
        if self.rule is None or self.judged.all():
            return np.zeros(len(self), bool)
        return (self.frames < 0) & (self._sizes[0] > 0) & ~self.unreadable

    @cached_property
    def frames_estimated(self) -> np.ndarray:
        """Return a mask of the samples whose frames are estimated, and not from a real model."""
        estimated = [
            each.rows
            for each in self.risks
            if isinstance(each, EstimatedFrames) and not self.frames_from_model
        ]
        return np.any([np.zeros(len(self), bool), *estimated], axis=0)

    @property
    def all_read(self) -> tuple[Labels, Places]:
        """Return the labels and places of all rows, including the dropped ones."""
        return self.read

    @cached_property
    def audio_rule(self) -> FrameRule | None:
        """Return the rule if the frames depend on a number of audio samples, or else None."""
        rule = self.rule
        return rule if rule and rule.unit == "samples" and rule.constant is None else None

    @property
    def is_speech(self) -> bool:
        """Return whether the inputs are audio, judging by the columns and the rule."""
        return bool(self.inputs.clips or self.audio_rule or "audio" in self.rows.column_names)

    @cached_property
    def seconds(self) -> np.ndarray | None:
        """Return each clip's duration, NaN where unknown, or None for a block without audio."""
        rate = self.rule.sample_rate if self.rule else DEFAULT_SAMPLE_RATE
        return self.inputs.clips.seconds(rate) if self.inputs.clips else None

    @property
    def fewest_frames(self) -> np.ndarray:
        """Return the fewest frames possible, given that stated durations are rounded."""
        return self._frames_within_rounding(-1, slice(None))

    @cached_property
    def most_frames(self) -> np.ndarray:
        """Return the most frames that rounded durations allow, for the labels that do not fit."""
        frames, clips = self.frames.copy(), self.inputs.clips
        if clips and not clips.capped:
            rows = np.flatnonzero(~self.feasible)
            frames[rows] = self._frames_within_rounding(1, rows)
        return frames

    def _frames_within_rounding(self, direction: int, rows: np.ndarray | slice) -> np.ndarray:
        rule, clips, frames = self.audio_rule, self.inputs.clips, self.frames[rows]
        if rule is None or clips is None or not clips.rounding.any():
            return frames
        margin = to_samples(clips.rounding[rows], rule.sample_rate)
        sizes = np.maximum(self._sizes[0][rows] + direction * margin, 0)
        return np.where(margin > 0, rule.frames(sped_up(sizes, self.speed)), frames)

    @cached_property
    def frames_from_features(self) -> np.ndarray | None:
        """Return the frames implied by the stated feature frames, where far from the audio's.

        Other rows get -1. The result is None without an audio rule and a features column.
        """
        after_front_end = self.audio_rule and self.audio_rule.for_unit("features")
        if after_front_end is None or self.inputs.features is None:
            return None
        stored = self.inputs.frames_under(after_front_end, self.speed)
        return np.where(np.abs(stored - self.frames) > 2 + self.frames // 10, stored, -1)

    @cached_property
    def label_texts(self) -> Column:
        """Return each transcript, or each list of ids as text."""
        return label_texts(self.rows)

    @cached_property
    def hashes(self) -> pa.Table | None:
        """Return a hash of each sample's input (0 if unknown) and label, or None without media."""
        kind = "audio" if self.is_speech else "image"
        if (inputs := hash_inputs(self.rows, self.measured, kind, self.media_folder)) is None:
            return None
        inputs[self.unreadable] = 0
        labels = hash_keys(one_array(self.label_texts)) >> 32
        return pa.table({"input": inputs, "label": labels.astype(np.uint32)})

    def samples(self, with_keys: bool = False) -> SampleBlock:
        """Return the columns that a report keeps, with each transcript as the dataset has it."""
        samples, rows = super().samples(with_keys), self.rows
        if "decision" not in rows.column_names:
            return replace(samples, transcripts=self.label_texts)
        accepted = pa.array(decided(rows, "keep"))
        return replace(samples, transcripts=rows["original_text"], accepted=accepted)

    def input_size(self, row: int) -> InputSize | None:
        """Return the rule and the input size that gave a sample's frames, or None if none did."""
        if self.rule is None:
            return None
        sizes, heights = self._sizes
        if sizes[row] >= 0:
            height = None if heights is None else int(heights[row])
            return InputSize(self.rule, int(sizes[row]), height)
        after_front_end, features = self.rule.for_unit("features"), self.inputs.features
        if after_front_end is None or features is None or features[row] < 0:
            return None
        return InputSize(after_front_end, int(features[row]), None)

    def cell(self, name: str, row: int) -> object:
        """Return one value of the manifest, or None if the column is absent."""
        return self.rows[name][row].as_py() if name in self.rows.schema.names else None

    def text(self, row: int) -> str | None:
        """Return a sample's transcript, or None in a manifest of ids."""
        return text if isinstance(text := self.cell("text", row), str) else None

    def stored_media(self, row: int) -> StoredMedia | None:
        """Return a row's media as a path, a byte range or bytes, if it could be measured."""
        files = self.inputs.files
        if files is None or max(files.of(row).samples, files.of(row).width) < 0:
            return None
        stored = files.sources[files.index[row]] or self.cell("media", row)
        assert stored is None or isinstance(stored, str | bytes | ByteRange)
        return stored

    def segment(self, row: int) -> tuple[float, float] | None:
        """Return the start and end of a row's segment in seconds, or None for a whole file."""
        clips, seconds = self.inputs.clips, self.seconds
        if clips is None or seconds is None or np.isnan(clips.start[row] + seconds[row]):
            return None
        # After padding or a change of speed, the sample no longer lasts as long as its stretch.
        in_file = self.cell("loaded_duration", row) and self.cell("duration", row)
        length = in_file if isinstance(in_file, float) else seconds[row]
        return float(clips.start[row]), float(clips.start[row] + length)

    def crop(self, row: int) -> tuple[int, int, int, int] | None:
        """Return the left, top, right and bottom of a row's line in its page, if stated."""
        box: list[Any] = [self.cell(f"crop_{name}", row) for name in ("x", "y", "width", "height")]
        if None in box:
            return None
        left, top, width, height = map(round, box)
        return max(left, 0), max(top, 0), left + width, top + height

    def media(self, row: int) -> Media | None:
        """Return what a report can show. A crop without a position gets None, not its page."""
        stored, files = self.stored_media(row), self.inputs.files
        if files is None or stored is None:
            return None
        if (crop := self.crop(row)) is None and self.cell("crop_width", row) is not None:
            return None
        channel = cast("int | None", self.cell("channel", row))
        if isinstance(stored, ByteRange):
            return Media(files.kind, stored.path, self.segment(row), crop, stored[1:], channel)
        if isinstance(stored, bytes) and len(stored) > LARGEST_KEPT_BYTES:
            return None
        return Media(files.kind, stored, self.segment(row), crop, channel=channel)

    def keys(self) -> Column:
        """Return each sample's name and label, or its raw row if it has no label."""
        name = "" if self.places.names is None else self.places.names.fill_null("")
        raw = self.rows["raw"] if "raw" in self.rows.column_names else ""
        return pc.binary_join_element_wise(name, pc.coalesce(self.label_texts, raw, ""), "\n")

    @cached_property
    def _sizes(self) -> tuple[np.ndarray, np.ndarray | None]:
        assert self.rule is not None
        return self.inputs.sizes(self.rule)

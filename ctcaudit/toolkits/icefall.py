"""The trainer of icefall's Zipformer, for which each Lhotse supervision is one sample."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc

from ctcaudit.frame_rules import at_speed, to_samples
from ctcaudit.manifests import Manifest, ManifestOptions
from ctcaudit.toolkits.trainer import Dropped, ModelRequest, Risk, Samples, Trainer

_RATE, _HOP = 16000, 160


@dataclass(frozen=True, kw_only=True)
class Icefall(Trainer):
    """The icefall trainer. Each recipe codes its own filter, so the limits come from --set.

    spare_frames: a cut is dropped if it has more tokens than its frames minus this number.
    """

    toolkit: str = "icefall"
    min_duration: float = 0
    max_duration: float = np.inf
    spare_frames: int | None = None

    @property
    def has_filters(self) -> bool:
        """Whether --set gave any limit."""
        return (self.min_duration, self.max_duration, self.spare_frames) != (0, np.inf, None)

    def manifest_options(self, options: ManifestOptions) -> ManifestOptions:
        """Ask the reader for one row per supervision."""
        return replace(options, supervisions=True)

    def for_manifest(self, manifest: Manifest) -> Trainer:
        """Skip the rule's front end for Lhotse cuts, whose feature frames the reader counts."""
        rule = self.rule.for_unit("features") if "part" in manifest.columns else None
        return replace(self, rule=rule or self.rule)

    def dropped(self, samples: Samples) -> Iterator[Dropped]:
        """Apply the recipe's filter, which tests the whole cut and ignores repeated tokens."""
        seconds, frames = samples.seconds, samples.frames
        if "record_duration" in samples.rows.column_names:
            seconds = samples.rows["record_duration"].to_numpy()
            features = (to_samples(np.nan_to_num(seconds), _RATE) + _HOP // 2) // _HOP
            frames = np.where(np.isnan(seconds), -1, samples.rule.frames(features))
        least, most = self.min_duration, self.max_duration
        yield Dropped("min_duration", f"are in a cut of under {least:g} s", seconds < least)
        yield Dropped("max_duration", f"are in a cut of over {most:g} s", seconds > most)
        if (spare := self.spare_frames) is not None:
            too_many = (frames >= 0) & (samples.labels.lengths > frames - spare)
            yield Dropped(
                "spare_frames", f"have more tokens than their frames less {spare}", too_many
            )


def load(request: ModelRequest) -> Trainer | None:
    """Return the trainer for the `zipformer` preset."""
    if not (request.preset and request.is_preset("zipformer")):
        return None
    given = request.config
    return Icefall(
        rule=request.preset,
        min_duration=given.number("min_duration", 0),
        max_duration=given.number("max_duration", np.inf),
        spare_frames=given.whole("spare_frames", 0, least=0) if given.has("spare_frames") else None,
    )


def supervision_risks(samples: Samples) -> Iterator[Risk]:
    """Yield the risk that a cut fits as a whole while one of its supervisions does not."""
    rule, rows = samples.rule, samples.rows
    if "stretches" not in rows.column_names or rule.unit != "samples":
        return
    if not len(stretches := pc.list_flatten(rows["stretches"])):
        return
    labels = samples.labeler.encode(pc.struct_field(stretches, "text"))
    seconds = pc.struct_field(stretches, "duration").to_numpy().clip(0)
    has = rule.frames(at_speed(to_samples(seconds, rule.sample_rate), samples.speed))
    needs = labels.required
    failing = np.flatnonzero(needs > has)
    cuts = pc.list_parent_indices(rows["stretches"].combine_chunks()).to_numpy()[failing]
    frames = np.full(rows.num_rows, -1)
    required = samples.labels.required
    frames[cuts], required[cuts] = has[failing], needs[failing]
    yield Risk(
        "in one of its supervisions, if the trainer takes those as samples, as icefall does",
        "Correct the supervision's times or its text. --model zipformer judges each one.",
        frames,
        required,
    )

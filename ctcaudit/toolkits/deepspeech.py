"""The trainer of deepspeech.pytorch. Its labels come from `--vocab labels.json`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ctcaudit.frame_rules.stages import parse_stages
from ctcaudit.labels import Labeler, LabelOptions
from ctcaudit.toolkits.inputs import Inputs
from ctcaudit.toolkits.trainer import ModelRequest, Risk, Samples, Trainer


@dataclass(frozen=True, kw_only=True)
class DeepSpeech(Trainer):
    """The deepspeech.pytorch trainer, which reads whole files and drops no rows."""

    toolkit: str = "deepspeech.pytorch"

    def loaded_inputs(self, rows: pa.Table, inputs: Inputs) -> Inputs:
        """Keep each clip at its own sample rate, since the loader does not resample."""
        if (clips := inputs.clips) is None:
            return inputs
        sizes = np.where(clips.samples >= 0, clips.samples, clips.samples_at(self.rule.sample_rate))
        return replace(inputs, clips=replace(clips, resampled=sizes))

    def labeler(self, flags: LabelOptions, default: str) -> Labeler:
        """Build a labeler that deletes unknown characters and `_`, the blank's symbol."""
        if flags.vocab is None:
            return super().labeler(flags, default)
        labeler = super().labeler(flags.with_defaults(unknown="drop"), default)
        assert labeler.vocabulary is not None
        ids = {token: n for token, n in labeler.vocabulary.ids.items() if n != labeler.blank}
        return replace(labeler, vocabulary=replace(labeler.vocabulary, ids=ids))

    def risks(self, samples: Samples) -> Iterator[Risk]:
        """Yield the frames that each clip has if it loses one feature frame.

        That can happen because a batch stores lengths as float32 fractions of the longest.
        """
        stages, front_end = samples.rule.stages, int(samples.rule.unit == "samples")
        shorter = (*stages[:front_end], *parse_stages("add:n=-1"), *stages[front_end:])
        yield Risk(
            "when its length is rounded in a batch",
            "Pad the clip by 10 ms.",
            frames=samples.frames_under(replace(samples.rule, stages=shorter)),
        )


def load(request: ModelRequest) -> Trainer | None:
    """Return the trainer for the `deepspeech2` preset."""
    if request.preset and request.is_preset("deepspeech2"):
        return DeepSpeech(rule=request.preset)
    return None

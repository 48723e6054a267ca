"""deepspeech.pytorch, from its preset. Its labels come from `--vocab labels.json`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ctcaudit.frame_rules.stages import parse_stages
from ctcaudit.labels import Labeler, LabelOptions
from ctcaudit.toolkits.request import ModelRequest
from ctcaudit.toolkits.trainer import Risk, Samples, Trainer


@dataclass(frozen=True, kw_only=True)
class DeepSpeech(Trainer):
    """It has no filters, and reads whole files."""

    toolkit: str = "deepspeech.pytorch"

    def labeler(self, flags: LabelOptions, default: str) -> Labeler:
        """It deletes the characters that have no label, and the blank's own, which is `_`."""
        if flags.vocab is None:
            return super().labeler(flags, default)
        labeler = super().labeler(flags.over(unknown="drop"), default)
        assert labeler.vocabulary is not None
        ids = {token: n for token, n in labeler.vocabulary.ids.items() if n != labeler.blank}
        return replace(labeler, vocabulary=replace(labeler.vocabulary, ids=ids))

    def doubts(self, samples: Samples) -> Iterator[Risk]:
        """A length travels as a float32 share of the batch's longest, and is then rounded down."""
        stages, front_end = samples.rule.stages, int(samples.rule.unit == "samples")
        shorter = (*stages[:front_end], *parse_stages("add:n=-1"), *stages[front_end:])
        yield Risk(
            "when its length is rounded in a batch",
            "Pad the clip by 10 ms.",
            frames=samples.frames_under(replace(samples.rule, stages=shorter)),
        )


def load(request: ModelRequest) -> Trainer | None:
    """The trainer of the preset."""
    return (
        DeepSpeech(rule=request.preset)
        if request.preset and request.is_preset("deepspeech2")
        else None
    )

"""The trainer of crnn.pytorch, which lower-cases labels and drops no rows."""

from dataclasses import dataclass, replace

from ctcaudit.frame_rules import PRESETS
from ctcaudit.frame_rules.stages import parse_stages
from ctcaudit.labels import Labeler, LabelOptions
from ctcaudit.toolkits.trainer import ModelRequest, Trainer


@dataclass(frozen=True, kw_only=True)
class Crnn(Trainer):
    """The crnn.pytorch trainer. `keep_ratio` is the flag of that name in its training script."""

    keep_ratio: bool

    def labeler(self, flags: LabelOptions, default: str) -> Labeler:
        """Build a labeler that lower-cases text."""
        return super().labeler(
            flags.with_defaults(normalize=["lower"] * (default == "chars")), default
        )

    def width_overrides(self, width: int) -> tuple[str, ...]:
        """Set `imgW`, and turn off `keep_ratio`, under which the width has no effect."""
        return (f"imgW={width}", *["keep_ratio=false"] * self.keep_ratio)


def load(request: ModelRequest) -> Trainer | None:
    """Return the trainer for a crnn preset, which takes `imgW` and `keep_ratio` from --set."""
    if request.preset is None or not request.is_preset("crnn", "crnn-keep-ratio"):
        return None
    keep_ratio = request.config.switch("keep_ratio", request.is_preset("crnn-keep-ratio"))
    width = parse_stages(f"fixed:w={request.config.whole('imgW', 100)}")
    rule = PRESETS["crnn-keep-ratio" if keep_ratio else "crnn"]
    rule = replace(rule, stages=rule.stages if keep_ratio else width + rule.stages[1:])
    return Crnn(rule=rule, toolkit="crnn.pytorch", keep_ratio=keep_ratio)

"""The rules that need no model's files: stages, a function, a constant, a stride or a time."""

from dataclasses import dataclass
from fractions import Fraction

from ctcaudit.frame_rules.rule import DEFAULT_SAMPLE_RATE, FrameRule, Step, Unit
from ctcaudit.frame_rules.stages import FEATURE_KINDS, Sizes


def custom_rule(name: str, stages: tuple[Step, ...], rate: int = DEFAULT_SAMPLE_RATE) -> FrameRule:
    """Return a rule made of the user's stages or function. The first step may fix its unit."""
    units: tuple[Unit, ...] = ("samples", "features", "pixels")
    if stages[0].kind in FEATURE_KINDS:
        units = ("samples",)
    elif stages[0].kind in ("resize", "image-function"):
        units = ("pixels",)
    return FrameRule(name, units, stages, rate)


@dataclass(frozen=True)
class _TimeStep:
    """A step like `div` whose divisor may be a fractional number of samples."""

    samples: Fraction
    kind = "time"

    def __str__(self) -> str:
        return f"div:s={float(self.samples):g}"

    def apply(self, sizes: Sizes, heights: Sizes = None) -> Sizes:
        return sizes * self.samples.denominator // self.samples.numerator


def time_rule(frame_ms: float, rate: int) -> FrameRule:
    """Return the rule for --frame-ms, which gives one frame for every `frame_ms` milliseconds."""
    samples = max(Fraction(frame_ms * rate / 1000).limit_denominator(10_000), Fraction(1, 10_000))
    caveat = "real models differ by a frame or two, which --model counts exactly"
    name = f"--frame-ms {frame_ms:g}, approximate"
    return FrameRule(name, ("samples",), (_TimeStep(samples),), rate, caveats=(caveat,))

"""SpeechBrain's rounding of lengths. Its recipes are code, so there is no trainer to load."""

from collections.abc import Iterator

import numpy as np

from ctcaudit.frame_rules import FrameRule, at_speed
from ctcaudit.toolkits.trainer import Risk, Samples

_MOST_LOST = 3  # frames; a sample with a larger margin is safe, and is skipped
_LONG_SECONDS = 60


def rounding_risks(samples: Samples) -> Iterator[Risk]:
    """Yield the risk that SpeechBrain's relative lengths cost a clip a frame.

    A clip of n samples, in a batch whose longest has N, gets round(n / N * frames(N)) frames. That
    is least where frames(N) / N is: at the last N before a new frame begins, either just after n
    or, for a front end that pads, in a very long clip.
    """
    rule = samples.rule
    if samples.format != "speechbrain" or not rule.frames_per_second:
        return
    spare = samples.frames - samples.labels.required
    tight = np.flatnonzero((samples.frames > 0) & (spare >= 0) & (spare < _MOST_LOST))
    sizes = at_speed(samples.inputs.sizes(rule)[0][tight], samples.speed)
    fewest = np.full(len(spare), -1)
    fewest[tight] = samples.frames[tight]
    for start in (sizes, np.maximum(sizes, _LONG_SECONDS * rule.sample_rate)):
        longest = _last_with_same_frames(rule, start)
        share = (sizes / longest).astype(np.float32)
        rounded = np.rint(share * rule.frames(longest).astype(np.float32))
        fewest[tight] = np.where(sizes > 0, np.minimum(fewest[tight], rounded), fewest[tight])
    yield Risk(
        "beside a longer clip, as SpeechBrain rounds each length relative to the longest",
        "Drop it, or lengthen the clip by one frame.",
        fewest,
    )


def _last_with_same_frames(rule: FrameRule, sizes: np.ndarray) -> np.ndarray:
    frames = rule.frames(sizes)
    for bit in reversed(range(rule.sample_rate.bit_length())):
        longer = sizes + (1 << bit)
        sizes = np.where(rule.frames(longer) == frames, longer, sizes)
    return np.maximum(sizes, 1)

"""What a kind of dataset leaves in doubt, whichever trainer reads it."""

from collections.abc import Callable, Iterable

from ctcaudit.toolkits import icefall, speechbrain
from ctcaudit.toolkits.trainer import EstimatedFrames, Risk, Samples

DATA_DOUBTS: tuple[Callable[[Samples], Iterable[Risk | EstimatedFrames]], ...] = (
    icefall.supervision_doubts,
    speechbrain.rounding_doubts,
)

"""What a kind of dataset leaves in doubt, whichever trainer reads it."""

from collections.abc import Callable, Iterable

from ctcaudit.trainers import icefall, speechbrain
from ctcaudit.trainers.trainer import Doubt, Guess, Samples

DATA_DOUBTS: tuple[Callable[[Samples], Iterable[Doubt | Guess]], ...] = (
    icefall.supervision_doubts,
    speechbrain.rounding_doubts,
)

"""The table of toolkits."""

from collections.abc import Callable, Iterable

from ctcaudit.trainers import espnet, fairseq, huggingface, icefall, nemo, speechbrain, wenet
from ctcaudit.trainers.request import ModelRequest
from ctcaudit.trainers.trainer import Doubt, Guess, Samples, Trainer

# Each gives None for a model that is not its own. The first that gives a trainer has it.
LOADERS: tuple[Callable[[ModelRequest], Trainer | None], ...] = (
    huggingface.load,
    nemo.load,
    wenet.load,
    espnet.load,
    icefall.load,
    fairseq.load,
)

# What a kind of dataset leaves in doubt, whichever trainer reads it.
DATA_DOUBTS: tuple[Callable[[Samples], Iterable[Doubt | Guess]], ...] = (
    icefall.supervision_doubts,
    speechbrain.rounding_doubts,
)

"""The table of toolkits."""

from collections.abc import Callable, Iterable

from ctcaudit.trainers import (
    crnn,
    deep_text,
    deepspeech,
    easyocr,
    espnet,
    fairseq,
    huggingface,
    icefall,
    kraken,
    nemo,
    paddleocr,
    pylaia,
    speechbrain,
    tesseract,
    wenet,
)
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
    deepspeech.load,
    paddleocr.load,
    tesseract.load,
    kraken.load,
    pylaia.load,
    easyocr.load,
    deep_text.load,
    crnn.load,
)

# What a kind of dataset leaves in doubt, whichever trainer reads it.
DATA_DOUBTS: tuple[Callable[[Samples], Iterable[Doubt | Guess]], ...] = (
    icefall.supervision_doubts,
    speechbrain.rounding_doubts,
)

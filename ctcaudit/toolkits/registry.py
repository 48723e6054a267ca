"""The table of toolkits."""

from collections.abc import Callable

from ctcaudit.toolkits import (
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
    tesseract,
    wenet,
)
from ctcaudit.toolkits.request import ModelRequest
from ctcaudit.toolkits.trainer import Trainer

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

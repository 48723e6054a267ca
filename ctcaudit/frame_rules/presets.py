"""The frame rules of well-known models. A new preset is one entry here."""

from functools import partial
from typing import Any

from ctcaudit.frame_rules.rule import FrameRule, Unit
from ctcaudit.frame_rules.stages import parse_stages
from ctcaudit.report.findings import LeftOut

WAV2VEC2_CAVEAT = (
    "a lower bound if the model takes no attention mask: each clip then gets the frames of the "
    "longest in its batch"
)
NEMO_CAVEAT = "NeMo always sets zero_infinity, so an infeasible sample costs 0 and shows no error"
NEMO_TRIM_CAVEAT = LeftOut("the silence that the recipe trims from the audio was not measured")
ESPNET_CAVEAT = "a lower bound: in a padded batch, ESPnet gives shorter clips 1 or 2 frames more"

_NO_LIMIT = "long labels are judged, though the trainer drops those over its batch_max_length"
_WAV2VEC2 = "conv:k=10,s=5 conv:k=3,s=2,times=4 conv:k=2,s=2,times=2"
_CRNN = "pool:k=2,times=2 pool:k=2,s=1,p=1,times=2 conv:k=2"
_VGG = "pool:k=2,times=2 conv:k=2"


def _preset(
    unit: Unit, name: str, summary: str, stages: str, *caveats: str, **fields: Any
) -> FrameRule:
    return FrameRule(
        name, (unit,), parse_stages(stages), caveats=caveats, summary=summary, **fields
    )


_audio, _image = partial(_preset, "samples"), partial(_preset, "pixels")


def _nemo(name: str, summary: str, encoder: str, *caveats: str) -> list[FrameRule]:
    """Return a NeMo preset and its `-legacy` form, with the extra feature frame of NeMo 2.4."""
    caveats = (*caveats, NEMO_CAVEAT)
    old = f"{summary}, NeMo 2.4 and earlier"
    return [
        _audio(name, f"{summary}, NeMo 2.5 on", f"window:s=160 {encoder}", *caveats, blank="last"),
        _audio(f"{name}-legacy", old, f"stft:s=160 {encoder}", *caveats, blank="last"),
    ]


_RULES = [
    _audio("wav2vec2", "wav2vec 2.0, HuBERT, WavLM", _WAV2VEC2, WAV2VEC2_CAVEAT),
    _audio(
        "wav2vec2-adapter",
        "wav2vec 2.0 with add_adapter",
        f"{_WAV2VEC2} conv:k=3,s=2,p=1,times=3",
        WAV2VEC2_CAVEAT,
    ),
    _audio(
        "w2v-bert", "w2v-BERT 2.0 with add_adapter", "window:k=400,s=160 ceil:s=2 conv:k=3,s=2,p=1"
    ),
    _audio(
        "w2v-bert-masked",
        "the same, keeping the feature extractor's mask",
        "window:k=400,s=160 stack:k=2 conv:k=3,s=2,p=1",
    ),
    _audio("w2v-bert-no-adapter", "w2v-BERT 2.0", "window:k=400,s=160 ceil:s=2"),
    *_nemo("nemo-conformer", "Conformer", "conv:k=3,s=2,p=1,times=2"),
    *_nemo("nemo-fastconformer", "FastConformer, Parakeet", "conv:k=3,s=2,p=1,times=3"),
    *_nemo("quartznet", "QuartzNet", "conv:k=33,s=2,p=16", NEMO_TRIM_CAVEAT),
    *_nemo("citrinet", "Citrinet", "ceil:s=2,times=3"),
    _audio(
        "espnet-conv2d",
        "ESPnet conv2d, hop of 160 samples",
        "stft:s=160 conv:k=3,s=2,times=2",
        ESPNET_CAVEAT,
        blank=0,
    ),
    _audio(
        "espnet-conv2d-hop128",
        "ESPnet conv2d, the front end's default hop",
        "stft:s=128 conv:k=3,s=2,times=2",
        ESPNET_CAVEAT,
        blank=0,
    ),
    _audio("wenet-conv2d", "WeNet conv2d", "window:k=400,s=160 conv:k=3,s=2,times=2", blank=0),
    _audio(
        "zipformer", "icefall Zipformer", "window:s=160,p=40 add:n=-7 div:s=2 ceil:s=2", blank=0
    ),
    _audio(
        "deepspeech2",
        "deepspeech.pytorch",
        "stft:s=160 conv:k=11,s=2,p=5 conv:k=11,p=5",
        "the loader does not resample, so each clip is counted at its own sample rate",
        blank=0,
    ),
    _image("crnn", "crnn.pytorch at 100 x 32", f"fixed:w=100 {_CRNN}", blank=0),
    _image(
        "crnn-keep-ratio",
        "crnn.pytorch with --keep_ratio",
        f"resize:h=32 pad:w=32 {_CRNN}",
        "a lower bound: a batch is stretched to its widest line",
        blank=0,
    ),
    _image(
        "easyocr",
        "EasyOCR's trainer at 600 x 64",
        f"fixed:w=600 {_VGG}",
        _NO_LIMIT,
        blank=0,
    ),
    _image(
        "deep-text-vgg",
        "deep-text-recognition-benchmark, VGG at 100 x 32",
        f"fixed:w=100 {_VGG}",
        _NO_LIMIT,
        blank=0,
    ),
    _image(
        "deep-text-resnet",
        "deep-text-recognition-benchmark, ResNet or RCNN at 100 x 32",
        f"fixed:w=100 {_CRNN}",
        _NO_LIMIT,
        blank=0,
    ),
    _image(
        "paddleocr",
        "PP-OCRv4 in training",
        "fixed:w=320 ceil:s=2,times=2 pool:k=2",
        "training pools to 40 frames at any width, so a wider image_shape does not help",
        "the dictionary, the space and max_text_length are settings, which --model FILE.yml brings",
        blank=0,
    ),
    _image(
        "doctr-crnn",
        "docTR crnn_vgg16_bn at 128 x 32",
        "fixed:w=128 pool:k=2,times=2",
        "docTR gives an infeasible label the loss 0, and raises on one over 32 characters",
        blank="last",
        exif=True,
    ),
    _image(
        "keras-captcha",
        "the Keras captcha example at 200 x 50",
        "fixed:w=200 pool:k=2,times=2",
        "the example counts label padding as labels, so all labels must have one length",
        blank="last",
    ),
    _image(
        "pylaia",
        "PyLaia with the default pooling",
        "pool:k=2,times=3",
        "PyLaia skips infeasible samples; if it scales images to a height, give --height",
        blank=0,
        min_height=8,
    ),
    _image(
        "kraken",
        "kraken's default network",
        "resize:h=120 add:n=32 pool:k=2,times=3",
        blank=0,
        exif=True,
    ),
]

PRESETS = {rule.name: rule for rule in _RULES}

"""WeNet: its loader's filters, its tokenizers, and the frames of its encoders."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa

from ctcaudit.errors import InputError
from ctcaudit.labels import FunctionTokenizer, Labeler, LabelOptions, missing_tokenizer
from ctcaudit.labels.subwords import SentencePiece
from ctcaudit.labels.vocabulary import Vocabulary
from ctcaudit.labels.vocabulary_files import read_vocabulary
from ctcaudit.manifests import Manifest, ManifestOptions
from ctcaudit.models import FrameRule
from ctcaudit.models.rule import DEFAULT_SAMPLE_RATE
from ctcaudit.trainers.config import Config
from ctcaudit.trainers.inputs import Inputs
from ctcaudit.trainers.request import ModelRequest
from ctcaudit.trainers.token_table import (
    OWN_TOKENIZER_HINT,
    TokenTableTrainer,
    files_of,
    lines_of,
    require_ctc_head,
)
from ctcaudit.trainers.trainer import Doubt, Dropped, Samples, Trainer

_MODELS = ("asr_model", "ctl_model", "k2_model", "paraformer", "transducer", "whisper")
_ENCODERS = (
    *("transformer", "conformer", "squeezeformer", "efficientConformer", "branchformer"),
    *("e_branchformer", "dual_transformer", "dual_conformer", "sanm_encoder"),
)
_INPUT_LAYERS = {
    "linear": "",
    "paraformer_dummy": "",
    "conv1d2": "ceil:s=2",
    "conv2d2": "conv:k=3,s=2",
    "conv2d": "conv:k=3,s=2,times=2",
    "dwconv2d4": "conv:k=3,s=2,times=2",
    "conv2d6": "conv:k=3,s=2 conv:k=5,s=3",
    "conv2d8": "conv:k=3,s=2,times=3",
    "stack_n_frames": "div:s=2",
}
_LOWER_BOUND = (
    "a lower bound: in a padded batch, this encoder gives shorter clips up to 2 frames more"
)
_FASTEST = Fraction(11, 10)
_FILTERS = {  # setting: its default, and what it drops. Lengths count steps of 10 ms.
    "min_length": (10, "last under {:g} hundredths of a second"),
    "max_length": (10240, "last over {:g} hundredths of a second"),
    "token_min_length": (1, "have fewer tokens than {:g}"),
    "token_max_length": (200, "have more tokens than {:g}"),
    "min_output_input_ratio": (0.0005, "have under {:g} tokens for each 10 ms"),
    "max_output_input_ratio": (1, "have over {:g} tokens for each 10 ms"),
}
_TAG = re.compile(r"(\[[^\[\]]+\]|<[^<>]+>|{[^{}]+})")
_CHINESE = re.compile("([\u4e00-\u9fff])")


@dataclass(frozen=True)
class _Splitter:
    """Text to pieces. With a file of tags, even an empty one, all text is upper-cased."""

    split: Callable[[str], list[str]]
    tags: frozenset[str] | None = None

    def __call__(self, text: str) -> list[str]:
        if self.tags is None:
            return self.split(text)
        parts = filter(str.strip, _TAG.split(text.upper()))
        pieces = ([part] if part in self.tags else self.split(part.strip()) for part in parts)
        return [piece for some in pieces for piece in some]


@dataclass(frozen=True)
class _Subwords:
    """Each Chinese character is a piece. SentencePiece or a dictionary splits what lies between."""

    model: SentencePiece | Mapping[str, str]

    def __call__(self, text: str) -> list[str]:
        pieces = []
        text = text.upper() if isinstance(self.model, SentencePiece) else text
        for part in filter(str.strip, _CHINESE.split(text)):
            if _CHINESE.fullmatch(part):
                pieces.append(part)
            elif isinstance(self.model, SentencePiece):
                pieces += self.model.pieces(part)
            else:
                pieces += " ".join(self.model.get(word, word) for word in part.split()).split(" ")
        return pieces


@dataclass(frozen=True, kw_only=True)
class Wenet(TokenTableTrainer):
    """A WeNet model with a CTC head.

    tags:    those that are kept whole, or the error for not finding their file.
    own_bpe: whether a SentencePiece model is used in WeNet's own way, as all but one tokenizer do.
    limits:  the values of `_FILTERS` that apply.
    trim:    the most feature frames that `spec_trim` cuts off.
    """

    toolkit: str = "WeNet"
    tags: frozenset[str] | InputError | None = None
    own_bpe: bool = True
    limits: Mapping[str, float] = field(default_factory=dict)
    trim: int = 0
    rounds_by_batch: bool = False
    own_manifest: bool = False

    @property
    def has_filters(self) -> bool:
        """The preset has none."""
        return bool(self.limits)

    def reading(self, options: ManifestOptions) -> ManifestOptions:
        """A key in a tar file runs up to the last dot."""
        return replace(options, wenet_shards=True)

    def for_manifest(self, manifest: Manifest) -> Trainer:
        """Only in its own format are `start` and `end` read as WeNet reads them."""
        return replace(self, own_manifest=manifest.format == "wenet")

    def loaded(self, rows: pa.Table, inputs: Inputs) -> Inputs:
        """Each end of a segment is rounded down to a sample."""
        clips = inputs.clips
        if not self.own_manifest or clips is None:
            return inputs
        end = np.round(clips.start + clips.stated, 9)
        exact = np.floor(end * clips.rate) - np.floor(clips.start * clips.rate)
        inside = (clips.rate > 0) & (clips.overrun == 0) & ~np.isnan(exact)
        samples = np.where(inside, exact, clips.samples).astype(np.int64)
        return replace(inputs, clips=replace(clips, samples=samples))

    def labeler(self, flags: LabelOptions, default: str) -> Labeler:
        """Every tokenizer but plain SentencePiece strips the text first."""
        flags = flags.over(normalize=["strip"]) if self.own_bpe else flags
        labeler = super().labeler(flags, default)
        model = labeler.tokenizer
        if not (self.own_bpe and isinstance(model, SentencePiece)):
            return labeler
        if isinstance(self.tags, InputError):
            raise self.tags
        split = FunctionTokenizer(
            _Splitter(_Subwords(model), self.tags), f"{model.name}, upper case"
        )
        return super().labeler(replace(flags, tokenizer=split), default)

    def dropped(self, samples: Samples) -> Iterator[Dropped]:
        """`filter_conf`, which sees a clip before its speed is changed."""
        steps, tokens = samples.seconds * 100, samples.labels.lengths
        ratio = tokens / np.where(steps == 0, np.nan, steps)
        for name, limit in self.limits.items():
            value = ratio if "ratio" in name else tokens if "token" in name else steps
            beyond = value < limit if "min" in name else value > limit
            yield Dropped(
                f"dataset_conf.filter_conf.{name}", _FILTERS[name][1].format(limit), beyond
            )

    def doubts(self, samples: Samples) -> Iterator[Doubt]:
        """Feature frames that are cut off at random, or that a batch's mask leaves out."""
        encoder = samples.rule.for_unit("features")
        if encoder is None or not (self.trim or self.rounds_by_batch):
            return
        front_end = samples.rule.stages[: len(samples.rule.stages) - len(encoder.stages)]
        features = samples.frames_under(replace(samples.rule, stages=front_end))
        if self.rounds_by_batch:
            yield Doubt(
                "in a batch whose longest clip has an even number of feature frames",
                "Drop it, or lengthen the clip by 10 ms.",
                np.where(features < 0, -1, encoder.frames(features // 2 * 2)),
            )
        if self.trim:
            left = features - np.minimum(self.trim, (features - 1) // 2)
            yield Doubt(
                "once spec_trim has cut its end off",
                "Drop it, or lower dataset_conf.spec_trim_conf.max_t.",
                np.where(features < 0, -1, encoder.frames(left)),
            )


def load(request: ModelRequest) -> Trainer | None:
    """The trainer of a recipe, of the `train.yaml` that training writes, or of the preset."""
    recipe, data = request.config, request.config.section("dataset_conf")
    if request.preset:
        if not request.is_preset("wenet-conv2d"):
            return None
        return _with_loader(Wenet(rule=request.preset), data, with_defaults=False)
    if not (recipe.has("encoder") and recipe.has("dataset_conf")):
        return None
    model = recipe.choice("model", _MODELS, "asr_model")
    require_ctc_head(recipe, "model_conf.ctc_weight", 0 if model == "transducer" else 0.5)
    recipe.choice("model_conf.lfmmi_dir", [""], "")
    text, kind = recipe.section("tokenizer_conf"), recipe.get("tokenizer")
    lines = lines_of(text, "non_lang_syms_path") if text.get("non_lang_syms_path") else None
    tags = frozenset(lines) if isinstance(lines, list) else lines
    table = None if kind == "sentencepiece" else _symbol_table(text)
    blank = table.ids.get("<blank>", 0) if isinstance(table, Vocabulary) else 0
    trainer = Wenet(
        rule=_rule(request, recipe.whole("ctc_conf.ctc_blank_id", blank, least=0)),
        tokenizer=_tokenizer(recipe, tags),
        table=table,
        tags=tags,
        own_bpe=kind != "sentencepiece",
        rounds_by_batch=recipe.get("encoder_conf.input_layer") == "conv1d2",
        files=files_of(
            text,
            "symbol_table_path",
            "bpe_path",
            "non_lang_syms_path",
            "seg_dict_path",
            "model_path",
        ),
    )
    return _with_loader(trainer, data, with_defaults=True)


def _with_loader(trainer: Wenet, data: Config, with_defaults: bool) -> Wenet:
    limits = {
        name: data.number(f"filter_conf.{name}", default)
        for name, (default, _) in _FILTERS.items()
        if data.has(f"filter_conf.{name}") or with_defaults
    }
    return replace(
        trainer,
        limits=limits,
        speed=_FASTEST if data.switch("speed_perturb") else Fraction(1),
        trim=data.whole("spec_trim_conf.max_t", 20) if data.switch("spec_trim") else 0,
    )


def _symbol_table(text: Config) -> Vocabulary | str:
    if (path := text.file("symbol_table_path")) is None:
        return "tokenizer_conf.symbol_table_path"
    table = read_vocabulary(path)
    return replace(table, unknown=table.ids.get("<unk>"), spaces=("▁",))


def _tokenizer(recipe: Config, tags: frozenset[str] | InputError | None) -> Any:
    kind, text = recipe.get("tokenizer"), recipe.section("tokenizer_conf")
    if kind in ("bpe", "sentencepiece"):
        setting = "bpe_path" if kind == "bpe" else "model_path"
        return text.file(setting) or missing_tokenizer(recipe.name, text.prefix + setting)
    if kind == "paraformer":
        if isinstance(lines := lines_of(text, "seg_dict_path"), InputError):
            return lines
        words = dict(line.partition("\t")[::2] for line in lines)
        return FunctionTokenizer(_Subwords(words), "Paraformer's dictionary")
    if kind not in ("char", None):
        return recipe.refusal("tokenizer", OWN_TOKENIZER_HINT)
    if isinstance(tags, InputError):
        return tags
    if text.switch("split_with_space"):
        return FunctionTokenizer(_Splitter(_split_at_spaces, tags), "words")
    if tags is not None:
        return FunctionTokenizer(_Splitter(list, tags), "chars in upper case, with tags kept whole")
    return "chars" if kind or recipe.has("tokenizer_conf") else None


def _split_at_spaces(text: str) -> list[str]:
    """Two spaces have an empty token between them."""
    return text.split(" ")


def _rule(request: ModelRequest, blank: int) -> FrameRule:
    recipe, data = request.config, request.config.section("dataset_conf")
    rate = request.sample_rate or data.whole("resample_conf.resample_rate", DEFAULT_SAMPLE_RATE)
    encoder, settings = recipe.choice("encoder", _ENCODERS), recipe.section("encoder_conf")
    layer = settings.choice("input_layer", _INPUT_LAYERS, "conv2d")
    if encoder == "squeezeformer":
        layer = "dwconv2d4"
        if settings.has("recover_idx") and settings.get("recover_idx") is None:
            settings.choice("reduce_idx", [None], None if settings.has("reduce_idx") else 5)
    stages = [*_front_end(data, rate), _INPUT_LAYERS[layer]]
    if recipe.get("model") == "paraformer":
        stages.insert(-1, "ceil:s=6")
    if encoder == "efficientConformer":
        stages += _strided_layers(settings)
    caveats = (_LOWER_BOUND,) if layer in ("conv2d2", "dwconv2d4") else ()
    return request.rule(*stages, caveats=caveats, sample_rate=rate, blank=blank)


def _front_end(data: Config, rate: int) -> list[str]:
    kind = data.choice("feats_type", ["fbank", "mfcc", "log_mel_spectrogram"], "fbank")
    features = data.section(f"{kind}_conf")
    if kind != "log_mel_spectrogram":
        window = int(rate * features.number("frame_length", 25) * 0.001)
        return [f"window:k={window},s={int(rate * features.number('frame_shift', 10) * 0.001)}"]
    features.choice("padding", [0], 0)
    hop = features.whole("hop_length", 160)
    fixed = f"fixed:w={features.whole('max_duration', 30) * rate // hop}"
    return [f"window:s={hop}", fixed if features.switch("pad_or_trim") else ""]


def _strided_layers(settings: Config) -> list[str]:
    blocks = settings.whole("num_blocks", 6)
    if settings.has("efficient_conf.stride_layer_idx"):
        settings = settings.section("efficient_conf")

    def numbers(name: str, default: int, least: int) -> list[int]:
        if not isinstance(values := settings.get(name), list):
            return [settings.whole(name, default, least)]
        return [settings.whole(f"{name}.{index}", default, least) for index in range(len(values))]

    layers = zip(sorted(numbers("stride_layer_idx", 3, 0)), numbers("stride", 2, 1), strict=False)
    return [f"ceil:s={stride}" for layer, stride in layers if layer < blocks]

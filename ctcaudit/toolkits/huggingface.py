"""The trainer of Hugging Face transformers, from a `config.json` and the library's defaults."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ctcaudit.errors import InputError
from ctcaudit.frame_rules import FrameRule
from ctcaudit.frame_rules.presets import WAV2VEC2_CAVEAT
from ctcaudit.frame_rules.rule import DEFAULT_SAMPLE_RATE
from ctcaudit.frame_rules.stages import SYNTAX_HINT, parse_stages
from ctcaudit.labels import Labeler, LabelOptions
from ctcaudit.labels.subwords import FastTokenizer
from ctcaudit.manifests import Manifest
from ctcaudit.toolkits.config import Config
from ctcaudit.toolkits.inputs import Inputs
from ctcaudit.toolkits.trainer import ModelRequest, Risk, Samples, Trainer
from ctcaudit.util.hub import ModelFiles
from ctcaudit.util.wording import quoted

_IGNORED_ID = -100
_KERNELS = [10, 3, 3, 3, 3, 2, 2]
_STRIDES = [5, 2, 2, 2, 2, 2, 2]
_SEW_KERNELS = [10, 3, 1, 3, 1, 3, 1, 3, 1, 2, 1, 2, 1]
_SEW_STRIDES = [5, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1]
_BERT = "wav2vec2-bert"
_PADS_WITH_BLANK = ("parakeet_ctc", "lasr_ctc", "granite_speech5_ctc")
_PRESETS = {
    "wav2vec2": {"model_type": "wav2vec2"},
    "wav2vec2-adapter": {"model_type": "wav2vec2", "add_adapter": True},
    "w2v-bert": {"model_type": _BERT, "add_adapter": True},
    "w2v-bert-no-adapter": {"model_type": _BERT},
}


@dataclass(frozen=True, kw_only=True)
class HuggingFace(Trainer):
    """The transformers `Trainer` with a `ForCTC` model. Filtering is left to the user's script.

    stacked:  the feature frames that its extractor joins into one vector.
    prepared: whether the dataset holds such vectors already.
    mask_length: the frames that time masking needs in training, or 0 if it is off.
    """

    toolkit: str = "Hugging Face"
    family: str
    stacked: int = 1
    prepared: bool = False
    mask_length: int = 0

    def for_manifest(self, manifest: Manifest) -> Trainer:
        """Record whether the dataset holds the feature extractor's output."""
        column = manifest.roles.get("features", "").partition(".")[0]
        return replace(self, prepared=column in ("input_features", "attention_mask"))

    def loaded_inputs(self, rows: pa.Table, inputs: Inputs) -> Inputs:
        """Convert a prepared dataset's stacked vectors back into counts of feature frames."""
        if not self.prepared or inputs.features is None:
            return inputs
        features = inputs.features
        return replace(inputs, features=np.where(features > 0, features * self.stacked, features))

    def labeler(self, flags: LabelOptions, default: str) -> Labeler:
        """Build a labeler that skips padding and adds the tokenizer's start and end symbols."""
        labeler = super().labeler(flags, default)
        if self.family in _PADS_WITH_BLANK:  # their processors add no symbols
            blank = () if labeler.blank is None else (labeler.blank,)
            return replace(labeler, padding=(_IGNORED_ID, *blank))
        labeler = replace(labeler, padding=(_IGNORED_ID,))
        if isinstance(labeler.tokenizer, FastTokenizer) and flags.tokenizer is None:
            start, end = labeler.tokenizer.start_and_end()
            return replace(labeler, start=start, end=end)
        return labeler

    def risks(self, samples: Samples) -> Iterator[Risk]:
        """Yield two ways in which a sample that fits can still fail.

        Time masking raises on a clip shorter than `mask_time_length`, and w2v-BERT's feature
        extractor may mask the last frame.
        """
        if self.mask_length:
            yield Risk(
                "if no clip of its batch is longer, since time masking then raises",
                "Drop the clip or pad it, or lower mask_time_length.",
                required=np.maximum(samples.labels.required, self.mask_length),
            )
        if self.family != _BERT or self.prepared or samples.rule.constant is not None:
            return
        stages = list(samples.rule.stages)
        stacking = 1 if samples.rule.unit == "samples" else 0  # after the windows, if there are any
        stages[stacking : stacking + 1] = parse_stages(f"div:s={self.stacked}")
        yield Risk(
            "with the feature extractor's attention mask",
            "It fits if the collator makes a new mask, as transformers' example script does.",
            frames=samples.frames_under(replace(samples.rule, stages=tuple(stages))),
        )


def load(request: ModelRequest) -> Trainer | None:
    """Return the trainer for a `config.json` or a wav2vec2 preset."""
    config, files = request.config, request.files
    if request.preset and request.preset.name == "w2v-bert-masked":
        return HuggingFace(rule=request.preset, family=_BERT, stacked=2)
    if request.preset and request.preset.name in _PRESETS:
        config = config.with_content(_PRESETS[request.preset.name])
    elif files is None or config.get("model_type") is None:
        return None
    family = config.get("model_type")
    if not isinstance(family, str) or family not in FAMILIES:
        raise InputError(
            f"{request.name} has the model_type {quoted(str(family))}, so its frames are not known",
            SYNTAX_HINT,
        )
    extractor = config.with_content(_extractor_settings(files) if files else {})
    rule = request.preset
    if rule is None or config.overrides:
        rule = _rule(request, config, extractor)
    stacked = extractor.whole("stride", 2) if family == _BERT else 1
    stacked = 2 if family == "granite_speech5_ctc" else stacked
    masks_time = config.get("apply_spec_augment", True) and config.get("mask_time_prob", 0.05)
    masks_time = masks_time and files is not None and _has_waveform_encoder(config)
    mask_length = config.whole("mask_time_length", 10) if masks_time else 0
    return HuggingFace(rule=rule, family=family, stacked=stacked, mask_length=mask_length)


def _rule(request: ModelRequest, config: Config, extractor: Config) -> FrameRule:
    files, family = request.files, config.get("model_type")
    blank_key = "blank_token_id" if family == "omniasr_ctc" else "pad_token_id"
    blank = _whole_or_none(config, blank_key, 0)
    classes = _whole_or_none(config, "vocab_size", 1)
    if not config.has(blank_key):
        blank = 1024 if family == "parakeet_ctc" else 0
    language = config.get("target_lang")
    if files and language:
        files = replace(files, language=str(language))
    # Fine-tuning replaces these two when it adds a head, and MMS when it loads a language's.
    if files is None or language or not _has_ctc_head(config):
        given = {path.lstrip("+") for path in config.overrides}
        blank = blank if blank_key in given else None
        classes = classes if "vocab_size" in given else None
    is_unmasked = not extractor.get("return_attention_mask")
    return request.rule(
        *FAMILIES[family](config, extractor),
        sample_rate=extractor.whole("sampling_rate", DEFAULT_SAMPLE_RATE),
        blank=blank,
        classes=classes,
        files=files,
        caveats=(WAV2VEC2_CAVEAT,) if _has_waveform_encoder(config) and is_unmasked else (),
    )


def _extractor_settings(files: ModelFiles) -> dict[str, object]:
    nested = files.settings("processor_config.json").get("feature_extractor")
    return nested if isinstance(nested, dict) else files.settings("preprocessor_config.json")


def _whole_or_none(config: Config, path: str, least: int) -> int | None:
    return None if config.get(path) is None else config.whole(path, least, least)


def _has_ctc_head(config: Config) -> bool:
    return "CTC" in str(config.get("architectures") or "CTC")


def _has_waveform_encoder(config: Config) -> bool:
    return FAMILIES[config.get("model_type")] in (_wav2vec2, _convolutions)


def _convolutions(config: Config, extractor: Config) -> list[str]:
    sew = config.get("model_type") in ("sew", "sew-d")
    kernels = config.wholes("conv_kernel", _SEW_KERNELS if sew else _KERNELS)
    strides = config.wholes("conv_stride", _SEW_STRIDES if sew else _STRIDES)
    if len(kernels) != len(strides):
        raise InputError(
            f"{config.name}: conv_kernel and conv_stride differ in length",
            "Give one stride for each kernel.",
        )
    return [f"conv:k={k},s={s}" for k, s in zip(kernels, strides, strict=True)]


def _wav2vec2(config: Config, extractor: Config) -> list[str]:
    layers, stride = config.whole("num_adapter_layers", 3, 0), config.whole("adapter_stride", 2)
    adapter = [f"ceil:s={stride},times={layers}"] if config.get("add_adapter") and layers else []
    return _convolutions(config, extractor) + adapter


def _wav2vec2_bert(config: Config, extractor: Config) -> list[str]:
    layers, stride = config.whole("num_adapter_layers", 1, 0), config.whole("adapter_stride", 2)
    kernel = config.whole("adapter_kernel_size", 3)
    stages = ["window:k=400,s=160", f"ceil:s={extractor.whole('stride', 2)}"]
    if config.get("add_adapter") and layers:
        stages.append(f"conv:k={kernel},s={stride},p={kernel // 2},times={layers}")
    return stages


def _parakeet(config: Config, extractor: Config) -> list[str]:
    encoder = config.section("encoder_config")
    kernel = encoder.whole("subsampling_conv_kernel_size", 3)
    layer = f"conv:k={kernel},s={encoder.whole('subsampling_conv_stride', 2)},p={(kernel - 1) // 2}"
    layers = encoder.whole("subsampling_factor", 8).bit_length() - 1
    return [f"window:s={extractor.whole('hop_length', 160)}"] + [layer] * layers


def _lasr(config: Config, extractor: Config) -> list[str]:
    encoder = config.section("encoder_config")
    kernel = encoder.whole("subsampling_conv_kernel_size", 5)
    return [
        f"window:k={extractor.whole('win_length', 400)},s={extractor.whole('hop_length', 160)}",
        f"conv:k={kernel},s={encoder.whole('subsampling_conv_stride', 2)},times=2",
    ]


def _omniasr(config: Config, extractor: Config) -> list[str]:
    return _convolutions(config.section("audio_config"), extractor)


def _granite(config: Config, extractor: Config) -> list[str]:
    path = "encoder_config.subsample_layers"
    halvings = 2 if config.get(path) is None else config.count(path)
    return [f"window:s={extractor.whole('hop_length', 160)}", "ceil:s=2"] + ["div:s=2"] * halvings


FAMILIES: dict[str, Callable[[Config, Config], list[str]]] = {
    "data2vec-audio": _wav2vec2,
    "granite_speech5_ctc": _granite,
    "hubert": _convolutions,
    "lasr_ctc": _lasr,
    "omniasr_ctc": _omniasr,
    "parakeet_ctc": _parakeet,
    "sew": _convolutions,
    "sew-d": _convolutions,
    "unispeech": _convolutions,
    "unispeech-sat": _convolutions,
    "wav2vec2": _wav2vec2,
    "wav2vec2-bert": _wav2vec2_bert,
    "wav2vec2-conformer": _wav2vec2,
    "wavlm": _wav2vec2,
}

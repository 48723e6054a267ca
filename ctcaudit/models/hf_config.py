"""The frame rule in a Hugging Face `config.json`. Defaults are those of transformers."""

from collections.abc import Callable
from typing import Any

from ctcaudit.errors import InputError
from ctcaudit.files.hub import ModelFiles
from ctcaudit.models.presets import WAV2VEC2_CAVEAT
from ctcaudit.models.rule import DEFAULT_SAMPLE_RATE, FrameRule
from ctcaudit.models.stages import SYNTAX_HINT, parse_stages
from ctcaudit.wording import quoted

Settings = dict[str, Any]

_KERNELS = (10, 3, 3, 3, 3, 2, 2)
_STRIDES = (5, 2, 2, 2, 2, 2, 2)
_SEW_KERNELS = (10, 3, 1, 3, 1, 3, 1, 3, 1, 2, 1, 2, 1)
_SEW_STRIDES = (5, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1)


def _convolutions(config: Settings, extractor: Settings) -> list[str]:
    sew = config["model_type"].startswith("sew")
    kernels = config.get("conv_kernel", _SEW_KERNELS if sew else _KERNELS)
    strides = config.get("conv_stride", _SEW_STRIDES if sew else _STRIDES)
    return [f"conv:k={k},s={s}" for k, s in zip(kernels, strides, strict=True)]


def _wav2vec2(config: Settings, extractor: Settings) -> list[str]:
    layers = config.get("num_adapter_layers", 3) if config.get("add_adapter") else 0
    adapter = f"ceil:s={config.get('adapter_stride', 2)}"
    return _convolutions(config, extractor) + [adapter] * layers


def _wav2vec2_bert(config: Settings, extractor: Settings) -> list[str]:
    layers = config.get("num_adapter_layers", 1) if config.get("add_adapter") else 0
    kernel = config.get("adapter_kernel_size", 3)
    adapter = f"conv:k={kernel},s={config.get('adapter_stride', 2)},p={kernel // 2}"
    return ["window:k=400,s=160", f"ceil:s={extractor.get('stride', 2)}"] + [adapter] * layers


def _parakeet(config: Settings, extractor: Settings) -> list[str]:
    encoder = config.get("encoder_config") or {}
    kernel = encoder.get("subsampling_conv_kernel_size", 3)
    layer = f"conv:k={kernel},s={encoder.get('subsampling_conv_stride', 2)},p={(kernel - 1) // 2}"
    layers = encoder.get("subsampling_factor", 8).bit_length() - 1
    return [f"window:s={extractor.get('hop_length', 160)}"] + [layer] * layers


def _lasr(config: Settings, extractor: Settings) -> list[str]:
    encoder = config.get("encoder_config") or {}
    kernel = encoder.get("subsampling_conv_kernel_size", 5)
    return [
        f"window:k={extractor.get('win_length', 400)},s={extractor.get('hop_length', 160)}",
        f"conv:k={kernel},s={encoder.get('subsampling_conv_stride', 2)},times=2",
    ]


def _omniasr(config: Settings, extractor: Settings) -> list[str]:
    return _convolutions({**(config.get("audio_config") or {}), "model_type": ""}, extractor)


def _granite(config: Settings, extractor: Settings) -> list[str]:
    layers = (config.get("encoder_config") or {}).get("subsample_layers")
    halvings = 2 if layers is None else len(layers)
    return [f"window:s={extractor.get('hop_length', 160)}", "ceil:s=2"] + ["div:s=2"] * halvings


FAMILIES: dict[str, Callable[[Settings, Settings], list[str]]] = {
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


def rule_from_config(files: ModelFiles, filename: str) -> FrameRule:
    """The rule of the model that `filename`, a `config.json` among `files`, describes."""
    config = files.settings(filename)
    family = config.get("model_type")
    if not isinstance(family, str) or family not in FAMILIES:
        found = f"the model_type {quoted(str(family))}" if family else "no model_type"
        raise InputError(f"{files.name} has {found}, so its frames are not known", SYNTAX_HINT)
    extractor = _extractor_settings(files)
    try:
        stages = parse_stages(" ".join(FAMILIES[family](config, extractor)))
        has_head = _has_ctc_head(config)
        return FrameRule(
            files.name,
            ("samples",),
            stages,
            sample_rate=_whole(extractor, "sampling_rate", 1) or DEFAULT_SAMPLE_RATE,
            blank=_blank(config) if has_head else None,
            classes=_whole(config, "vocab_size", 1) if has_head else None,
            files=files,
            caveats=_caveats(config, extractor),
            inferred=True,
        )
    except (AttributeError, TypeError, ValueError) as error:
        reason = error.message if isinstance(error, InputError) else error
        raise InputError(
            f"{files.name}: the settings of this {family} model are not valid: {reason}",
            SYNTAX_HINT,
        ) from error


def _extractor_settings(files: ModelFiles) -> Settings:
    nested = files.settings("processor_config.json").get("feature_extractor")
    return nested if isinstance(nested, dict) else files.settings("preprocessor_config.json")


def _whole(settings: Settings, key: str, least: int) -> int | None:
    value = settings.get(key)
    if value is not None and (type(value) is not int or not least <= value < 2**31):
        raise ValueError(f"{key} is {value!r}")
    return value


def _has_ctc_head(config: Settings) -> bool:
    """Without one, vocab_size and pad_token_id are mere defaults, which fine-tuning replaces."""
    names = config.get("architectures")
    return not names or any("CTC" in name for name in names)


def _blank(config: Settings) -> int | None:
    key = "blank_token_id" if config["model_type"] == "omniasr_ctc" else "pad_token_id"
    if key in config:
        return _whole(config, key, 0)
    return 1024 if config["model_type"] == "parakeet_ctc" else 0


def _caveats(config: Settings, extractor: Settings) -> tuple[str, ...]:
    if FAMILIES[config["model_type"]] not in (_wav2vec2, _convolutions):
        return ()
    caveats = []
    if not extractor.get("return_attention_mask"):
        caveats.append(WAV2VEC2_CAVEAT)
    if config.get("apply_spec_augment", True) and config.get("mask_time_prob", 0.05):
        caveats.append(
            "time masking raises in training if a batch's longest clip has fewer than "
            f"{config.get('mask_time_length', 10)} frames"
        )
    return tuple(caveats)

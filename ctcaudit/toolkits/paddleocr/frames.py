"""Frame counts of PaddleOCR's networks in training, which differ from those at inference."""

from collections.abc import Callable
from typing import NamedTuple

from ctcaudit.toolkits.config import Config

TRANSFORMS = "Train.dataset.transforms"

_POOLED = "fixed:w=40"
_CTC_HEADS = ("CTCHead", "MultiHead")
_CTC_LOSSES = ("CTCLoss", "MultiLoss", "CombinedLoss")
_RESIZERS = ("RecResizeImg", "SVTRRecResizeImg")
_NECKS = ("reshape", "fc", "rnn", "cascadernn", "svtr", "lightsvtr")


class Frames(NamedTuple):
    """A network's stages, and the settings that hold its input width (none if it has no effect)."""

    stages: str
    width_keys: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()


def transform_names(config: Config) -> dict[str, str]:
    """Map the name of each training transform to its dotted path in the configuration."""
    paths: dict[str, str] = {}
    for index in range(_items(config, TRANSFORMS)):
        entry = config.get(f"{TRANSFORMS}.{index}")
        if not isinstance(entry, dict) or len(entry) != 1:
            raise config.refusal(f"{TRANSFORMS}.{index}")
        paths |= {name: f"{TRANSFORMS}.{index}.{name}" for name in entry}
    return paths


def ctc_models(config: Config) -> list[Config]:
    """Return the networks that are trained with a CTC loss. Distillation has several."""
    models = [config.section("Architecture")]
    if isinstance(named := config.get("Architecture.Models"), dict):
        names = [name for name in named if name in _trained_with_ctc(config)]
        models = [config.section(f"Architecture.Models.{name}") for name in names]
    models = [model for model in models if model.get("Head.name", "CTCHead") in _CTC_HEADS]
    if not models or config.get("Loss.name", "CTCLoss") not in _CTC_LOSSES:
        raise config.no_ctc_head("see its Architecture and its Loss")
    return models


def frames_of(config: Config, model: Config) -> Frames:
    """Return the stages of one network, starting with the width that its images are given."""
    if model.get("Neck"):
        model.choice("Neck.name", ["SequenceEncoder"])
        model.choice("Neck.encoder_type", _NECKS)
    layers = _BACKBONES[model.choice("Backbone.name", _BACKBONES)](model.section("Backbone"))
    if model.switch("Head.use_pool"):
        layers += " pool:k=2"
    if model.choice("Transform.name", (None, "TPS", "STN_ON")) == "STN_ON":
        layers = f"fixed:w={model.whole('Transform.tps_outputsize.1', 0)} {layers}"
    if layers.startswith("fixed"):
        caveat = "the network has these frames at any width, so wider images do not help"
        return Frames(layers, caveats=(caveat,))
    keys, widths = _widths(config)
    if model.get("Backbone.name") == "SVTRNet":  # its position embedding has the image's size
        keys += (f"{model.prefix}Backbone.img_size.1",)
    caveat = "a lower bound: the frames are those of the narrowest of the sampler's scales"
    return Frames(f"fixed:w={min(widths)} {layers}", keys, (caveat,) * (len(set(widths)) > 1))


def _items(config: Config, key: str) -> int:
    return config.count(key) if config.has(key) else 0


def _trained_with_ctc(config: Config) -> list[str]:
    names = []
    for index in range(_items(config, "Loss.loss_config_list")):
        key = f"Loss.loss_config_list.{index}.DistillationCTCLoss.model_name_list"
        names += [config.get(f"{key}.{number}") for number in range(_items(config, key))]
    return names


def _widths(config: Config) -> tuple[tuple[str, ...], list[int]]:
    """Return the settings that give the width of a batch, and their values."""
    if config.get("Train.dataset.name") == "MultiScaleDataSet":
        config.choice("Train.dataset.ds_width", [False], False)
        sampler = config.section("Train.sampler")
        scales = [f"scales.{index}" for index in range(max(sampler.count("scales"), 1))]
        keys = [f"{key}.0" if isinstance(sampler.get(key), list) else key for key in scales]
        step = sampler.whole("divided_factor.0", 8)
        widths = [sampler.whole(key, 0, least=step) // step * step for key in keys]
        return tuple(sampler.prefix + key for key in keys), widths
    paths = [path for name, path in transform_names(config).items() if name in _RESIZERS]
    if not paths:
        raise config.refusal(TRANSFORMS, f"It needs {' or '.join(_RESIZERS)} to give a width.")
    config.choice(f"{paths[-1]}.eval_mode", [False], False)
    key = f"{paths[-1]}.image_shape.2"
    return (key,), [config.whole(key, 0)]


def _mobilenet_v3(backbone: Config) -> str:
    is_large = backbone.choice("model_name", ("small", "large"), "small") == "large"
    stride = backbone.wholes("large_stride.0", [1])[-1] if is_large else 1
    return f"ceil:s={2 * stride} pool:k=2"


def _mobilenet_v1(backbone: Config) -> str:
    averages = backbone.get("last_pool_type") == "avg"
    pool = backbone.wholes("last_pool_kernel_size", [2])[-1] if averages else 2
    return f"ceil:s={2 * backbone.wholes('last_conv_stride', [1])[-1]} pool:k={pool}"


def _hgnet_v2(backbone: Config) -> str:
    backbone.choice("text_rec", [True])
    return _POOLED


def _svtr(backbone: Config) -> str:
    if backbone.switch("last_stage", True):
        return f"fixed:w={backbone.whole('out_char_num', 25)}"
    backbone.choice("patch_merging", ("Conv", "Pool"), "Conv")
    backbone.choice("img_size.0", [48])  # the head takes the sequence for three rows
    return "ceil:s=4"


def _svtr_v2(backbone: Config) -> str:
    stages = backbone.count("depths") if backbone.has("depths") else 3
    strides = [backbone.whole(f"sub_k.{stage}.1", 1) for stage in range(stages - 1)]
    layers = ["ceil:s=4", *(f"ceil:s={stride}" for stride in strides if stride > 1)]
    return " ".join(layers + ["pool:k=2"] * backbone.switch("use_pool"))


# A stride or kernel is (height, width), or one number for both.
_BACKBONES: dict[str, Callable[[Config], str]] = {
    "MobileNetV3": _mobilenet_v3,
    "MobileNetV1Enhance": _mobilenet_v1,
    "ResNet": lambda _: "ceil:s=2 pool:k=2",
    "PPLCNetV3": lambda _: _POOLED,
    "PPLCNetV4": lambda _: _POOLED,
    "PPHGNet_small": lambda _: _POOLED,
    "PPHGNetV2_B4": _hgnet_v2,
    "SVTRNet": _svtr,
    "SVTRv2": _svtr_v2,
    "RepSVTR": lambda _: "ceil:s=4 pool:k=2",
}

"""Translate WeNet's front ends and encoders into a frame rule."""

from ctcaudit.frame_rules import FrameRule
from ctcaudit.frame_rules.rule import DEFAULT_SAMPLE_RATE
from ctcaudit.toolkits.config import Config
from ctcaudit.toolkits.trainer import ModelRequest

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


def recipe_rule(request: ModelRequest, blank: int) -> FrameRule:
    """Return the recipe's frame rule, for a clip that is alone in its batch."""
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
    if settings.get("stride_layer_idx") == []:
        return []
    indices = sorted(settings.wholes("stride_layer_idx", [3], least=0))
    layers = zip(indices, settings.wholes("stride", [2]), strict=False)
    return [f"ceil:s={stride}" for layer, stride in layers if layer < blocks]

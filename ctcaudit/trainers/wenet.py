"""WeNet."""

from ctcaudit.models.rule import DEFAULT_SAMPLE_RATE
from ctcaudit.trainers.request import ModelRequest
from ctcaudit.trainers.trainer import Trainer

_ENCODERS = ("conformer", "transformer", "branchformer", "e_branchformer")
_WENET_LAYERS = {
    "linear": "",
    "conv2d": "conv:k=3,s=2,times=2",
    "conv2d6": "conv:k=3,s=2 conv:k=5,s=3",
    "conv2d8": "conv:k=3,s=2,times=3",
}


def load(request: ModelRequest) -> Trainer | None:
    """The trainer of a WeNet recipe."""
    recipe = request.config
    if not (recipe.has("encoder") and recipe.has("dataset_conf")):
        return None
    recipe.choice("encoder", _ENCODERS)
    layers = _WENET_LAYERS[recipe.choice("encoder_conf.input_layer", _WENET_LAYERS, "conv2d")]
    kind = recipe.choice("dataset_conf.feats_type", ["fbank", "mfcc"], "fbank")
    if not recipe.get(features := f"dataset_conf.{kind}_conf"):
        raise recipe.refusal(features)
    rate = recipe.whole("dataset_conf.resample_conf.resample_rate", DEFAULT_SAMPLE_RATE)
    window = int(rate * recipe.number(f"{features}.frame_length", 25) * 0.001)
    hop = int(rate * recipe.number(f"{features}.frame_shift", 10) * 0.001)
    caveats = []
    if recipe.get("dataset_conf.speed_perturb"):
        caveats.append("the recipe perturbs speed: mirror it with --speed 0.9,1.0,1.1")
    if recipe.get("dataset_conf.spec_trim"):
        caveats.append("an upper bound: spec_trim cuts feature frames off at random")
    blank = recipe.whole("ctc_conf.ctc_blank_id", 0, least=0)
    stages = [f"window:k={window},s={hop}", layers]
    return Trainer(
        rule=request.rule(*stages, caveats=tuple(caveats), sample_rate=rate, blank=blank)
    )

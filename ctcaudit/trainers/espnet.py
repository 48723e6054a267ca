"""ESPnet."""

from ctcaudit.models.presets import ESPNET_CAVEAT
from ctcaudit.models.rule import DEFAULT_SAMPLE_RATE
from ctcaudit.trainers.request import ModelRequest
from ctcaudit.trainers.trainer import Trainer

_ENCODERS = ("conformer", "transformer", "branchformer", "e_branchformer")
_ESPNET_LAYERS = {
    "linear": "",
    "conv2d": "conv:k=3,s=2,times=2",
    "conv2d6": "conv:k=3,s=2 conv:k=5,s=3",
    "conv2d8": "conv:k=3,s=2,times=3",
    "conv2d1": "conv:k=3,times=2",
    "conv2d2": "conv:k=3,s=2 conv:k=3",
    "conv1d1": "conv:k=3,times=2",
    "conv1d2": "conv:k=3 conv:k=3,s=2",
    "conv1d3": "conv:k=3 conv:k=5,s=3",
}
_ESPNET_KEYS = (
    "frontend",
    "frontend_conf",
    "specaug",
    "token_list",
    "batch_bins",
    "best_model_criterion",
)


def load(request: ModelRequest) -> Trainer | None:
    """The trainer of an ESPnet recipe."""
    recipe = request.config
    if not (recipe.has("encoder") and any(map(recipe.has, _ESPNET_KEYS))):
        return None
    recipe.choice("encoder", _ENCODERS)
    recipe.choice("preencoder", [None, "linear"])
    recipe.choice("postencoder", [None])
    layers = _ESPNET_LAYERS[recipe.choice("encoder_conf.input_layer", _ESPNET_LAYERS, "conv2d")]
    caveats = [ESPNET_CAVEAT] if layers else []
    if recipe.get("input_size"):  # the features come from disk
        return Trainer(
            rule=request.rule(layers, caveats=tuple(caveats), units=("features",), blank=0)
        )
    recipe.choice("frontend", ["default"], "default")
    recipe.choice("frontend_conf.center", [True], True)
    if recipe.whole("frontend_conf.n_fft", 512) % 2:
        raise recipe.refusal("frontend_conf.n_fft")
    if recipe.get("frontend_conf.fs") is None:
        caveats.append("the recipe states no frontend_conf.fs, so 16 kHz is taken")
    rate = recipe.whole("frontend_conf.fs", DEFAULT_SAMPLE_RATE)
    front_end = f"stft:s={recipe.whole('frontend_conf.hop_length', 128)}"
    return Trainer(
        rule=request.rule(front_end, layers, caveats=tuple(caveats), sample_rate=rate, blank=0)
    )

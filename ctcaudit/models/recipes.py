"""The frame rule in a NeMo, ESPnet or WeNet training configuration.

Defaults are the toolkits' own. A setting that changes the length in any way not modelled here is
refused, since a near miss would give wrong verdicts on the very samples that matter.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ctcaudit.errors import InputError
from ctcaudit.files.text import read_text
from ctcaudit.models.presets import ESPNET_CAVEAT, NEMO_CAVEAT, NEMO_TEXT_CAVEAT, NEMO_TRIM_CAVEAT
from ctcaudit.models.rule import DEFAULT_SAMPLE_RATE, FrameRule
from ctcaudit.models.stages import SYNTAX_HINT, parse_stages
from ctcaudit.wording import quoted

_REFERENCE = re.compile(r"\$\{([\w.]+)\}")
_MOST_REFERENCES = 10  # in a chain; more means a loop

_ENCODERS = ("conformer", "transformer", "branchformer", "e_branchformer")
_WENET_LAYERS = {
    "linear": "",
    "conv2d": "conv:k=3,s=2,times=2",
    "conv2d6": "conv:k=3,s=2 conv:k=5,s=3",
    "conv2d8": "conv:k=3,s=2,times=3",
}
_ESPNET_LAYERS = {
    **_WENET_LAYERS,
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


@dataclass(frozen=True)
class _Recipe:
    """Settings by dotted path, such as `encoder_conf.input_layer`."""

    name: str
    root: dict[str, Any]
    prefix: str = ""

    def get(self, path: str, default: Any = None) -> Any:
        path = self.prefix + path
        for _ in range(_MOST_REFERENCES):
            value: Any = self.root
            for key in path.split("."):
                if isinstance(value, list) and key.isdecimal():
                    value = value[int(key)] if int(key) < len(value) else None
                else:
                    value = value.get(key) if isinstance(value, dict) else None
            if not (isinstance(value, str) and (reference := _REFERENCE.fullmatch(value))):
                break
            path = reference[1]
        return default if value is None else value

    def number(self, path: str, default: float) -> float:
        value = self.get(path, default)
        if isinstance(value, str) and re.fullmatch(r"[0-9]+(\.[0-9]+)?[kK]", value):
            value = round(float(value[:-1]) * 1000)  # ESPnet writes `fs: 16k`
        if type(value) not in (int, float) or not 0 <= value < 1e9:
            raise self.refusal(path)
        return value

    def whole(self, path: str, default: int, least: int = 1) -> int:
        value = self.number(path, default)
        if value < least or value != int(value):
            raise self.refusal(path)
        return int(value)

    def choice(self, path: str, known: Collection[Any], default: Any = None) -> Any:
        value = self.get(path, default)
        if value not in list(known):
            raise self.refusal(path)
        return value

    def refusal(self, path: str) -> InputError:
        value = self.get(path)
        shown = "not plain" if isinstance(value, dict | list) else quoted(str(value))
        return InputError(
            f"{self.name}: {self.prefix}{path} is {'not set' if value is None else shown}, and "
            "the frames of such a model are not known",
            SYNTAX_HINT,
        )

    def rule(self, stages: list[str], caveats: list[str], **fields: Any) -> FrameRule:
        fields = {"units": ("samples",), "caveats": tuple(caveats), "inferred": True, **fields}
        return FrameRule(self.name, stages=parse_stages(" ".join(stages)), **fields)


def rule_from_recipe(name: str, path: Path) -> FrameRule:
    """The rule of the recipe at `path`. `name` is what the user typed."""
    root = _load(path)
    for prefix in ("model.", ""):
        if (recipe := _Recipe(name, root, prefix)).get("encoder._target_"):
            return _nemo(recipe)
    if "encoder" in root and "dataset_conf" in root:
        return _wenet(recipe)
    if "encoder" in root and any(key in root for key in _ESPNET_KEYS):
        return _espnet(recipe)
    raise InputError(f"{name} is not a NeMo, ESPnet or WeNet training configuration", SYNTAX_HINT)


def _load(path: Path) -> dict[str, Any]:
    import yaml

    class Loader(yaml.SafeLoader):
        """Reads as null the tags of other programs, such as `!!python/tuple`."""

    Loader.add_multi_constructor("", lambda *_: None)
    text, _ = read_text(path)
    try:
        root = yaml.load(text, Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        reason = " ".join(str(error).split())
        raise InputError(f"{path} is not valid YAML: {reason}", "Mend the file.") from error
    return root if isinstance(root, dict) else {}


def _nemo(recipe: _Recipe) -> FrameRule:
    _nemo_class(recipe, "preprocessor", ["AudioToMelSpectrogramPreprocessor"])
    recipe.choice("preprocessor.exact_pad", [False], False)
    if recipe.whole("preprocessor.n_fft", 512) % 2:
        raise recipe.refusal("preprocessor.n_fft")
    rate = recipe.whole("preprocessor.sample_rate", DEFAULT_SAMPLE_RATE)
    hop = int(recipe.number("preprocessor.window_stride", 0.01) * rate)
    hop = recipe.whole("preprocessor.n_window_stride", hop)
    encoder = _nemo_class(recipe, "encoder", ["ConformerEncoder", "ConvASREncoder"])
    stages = _nemo_conformer(recipe) if encoder == "ConformerEncoder" else _nemo_jasper(recipe)

    caveats = ["counted as in NeMo 2.5 and later; earlier versions make one feature frame more"]
    if recipe.get("train_ds.trim_silence"):
        caveats.append(NEMO_TRIM_CAVEAT)
    if recipe.get("train_ds.augmentor.speed"):
        caveats.append("the recipe perturbs speed: mirror its max_speed_rate with --speed")
    if not recipe.get("tokenizer"):
        caveats.append(NEMO_TEXT_CAVEAT)
    stages = [f"window:s={hop}", *stages]
    return recipe.rule(stages, [*caveats, NEMO_CAVEAT], sample_rate=rate, blank="last")


def _nemo_class(recipe: _Recipe, part: str, known: list[str]) -> str:
    target = recipe.get(f"{part}._target_")
    if not isinstance(target, str) or not target.startswith("nemo."):
        raise recipe.refusal(f"{part}._target_")
    if (name := target.rpartition(".")[2]) not in known:
        raise recipe.refusal(f"{part}._target_")
    return name


def _nemo_conformer(recipe: _Recipe) -> list[str]:
    if recipe.get("encoder.reduction"):
        recipe.choice("encoder.reduction_factor", [1], 1)
    factor = recipe.choice("encoder.subsampling_factor", [1, 2, 4, 8, 16, 32], 4)
    if factor == 1:
        return []
    encoder = recipe.get("encoder")
    if "subsampling" in encoder:  # null there means none, not the default
        recipe.choice("encoder.subsampling", ["striding", "dw_striding"])
    layer = "conv:k=3,s=2,p=1"
    if recipe.choice("encoder.causal_downsampling", [False, True], False):
        layer = f"add:n=1 {layer}"  # two frames of padding on the left, one on the right
    return [layer] * (int(factor).bit_length() - 1)


def _nemo_jasper(recipe: _Recipe) -> list[str]:
    """Jasper, QuartzNet and Citrinet: kernels are odd and padded, so only strides count."""
    recipe.choice("encoder.conv_mask", [True], True)
    if not isinstance(blocks := recipe.get("encoder.jasper"), list):
        raise recipe.refusal("encoder.jasper")
    stages = []
    for block in (f"encoder.jasper.{index}" for index in range(len(blocks))):
        listed = isinstance(recipe.get(f"{block}.stride"), list)
        stride = recipe.whole(f"{block}.stride.0" if listed else f"{block}.stride", 0)
        if stride > 1:
            recipe.choice(f"{block}.future_context", [-1], -1)
            times = 1 if recipe.get(f"{block}.stride_last") else recipe.whole(f"{block}.repeat", 1)
            stages.append(f"ceil:s={stride},times={times}")
    return stages


def _espnet(recipe: _Recipe) -> FrameRule:
    recipe.choice("encoder", _ENCODERS)
    recipe.choice("preencoder", [None, "linear"])
    recipe.choice("postencoder", [None])
    layers = _ESPNET_LAYERS[recipe.choice("encoder_conf.input_layer", _ESPNET_LAYERS, "conv2d")]
    caveats = [ESPNET_CAVEAT] if layers else []
    if recipe.get("input_size"):  # the features come from disk
        return recipe.rule([layers], caveats, units=("features",), blank=0)
    recipe.choice("frontend", ["default"], "default")
    recipe.choice("frontend_conf.center", [True], True)
    if recipe.whole("frontend_conf.n_fft", 512) % 2:
        raise recipe.refusal("frontend_conf.n_fft")
    if recipe.get("frontend_conf.fs") is None:
        caveats.append("the recipe states no frontend_conf.fs, so 16 kHz is taken")
    rate = recipe.whole("frontend_conf.fs", DEFAULT_SAMPLE_RATE)
    front_end = f"stft:s={recipe.whole('frontend_conf.hop_length', 128)}"
    return recipe.rule([front_end, layers], caveats, sample_rate=rate, blank=0)


def _wenet(recipe: _Recipe) -> FrameRule:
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
    return recipe.rule(stages, caveats, sample_rate=rate, blank=blank)

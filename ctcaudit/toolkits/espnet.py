"""The trainer of ESPnet 2, from a recipe or the `config.yaml` that training writes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import count
from math import prod
from typing import Any

import numpy as np

from ctcaudit.errors import InputError
from ctcaudit.frame_rules import FrameRule, at_speed
from ctcaudit.frame_rules.presets import ESPNET_CAVEAT
from ctcaudit.frame_rules.rule import DEFAULT_SAMPLE_RATE
from ctcaudit.labels import FunctionTokenizer, Labeler, LabelOptions, missing_tokenizer
from ctcaudit.labels.vocabulary import Vocabulary
from ctcaudit.manifests import Manifest
from ctcaudit.toolkits.config import Config
from ctcaudit.toolkits.load_failures import encoding_failures
from ctcaudit.toolkits.token_table import OWN_TOKENIZER_HINT, TokenTableTrainer, read_lines
from ctcaudit.toolkits.trainer import EstimatedFrames, ModelRequest, Risk, Samples, Trainer
from ctcaudit.util.text import read_text, split_lines

_ENCODERS = ("conformer", "transformer", "branchformer", "e_branchformer")
_INPUT_LAYERS = {
    None: "",
    "linear": "",
    "conv2d": "conv:k=3,s=2,times=2",
    "conv2d1": "conv:k=3,times=2",
    "conv2d2": "conv:k=3,s=2 conv:k=3",
    "conv2d6": "conv:k=3,s=2 conv:k=5,s=3",
    "conv2d8": "conv:k=3,s=2,times=3",
    "conv1d1": "conv:k=3,times=2",
    "conv1d2": "conv:k=3 conv:k=3,s=2",
    "conv1d3": "conv:k=3 conv:k=5,s=3",
}
_OWN_KEYS = (
    "frontend",
    "frontend_conf",
    "specaug",
    "token_list",
    "batch_bins",
    "best_model_criterion",
)
_TRANSLATION_KEYS = ("model_conf.asr_weight", "model_conf.mtlalpha", "src_token_type")
_TRANSLATION_HINT = (
    "A translation model's CTC loss has other text and tokens than its decoder. Give those with "
    "--tokenizer and --vocab, and the encoder's stages as --model."
)


@dataclass(frozen=True, kw_only=True)
class Espnet(TokenTableTrainer):
    """The ESPnet trainer.

    cleaner: the error to raise if the recipe cleans its text, unless --normalize is given.
    """

    toolkit: str = "ESPnet"
    cleaner: InputError | None = None
    rate_is_known: bool = True

    def for_manifest(self, manifest: Manifest) -> Trainer:
        """Record that ESPnet cannot load a Kaldi folder that is not UTF-8."""
        failures = encoding_failures(manifest) if manifest.format == "kaldi" else ()
        return replace(self, load_failures=tuple(failures))

    def labeler(self, flags: LabelOptions, default: str) -> Labeler:
        """Build a labeler that strips white space from both ends of the text, as ESPnet does."""
        if self.cleaner and not flags.normalize and default != "ids":
            raise self.cleaner
        return super().labeler(flags.with_defaults(normalize=["strip"]), default)

    def risks(self, samples: Samples) -> Iterator[Risk | EstimatedFrames]:
        """Yield the risk that a clip stays at a lower sample rate, and so gets fewer frames."""
        yield from super().risks(samples)
        clips, rule = samples.inputs.clips, samples.rule
        if self.rate_is_known or clips is None or rule.unit != "samples":
            return
        lower = (clips.rate > 0) & (clips.rate < rule.sample_rate) & (clips.samples >= 0)
        yield Risk(
            "if the recipe leaves it at its own sample rate",
            "Pass the --fs of the recipe's run.sh as --sample-rate.",
            np.where(lower, rule.frames(at_speed(clips.samples, samples.speed)), -1),
        )


def load(request: ModelRequest) -> Trainer | None:
    """Return the trainer for an ESPnet ASR configuration."""
    recipe = request.config
    if not (recipe.has("encoder") and any(map(recipe.has, _OWN_KEYS))):
        return None
    for setting in filter(recipe.has, _TRANSLATION_KEYS):
        raise recipe.refusal(setting, _TRANSLATION_HINT)
    if recipe.number("model_conf.ctc_weight", 0.5) == 0:
        raise recipe.no_ctc_head("model_conf.ctc_weight is 0")
    recipe.choice("preprocessor", ["default"], "default")
    cleaner = recipe.refusal("cleaner", "Pass that cleaning as --normalize module:function.")
    return Espnet(
        rule=_rule(request),
        speed=_fastest(recipe.section("preprocessor_conf")),
        tokenizer=_tokenizer(recipe),
        table=_token_list(recipe),
        cleaner=cleaner if recipe.get("cleaner") else None,
        rate_is_known=bool(request.sample_rate or recipe.get("frontend_conf.fs")),
        files=recipe.files("token_list", "bpemodel", "non_linguistic_symbols"),
    )


def _rule(request: ModelRequest) -> FrameRule:
    recipe = request.config
    recipe.choice("encoder", _ENCODERS)
    recipe.choice("preencoder", [None, "linear"])
    recipe.choice("postencoder", [None])
    recipe.choice("encoder_conf.ctc_trim", [False], False)  # it cuts by the model's own scores
    default = None if recipe.has("encoder_conf.input_layer") else "conv2d"
    layers = _INPUT_LAYERS[recipe.choice("encoder_conf.input_layer", _INPUT_LAYERS, default)]
    caveats = [ESPNET_CAVEAT] if layers else []
    if recipe.get("input_size"):  # the features come from disk
        return request.rule(layers, caveats=tuple(caveats), units=("features",), blank=0)
    recipe.choice("frontend", ["default"], "default")
    recipe.choice("frontend_conf.center", [True], True)
    if recipe.whole("frontend_conf.n_fft", 512) % 2:
        raise recipe.refusal("frontend_conf.n_fft")
    if recipe.get("frontend_conf.fs") is None and not request.sample_rate:
        caveats.append(
            "the recipe states no frontend_conf.fs, so 16 kHz is taken: see --sample-rate"
        )
    rate = request.sample_rate or recipe.whole("frontend_conf.fs", DEFAULT_SAMPLE_RATE)
    least = recipe.number("preprocessor_conf.min_sample_size", 0)
    padding = f"pad:w={recipe.whole('preprocessor_conf.min_sample_size', 0)}" if least > 0 else ""
    front_end = f"stft:s={recipe.whole('frontend_conf.hop_length', 128)}"
    return request.rule(
        padding, front_end, layers, caveats=tuple(caveats), sample_rate=rate, blank=0
    )


def _fastest(preprocessor: Config) -> Fraction:
    """Return the largest speed factor that the effects of `data_aug_effects` can give together."""
    if not (preprocessor.get("data_aug_effects") and preprocessor.number("data_aug_prob", 0)):
        return Fraction(1)
    most = preprocessor.wholes("data_aug_num", [1], least=0)[-1]
    factors = sorted(_speed_factors(preprocessor, "data_aug_effects"), reverse=True)
    return prod(factors[:most], start=Fraction(1))


def _speed_factors(preprocessor: Config, path: str) -> Iterator[Fraction]:
    """Yield the factor of each effect that speeds clips up. A nested list applies only one."""
    for effect in (f"{path}.{n}" for n in range(preprocessor.count(path))):
        if isinstance(name := preprocessor.get(f"{effect}.1"), list):
            yield max(_speed_factors(preprocessor, f"{effect}.1"), default=Fraction(1))
        elif name in ("speed_perturb", "time_stretch"):
            yield max(preprocessor.speed(f"{effect}.2.factor", 1), Fraction(1))


def _tokenizer(recipe: Config) -> Any:
    kind = recipe.get("token_type", "bpe" if recipe.get("bpemodel") else None)
    if kind == "bpe":
        return recipe.file("bpemodel") or missing_tokenizer(recipe.name, "bpemodel")
    if kind == "word" or (kind == "phn" and not recipe.get("g2p")):
        if recipe.get("preprocessor_conf.delimiter") is not None:
            return recipe.refusal("preprocessor_conf.delimiter", OWN_TOKENIZER_HINT)
        return "words" if kind == "word" else FunctionTokenizer(_split_phones, "phones")
    if kind != "char":
        return kind and recipe.refusal("g2p" if kind == "phn" else "token_type", OWN_TOKENIZER_HINT)
    tags = recipe.get("non_linguistic_symbols", [])
    tags = tags if isinstance(tags, list) else read_lines(recipe, "non_linguistic_symbols")
    if isinstance(tags, InputError):
        return tags
    whole = recipe.get("preprocessor_conf.nonsplit_symbol", [])
    if not isinstance(whole, list):
        raise recipe.refusal("preprocessor_conf.nonsplit_symbol")
    tags = [*map(str, tags), *(str(symbol).split(":")[0] for symbol in whole)]
    if not (tags := sorted(filter(None, tags), key=len, reverse=True)):
        return "chars"
    tag_or_character = re.compile("|".join([*map(re.escape, tags), "."]), re.DOTALL)
    return FunctionTokenizer(tag_or_character.findall, "chars, with tags kept whole")


def _split_phones(text: str) -> list[str]:
    """Split a text into phones at spaces. Three spaces mark a word boundary."""
    return text.replace("   ", " <space> ").split(" ")


def _token_list(recipe: Config) -> Vocabulary | str:
    tokens, name = recipe.get("token_list"), f"the token_list of {recipe.name}"
    if path := recipe.file("token_list"):
        tokens = [line[:1] + line[1:].rstrip() for line in split_lines(read_text(path)[0])]
        name = str(path)
    if not isinstance(tokens, list) or not tokens:
        return "token_list"
    table = Vocabulary.from_entries(name, "ESPnet, ids from 0", zip(map(str, tokens), count()))
    space = str(recipe.get("preprocessor_conf.space_symbol", "<space>"))
    unknown = table.ids.get(str(recipe.get("preprocessor_conf.unk_symbol", "<unk>")))
    return replace(table, blank=0, unknown=unknown, spaces=(space,))

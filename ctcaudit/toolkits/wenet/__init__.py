"""The trainer of WeNet, with its loader's segments, filters and augmentation."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np
import pyarrow as pa

from ctcaudit.errors import InputError
from ctcaudit.labels import Labeler, LabelOptions
from ctcaudit.labels.subwords import SentencePiece
from ctcaudit.labels.vocabulary import Vocabulary
from ctcaudit.labels.vocabulary_files import read_vocabulary
from ctcaudit.manifests import Manifest, ManifestOptions
from ctcaudit.toolkits.config import Config
from ctcaudit.toolkits.inputs import Inputs
from ctcaudit.toolkits.load_failures import text_failures
from ctcaudit.toolkits.token_table import TokenTableTrainer, read_lines
from ctcaudit.toolkits.trainer import Dropped, EstimatedFrames, ModelRequest, Risk, Samples, Trainer
from ctcaudit.toolkits.wenet.frames import recipe_rule
from ctcaudit.toolkits.wenet.text import bpe_tokenizer, recipe_tokenizer

_MODELS = ("asr_model", "ctl_model", "k2_model", "paraformer", "transducer", "whisper")
_FASTEST = Fraction(11, 10)
_FILTERS = {  # setting: its default, and what it drops. Lengths count steps of 10 ms.
    "min_length": (10, "last under {:g} hundredths of a second"),
    "max_length": (10240, "last over {:g} hundredths of a second"),
    "token_min_length": (1, "have fewer tokens than {:g}"),
    "token_max_length": (200, "have more tokens than {:g}"),
    "min_output_input_ratio": (0.0005, "have under {:g} tokens for each 10 ms"),
    "max_output_input_ratio": (1, "have over {:g} tokens for each 10 ms"),
}


@dataclass(frozen=True, kw_only=True)
class Wenet(TokenTableTrainer):
    """The WeNet trainer, for a model with a CTC head.

    tags:      the symbols that are kept whole, or the error for not finding their file.
    wraps_bpe: whether WeNet's own preprocessing wraps a SentencePiece model, as it does for every
               tokenizer but `sentencepiece`.
    limits:    the values of `_FILTERS` that apply.
    trim:      the most feature frames that `spec_trim` cuts off.
    """

    toolkit: str = "WeNet"
    tags: frozenset[str] | InputError | None = None
    wraps_bpe: bool = True
    limits: Mapping[str, float] = field(default_factory=dict)
    trim: int = 0
    rounds_by_batch: bool = False
    native_format: bool = False

    @property
    def has_filters(self) -> bool:
        """Whether any limit applies. The preset has none."""
        return bool(self.limits)

    def manifest_options(self, options: ManifestOptions) -> ManifestOptions:
        """Make the reader end a tar member's key at its last dot, as WeNet does."""
        return replace(options, wenet_shards=True)

    def for_manifest(self, manifest: Manifest) -> Trainer:
        """Record whether the manifest is WeNet's, so that its rounding of segments applies."""
        if manifest.format != "wenet":
            return self
        failures = tuple(text_failures(manifest, json_lines=True))
        return replace(self, native_format=True, load_failures=failures)

    def loaded_inputs(self, rows: pa.Table, inputs: Inputs) -> Inputs:
        """Round both ends of each segment down to a whole sample."""
        clips = inputs.clips
        if not self.native_format or clips is None:
            return inputs
        end = np.round(clips.start + clips.stated, 9)
        exact = np.floor(end * clips.rate) - np.floor(clips.start * clips.rate)
        inside = (clips.rate > 0) & (clips.overrun == 0) & ~np.isnan(exact)
        samples = np.where(inside, exact, clips.samples).astype(np.int64)
        return replace(inputs, clips=replace(clips, samples=samples))

    def labeler(self, flags: LabelOptions, default: str) -> Labeler:
        """Build a labeler that strips the text first, unless it is plain SentencePiece."""
        flags = flags.with_defaults(normalize=["strip"]) if self.wraps_bpe else flags
        labeler = super().labeler(flags, default)
        model = labeler.tokenizer
        if not (self.wraps_bpe and isinstance(model, SentencePiece)):
            return labeler
        if isinstance(self.tags, InputError):
            raise self.tags
        split = bpe_tokenizer(model, self.tags)
        return super().labeler(replace(flags, tokenizer=split), default)

    def dropped(self, samples: Samples) -> Iterator[Dropped]:
        """Apply `filter_conf`, which tests a clip before its speed is changed."""
        steps, tokens = samples.seconds * 100, samples.labels.lengths
        ratio = tokens / np.where(steps == 0, np.nan, steps)
        for name, limit in self.limits.items():
            value = ratio if "ratio" in name else tokens if "token" in name else steps
            beyond = value < limit if "min" in name else value > limit
            yield Dropped(
                f"dataset_conf.filter_conf.{name}", _FILTERS[name][1].format(limit), beyond
            )

    def risks(self, samples: Samples) -> Iterator[Risk | EstimatedFrames]:
        """Yield the risks of losing feature frames to `spec_trim` or to a batch's mask."""
        yield from super().risks(samples)
        encoder = samples.rule.for_unit("features")
        if encoder is None or not (self.trim or self.rounds_by_batch):
            return
        front_end = samples.rule.stages[: len(samples.rule.stages) - len(encoder.stages)]
        features = samples.frames_under(replace(samples.rule, stages=front_end))
        if self.rounds_by_batch:
            yield Risk(
                "in a batch whose longest clip has an even number of feature frames",
                "Drop it, or lengthen the clip by 10 ms.",
                np.where(features < 0, -1, encoder.frames(features // 2 * 2)),
            )
        if self.trim:
            left = features - np.minimum(self.trim, (features - 1) // 2)
            yield Risk(
                "once spec_trim has cut its end off",
                "Drop it, or lower dataset_conf.spec_trim_conf.max_t.",
                np.where(features < 0, -1, encoder.frames(left)),
            )


def load(request: ModelRequest) -> Trainer | None:
    """Return the trainer for a recipe, the `train.yaml` that training writes, or the preset."""
    recipe, data = request.config, request.config.section("dataset_conf")
    if request.preset:
        if not request.is_preset("wenet-conv2d"):
            return None
        return _with_loader(Wenet(rule=request.preset), data, with_defaults=False)
    if not (recipe.has("encoder") and recipe.has("dataset_conf")):
        return None
    recipe.choice("frontend", [None])  # FunASR's recipes look alike, but stack frames there
    model = recipe.choice("model", _MODELS, "asr_model")
    if recipe.number("model_conf.ctc_weight", 0 if model == "transducer" else 0.5) == 0:
        raise recipe.no_ctc_head("model_conf.ctc_weight is 0")
    recipe.choice("model_conf.lfmmi_dir", [""], "")
    text, kind = recipe.section("tokenizer_conf"), recipe.get("tokenizer")
    lines = read_lines(text, "non_lang_syms_path") if text.get("non_lang_syms_path") else None
    tags = frozenset(lines) if isinstance(lines, list) else lines
    table = None if kind == "sentencepiece" else _symbol_table(text)
    blank = table.ids.get("<blank>", 0) if isinstance(table, Vocabulary) else 0
    trainer = Wenet(
        rule=recipe_rule(request, recipe.whole("ctc_conf.ctc_blank_id", blank, least=0)),
        tokenizer=recipe_tokenizer(recipe, tags),
        table=table,
        tags=tags,
        wraps_bpe=kind != "sentencepiece",
        rounds_by_batch=recipe.get("encoder_conf.input_layer") == "conv1d2",
        files=text.files(
            "symbol_table_path", "bpe_path", "non_lang_syms_path", "seg_dict_path", "model_path"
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

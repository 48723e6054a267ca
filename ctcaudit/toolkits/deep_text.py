"""The trainers of deep-text-recognition-benchmark and EasyOCR, which share loader and networks."""

import re
import string
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ctcaudit.errors import InputError
from ctcaudit.frame_rules import PRESETS, FrameRule
from ctcaudit.frame_rules.stages import parse_stages
from ctcaudit.labels import Labeler, LabelOptions
from ctcaudit.labels.vocabulary import Vocabulary, numbered
from ctcaudit.manifests import Manifest, ManifestOptions, open_manifests
from ctcaudit.toolkits.config import Config
from ctcaudit.toolkits.load_failures import encoding_failures
from ctcaudit.toolkits.text_filters import LIMIT_HINT, length_limit, texts_of, written_lengths
from ctcaudit.toolkits.trainer import Dropped, ModelRequest, Samples, Trainer

_ALPHABET_PARTS = ("number", "symbol", "lang_char")
_PRESET_OF = {"VGG": "deep-text-vgg", "ResNet": "deep-text-resnet", "RCNN": "deep-text-resnet"}


@dataclass(frozen=True)
class FilteringLabeler(Labeler):
    """A labeler whose trainer drops any lower-cased transcript that matches the regex `outside`."""

    outside: str = ""

    def settings(self) -> dict[str, str]:
        """Return the settings for a report's header, which mention the trainer's filter."""
        return super().settings() | {"unknown": f"{self.unknown}, after the trainer's filter"}


@dataclass(frozen=True, kw_only=True)
class DeepText(Trainer):
    """The trainer of either toolkit.

    alphabet:  the characters in the order of their ids; None if they are not known.
    sensitive: whether labels keep their case. None: unless the vocabulary has no capitals.
    longest:   `batch_max_length`.
    filters:   false under `data_filtering_off`.
    """

    alphabet: str | None
    sensitive: bool | None
    longest: int | None
    filters: bool

    def for_manifest(self, manifest: Manifest) -> Trainer:
        """Record that EasyOCR cannot load a `labels.csv` that is not UTF-8."""
        is_native = (self.toolkit, manifest.format) == ("EasyOCR", "easyocr")
        return replace(self, load_failures=tuple(encoding_failures(manifest) if is_native else ()))

    def labeler(self, flags: LabelOptions, default: str) -> Labeler:
        """Build a labeler that numbers the alphabet from 1, and deletes other characters."""
        own = self.alphabet if flags.vocab is None and default != "ids" else None
        known = own is not None or flags.vocab is not None
        chosen = flags.with_defaults(
            vocab=own and _vocabulary(own), unknown="drop" if known else None
        )
        labeler = super().labeler(chosen, default)
        tokens = "".join(labeler.vocabulary.ids) if labeler.vocabulary else None
        no_capitals = tokens is not None and tokens == tokens.lower()
        lowers = no_capitals if self.sensitive is None else not self.sensitive
        if lowers and not flags.normalize:
            labeler = replace(labeler, steps=("lower",))
        filters = self.filters and flags.unknown in (None, "skip-sample")
        if not (filters and labeler.vocabulary and labeler.tokenizer.name == "chars"):
            return labeler
        letters = [token for token in labeler.vocabulary.ids if len(token) == 1]
        letters += [" "] * (labeler.vocabulary.space is not None)
        return FilteringLabeler(**vars(labeler), outside=f"[^{own or re.escape(''.join(letters))}]")

    def dropped(self, samples: Samples) -> Iterator[Dropped]:
        """Drop long labels, and those that leave the alphabet once they are lower-cased."""
        if self.filters and self.longest is not None:
            yield Dropped(
                "batch_max_length",
                f"have over {self.longest:,} characters",
                written_lengths(samples) > self.longest,
                LIMIT_HINT.format("batch_max_length"),
            )
        labeler = samples.labeler
        if isinstance(labeler, FilteringLabeler) and (texts := texts_of(samples)) is not None:
            search = _compiled(labeler.outside).search
            found = (search(text.lower()) is not None for text in texts.to_pylist())
            yield Dropped(
                "character",
                "have a character outside the alphabet once they are lower-cased",
                np.fromiter(found, bool, len(texts)),
                "Add those characters to the alphabet. It needs the lower case of every capital, "
                "and a backslash counts only if it is written twice.",
            )

    def width_overrides(self, width: int) -> tuple[str, ...]:
        """Set `imgW`, to which every image is stretched or padded."""
        return (f"imgW={width}",)


def load(request: ModelRequest) -> Trainer | None:
    """Return the trainer of either toolkit. With a preset, --set gives its script's flags."""
    if not request.is_preset("deep-text-vgg", "deep-text-resnet"):
        return _load_easyocr(request)
    config = request.config
    alphabet = config.get("character")
    sensitive = config.switch("sensitive") if config.has("sensitive") or alphabet else None
    if sensitive:  # the script then replaces the alphabet
        alphabet = string.printable[:-6]
    if not isinstance(alphabet, str | None):
        raise config.refusal("character", "Quote it twice, as in --set \"character='0123'\".")
    network = "VGG" if request.is_preset("deep-text-vgg") else "ResNet"
    toolkit = "deep-text-recognition-benchmark"
    return _trainer(request, toolkit, _rule(request, network, 100), alphabet, sensitive)


def _load_easyocr(request: ModelRequest) -> Trainer | None:
    """Return the trainer for EasyOCR's preset, or for a file like `en_filtered_config.yaml`."""
    config = request.config
    is_config = request.path and config.has("lang_char") and config.has("FeatureExtraction")
    if not (is_config or request.is_preset("easyocr")):
        return None
    rule, alphabet, tables = _rule(request, "VGG", 600), None, []
    if config.get("lang_char") == "None":
        tables = _training_tables(config)
        alphabet = _characters_in(tables)
    elif any(map(config.has, _ALPHABET_PARTS)):
        alphabet = "".join(_text(config, part) for part in _ALPHABET_PARTS)
    sensitive = config.switch("sensitive") if config.has("sensitive") else None
    return replace(_trainer(request, "EasyOCR", rule, alphabet, sensitive), files=tuple(tables))


def _text(config: Config, key: str) -> str:
    if not isinstance(text := config.get(key, ""), str):
        raise config.refusal(key, "Put it in quotes: the trainer needs a string there too.")
    return text


def _training_tables(config: Config) -> list[Path]:
    """Return the label files from which EasyOCR derives its alphabet under `lang_char: 'None'`."""
    tables = []
    for folder in _text(config, "select_data").split("-"):
        name = f"{folder}/labels.csv".lstrip("/")
        if (table := config.file("train_data", name)) is None or not table.is_file():
            raise InputError(
                f"{config.name}: lang_char is 'None', so the alphabet is that of {name} in "
                "train_data, which is not found",
                "Run ctcaudit where you run the trainer, or give --set train_data=FOLDER.",
            )
        tables.append(table)
    return tables


def _characters_in(tables: list[Path]) -> str:
    found: set[str] = set()
    for manifest in open_manifests(tables, ManifestOptions(format="easyocr")):
        for shard in manifest.shards():
            found.update(*shard.read()["text"].drop_null().to_pylist())
    return "".join(sorted(found))


def _trainer(
    request: ModelRequest,
    toolkit: str,
    rule: FrameRule,
    alphabet: str | None,
    sensitive: bool | None,
) -> DeepText:
    """Build a trainer from the filter settings that both toolkits share."""
    config = request.config
    longest = config.whole("batch_max_length", 1) if config.has("batch_max_length") else None
    if alphabet is not None:
        _check_alphabet(config, alphabet)
    if longest is not None:  # the presets' only caveat is that this is not known
        rule = replace(rule, caveats=())
    return DeepText(
        rule=rule,
        toolkit=toolkit,
        alphabet=alphabet,
        sensitive=sensitive,
        longest=length_limit(request, longest),
        filters=not config.switch("data_filtering_off"),
    )


def _rule(request: ModelRequest, network: str, width: int) -> FrameRule:
    config = request.config
    if config.choice("Prediction", ("CTC", "Attn"), "CTC") != "CTC":
        raise config.no_ctc_head("Prediction is Attn")
    layers = PRESETS[_PRESET_OF[config.choice("FeatureExtraction", _PRESET_OF, network)]].stages[1:]
    stages = (*parse_stages(f"fixed:w={config.whole('imgW', width)}"), *layers)
    return replace(request.preset or request.rule(units=("pixels",), blank=0), stages=stages)


def _check_alphabet(config: Config, alphabet: str) -> None:
    try:
        _compiled(f"[^{alphabet}]")
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(
            f"{config.name}: the trainer puts its alphabet into a regular expression, where it is "
            f"not valid: {error}",
            "List at least one character. Put a backslash before ], and a hyphen last.",
        ) from error


def _compiled(pattern: str) -> re.Pattern[str]:
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return re.compile(pattern)


def _vocabulary(alphabet: str) -> Vocabulary:
    """Number the alphabet from 1. A lone backslash gets no id, as the toolkit's regex loses it."""
    outside = _compiled(f"[^{alphabet}]")
    ids = {char: index for char, index in numbered(alphabet, 1).items() if not outside.match(char)}
    vocabulary = Vocabulary("the alphabet", "ids from 1", ids, len(alphabet) + 1, 0, spaces=(" ",))
    listed = [(char, index) for index, char in enumerate(alphabet, 1) if char != "\\"]
    return replace(vocabulary, listed=listed)

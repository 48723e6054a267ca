"""deep-text-recognition-benchmark, whose loader and networks EasyOCR's trainer has too."""

import re
import string
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ctcaudit.errors import InputError
from ctcaudit.frame_rules import PRESETS, FrameRule
from ctcaudit.frame_rules.stages import parse_stages
from ctcaudit.labels import Labeler, LabelOptions
from ctcaudit.labels.vocabulary import Vocabulary, numbered
from ctcaudit.toolkits.config import Config
from ctcaudit.toolkits.request import ModelRequest
from ctcaudit.toolkits.text_filters import LIMIT_HINT, length_limit, texts_of, written_lengths
from ctcaudit.toolkits.trainer import Dropped, Samples, Trainer

_PRESET_OF = {"VGG": "deep-text-vgg", "ResNet": "deep-text-resnet", "RCNN": "deep-text-resnet"}


@dataclass(frozen=True)
class FilteringLabeler(Labeler):
    """A labeler, and the pattern that the loader must not find in a lower-cased transcript."""

    outside: str = ""

    def settings(self) -> dict[str, str]:
        """The header tells this from a plain `--unknown drop`."""
        return super().settings() | {"unknown": f"{self.unknown}, after the trainer's filter"}


@dataclass(frozen=True, kw_only=True)
class DeepText(Trainer):
    """The settings of the loader.

    alphabet:  the characters in the order of their ids; None if they are not known.
    sensitive: whether labels keep their case. None: unless the vocabulary has no capitals.
    longest:   `batch_max_length`.
    filters:   false under `data_filtering_off`.
    """

    alphabet: str | None
    sensitive: bool | None
    longest: int | None
    filters: bool

    def labeler(self, flags: LabelOptions, default: str) -> Labeler:
        """Ids count from 1. What passes the filter and is not in the alphabet is deleted."""
        own = self.alphabet if flags.vocab is None and default != "ids" else None
        known = own is not None or flags.vocab is not None
        chosen = flags.over(vocab=own and _vocabulary(own), unknown="drop" if known else None)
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
        """The alphabet is tested on the lower-cased label, even if the model tells case."""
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

    def at_width(self, width: int) -> tuple[str, ...]:
        """Every image is stretched or padded to `imgW`."""
        return (f"imgW={width}",)


def load(request: ModelRequest) -> Trainer | None:
    """The trainer of the two presets. --set takes the flags of the training script."""
    if not request.is_preset("deep-text-vgg", "deep-text-resnet"):
        return None
    config = request.config
    alphabet = config.get("character")
    sensitive = config.switch("sensitive") if config.has("sensitive") or alphabet else None
    if sensitive:  # the script then replaces the alphabet
        alphabet = string.printable[:-6]
    if not isinstance(alphabet, str | None):
        raise config.refusal("character", "Quote it twice, as in --set \"character='0123'\".")
    network = "VGG" if request.is_preset("deep-text-vgg") else "ResNet"
    toolkit = "deep-text-recognition-benchmark"
    return trainer_of(request, toolkit, _rule(request, network, 100), alphabet, sensitive)


def easyocr_rule(request: ModelRequest) -> FrameRule:
    """The frames of EasyOCR's trainer, whose published configuration is the default."""
    return _rule(request, "VGG", 600)


def trainer_of(
    request: ModelRequest,
    toolkit: str,
    rule: FrameRule,
    alphabet: str | None,
    sensitive: bool | None,
) -> DeepText:
    """A trainer with the filters that both toolkits name alike."""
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
        raise InputError(
            f"{config.name} has no CTC head: Prediction is Attn",
            "An attention decoder needs no frame for each character, so there is nothing to check.",
        )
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
    """The toolkit does not escape its alphabet, so a lone backslash is listed but never passes."""
    outside = _compiled(f"[^{alphabet}]")
    ids = {char: index for char, index in numbered(alphabet, 1).items() if not outside.match(char)}
    vocabulary = Vocabulary("the alphabet", "ids from 1", ids, len(alphabet) + 1, 0, spaces=(" ",))
    listed = [(char, index) for index, char in enumerate(alphabet, 1) if char != "\\"]
    return replace(vocabulary, listed=listed)

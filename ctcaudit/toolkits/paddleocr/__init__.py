"""PaddleOCR: the preset, or the YAML file of a recogniser."""

import os
import string
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import numpy as np

from ctcaudit.errors import InputError
from ctcaudit.labels import Labeler, LabelOptions
from ctcaudit.labels.vocabulary import Vocabulary, numbered
from ctcaudit.manifests import Manifest, ManifestOptions
from ctcaudit.toolkits.config import Config
from ctcaudit.toolkits.paddleocr.frames import ctc_models, frames_of, transform_names
from ctcaudit.toolkits.request import ModelRequest
from ctcaudit.toolkits.text_filters import LIMIT_HINT, empty_labels, length_limit, written_lengths
from ctcaudit.toolkits.trainer import Dropped, Samples, Trainer
from ctcaudit.util.text import encoding_notes, read_text, split_lines

_DATASETS = ("SimpleDataSet", "MultiScaleDataSet", "LMDBDataSet")
_ENCODERS = ("CTCLabelEncode", "MultiLabelEncode")
_SECOND_ENCODERS = (None, "SARLabelEncode", "NRTRLabelEncode")
# These change pixels or sizes, but neither a label nor the width that reaches the network.
_HARMLESS = (
    *("DecodeImage", "KeepKeys", "RecAug", "RecConAug", "BaseDataAugmentation", "SVTRRecAug"),
    *("ABINetRecAug", "ParseQRecAug", "RecResizeImg", "SVTRRecResizeImg"),
)
_BUILT_IN = string.digits + string.ascii_lowercase


@dataclass(frozen=True, kw_only=True)
class PaddleOcr(Trainer):
    """The settings of the label encoder. The defaults are the preset's.

    dictionary:   the file, which may be missing. None for the preset, and for `built_in`.
    built_in:     with no dictionary set, labels are lower-cased, and only digits and a-z count.
    longest:      `max_text_length`.
    second_head:  whether a SAR or NRTR head needs room for its start and end symbols.
    width_keys:   the settings that hold the width, if that matters.
    with_return:  up to this line of the manifest, a label ends in a carriage return.
    """

    dictionary: Path | None = None
    built_in: bool = False
    adds_space: bool | None = None
    longest: int | None = None
    second_head: bool = False
    delimiter: str = "\t"
    width_keys: tuple[str, ...] = ()
    with_return: int = 0

    def reading(self, options: ManifestOptions) -> ManifestOptions:
        """With any delimiter, the label is the second field alone."""
        if self.delimiter == "\t":
            return options
        return replace(options, format=options.format or "paddleocr", delimiter=self.delimiter)

    def for_manifest(self, manifest: Manifest) -> "PaddleOcr":
        """It strips only the line feed, so in a list from Windows each label is one longer."""
        ends_in_label = self.delimiter == "\t" and "width" not in manifest.columns
        if manifest.format != "paddleocr" or not ends_in_label or self.longest is None:
            return self
        with open(manifest.files[0], "rb") as lines:
            if manifest.name.endswith(".gz") or not lines.readline().endswith(b"\r\n"):
                return self
            return replace(self, with_return=1 + sum(line.endswith(b"\n") for line in lines))

    def labeler(self, flags: LabelOptions, default: str) -> Labeler:
        """Ids count from 1, the space comes last, and unknown characters are deleted."""
        vocab = flags.vocab
        if vocab is None and self.built_in:
            vocab = _vocabulary("PaddleOCR's own", list(_BUILT_IN))
            flags = flags.over(normalize=["lower"])
        elif vocab is None and self.dictionary:
            vocab = _read_dictionary(self.dictionary, bool(self.adds_space))
        elif self.adds_space is not None and _is_text_file(vocab):
            vocab = _read_dictionary(Path(str(vocab)), self.adds_space)
        flags = replace(flags, vocab=vocab).over(unknown=None if vocab is None else "drop")
        return super().labeler(flags, default)

    def dropped(self, samples: Samples) -> Iterator[Dropped]:
        """It trains on another sample in the place of each, and logs nothing."""
        if self.longest is not None:
            lengths, reason = written_lengths(samples), f"have over {self.longest:,} characters"
            if self.with_return:
                lengths = lengths + (np.asarray(samples.rows["line"]) <= self.with_return)
                reason += ", counting the carriage return at the end of the line"
            hint = LIMIT_HINT.format("Global.max_text_length")
            yield Dropped("max_text_length", reason, lengths > self.longest, hint)
            if self.second_head:
                yield Dropped(
                    "MultiLabelEncode",
                    f"have over {self.longest - 2:,} known characters, as its second head adds two",
                    samples.labels.lengths > self.longest - 2,
                    hint,
                )
        yield from empty_labels(samples, "have no character that is in the dictionary")

    def at_width(self, width: int) -> tuple[str, ...]:
        """Nothing, if the network pools to a fixed number of frames."""
        return tuple(f"{key}={width}" for key in self.width_keys)


def load(request: ModelRequest) -> Trainer | None:
    """The preset takes the settings under `Global` from --set."""
    config = request.config
    if request.preset and request.is_preset("paddleocr"):
        trainer = _with_labels(PaddleOcr(rule=request.preset, toolkit="PaddleOCR"), request, [])
        return replace(trainer, built_in=False)
    if not (request.path and config.has("Architecture") and config.has("Global")):
        return None
    networks = [frames_of(config, model) for model in ctc_models(config)]
    rules = [
        request.rule(each.stages, units=("pixels",), blank=0, caveats=each.caveats)
        for each in networks
    ]
    config.choice("Train.dataset.name", _DATASETS, _DATASETS[0])
    transforms = transform_names(config)
    for name, path in transforms.items():
        if name not in _HARMLESS + _ENCODERS:
            raise InputError(
                f"{config.name}: ctcaudit cannot mirror the transform {path}",
                "If it changes neither labels nor widths, check a copy of the file without it.",
            )
    encoders = [path for name, path in transforms.items() if name in _ENCODERS]
    for encoder in encoders:
        config.choice(f"{encoder}.gtc_encode", _SECOND_ENCODERS)
    if (
        not isinstance(delimiter := config.get("Train.dataset.delimiter", "\t"), str)
        or not delimiter
    ):
        raise config.refusal("Train.dataset.delimiter")
    trainer = PaddleOcr(
        rule=min(rules, key=lambda rule: rule.constant or 0),
        toolkit="PaddleOCR",
        root=config.file("Train.dataset.data_dir"),
        adds_space=False,
        second_head="MultiLabelEncode" in transforms,
        delimiter=delimiter,
        width_keys=tuple(dict.fromkeys(key for each in networks for key in each.width_keys)),
    )
    trainer = _with_labels(trainer, request, encoders)
    if "RecConAug" in transforms and (trainer.longest or 0) > (trainer.rule.constant or 0):
        caveat = "RecConAug joins labels up to max_text_length, which is more than the frames"
        return replace(trainer, rule=replace(trainer.rule, caveats=(*trainer.rule.caveats, caveat)))
    return trainer


def _with_labels(trainer: PaddleOcr, request: ModelRequest, encoders: list[str]) -> PaddleOcr:
    """A setting under `Global` wins over the encoder's own."""
    config = request.config

    def key(name: str) -> str:
        keys = [f"{section}.{name}" for section in ("Global", *encoders)]
        return next(filter(config.has, keys), keys[0])

    limit, space = key("max_text_length"), key("use_space_char")
    dictionary = _named_file(config, key("character_dict_path"))
    return replace(
        trainer,
        files=(dictionary,) if dictionary else (),
        dictionary=dictionary,
        built_in=dictionary is None,
        adds_space=config.switch(space) if config.has(space) else trainer.adds_space,
        longest=length_limit(request, config.whole(limit, 0) if config.has(limit) else None),
    )


def _named_file(config: Config, key: str) -> Path | None:
    return None if config.get(key) is None else config.file(key) or Path(str(config.get(key)))


def _is_text_file(vocab: object) -> bool:
    return isinstance(vocab, str | os.PathLike) and os.fspath(vocab).lower().endswith(".txt")


def _read_dictionary(path: Path, adds_space: bool) -> Vocabulary:
    """Each line is a token, whatever it looks like."""
    if not path.is_file():
        raise InputError(
            f"the dictionary {path} is not found",
            "Run ctcaudit where you run PaddleOCR, or name the dictionary with --vocab.",
        )
    text, encoding = read_text(path)
    vocabulary = _vocabulary(str(path), split_lines(text), adds_space)
    return replace(vocabulary, notes=encoding_notes(path, encoding))


def _vocabulary(name: str, tokens: list[str], adds_space: bool = False) -> Vocabulary:
    ids, listed = numbered(tokens + [" "] * adds_space, 1), list(zip(tokens, count(1)))
    kind = "ids from 1, the space last" if adds_space else "ids from 1"
    return Vocabulary(
        name, kind, ids, len(tokens) + 1 + adds_space, 0, listed=listed, spaces=(" ",)
    )

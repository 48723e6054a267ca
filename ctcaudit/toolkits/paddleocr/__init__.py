"""The trainer of PaddleOCR, from the preset or the YAML file of a recogniser."""

import os
import string
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow as pa

from ctcaudit.errors import InputError
from ctcaudit.labels import Labeler, LabelOptions
from ctcaudit.labels.vocabulary import Vocabulary, numbered
from ctcaudit.manifests import Manifest, ManifestOptions
from ctcaudit.report.findings import LeftOut
from ctcaudit.toolkits.config import Config
from ctcaudit.toolkits.load_failures import LoadFailure, raw_lines, text_failures
from ctcaudit.toolkits.paddleocr.frames import ctc_models, frames_of, transform_names
from ctcaudit.toolkits.text_filters import LIMIT_HINT, empty_labels, length_limit, written_lengths
from ctcaudit.toolkits.trainer import Dropped, ModelRequest, Samples, Trainer
from ctcaudit.util.text import read_text, split_lines
from ctcaudit.util.wording import quoted

_LISTS = ("paddleocr", "icdar", "path-list")  # the formats of a path and a text on each line
_DELIMITER = "Train.dataset.delimiter"
_DATASETS = ("SimpleDataSet", "MultiScaleDataSet", "LMDBDataSet")
_ENCODERS = ("CTCLabelEncode", "MultiLabelEncode")
_SECOND_ENCODERS = (None, "SARLabelEncode", "NRTRLabelEncode")
# These change pixels or sizes, but neither a label nor the width that reaches the network.
_NEUTRAL_TRANSFORMS = (
    *("DecodeImage", "KeepKeys", "RecAug", "RecConAug", "BaseDataAugmentation", "SVTRRecAug"),
    *("ABINetRecAug", "ParseQRecAug", "RecResizeImg", "SVTRRecResizeImg"),
)
_BUILT_IN = string.digits + string.ascii_lowercase


@dataclass(frozen=True, kw_only=True)
class PaddleOcr(Trainer):
    """The PaddleOCR trainer, with the settings of its label encoder. Defaults are the preset's.

    dictionary:  the file, which may be missing. None for the preset, and for `built_in`.
    built_in:    with no dictionary set, labels are lower-cased, and only digits and a-z count.
    longest:     `max_text_length`.
    second_head: whether a SAR or NRTR head needs room for its start and end symbols.
    width_keys:  the settings that hold the width, if that matters.
    crlf_lines:  up to this line of the manifest, a label ends in a carriage return.
    """

    dictionary: Path | None = None
    built_in: bool = False
    adds_space: bool | None = None
    longest: int | None = None
    second_head: bool = False
    delimiter: str = "\t"
    width_keys: tuple[str, ...] = ()
    crlf_lines: int = 0

    def manifest_options(self, options: ManifestOptions) -> ManifestOptions:
        """Pass a custom delimiter to the reader. The label is then the second field alone."""
        if self.delimiter == "\t":
            return options
        return replace(options, format=options.format or "paddleocr", delimiter=self.delimiter)

    def for_manifest(self, manifest: Manifest) -> "PaddleOcr":
        """Record the lines that PaddleOCR cannot load, and those that end in a carriage return."""
        if manifest.format not in _LISTS:
            return self
        failures, crlf_lines = list(text_failures(manifest)), 0
        if manifest.format != "paddleocr":
            failures.append(_no_delimiter(manifest, self.delimiter))
        elif self.delimiter == "\t" and "width" not in manifest.columns and self.longest:
            lines = raw_lines(manifest)
            if next(lines, b"").endswith(b"\r\n"):
                crlf_lines = 1 + sum(line.endswith(b"\n") for line in lines)
        return replace(self, load_failures=tuple(failures), crlf_lines=crlf_lines)

    def labeler(self, flags: LabelOptions, default: str) -> Labeler:
        """Build a labeler with ids from 1 and the space last, which deletes unknown characters."""
        vocab = flags.vocab
        if vocab is None and self.built_in:
            vocab = _vocabulary("PaddleOCR's own", list(_BUILT_IN))
            flags = flags.with_defaults(normalize=["lower"])
        elif vocab is None and self.dictionary:
            vocab = _read_dictionary(self.dictionary, bool(self.adds_space))
        elif self.adds_space is not None and _is_text_file(vocab):
            vocab = _read_dictionary(Path(str(vocab)), self.adds_space)
        flags = replace(flags, vocab=vocab).with_defaults(unknown=None if vocab is None else "drop")
        return super().labeler(flags, default)

    def dropped(self, samples: Samples) -> Iterator[Dropped]:
        """Drop long and empty labels, which PaddleOCR silently replaces with other samples."""
        if self.longest is not None:
            lengths, reason = written_lengths(samples), f"have over {self.longest:,} characters"
            if self.crlf_lines:
                lengths = lengths + (np.asarray(samples.rows["line"]) <= self.crlf_lines)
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

    def width_overrides(self, width: int) -> tuple[str, ...]:
        """Set the image width. The result is empty if the network pools to a fixed length."""
        return tuple(f"{key}={width}" for key in self.width_keys)


def _no_delimiter(manifest: Manifest, delimiter: str) -> LoadFailure:
    """Return the failure for the lines of a list that PaddleOCR cannot split."""
    sound = [n for n, line in enumerate(raw_lines(manifest), 1) if delimiter.encode() in line]
    name = "tab" if delimiter == "\t" else quoted(delimiter)
    return LoadFailure(
        _DELIMITER,
        f"have no {name} between the path and the text",
        f"Write each line as the path, a tab and the bare text, or set {_DELIMITER}.",
        partial(_other_lines, sound),
    )


def _other_lines(lines: list[int], rows: pa.Table) -> np.ndarray:
    return ~np.isin(np.asarray(rows["line"]), lines)


def load(request: ModelRequest) -> Trainer | None:
    """Return the trainer for a YAML file, or for the preset with `Global` settings from --set."""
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
        if name not in _NEUTRAL_TRANSFORMS + _ENCODERS:
            raise InputError(
                f"{config.name}: ctcaudit cannot mirror the transform {path}",
                "If it changes neither labels nor widths, check a copy of the file without it.",
            )
    encoders = [path for name, path in transforms.items() if name in _ENCODERS]
    for encoder in encoders:
        config.choice(f"{encoder}.gtc_encode", _SECOND_ENCODERS)
    trainer = PaddleOcr(
        rule=min(rules, key=lambda rule: rule.constant or 0),
        toolkit="PaddleOCR",
        root=config.file("Train.dataset.data_dir"),
        adds_space=False,
        second_head="MultiLabelEncode" in transforms,
        width_keys=tuple(dict.fromkeys(key for each in networks for key in each.width_keys)),
    )
    trainer = _with_labels(trainer, request, encoders)
    if "RecConAug" in transforms and (trainer.longest or 0) > (trainer.rule.constant or 0):
        caveat = LeftOut(
            "the labels that RecConAug joins may exceed the frames, and were not judged"
        )
        return replace(trainer, rule=replace(trainer.rule, caveats=(*trainer.rule.caveats, caveat)))
    return trainer


def _with_labels(trainer: PaddleOcr, request: ModelRequest, encoders: list[str]) -> PaddleOcr:
    """Add the label settings to a trainer. One under `Global` overrides the encoder's own."""
    config = request.config

    def key(name: str) -> str:
        keys = [f"{section}.{name}" for section in ("Global", *encoders)]
        return next(filter(config.has, keys), keys[0])

    if not isinstance(delimiter := config.get(_DELIMITER, "\t"), str) or not delimiter:
        raise config.refusal(_DELIMITER)
    limit, space = key("max_text_length"), key("use_space_char")
    dictionary = _named_file(config, key("character_dict_path"))
    return replace(
        trainer,
        files=(dictionary,) if dictionary else (),
        delimiter=delimiter,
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
    """Read a PaddleOCR dictionary, in which every line is one token, exactly as written."""
    if not path.is_file():
        raise InputError(
            f"the dictionary {path} is not found",
            "Run ctcaudit where you run PaddleOCR, or name the dictionary with --vocab.",
        )
    return _vocabulary(str(path), split_lines(read_text(path)[0]), adds_space)


def _vocabulary(name: str, tokens: list[str], adds_space: bool = False) -> Vocabulary:
    ids, listed = numbered(tokens + [" "] * adds_space, 1), list(zip(tokens, count(1)))
    kind = "ids from 1, the space last" if adds_space else "ids from 1"
    return Vocabulary(
        name, kind, ids, len(tokens) + 1 + adds_space, 0, listed=listed, spaces=(" ",)
    )

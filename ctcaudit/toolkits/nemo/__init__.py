"""The trainer of NVIDIA NeMo, from a recipe, a `.nemo` file or a preset, with 3.0's defaults."""

import os
import tarfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa

from ctcaudit.errors import InputError
from ctcaudit.frame_rules.presets import NEMO_CAVEAT, NEMO_TRIM_CAVEAT
from ctcaudit.labels import FunctionTokenizer, Labeler, LabelOptions, missing_tokenizer
from ctcaudit.labels.subwords import SentencePiece
from ctcaudit.labels.vocabulary import Vocabulary, numbered
from ctcaudit.manifests import Manifest, ManifestOptions
from ctcaudit.toolkits.config import Config, parse_yaml
from ctcaudit.toolkits.inputs import Inputs
from ctcaudit.toolkits.nemo.frames import model_stages
from ctcaudit.toolkits.nemo.loader import LhotseLoader, Loader, read_loader
from ctcaudit.toolkits.nemo.text import Normalizer, frames_for_numbers, split_characters
from ctcaudit.toolkits.trainer import Dropped, EstimatedFrames, ModelRequest, Risk, Samples, Trainer
from ctcaudit.util.limits import MAX_WHOLE_FILE_BYTES

_PRESETS = ("nemo-conformer", "nemo-fastconformer", "quartznet", "citrinet")
_CTC_DECODERS = ("ConvASRDecoder", "LSTMDecoder")
_VERSION_CAVEAT = "counted as in NeMo 2.5 and later; earlier versions make one feature frame more"
_CONFIG_NAME = "model_config.yaml"
_IN_ARCHIVE = "nemo:"
_BASE_MODELS = ("init_from_nemo_model", "init_from_pretrained_model")
_LABEL_PLACES = ("labels", "decoder.vocabulary", "aux_ctc.decoder.vocabulary")


@dataclass(frozen=True, kw_only=True)
class Nemo(Trainer):
    """The NeMo trainer, for a CTC model or a transducer with an auxiliary CTC head.

    labels:        the characters of a character model.
    subwords:      a subword model's SentencePiece file, with its content if that is inside a
                   `.nemo` file; or the error for not finding it.
    start_and_end: whether labels get the tokenizer's start and end symbols; None if not known.
    native_format: whether the dataset is in NeMo's format, so that its loader reads it as it is.
    """

    toolkit: str = "NeMo"
    loader: Loader
    labels: tuple[str, ...] = ()
    unknown_id: int | None = None
    normalizer: Normalizer | tuple[str, ...] = ()
    subwords: tuple[Path, bytes | None] | InputError | None = None
    start_and_end: bool | None = None
    text_field: str | None = None
    native_format: bool = False

    def manifest_options(self, options: ManifestOptions) -> ManifestOptions:
        """Tell the reader about the extra keys and the `text_field` of Lhotse's loader."""
        options = replace(options, lhotse_keys=isinstance(self.loader, LhotseLoader))
        if self.text_field is None:
            return options
        return replace(options, roles={"text": self.text_field, **options.roles})

    def for_manifest(self, manifest: Manifest) -> Trainer:
        """Record whether the manifest is NeMo's. The lengths in other formats are used as given."""
        failures = self.loader.load_failures(manifest) if manifest.format == "nemo" else ()
        is_native = manifest.roles.get("audio") == "audio_filepath"
        return replace(self, native_format=is_native, load_failures=tuple(failures))

    def loaded_inputs(self, rows: pa.Table, inputs: Inputs) -> Inputs:
        """Return the clip lengths that NeMo's loader passes to the front end."""
        if not self.native_format or inputs.clips is None:
            return inputs
        return replace(inputs, clips=self.loader.clips(rows, inputs, self.rule.sample_rate))

    def labeler(self, flags: LabelOptions, default: str) -> Labeler:
        """Build a labeler that keeps unknown subwords but deletes unknown characters."""
        if self.subwords is not None and flags.tokenizer is None:
            if not isinstance(self.subwords, InputError):
                flags = flags.with_defaults(tokenizer=SentencePiece(*self.subwords))
            elif default != "ids":
                raise self.subwords
        elif flags.tokenizer in (None, "chars") and default == "chars":
            flags = self._for_characters(flags)
        labeler = super().labeler(flags, default)
        if not isinstance(labeler.tokenizer, SentencePiece) or not self.start_and_end:
            return labeler
        start, end = _start_and_end(labeler.tokenizer)
        return replace(labeler, start=start, end=end)

    def _for_characters(self, flags: LabelOptions) -> LabelOptions:
        if flags.vocab is None and self.labels:
            size, name = len(self.labels), f"the labels of {self.rule.name}"
            ids = numbered(self.labels)
            own = Vocabulary(name, "ids from 0", ids, size, size, self.unknown_id, spaces=(" ",))
            own = replace(own, listed=[(label, n) for n, label in enumerate(self.labels)])
            flags = flags.with_defaults(vocab=own)
            if words := frozenset(label for label in self.labels if len(label) > 1):
                split = FunctionTokenizer(partial(split_characters, words), "chars")
                flags = flags.with_defaults(tokenizer=split)
        if flags.vocab is not None and self.unknown_id is None:
            flags = flags.with_defaults(unknown="drop")
        steps = self.normalizer
        return flags.with_defaults(normalize=[steps] if isinstance(steps, Normalizer) else steps)

    def dropped(self, samples: Samples) -> Iterator[Dropped]:
        """Apply the loader's filters."""
        return self.loader.dropped(samples)

    def risks(self, samples: Samples) -> Iterator[Risk | EstimatedFrames]:
        """Yield the cases in which NeMo may use other frames or a longer label than computed.

        Its filters may drop the fastest speed-perturbed copy of a clip, it may spell out numbers,
        and it may add start and end symbols.
        """
        labeler, needed = samples.labeler, samples.labels.required
        if isinstance(self.loader, LhotseLoader) and self.loader.speed > 1:
            yield EstimatedFrames(
                "NeMo's filters drop its copy at this speed, and a slower one may fit",
                "Add --speed 1 to judge it at its own speed.",
                self.loader.fastest_is_dropped(samples),
            )
        if self.normalizer in labeler.steps and "text" in samples.rows.column_names:
            texts = samples.rows["text"].combine_chunks().fill_null("")
            yield Risk(
                "once NeMo has spelled out its numbers",
                "They are left out of this label. Write them as words for an exact verdict.",
                required=needed + frames_for_numbers(texts),
            )
        if self.start_and_end is None and isinstance(labeler.tokenizer, SentencePiece):
            yield Risk(
                "with the start and end symbols that NeMo adds by default",
                "Name the recipe as --model, which says whether it adds them.",
                required=needed + sum(map(len, _start_and_end(labeler.tokenizer))),
            )


def _start_and_end(tokenizer: SentencePiece) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the ids of the start and end symbols. NeMo treats the id 0 as no symbol."""
    start, end = ((index,) if index > 0 else () for index in tokenizer.start_and_end_ids)
    return start, end


def load(request: ModelRequest) -> Trainer | None:
    """Return the trainer for a NeMo recipe, a `.nemo` file or a preset."""
    if request.preset:
        if request.preset.name.removesuffix("-legacy") not in _PRESETS:
            return None
        dataset = request.config.section("model.train_ds")
        trainer = _with_dataset(Nemo(rule=request.preset, loader=Loader()), dataset, subwords=True)
        known = dataset.has("use_start_end_token") or isinstance(trainer.loader, LhotseLoader)
        return trainer if known else replace(trainer, start_and_end=None)
    archive = request.path if request.path and request.path.suffix.lower() == ".nemo" else None
    config = _archived_config(archive, request.config) if archive else request.config
    model = config.section("model") if config.has("model.encoder._target_") else config
    if archive or model.has("encoder._target_"):
        return _trainer(request, model, model.section("train_ds"), archive)
    if config.has("model.train_ds") and any(map(config.has, _BASE_MODELS)):
        return _fine_tuning(request)
    return None


def _fine_tuning(request: ModelRequest) -> Nemo:
    """Build the trainer for `speech_to_text_finetune.py`: a restored model with new data."""
    recipe, own = request.config, request.config.section("model")
    archive = recipe.file(_BASE_MODELS[0])
    if archive is None:
        raise InputError(
            f"{recipe.name} fine-tunes a model, and {_BASE_MODELS[0]} names no file here",
            f"Add --set {_BASE_MODELS[0]}=FILE.nemo. NeMo keeps pretrained models in its cache.",
        )
    model = _archived_config(archive, Config(str(archive), {}))
    new_tokens: dict[str, Any] = {}
    if own.switch("tokenizer.update_tokenizer"):
        new_tokens["tokenizer"] = own.section("tokenizer")
    elif own.switch("char_labels.update_labels"):
        new_tokens["labels"] = labels = _labels(own, "char_labels.labels")
        if not _labels(own, "train_ds.labels") and _labels(model, "labels") not in ((), labels):
            raise InputError(
                f"{recipe.name}: model.char_labels changes the decoder, but NeMo's loader would "
                "still encode the text with the model's old labels",
                "Give the new ones as model.train_ds.labels too, both here and in training.",
            )
    trainer = _trainer(request, model, own.section("train_ds"), archive, **new_tokens)
    return replace(trainer, files=(*trainer.files, archive))


def _trainer(
    request: ModelRequest,
    model: Config,
    dataset: Config,
    archive: Path | None,
    tokenizer: Config | None = None,
    labels: tuple[str, ...] = (),
) -> Nemo:
    """Build the trainer for a model's settings. `tokenizer` and `labels` override the model's."""
    _require_ctc_head(model)
    stages, rate = model_stages(model, dataset)
    trims = dataset.get("trim_silence") and not dataset.get("use_lhotse")
    caveats = (_VERSION_CAVEAT, *[NEMO_TRIM_CAVEAT] * bool(trims), NEMO_CAVEAT)
    rule = request.rule(*stages, sample_rate=rate, blank="last", caveats=caveats)
    # A --set for a tokenizer's folder, as `plan` gives every candidate, makes no subword model.
    if model.get("tokenizer") is None or (model.get("labels") and not model.has("tokenizer.type")):
        labels = _labels(dataset, "labels") or labels or _labels(model, *_LABEL_PLACES)
        trainer = Nemo(rule=rule, loader=Loader(), labels=labels)
    else:
        own = model.section("tokenizer")
        subwords = _subwords(tokenizer, None) if tokenizer else _subwords(own, archive)
        files = () if isinstance(subwords, InputError) else (subwords[0],)
        trainer = Nemo(rule=rule, loader=Loader(), subwords=subwords, files=files)
    return _with_dataset(trainer, dataset, trainer.subwords is not None)


def _with_dataset(trainer: Nemo, dataset: Config, subwords: bool) -> Nemo:
    loader = read_loader(dataset, subwords)
    lhotse = isinstance(loader, LhotseLoader)
    normalizer: Normalizer | tuple[str, ...] = ()
    unknown_id = -1
    if trainer.subwords is None:
        unknown_id = dataset.whole("unk_index", -1, least=-1)
        if dataset.choice("blank_index", [-1, unknown_id], -1) == unknown_id:
            unknown_id = -1  # the parser removes the blank's id, and with it unknown characters
        parser = dataset.choice("parser", ["en", "ru", "base"], "en")
        if dataset.switch("normalize_transcripts"):
            normalizer = (
                ("strip", "lower") if parser == "base" else Normalizer(parser, trainer.labels)
            )
    field = dataset.get("text_field", "text")
    return replace(
        trainer,
        loader=loader,
        speed=loader.speed,
        normalizer=normalizer,
        unknown_id=None if unknown_id < 0 else unknown_id,
        start_and_end=dataset.switch("use_start_end_token", True) and not lhotse,
        text_field=str(field) if lhotse and field != "text" else None,
    )


def _archived_config(archive: Path, config: Config) -> Config:
    content = _read_member(archive, _CONFIG_NAME)
    if content is None:
        raise InputError(
            f"{config.name} holds no {_CONFIG_NAME}", "Name the model's recipe instead."
        )
    settings = parse_yaml(content.decode("utf-8", "replace"), f"{_CONFIG_NAME} in {config.name}")
    # At launch these settings are under `model`, so --set may name them either way.
    nested = any(path.lstrip("+").startswith("model.") for path in config.overrides)
    return config.with_content({"model": settings} if nested else settings)


def _read_member(archive: Path, name: str) -> bytes | None:
    """Return a small file from a `.nemo` tar archive without unpacking it, or None if absent."""
    try:
        with tarfile.open(archive) as tar:
            for member in tar:
                wanted = member.isfile() and PurePosixPath(member.name).name == name
                if wanted and member.size <= MAX_WHOLE_FILE_BYTES:
                    file = tar.extractfile(member)
                    return file.read() if file else None
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        raise InputError(
            f"{archive} cannot be read as a .nemo file, which is a tar archive",
            "Download or save it again. If it is a Git LFS pointer, run git lfs pull.",
        ) from error
    return None


def _require_ctc_head(model: Config) -> None:
    if model.get("aux_ctc") is not None and model.number("aux_ctc.ctc_loss_weight", 0.5) > 0:
        return
    decoder = str(model.get("decoder._target_", "")).rpartition(".")[2]
    others = ("decoder", "joint", "loss_list", "transf_decoder")
    if decoder in _CTC_DECODERS and not model.has("loss._target_"):
        return
    if any(model.get(part) is not None for part in others):
        why = "has a loss of its own" if decoder in _CTC_DECODERS else f"is {decoder or 'not CTC'}"
        raise model.no_ctc_head(f"{model.prefix}decoder {why}")


def _labels(model: Config, *places: str) -> tuple[str, ...]:
    for path in places:
        if labels := model.get(path):
            if not isinstance(labels, list) or not all(isinstance(each, str) for each in labels):
                raise InputError(
                    f"{model.name}: {model.prefix}{path} is not a list of strings",
                    "Put each label in quotes: YAML reads a bare 1 as a number, and no as false.",
                )
            return tuple(labels)
    return ()


def _subwords(tokenizer: Config, archive: Path | None) -> tuple[Path, bytes | None] | InputError:
    """Find the SentencePiece model. Errors are returned, since --tokenizer may replace it."""
    hint = "Pass a SentencePiece model, or a function that tokenizes, as --tokenizer."
    kind, folder = tokenizer.get("type", "bpe"), tokenizer.file("dir", "tokenizer.model")
    if str(kind).lower() != "bpe":
        return tokenizer.refusal("type", hint)
    if tokenizer.has("custom_tokenizer"):
        return tokenizer.refusal("custom_tokenizer._target_", hint)
    named = str(tokenizer.get("model_path", "tokenizer.model")).removeprefix(_IN_ARCHIVE)
    named = os.path.basename(named)
    overridden = any("tokenizer." in path for path in tokenizer.overrides)
    if archive and not overridden and (content := _read_member(archive, named)):
        return archive, content
    unpacked = tokenizer.folder / named if tokenizer.has("model_path") else None
    for path in (tokenizer.file("model_path"), unpacked, folder):
        if path and os.path.isfile(path):
            return path, None
    return missing_tokenizer(tokenizer.name, f"{tokenizer.prefix}dir")

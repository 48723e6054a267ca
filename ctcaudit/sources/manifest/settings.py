"""Resolve the settings that hold for all rows of a manifest: its labeler, rule and media."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

from ctcaudit.errors import InputError
from ctcaudit.frame_rules import FrameRule, Unit, worst_speed
from ctcaudit.labels import Labeler, make_labeler
from ctcaudit.manifests import Manifest
from ctcaudit.media.locate import Locator, find_base
from ctcaudit.media.stored import MediaKind
from ctcaudit.options.groups import DatasetOptions, FrameOptions, InputSizeOptions, LabelOptions
from ctcaudit.report.findings import LeftOut
from ctcaudit.toolkits import Trainer, make_trainer
from ctcaudit.toolkits.inputs import NORMAL_SPEED

PROBED_PATHS = 100
MAX_FRAMES_PER_SECOND = 200  # stages that give more on audio were written for feature frames

# Under --media skip, the readers of these formats do not show whether the media is embedded.
_MAY_EMBED = {
    "arrow",
    "kraken",
    "lhotse-shar",
    "lmdb",
    "parquet",
    "saved-dataset",
    "table",
    "webdataset",
    "wenet-shards",
}
_MEDIA_OF: dict[Unit, str] = {"samples": "audio", "pixels": "image"}
_LENGTH_COLUMNS: dict[Unit, set[str]] = {
    "samples": {"duration", "samples", "segment_samples"},
    "features": {"features"},
    "pixels": {"width", "crop_width"},
}
_UNIT_WORDS = {
    "samples": "audio, or a duration or num_samples column",
    "features": "a feature_frames column",
    "pixels": "images, or width and height columns",
}


@dataclass(frozen=True)
class ManifestSettings:
    """All that is needed to measure the rows of one manifest, on any machine."""

    file: str
    format: str
    labeler: Labeler
    trainer: Trainer | None
    rule: FrameRule | None  # the trainer's, for the unit that this manifest gives
    speed: Fraction
    kind: MediaKind | None
    locator: Locator | None  # None if the media is not read
    needs_paths: bool  # whether a row that names no file lacks one
    decode: bool
    workers: int | None
    cache: Path | None
    places_to_look: tuple[Locator, ...] = ()  # where the media may be, if it is not read
    skips_absent_media: bool = False  # because --media auto has found none of it so far
    has_embedded_media: bool = False
    delimiter: str | None = None
    drops_rows: bool = True  # False keeps the rows that the trainer drops, for `plan` to count

    @property
    def locators(self) -> tuple[Locator, ...]:
        """Return where the media is or, if it is not read, where it may be."""
        return (self.locator,) if self.locator else self.places_to_look

    @property
    def media_folder(self) -> str | None:
        """Return the folder that paths start from, or None if they only name embedded media."""
        return self.locators[0].forms[0][0] if self.kind and not self.has_embedded_media else None

    @property
    def has_filters(self) -> bool:
        """Return whether the trainer may drop rows."""
        return self.trainer is not None and self.trainer.has_filters


class Part(NamedTuple):
    """One manifest of a dataset, with its settings and notes on what was inferred."""

    manifest: Manifest
    settings: ManifestSettings
    notes: Sequence[str] = ()

    def with_trainer(self, trainer: Trainer | None, options: InputSizeOptions) -> "Part":
        """Return this part under `trainer`. Raise InputError if it lacks the sizes needed."""
        trainer = trainer and trainer.for_manifest(self.manifest)
        settings = replace(self.settings, trainer=trainer, speed=_speed(options, trainer))
        rule, notes = trainer.rule if trainer else None, self.notes
        if rule is not None:
            fitted = _fit_rule(rule, self.manifest, settings.kind if settings.locator else None)
            if settings.speed != 1 and fitted.constant is not None:
                raise InputError(
                    f"--speed shortens the input, which does not change the frames of {rule.name}",
                    "Leave out --speed. --margin N finds the samples that have little to spare.",
                )
            if fitted.unit not in rule.units:
                notes = [
                    *notes,
                    f"the stated feature frames are taken to be those of {rule.name}, whose first "
                    f"stage ({rule.stages[0]}) is left out",
                ]
            rule = fitted
        return Part(self.manifest, replace(settings, rule=rule), notes)


def named_trainer(options: FrameOptions) -> Trainer | None:
    """Return the trainer that the options describe, if any."""
    return make_trainer(
        options.model,
        frames=options.frames,
        stride=options.stride,
        frame_ms=options.frame_ms,
        sample_rate=options.sample_rate,
        height=options.height,
        overrides=options.set,
        max_label_length=getattr(options, "max_label_length", None),
    )


def make_parts(
    manifests: Sequence[Manifest], trainer: Trainer | None, options: DatasetOptions
) -> list[Part]:
    """Resolve the settings of each manifest."""
    rule, speed = trainer.rule if trainer else None, _speed(options, trainer)
    cache_folder = _cache_folder(options)
    labelers: list[tuple[tuple[Trainer | None, str], Labeler]] = []  # one may take long to load
    parts = []
    for manifest in manifests:
        key = trainer and trainer.for_manifest(manifest), default_tokenizer(manifest)
        if (labeler := next((each for known, each in labelers if known == key), None)) is None:
            labeler = choose_labeler(options, *key)
            labelers.append((key, labeler))
        kind = _media_kind(manifest, rule)
        bases = _bases(manifest, trainer, options)
        locator = _locate(manifest, kind, bases, rule, options)
        settings = ManifestSettings(
            file=manifest.name,
            labeler=labeler,
            format=manifest.format,
            trainer=None,
            rule=None,
            speed=speed,
            kind=kind,
            locator=locator,
            needs_paths=manifest.needs_paths,
            decode=options.media == "full",
            workers=options.workers,
            cache=cache_folder,
            places_to_look=tuple(find_locator(manifest, [], [base]) for base in bases),
            skips_absent_media=bool(kind and not locator and options.media == "auto"),
            has_embedded_media="media" in manifest.columns
            or (options.media == "skip" and manifest.format in _MAY_EMBED),
            delimiter=manifest.delimiter,
        )
        notes = [*manifest.notes, *labeler.notes]
        if not kind and options.media != "skip" and (options.media != "auto" or options.root):
            notes.append(LeftOut("no audio or image column was found, so no media was read"))
        parts.append(Part(manifest, settings, notes).with_trainer(trainer, options))
    return parts


def default_tokenizer(manifest: Manifest) -> str:
    """Return the tokenizer for a manifest if the user names none."""
    return "ids" if "ids" in manifest.columns else manifest.tokenizer or "chars"


def choose_labeler(options: LabelOptions, trainer: Trainer | None, default: str) -> Labeler:
    """Return the labeler that the options and the trainer describe."""
    if trainer is None:
        return make_labeler(options, default_tokenizer=default)
    return trainer.labeler(options.as_group(LabelOptions), default)


def _speed(options: InputSizeOptions, trainer: Trainer | None) -> Fraction:
    if options.speed is None:
        return trainer.speed if trainer else NORMAL_SPEED
    return worst_speed([options.speed] if isinstance(options.speed, int | float) else options.speed)


def _cache_folder(options: DatasetOptions) -> Path | None:
    if options.cache is None:
        return None
    from ctcaudit.media.cache import prepare_folder

    prepare_folder(Path(options.cache))
    return Path(options.cache).absolute()


def _media_kind(manifest: Manifest, rule: FrameRule | None) -> MediaKind | None:
    kinds: list[MediaKind] = (
        ["image", "audio"] if rule and rule.unit == "pixels" else ["audio", "image"]
    )
    return next((kind for kind in kinds if kind in manifest.columns), None)


def _bases(manifest: Manifest, trainer: Trainer | None, options: DatasetOptions) -> list[Path]:
    """Return the folders that relative media paths may start from, the likeliest first."""
    if options.root is None:
        return [*([trainer.root] if trainer and trainer.root else []), manifest.folder, Path()]
    if options.media != "skip" and not os.path.isdir(options.root):
        raise InputError(
            f"--root {os.fspath(options.root)} is not a folder",
            "Name the folder that relative media paths start from.",
        )
    return [Path(options.root)]


def _locate(
    manifest: Manifest,
    kind: MediaKind | None,
    bases: Sequence[Path],
    rule: FrameRule | None,
    options: DatasetOptions,
) -> Locator | None:
    """Return where the media is, judging by the first paths, or None if it is not to be read."""
    if kind is None or options.media == "skip":
        return None
    locator = find_locator(manifest, _first_paths(manifest, kind), bases)
    may_skip = options.media == "auto" and options.root is None and "media" not in manifest.columns
    is_skipped = may_skip and not locator.found_file and _states_lengths(manifest, rule)
    return None if is_skipped else locator


def find_locator(manifest: Manifest, paths: Sequence[str], bases: Sequence[Path]) -> Locator:
    """Return a locator for the first of `bases` under which one of `paths` exists."""
    return find_base(paths, bases, manifest.media_folders, manifest.media_suffixes)


def _first_paths(manifest: Manifest, kind: MediaKind) -> list[str]:
    paths: list[str] = []
    rows = 0
    for shard in manifest.shards():
        table = shard.read()
        rows += table.num_rows
        if kind in table.column_names:
            paths += table[kind].drop_null()[:PROBED_PATHS].to_pylist()
        if rows >= PROBED_PATHS:
            break
    return paths[:PROBED_PATHS]


def stated_units(manifest: Manifest, read: MediaKind | None) -> list[Unit]:
    """Return the units of the sizes in the manifest's columns and its media of kind `read`."""
    return [
        unit
        for unit, columns in _LENGTH_COLUMNS.items()
        if columns & manifest.columns or (read and _MEDIA_OF.get(unit) == read)
    ]


def _states_lengths(manifest: Manifest, rule: FrameRule | None) -> bool:
    units = stated_units(manifest, None)
    if rule is None or rule.constant is not None:
        return bool(units) or "frames" in manifest.columns
    if rule.needs_height and not manifest.columns & {"height", "crop_height"}:
        return False
    return any(rule.for_unit(unit) for unit in units)


def _fit_rule(rule: FrameRule, manifest: Manifest, read: MediaKind | None) -> FrameRule:
    """Narrow the rule to the one unit that it gets from this manifest."""
    if rule.constant is not None:
        return rule
    stated = stated_units(manifest, read)
    units = [unit for unit in (*rule.units, "features") if unit in stated]
    fitting = [fitted for unit in units if (fitted := rule.for_unit(unit))]
    if len(rule.units) > 1 and len(fitting) > 1 and emits_too_fast(fitting[0]):
        return fitting[1]
    lacks_height = not read and not manifest.columns & {"height", "crop_height"}
    if fitting and not (rule.needs_height and lacks_height):
        return fitting[0]
    wanted = "; or ".join(_UNIT_WORDS[unit] for unit in rule.units)
    role = _MEDIA_OF.get(rule.units[0], "features")
    hint = f"Name such a column, as in --column {role}=NAME, or choose another model."
    if not read and any(_MEDIA_OF.get(unit) in manifest.columns for unit in rule.units):
        hint = "Leave out --media skip, so that the sizes can be read from the files."
    elif "frames" in manifest.columns:
        hint = "Without a model, the frames column is used."
    elif rule.units == ("features", "pixels") and "samples" in stated:
        hint = "For audio, give --model, or --frame-ms N for an estimate."
    raise InputError(f"{rule.name} needs {wanted}, and {manifest.name} gives no such sizes", hint)


def emits_too_fast(rule: FrameRule) -> bool:
    """Return whether a rule for audio gives more frames per second than any real model."""
    return rule.unit == "samples" and rule.frames_of(rule.sample_rate) > MAX_FRAMES_PER_SECOND

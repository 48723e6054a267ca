"""Step one: open the manifests, and settle everything that holds for all of their rows."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Any

from ctcaudit.audits.check.options import DatasetOptions
from ctcaudit.checks.measured import NORMAL_SPEED
from ctcaudit.errors import InputError
from ctcaudit.labels import Labeler, LabelOptions, make_labeler
from ctcaudit.manifests import Manifest, ManifestOptions, open_manifests, open_table, parse_roles
from ctcaudit.media.locate import Locator, find_base
from ctcaudit.media.stored import MediaKind
from ctcaudit.models import FrameRule, Unit, make_rule, worst_speed
from ctcaudit.wording import counted

PROBED_PATHS = 100
MAX_FRAMES_PER_SECOND = 200  # stages that give more on audio were written for feature frames
MAX_VALUES, MAX_NOTES = 4, 20  # in the header, when many manifests differ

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

_USUAL_DELIMITERS = {"csv": (",",), "tsv": ("\t",)}
_DELIMITERS = {",": "comma", ";": "semicolon", "\t": "tab", "|": "bar", " ": "space"}


@dataclass(frozen=True)
class Settings:
    """All that is needed to measure the rows of one manifest, on any machine."""

    file: str
    labeler: Labeler
    rule: FrameRule | None
    speed: Fraction
    kind: MediaKind | None
    locator: Locator | None  # None if the media is not read
    needs_paths: bool  # whether a row that names no file lacks one
    decode: bool
    workers: int | None
    cache: Path | None


@dataclass(frozen=True)
class Dataset:
    """Opened manifests. `header` and `notes` say what was inferred, for a report."""

    parts: list[tuple[Manifest, Settings]]
    header: dict[str, Any]
    notes: list[str]
    files: list[Path]  # what is read, apart from media: no output may replace one


def resolve(source: Any, options: DatasetOptions) -> Dataset:
    """`source` is a path, a list of paths, or a table in memory. A rule is not required here."""
    rule = make_rule(
        options.model,
        frames=options.frames,
        stride=options.stride,
        frame_ms=options.frame_ms,
        sample_rate=options.sample_rate,
        height=options.height,
    )
    speed = _speed(options.speed)
    cache_folder = _cache_folder(options)
    manifests = _open(source, options)
    labeler_for = cache(lambda default: choose_labeler(options, rule, default))
    parts, headers, notes = [], [], []
    for manifest in manifests:
        labeler = labeler_for(default_tokenizer(manifest))
        kind = _media_kind(manifest, rule)
        locator, media_notes = _locate(manifest, kind, rule, options)
        settings = Settings(
            file=manifest.name,
            labeler=labeler,
            rule=rule and fit_rule(rule, manifest, kind if locator else None),
            speed=speed,
            kind=kind,
            locator=locator,
            needs_paths=manifest.needs_paths,
            decode=options.media == "full",
            workers=options.workers,
            cache=cache_folder,
        )
        check_speed(settings)
        parts.append((manifest, settings))
        headers.append(_header(manifest, settings))
        notes += [*manifest.notes, *labeler.notes, *media_notes, *_rule_notes(rule, settings)]
    files = [path for manifest in manifests for path in manifest.files]
    notes = _distinct(notes, MAX_NOTES, "more note")
    return Dataset(parts, _merged(headers), notes, files + _option_files(options, rule))


def _open(source: Any, options: DatasetOptions) -> list[Manifest]:
    roles, names = options.column, options.columns
    if isinstance(roles, Mapping):
        roles = [f"{role}={name}" for role, name in roles.items()]
    if isinstance(names, str):
        names = [name.strip() for name in names.split(",")]
    reading = ManifestOptions(
        format=options.manifest_format,
        roles=parse_roles([roles] if isinstance(roles, str) else roles),
        header=tuple(names),
        encoding=options.encoding,
        tokenizer=None if options.tokenizer is None else os.fspath(options.tokenizer),
        load_media=options.media != "skip",
    )
    paths = [source] if isinstance(source, str | os.PathLike) else source
    if not isinstance(paths, list | tuple) or not all(
        isinstance(path, str | os.PathLike) for path in paths
    ):
        return [open_table(source, reading)]
    if not paths:
        raise InputError("no manifest was given", "Name at least one.")
    return open_manifests(paths, reading)


def default_tokenizer(manifest: Manifest) -> str:
    return "ids" if "ids" in manifest.columns else manifest.tokenizer or "chars"


def choose_labeler(options: DatasetOptions, rule: FrameRule | None, default: str) -> Labeler:
    return make_labeler(
        LabelOptions(
            options.tokenizer, options.vocab, options.unknown, options.normalize, options.blank
        ),
        default_tokenizer=default,
        model_files=rule.files if rule else None,
        model_blank=rule.blank if rule else None,
        model_classes=rule.classes if rule else None,
    )


def _speed(speeds: str | float | Sequence[float] | None) -> Fraction:
    if speeds is None:
        return NORMAL_SPEED
    return worst_speed([speeds] if isinstance(speeds, int | float) else speeds)


def check_speed(settings: Settings) -> None:
    rule = settings.rule
    if settings.speed != 1 and rule and (rule.unit == "pixels" or rule.constant is not None):
        raise InputError(
            f"--speed shortens audio, which does not change the frames of {rule.name}",
            "Leave out --speed. --margin N finds the samples that have little to spare.",
        )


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


def _locate(
    manifest: Manifest, kind: MediaKind | None, rule: FrameRule | None, options: DatasetOptions
) -> tuple[Locator | None, list[str]]:
    if options.media == "skip":
        return None, ["the media is not read (--media skip)"] if kind else []
    if options.root is not None and not os.path.isdir(options.root):
        raise InputError(
            f"--root {os.fspath(options.root)} is not a folder",
            "Name the folder that relative media paths start from.",
        )
    if kind is None:
        asked = options.media in ("header", "full") or options.root is not None
        return None, ["no audio or image column was found, so no media is read"] if asked else []
    bases = [manifest.folder, Path()] if options.root is None else [Path(options.root)]
    paths = _first_paths(manifest, kind)
    locator = find_base(paths, bases, manifest.media_folders, manifest.media_suffixes)
    may_skip = options.media == "auto" and options.root is None and "media" not in manifest.columns
    if may_skip and not locator.found_file and _states_lengths(manifest, rule):
        return None, [
            f"the media is not read, because none of the first {kind} paths exists here: the "
            "stated lengths are used. --root DIR says where it is"
        ]
    return locator, []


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
    """The units in which the manifest, and its media of kind `read`, give the inputs' sizes."""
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


def fit_rule(rule: FrameRule, manifest: Manifest, read: MediaKind | None) -> FrameRule:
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
    return rule.unit == "samples" and rule.frames_of(rule.sample_rate) > MAX_FRAMES_PER_SECOND


def _rule_notes(rule: FrameRule | None, settings: Settings) -> list[str]:
    if rule is None or settings.rule is None:
        return []
    notes = [f"{rule.name}: {caveat}" for caveat in rule.caveats]
    if settings.rule.unit not in rule.units:
        notes.append(
            f"the stated feature frames are taken to be those of {rule.name}, whose first stage "
            f"({rule.stages[0]}) is left out"
        )
    return notes


def _header(manifest: Manifest, settings: Settings) -> dict[str, Any]:
    frames = settings.rule.describe() if settings.rule else None
    if frames is None and "frames" in manifest.columns:
        frames = f"column {manifest.roles.get('frames', 'frames')}"
    media = None
    if settings.kind:
        media = "skipped"
    if settings.locator:
        where = (
            "embedded" if "media" in manifest.columns else f"paths from {settings.locator.folder}"
        )
        media = f"{'decoded in full' if settings.decode else 'headers'}, {where}"
    columns = [role if role == name else f"{role}={name}" for role, name in manifest.roles.items()]
    implied = manifest.delimiter in _USUAL_DELIMITERS.get(manifest.format, (",", "\t", "|", " "))
    return {
        "format": manifest.format,
        "encoding": manifest.encoding,
        "delimiter": None if implied else _DELIMITERS.get(manifest.delimiter or ""),
        "columns": ", ".join(columns) or None,
        **settings.labeler.settings(),
        "frames": frames,
        "speed": None if settings.speed == 1 else f"{float(settings.speed):g} (the worst case)",
        "media": media,
    }


def _merged(headers: list[dict[str, Any]]) -> dict[str, Any]:
    merged = {}
    for name in dict.fromkeys(name for header in headers for name in header):
        given = (header[name] for header in headers if header.get(name) is not None)
        if values := _distinct(given, MAX_VALUES, "other"):
            merged[name] = "; ".join(values)
    return merged


def _distinct(values: Iterable[str], limit: int, noun: str) -> list[str]:
    kept = list(dict.fromkeys(values))
    if len(kept) > limit:
        kept[limit:] = [f"and {counted(len(kept) - limit, noun)}"]
    return kept


def _option_files(options: DatasetOptions, rule: FrameRule | None) -> list[Path]:
    named = [options.vocab, options.tokenizer, options.model]
    paths = [Path(name) for name in named if isinstance(name, str | os.PathLike)]
    folders = [path for path in paths if os.path.isdir(path)]
    if rule and rule.files:
        folders.append(rule.files.folder)
    saved = ("config", "preprocessor_config", "tokenizer", "tokenizer_config", "vocab")
    paths += [folder / f"{name}.json" for folder in folders for name in saved]
    return [path for path in paths if os.path.isfile(path)]

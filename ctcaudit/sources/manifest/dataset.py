"""One or more manifests as a source."""

import os
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from ctcaudit.errors import InputError
from ctcaudit.manifests import Manifest, ManifestOptions, open_manifests, open_table, parse_roles
from ctcaudit.options.groups import DatasetOptions
from ctcaudit.report.findings import LeftOut
from ctcaudit.sources import threads
from ctcaudit.sources.manifest.block import ManifestBlock
from ctcaudit.sources.manifest.decisions import Decisions
from ctcaudit.sources.manifest.no_rule import no_rule_error
from ctcaudit.sources.manifest.paths import maybe_present
from ctcaudit.sources.manifest.settings import Part, find_locator, make_parts, named_trainer
from ctcaudit.toolkits import Trainer
from ctcaudit.toolkits.trainer import Dropped
from ctcaudit.util.columns import one_array
from ctcaudit.util.progress import SILENT, Progress
from ctcaudit.util.wording import counted, quoted

MAX_VALUES, MAX_NOTES = 4, 20  # in the header, when many manifests differ

_USUAL_DELIMITERS = {"csv": (",",), "tsv": ("\t",)}
_DELIMITERS = {",": "comma", ";": "semicolon", "\t": "tab", "|": "bar", " ": "space"}

Result = TypeVar("Result")


class _MediaFound(Exception):
    """Interrupts the work of `Dataset.read_with`."""


@dataclass
class Dataset:
    """One or more opened manifests, as a source of blocks.

    reading:     how the manifests were opened.
    scheduler:   the address of a Dask cluster that measures the blocks, in place of threads.
    needs_media: selects the samples whose embedded media a cluster sends back for the report.
    decisions:   applied to the rows as they are read.
    """

    parts: list[Part]
    files: list[Path]
    reading: ManifestOptions
    scheduler: str | None = None
    needs_media: Callable[[ManifestBlock], np.ndarray] | None = None
    decisions: Decisions | None = None
    _dropped: int = field(default=0, init=False)
    _can_restart: bool = field(default=False, init=False)

    @property
    def name(self) -> str:
        """Return the dataset's name, for messages."""
        return self.parts[0].manifest.name if len(self.parts) == 1 else "the dataset"

    @property
    def settings(self) -> dict[str, Any]:
        """Return what was given or inferred. Where manifests differ, their values are joined."""
        headers, merged = list(map(_header, self.parts)), {}
        for name in dict.fromkeys(name for header in headers for name in header):
            given = (header[name] for header in headers if header.get(name) is not None)
            if values := _distinct(given, MAX_VALUES, "other"):
                merged[name] = "; ".join(values)
        return merged

    @property
    def reading_notes(self) -> list[str]:
        """Return the notes on how the manifests, labels and media are read."""
        notes = [note for part in self.parts for note in part.notes]
        if any(part.settings.skips_absent_media for part in self.parts):
            notes.append(
                "the media is not read, because none of it is here: the stated lengths are used. "
                "--root DIR says where it is"
            )
        return _distinct(notes, MAX_NOTES, "more note")

    @property
    def notes(self) -> list[str]:
        """Return the reading notes, the caveats of the frame rule, and what is left out."""
        rule = self.parts[0].settings.rule
        caveats: list[str] = []
        if rule:
            caveats += [c if isinstance(c, LeftOut) else f"{rule.name}: {c}" for c in rule.caveats]
        unread = [part for part in self.parts if part.settings.kind and not part.settings.locator]
        if unread:
            is_audio = unread[0].settings.kind == "audio"
            whose = (
                "" if len(unread) == len(self.parts) else f" of {counted(len(unread), 'manifest')}"
            )
            subject = f"the audio{whose} was" if is_audio else f"the images{whose} were"
            caveats.append(LeftOut(f"{subject} not read"))
        return self.reading_notes + caveats

    @property
    def summary(self) -> dict[str, int]:
        """Return the number of dropped rows, if the settings can drop any."""
        drops = any(
            each.has_filters or each.labeler.unknown == "skip-sample" for _, each, _ in self.parts
        )
        return {"skipped": self._dropped} if drops or self._dropped else {}

    def require_frames(self) -> None:
        """Raise InputError if a manifest has neither a frames column nor a rule."""
        for part in self.parts:
            if part.settings.rule is None and "frames" not in part.manifest.columns:
                raise no_rule_error(part)

    def read_with(self, work: Callable[[], Result]) -> Result:
        """Return `work()`, which reads the blocks. Restart it if skipped media turns out to exist.

        --media auto skips the media if the first paths are absent. It looks at the other paths
        during the work, since looking at all of them first would parse every manifest twice.
        """
        self._can_restart = True
        while True:
            with suppress(_MediaFound):
                return work()

    def look_for_media(self) -> None:
        """Look at every path now to settle --media auto, for work that cannot be restarted."""
        for number, (manifest, settings, _) in enumerate(self.parts):
            if settings.skips_absent_media:
                any(self._finds_media(number, shard.read()) for shard in manifest.shards())

    def blocks(self, progress: Progress = SILENT) -> Generator[ManifestBlock, None, None]:
        """Yield the blocks in order, and raise InputError at the end if there was no sample."""
        samples = self._dropped = 0
        unknown: Counter[str] = Counter()
        filters: dict[str, Dropped] = {}
        numbers = {part.settings.file: number for number, part in enumerate(self.parts)}
        with closing(self._measured(progress)) as blocks:
            for block in blocks:
                number = numbers[block.places.file or ""]
                if self._can_restart and self._finds_media(number, block.rows):
                    raise _MediaFound
                samples += len(block)
                self._dropped += len(block.dropped) - len(block)
                if not samples:
                    unknown.update({t: n.times for t, n in block.read[0].unknown.items()})
                    filters |= {drop.setting: drop for drop in block.drops}
                yield block
        if not samples and not any(drop.is_error for drop in filters.values()):
            raise self._no_samples(unknown, filters)

    def _measured(self, progress: Progress) -> Generator[ManifestBlock, None, None]:
        parts = self.decisions.apply(self.parts) if self.decisions else self.parts
        if self.scheduler is None:
            return threads.measure_blocks(parts, progress)
        from ctcaudit.sources import cluster

        return cluster.measure_blocks(parts, self.scheduler, self.needs_media, progress)

    def _finds_media(self, number: int, rows: pa.Table) -> bool:
        """Return whether `rows` name an existing file although manifest `number` skips its media.

        If so, change that manifest's settings so that its media is read.
        """
        manifest, settings, notes = self.parts[number]
        if not settings.skips_absent_media or settings.kind not in rows.column_names:
            return False
        paths = maybe_present(one_array(rows[settings.kind]), settings.locators)
        bases = [Path(each.base) for each in settings.locators]
        if not paths or not (locator := find_locator(manifest, paths, bases)).found_file:
            return False
        settings = replace(settings, locator=locator, skips_absent_media=False)
        self.parts[number] = Part(manifest, settings, notes)
        return True

    def _no_samples(self, unknown: Counter[str], filters: dict[str, Dropped]) -> InputError:
        if not self._dropped:
            return InputError(f"{self.name} has no samples", "Check that this is the right file.")
        if self.decisions and self.decisions.counts["drop"] == self._dropped:
            return InputError(
                f"{self.decisions.path} drops every row of {self.name} ({self._dropped:,})",
                "Check that it holds the decisions that you meant.",
            )
        if filters and (trainer := self.parts[0].settings.trainer):
            reasons = ", or ".join(f"{each.reason} ({each.setting})" for each in filters.values())
            if unknown and self.parts[0].settings.labeler.unknown == "skip-sample":
                reasons += ". --unknown skip-sample discards those with an unknown token"
            remedy = next(iter(filters.values())).hint or "If so, change the setting with --set."
            return InputError(
                f"{trainer.toolkit} drops every row of {self.name} ({self._dropped:,}), so it "
                f"would load no samples. They {reasons}",
                f"Check that the data is meant for this trainer. {remedy}",
            )
        tokens = sorted(unknown, key=lambda token: (-unknown[token], token))
        listed = ", ".join(map(quoted, tokens[:10])) + (", ..." if tokens[10:] else "")
        return InputError(
            f"--unknown skip-sample discards every row of {self.name} ({self._dropped:,}), so the "
            f"trainer would load no samples. Not in the vocabulary: {listed}",
            "Add those to the vocabulary, or mirror the trainer's cleaning with --normalize.",
        )


def open_dataset(given: Any, options: DatasetOptions) -> Dataset:
    """Open a path, a list of paths, or a table in memory. A frame rule is not required yet."""
    trainer = named_trainer(options)
    reading = _reading_options(options, trainer)
    manifests = _open(given, reading)
    files = [path for manifest in manifests for path in manifest.files]
    named = [options.vocab, options.tokenizer, options.model]
    if trainer:
        named += [trainer.rule.files and trainer.rule.files.folder]
        named += [path for each in manifests for path in trainer.for_manifest(each).files]
    return Dataset(make_parts(manifests, trainer, options), files + _option_files(named), reading)


def _reading_options(options: DatasetOptions, trainer: Trainer | None) -> ManifestOptions:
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
        tokenizer=None if options.tokenizer is None else _name_of(options.tokenizer),
        load_media=options.media != "skip",
    )
    return trainer.manifest_options(reading) if trainer else reading


def _open(given: Any, reading: ManifestOptions) -> list[Manifest]:
    paths = [given] if isinstance(given, str | os.PathLike) else given
    if not isinstance(paths, list | tuple) or not all(
        isinstance(path, str | os.PathLike) for path in paths
    ):
        return [open_table(given, reading)]
    if not paths:
        raise InputError("no manifest was given", "Name at least one.")
    return open_manifests(paths, reading)


def _name_of(tokenizer: Any) -> str:
    is_name = isinstance(tokenizer, str | os.PathLike)
    return os.fspath(tokenizer) if is_name else type(tokenizer).__name__


def _option_files(named: list[Any]) -> list[Path]:
    paths = [Path(name) for name in named if isinstance(name, str | os.PathLike)]
    saved = ("config", "preprocessor_config", "tokenizer", "tokenizer_config", "vocab")
    paths += [folder / f"{name}.json" for folder in paths for name in saved]
    return [path for path in paths if os.path.isfile(path)]


def _header(part: Part) -> dict[str, Any]:
    manifest, settings = part.manifest, part.settings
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


def _distinct(values: Iterable[str], limit: int, noun: str) -> list[str]:
    kept = list(dict.fromkeys(values))
    if len(kept) > limit:
        kept[limit:] = [f"and {counted(len(kept) - limit, noun)}"]
    return kept

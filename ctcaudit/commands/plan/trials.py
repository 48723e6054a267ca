"""Pair each candidate with each tokenizer, and group them into passes over the dataset."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from ctcaudit.commands.plan.candidates import Candidate, as_arguments, preset_candidates
from ctcaudit.errors import InputError
from ctcaudit.labels import Labeler
from ctcaudit.manifests import ManifestOptions
from ctcaudit.options.commands import PlanOptions
from ctcaudit.options.groups import DatasetOptions, LabelOptions
from ctcaudit.sources.manifest.dataset import Dataset, open_dataset
from ctcaudit.sources.manifest.settings import (
    ManifestSettings,
    Part,
    choose_labeler,
    default_tokenizer,
)

_OWN_COLUMN = Candidate("the frames column", {})


@dataclass(frozen=True)
class Trial:
    """One candidate with one tokenizer. `settings` are those of each manifest, by its name."""

    candidate: Candidate
    tokenizer: str | None
    settings: dict[str, ManifestSettings]


def _trials_for(
    dataset: Dataset,
    options: PlanOptions,
    candidates: Sequence[Candidate],
    tokenizers: Sequence[str | None],
) -> list[Trial]:
    """Return the trials. Raise InputError if a named candidate, or every preset, does not fit."""
    labelers: dict[Any, Labeler] = {}

    @cache
    def labeler_for(name: str, tokenizer: str | None, default: str) -> Labeler:
        """Return a labeler, shared by candidates with equal labels so that text is split once."""
        chosen = options.as_group(LabelOptions, tokenizer=tokenizer)
        labeler = choose_labeler(chosen, trainers[name], default)
        shown = {key: value for key, value in labeler.settings().items() if key != "blank"}
        tokens = tuple(labeler.vocabulary.ids.items()) if labeler.vocabulary else ()
        return labelers.setdefault(
            (*shown.items(), labeler.steps, labeler.padding, tokens), labeler
        )

    def settings_for(part: Part, candidate: Candidate, tokenizer: str | None) -> ManifestSettings:
        labeler = labeler_for(candidate.name, tokenizer, default_tokenizer(part.manifest))
        return replace(part.settings, labeler=labeler)

    fitted = [(each, _fit(dataset, each, options)) for each in candidates]
    fitted = fitted or _presets(dataset, options)
    trainers = {candidate.name: parts[0].settings.trainer for candidate, parts in fitted}
    return [
        Trial(
            candidate,
            tokenizer,
            {part.manifest.name: settings_for(part, candidate, tokenizer) for part in parts},
        )
        for candidate, parts in fitted
        for tokenizer in tokenizers
    ]


def _fit(dataset: Dataset, candidate: Candidate, options: PlanOptions) -> list[Part]:
    return [part.with_trainer(candidate.trainer, options) for part in dataset.parts]


def _presets(dataset: Dataset, options: PlanOptions) -> list[tuple[Candidate, list[Part]]]:
    shared = {"height": options.height, "sample_rate": options.sample_rate}
    columns = set.intersection(*(set(part.manifest.columns) for part in dataset.parts))
    fitted = []
    for candidate in preset_candidates(shared):
        try:
            parts = _fit(dataset, candidate, options)
        except InputError:
            continue  # it takes another kind of input
        # A fixed width fits any manifest, but makes sense only for images.
        fixed = candidate.rule is not None and candidate.rule.constant is not None
        if not fixed or columns & {"image", "width", "crop_width"}:
            fitted.append((candidate, parts))
    if not fitted and "frames" in columns and not as_arguments(shared):
        return [(_OWN_COLUMN, _fit(dataset, _OWN_COLUMN, options))]
    if not fitted and (given := as_arguments({**shared, "speed": options.speed})):
        raise InputError(
            f"no preset fits {dataset.name} with {' '.join(given)}",
            "Leave that out, name the column of inputs with --column ROLE=NAME, or name "
            "candidates with --model, --stride or --frame-ms.",
        )
    if not fitted:
        raise InputError(
            f"no preset fits {dataset.name}",
            "Name the column of audio, images or their sizes with --column ROLE=NAME, or name "
            "candidates with --model, --stride, --frame-ms or --frames.",
        )
    return fitted


def open_for(candidate: Candidate | None, options: PlanOptions, tokenizer: str | None) -> Dataset:
    """Open the dataset as this candidate reads it, keeping the rows that its trainer drops."""
    flags = {"height": None, "sample_rate": None, "set": ()} | (
        candidate.flags if candidate else {}
    )
    reading = options.as_group(DatasetOptions, tokenizer=tokenizer, **flags)
    dataset = open_dataset(options.dataset, reading)
    dataset.parts = [
        part._replace(settings=replace(part.settings, drops_rows=False)) for part in dataset.parts
    ]
    return dataset


def passes(
    dataset: Dataset,
    options: PlanOptions,
    candidates: Sequence[Candidate],
    tokenizers: Sequence[str | None],
) -> Iterator[tuple[Dataset, list[Trial]]]:
    """Yield (dataset, trials) for each pass that is needed over the data.

    Candidates whose trainers read the manifests alike share a pass. `dataset` was opened for the
    first candidate. A pipe can be read only once, so presets that would need a second pass over one
    are left out.
    """
    opened, named = _reading_key(candidates[0] if candidates else None, dataset), bool(candidates)
    if not named:
        fitting = _trials_for(dataset, options, [], tokenizers[:1])
        candidates = [trial.candidate for trial in fitting]
    groups: dict[str, list[Candidate]] = {}
    for candidate in candidates:
        groups.setdefault(_reading_key(candidate, dataset), []).append(candidate)
    piped = any(name == "-" or _is_pipe(name) for name in options.dataset)
    for key, group in groups.items():
        if key == opened:
            yield dataset, _trials_for(dataset, options, group, tokenizers)
        elif not piped:
            again = open_for(group[0], options, tokenizers[0])
            yield again, _trials_for(again, options, group, tokenizers)
        elif named:
            raise InputError(
                f"{group[0].name} reads this dataset in another way than {candidates[0].name}, "
                "and a pipe can be read only once",
                "Save the manifest to a file, or plan each alone.",
            )


def _reading_key(candidate: Candidate | None, dataset: Dataset) -> str:
    trainer = candidate.trainer if candidate else None
    asked = trainer.manifest_options(ManifestOptions()) if trainer else ManifestOptions()
    formats = {part.manifest.format for part in dataset.parts}
    return repr((asked.relevant_to(formats), trainer and trainer.root))


def _is_pipe(name: str) -> bool:
    return os.path.exists(name) and not (os.path.isfile(name) or os.path.isdir(name))

"""Each candidate with each tokenizer, settled for every manifest as `check` would settle it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from ctcaudit.commands.plan.candidates import Candidate, as_arguments, preset_candidates
from ctcaudit.errors import InputError
from ctcaudit.labels import Labeler
from ctcaudit.options.commands import PlanOptions
from ctcaudit.options.groups import LabelOptions
from ctcaudit.sources.manifest.dataset import Dataset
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


def trials_for(
    dataset: Dataset,
    options: PlanOptions,
    candidates: Sequence[Candidate],
    tokenizers: Sequence[str | None],
) -> list[Trial]:
    """Raises InputError if a named candidate, or else every preset, does not fit the data."""
    labelers: dict[Any, Labeler] = {}

    @cache
    def labeler_for(name: str, tokenizer: str | None, default: str) -> Labeler:
        """Candidates that make equal labels share a labeler, so that text is split only once."""
        chosen = options.as_group(LabelOptions, tokenizer=tokenizer)
        labeler = choose_labeler(chosen, trainers[name], default)
        shown = {key: value for key, value in labeler.settings().items() if key != "blank"}
        tokens = tuple(labeler.vocabulary.ids.items()) if labeler.vocabulary else ()
        return labelers.setdefault(
            (*shown.items(), labeler.steps, labeler.padding, tokens), labeler
        )

    def settle(part: Part, candidate: Candidate, tokenizer: str | None) -> ManifestSettings:
        labeler = labeler_for(candidate.name, tokenizer, default_tokenizer(part.manifest))
        return replace(part.settings, labeler=labeler)

    fitted = [(each, _fit(dataset, each, options)) for each in candidates]
    fitted = fitted or _presets(dataset, options)
    trainers = {candidate.name: parts[0].settings.trainer for candidate, parts in fitted}
    return [
        Trial(
            candidate,
            tokenizer,
            {part.manifest.name: settle(part, candidate, tokenizer) for part in parts},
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

"""One pass over the dataset serves all candidates whose trainers read it in the same way."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ctcaudit.commands.plan.candidates import Candidate
from ctcaudit.commands.plan.trials import Trial, trials_for
from ctcaudit.errors import InputError
from ctcaudit.manifests import ManifestOptions
from ctcaudit.options.commands import PlanOptions
from ctcaudit.options.groups import DatasetOptions
from ctcaudit.sources.manifest.dataset import Dataset, open_dataset


def open_for(candidate: Candidate | None, options: PlanOptions, tokenizer: str | None) -> Dataset:
    """The dataset as this candidate reads it, but with the rows that its trainer drops."""
    flags = {"height": None, "sample_rate": None, "set": ()} | (
        candidate.flags if candidate else {}
    )
    reading = options.as_group(DatasetOptions, tokenizer=tokenizer, **flags)
    dataset = open_dataset(options.dataset, reading)
    dataset.parts = [
        part._replace(settings=replace(part.settings, drops_rows=False)) for part in dataset.parts
    ]
    return dataset


def readings(
    dataset: Dataset,
    options: PlanOptions,
    candidates: Sequence[Candidate],
    tokenizers: Sequence[str | None],
) -> Iterator[tuple[Dataset, list[Trial]]]:
    """Each way to read the data, with its trials. `dataset` is the way of the first candidate.

    From a pipe, the presets that would need a second pass are left out.
    """
    opened, named = _way_of(candidates[0] if candidates else None, dataset), bool(candidates)
    if not named:
        fitting = trials_for(dataset, options, [], tokenizers[:1])
        candidates = [trial.candidate for trial in fitting]
    groups: dict[str, list[Candidate]] = {}
    for candidate in candidates:
        groups.setdefault(_way_of(candidate, dataset), []).append(candidate)
    piped = any(name == "-" or _is_pipe(name) for name in options.dataset)
    for way, group in groups.items():
        if way == opened:
            yield dataset, trials_for(dataset, options, group, tokenizers)
        elif not piped:
            again = open_for(group[0], options, tokenizers[0])
            yield again, trials_for(again, options, group, tokenizers)
        elif named:
            raise InputError(
                f"{group[0].name} reads this dataset in another way than {candidates[0].name}, "
                "and a pipe can be read only once",
                "Save the manifest to a file, or plan each alone.",
            )


def _way_of(candidate: Candidate | None, dataset: Dataset) -> str:
    trainer = candidate.trainer if candidate else None
    asked = trainer.reading(ManifestOptions()) if trainer else ManifestOptions()
    formats = {part.manifest.format for part in dataset.parts}
    return repr((asked.heeded_by(formats), trainer and trainer.root))


def _is_pipe(name: str) -> bool:
    return os.path.exists(name) and not (os.path.isfile(name) or os.path.isdir(name))

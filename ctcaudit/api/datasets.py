"""The check of a dataset."""

from dataclasses import fields
from difflib import get_close_matches
from typing import Any

from ctcaudit.audits.check import CheckOptions, run
from ctcaudit.errors import InputError
from ctcaudit.results.report import DEFAULT_MAX_FINDINGS, Report
from ctcaudit.results.tally import Selection


def check(
    dataset: Any, *, max_findings: int = DEFAULT_MAX_FINDINGS, all: bool = False, **options: Any
) -> Report:
    """Find the samples that CTC cannot align, as `ctcaudit check` does.

    dataset:      a path, a list of paths, an Arrow table, a pandas or polars frame, or a
                  Hugging Face dataset.
    max_findings: how many to list per code; 0 lists all. The counts are always exact.
    all:          list every sample in `to_dict()`. `to_arrow()` always does.
    options:      the command's flags for reading, labels, model, media, warnings and cleaning,
                  with underscores: `model="wav2vec2"`, `speed=[0.9, 1.1]`, `write_clean=path`.
                  `model` may also be a function from an input's size to its output frames.

    Findings do not raise: look at `.ok`. Raises InputError if the check cannot run.
    """
    known = [field.name for field in fields(CheckOptions)]
    for name in options.keys() - known:
        close = get_close_matches(name, known, 1)
        hint = f"Did you mean {close[0]!r}?" if close else f"Options: {', '.join(known)}."
        raise InputError(f"check() has no option {name!r}", hint)
    if max_findings < 0:
        raise InputError(f"max_findings is {max_findings}", "Give 0 for all, or a count.")
    return run(dataset, CheckOptions(**options), Selection(max_findings, list_samples=all))

"""`ctcaudit check`: the samples of a dataset that CTC cannot align."""

import sys
from functools import partial
from typing import Any

import numpy as np

from ctcaudit.checks.check import Check
from ctcaudit.checks.rates import RateCheck
from ctcaudit.checks.suites import manifest_checks
from ctcaudit.commands.auditing import audit
from ctcaudit.commands.caller import PYTHON, Caller
from ctcaudit.commands.clean_copy import CleanCopy
from ctcaudit.errors import InputError
from ctcaudit.options.commands import CheckOptions
from ctcaudit.options.declaring import with_keywords
from ctcaudit.pipeline import check_block
from ctcaudit.report.report import Report
from ctcaudit.sources.manifest.block import ManifestBlock
from ctcaudit.sources.manifest.dataset import open_dataset
from ctcaudit.util.changes import watching_inputs


@with_keywords(CheckOptions)
def check(options: CheckOptions) -> Report:
    """Find the samples that CTC cannot align, as `ctcaudit check` does.

    `dataset` is a path, a list of paths, an Arrow table, a pandas or polars frame, a Hugging Face
    dataset, or any iterable of dicts.

    The keywords are the command's flags with underscores, as in `model="wav2vec2"`
    or `speed=[0.9, 1.1]`.
    `model`, `normalize` and `tokenizer` also take functions, and `vocab` a mapping or a list.

    Findings do not raise. `.ok` says whether there is no error, and `.passed` whether the gates
    let the run pass. Raises InputError if the check cannot run.

    >>> import pyarrow as pa
    >>> report = check(pa.table({"text": ["cat", "hello"], "frames": [3, 5]}), max_errors=1)
    >>> report.findings[0].message, report.ok, report.passed
    ('needs 6 frames (5 labels + 1 repeat), has 5', False, True)
    """
    _refuse_torch_objects(options.dataset, options.model)
    with watching_inputs():
        return run(options)


def _refuse_torch_objects(dataset: Any, model: Any) -> None:
    """A module is callable and a loader iterable, so both would be misread, and at length."""
    if (torch := sys.modules.get("torch")) is None:
        return
    for given in dataset, model:
        if isinstance(given, torch.nn.Module | torch.utils.data.DataLoader):
            raise InputError(
                f"check takes manifests and frame rules, not a {type(given).__name__}",
                "For your own model and loader, call ctcaudit.torch.audit(model, loader, step).",
            )


def run(options: CheckOptions, caller: Caller = PYTHON) -> Report:
    """Open the dataset, and run the checks that the options ask for."""
    dataset = open_dataset(options.dataset, options)
    dataset.scheduler = options.scheduler
    dataset.needs_media = partial(_flagged, options.margin or 0, options.max_label_length)
    checks: list[Check[Any]] = manifest_checks(options.margin or 0, options.max_label_length)
    if options.outliers:
        checks.append(RateCheck())
    copy = None
    if options.write_clean or options.write_rejected:
        caller.protect(dataset.files, options)
        copy = CleanCopy(dataset, options.write_clean, options.write_rejected)
    dataset.require_frames()
    return audit("check", dataset, checks, options, caller, copy)


def _flagged(margin: int, max_label_length: int | None, block: ManifestBlock) -> np.ndarray:
    flagged = np.zeros(len(block), bool)
    for group in check_block(block, manifest_checks(margin, max_label_length)):
        flagged[group.rows] = True
    return flagged

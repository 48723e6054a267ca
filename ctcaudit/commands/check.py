"""`ctcaudit check`: find the samples of a dataset that CTC cannot align."""

from functools import partial
from typing import Any

import numpy as np

from ctcaudit.checks.check import Check
from ctcaudit.checks.rates import RateCheck
from ctcaudit.checks.suites import manifest_checks
from ctcaudit.commands.auditing import audit
from ctcaudit.commands.caller import PYTHON, Caller
from ctcaudit.commands.clean_copy import CleanCopy
from ctcaudit.options.commands import CheckOptions
from ctcaudit.pipeline import check_block
from ctcaudit.report.report import Report
from ctcaudit.sources.manifest.block import ManifestBlock
from ctcaudit.sources.manifest.dataset import open_dataset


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
    """Return a mask of the block's samples that have a finding."""
    flagged = np.zeros(len(block), bool)
    for group in check_block(block, manifest_checks(margin, max_label_length)):
        flagged[group.rows] = True
    return flagged

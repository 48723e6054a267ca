"""`ctcaudit check`: find the samples of a dataset that CTC cannot align."""

from functools import partial
from typing import Any

import numpy as np

from ctcaudit.checks.check import Check
from ctcaudit.checks.rates import RateCheck
from ctcaudit.checks.suites import manifest_checks
from ctcaudit.commands.auditing import audit_dataset
from ctcaudit.commands.caller import PYTHON, Caller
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
    dataset.require_frames()
    return dataset.read_with(
        lambda: audit_dataset("check", dataset, dataset, _checks(options), options, caller)
    )


def _checks(options: CheckOptions) -> list[Check[Any]]:
    checks = manifest_checks(options.margin or 0, options.max_label_length)
    return [*checks, RateCheck()] if options.outliers else checks


def _flagged(margin: int, max_label_length: int | None, block: ManifestBlock) -> np.ndarray:
    """Return a mask of the block's samples that have a finding."""
    flagged = np.zeros(len(block), bool)
    for group in check_block(block, manifest_checks(margin, max_label_length)):
        flagged[group.rows] = True
    return flagged

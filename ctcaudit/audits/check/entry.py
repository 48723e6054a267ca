"""The whole of `check`, from manifests to a report."""

from collections.abc import Generator
from contextlib import closing
from functools import partial
from typing import Any

from ctcaudit.audits.check import splitting
from ctcaudit.audits.check.judging import Criteria, Judged, judge_block, judge_for_transfer
from ctcaudit.audits.check.merging import Merge
from ctcaudit.audits.check.no_rule import no_rule_error
from ctcaudit.audits.check.options import CheckOptions
from ctcaudit.audits.check.running import map_blocks
from ctcaudit.audits.check.settings import Dataset, resolve
from ctcaudit.errors import InputError
from ctcaudit.results.report import Report
from ctcaudit.results.tally import Selection
from ctcaudit.support.progress import SILENT, Progress


def run(
    source: Any, options: CheckOptions, selection: Selection, progress: Progress = SILENT
) -> Report:
    """Check a path, a list of paths, or a table in memory."""
    return audit(resolve(source, options), options, selection, progress)


def audit(
    dataset: Dataset, options: CheckOptions, selection: Selection, progress: Progress = SILENT
) -> Report:
    splits = any(splitting.targets(options))
    if splits:
        splitting.check_targets(dataset, options)
    require_frames(dataset)
    criteria = Criteria(
        options.margin or 0, options.max_label_length, options.outliers, selection.needs_keys
    )
    merge = Merge(dataset, selection)
    with closing(_judged_blocks(dataset, criteria, options.scheduler, progress)) as blocks:
        for judged in blocks:
            merge.add(judged)
    require_samples(dataset, merge)
    merge.finish(options.outliers)
    if not splits:
        return merge.report([])
    notes, summary = splitting.split(dataset, options, merge)
    return merge.report(notes, split=summary)


def require_frames(dataset: Dataset) -> None:
    """Stop if a manifest has neither a frames column nor a rule."""
    for manifest, settings in dataset.parts:
        if settings.rule is None and "frames" not in manifest.columns:
            raise no_rule_error(manifest, settings)


def _judged_blocks(
    dataset: Dataset, criteria: Criteria, scheduler: str | None, progress: Progress
) -> Generator[Judged, None, None]:
    if scheduler is None:
        return map_blocks(dataset, partial(judge_block, criteria), progress)
    from ctcaudit.audits.check.cluster import map_blocks_on_cluster

    return map_blocks_on_cluster(
        dataset, partial(judge_for_transfer, criteria), scheduler, progress
    )


def require_samples(dataset: Dataset, merge: Merge) -> None:
    names = dataset.parts[0][0].name if len(dataset.parts) == 1 else "the dataset"
    if not merge.rows:
        raise InputError(f"{names} has no samples", "Check that this is the right file.")
    if not len(merge.tally.samples):
        raise InputError(
            f"--unknown skip-sample discards every row of {names} ({merge.rows:,}), so the trainer "
            f"would load no samples. Not in the vocabulary: {merge.commonest_unknown_tokens()}",
            "Add those to the vocabulary, or mirror the trainer's cleaning with --normalize.",
        )

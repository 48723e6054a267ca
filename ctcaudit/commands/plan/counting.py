"""Counts for every trial what `check` would, from blocks that were measured only once."""

from collections import Counter
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from ctcaudit.commands.plan.candidates import as_arguments
from ctcaudit.commands.plan.trials import Trial
from ctcaudit.report.documents import CandidateEntry
from ctcaudit.sources.manifest.block import ManifestBlock
from ctcaudit.sources.manifest.measuring import label_rows
from ctcaudit.sources.manifest.trainer_view import as_trained


def count_block(block: ManifestBlock, trials: list[Trial]) -> list[dict[str, Any]]:
    """What each trial makes of a block. The counts of blocks add up."""
    labels, counts = {id(block.labeler): block.labels}, []
    for trial in trials:
        settings = trial.settings[block.places.file or ""]
        if (key := id(settings.labeler)) not in labels:
            labels[key], _ = label_rows(settings.labeler, block.rows)
        counts.append(_count(as_trained(replace(block, labels=labels[key]), settings)))
    return counts


def entry_of(trial: Trial, total: Counter[str], max_loss: Fraction) -> CandidateEntry:
    """A trial's row of the plan."""
    lost, decided = total["infeasible"] + total["skipped"], total["rows"] - total["unjudged"]
    labelers = dict.fromkeys(each.labeler.tokenizer.name for each in trial.settings.values())
    timed = total["seconds"] > 0
    return {
        "name": trial.candidate.name,
        "tokenizer": "; ".join(labelers),
        "arguments": as_arguments({**trial.candidate.flags, "tokenizer": trial.tokenizer}),
        "mean_frames": total["frames"] / total["measured"] if total["measured"] else None,
        "samples": total["rows"] - total["skipped"],
        "feasible": decided - lost,
        "infeasible": total["infeasible"],
        "unjudged": total["unjudged"],
        "skipped": total["skipped"],
        "lost": lost,
        "lost_share": lost / decided if decided else None,
        "hours": total["seconds"] / 3600 if timed else None,
        "lost_hours": total["lost seconds"] / 3600 if timed else None,
        "within_limit": total["measured"] > 0 and lost <= max_loss * decided,
    }


def _count(block: ManifestBlock) -> dict[str, Any]:
    skipped = block.dropped
    infeasible = block.judged & ~block.feasible & ~skipped
    counts = {
        "rows": len(block),
        "skipped": int(skipped.sum()),
        "infeasible": int(infeasible.sum()),
        "unjudged": int((~block.judged & ~skipped).sum()),
        "measured": int(block.judged.sum()),
        "frames": float(block.frames[block.judged].sum(dtype=np.float64)),
    }
    if block.seconds is not None:
        counts["seconds"] = float(np.nansum(block.seconds[~block.unreadable]))
        counts["lost seconds"] = float(np.nansum(block.seconds[infeasible | skipped]))
    return counts

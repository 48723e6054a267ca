"""`ctcaudit plan`: count the samples that each of several model settings would lose."""

import math
import re
from collections import Counter
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from ctcaudit.commands.caller import Caller, Document
from ctcaudit.commands.plan.candidates import as_arguments, named_candidates
from ctcaudit.commands.plan.trials import Trial, open_for, passes
from ctcaudit.errors import InputError
from ctcaudit.options.commands import PlanOptions
from ctcaudit.report.documents import CandidateEntry, PlanBody
from ctcaudit.report.writers import plan_text
from ctcaudit.sources.manifest.block import ManifestBlock
from ctcaudit.sources.manifest.dataset import Dataset
from ctcaudit.sources.manifest.measuring import apply_trainer, label_rows
from ctcaudit.util.wording import counted, quoted

_PER_TRIAL = ("tokenizer", "vocab", "unknown", "blank", "frames")  # not for the common header


def run(options: PlanOptions, caller: Caller) -> Document:
    """Compare the candidates that the options name, or else every preset that fits the data."""
    max_loss, candidates = _share(options.max_loss), named_candidates(options)
    tokenizers: list[str | None] = [*dict.fromkeys(options.tokenizer)] or [None]
    if "ids" in tokenizers and len(tokenizers) > 1:
        raise InputError("--tokenizer ids reads another column than the others", "Plan it alone.")
    dataset = open_for(candidates[0] if candidates else None, options, tokenizers[0])
    trials: list[Trial] = []
    totals: list[Counter[str]] = []
    for reading, group in passes(dataset, options, candidates, tokenizers):
        sums = reading.read_with(partial(_count_dataset, reading, group, caller))
        trials, totals = trials + group, totals + sums

    entries = [_entry(*pair, max_loss) for pair in zip(trials, totals, strict=True)]
    if all(entry["mean_frames"] is None and not entry["skipped"] for entry in entries):
        raise InputError(
            "no sample could be measured",
            "'ctcaudit check' says why. If the media is elsewhere, give --root DIR.",
        )
    entries.sort(key=lambda e: math.inf if e["mean_frames"] is None else e["mean_frames"])
    allowed = [entry for entry in entries if entry["within_limit"]]
    best = min(allowed, key=lambda entry: (entry["mean_frames"], entry["lost"]), default=None)
    header = {name: value for name, value in dataset.settings.items() if name not in _PER_TRIAL}
    if not options.normalize:  # it would be the first trainer's own
        header.pop("normalize", None)
    body = PlanBody(
        settings=header | {"vocab": options.vocab, "unknown": options.unknown},
        notes=dataset.reading_notes + (_notes_on_best(best, trials) if best else []),
        max_loss=float(max_loss),
        candidates=entries,
        recommended=best,
    )
    return Document(body, partial(plan_text.render, body), ok=best is not None)


def _share(text: str) -> Fraction:
    """Parse a percentage. A bare 0.5 would be ambiguous, so only 0 may go without the sign."""
    found = re.fullmatch(r"([0-9]*\.?[0-9]+) ?%|0", text.strip())
    if not found or Fraction(found[1] or 0) > 100:
        raise InputError(
            f"--max-loss {quoted(text)} is not a percentage", "Give 0% to 100%, as in 0.5%."
        )
    return Fraction(found[1] or 0) / 100


def _notes_on_best(best: CandidateEntry, trials: list[Trial]) -> list[str]:
    """Return the notes that apply to the recommended setting."""
    rule = next(trial.candidate.rule for trial in trials if trial.candidate.name == best["name"])
    notes = [f"{best['name']}: {caveat}" for caveat in rule.caveats] if rule else []
    if best["unjudged"]:
        notes.append(
            f"{counted(best['unjudged'], 'sample')} could not be judged, and may be lost too; "
            "'ctcaudit check' says why"
        )
    return notes


def _count_dataset(dataset: Dataset, trials: list[Trial], caller: Caller) -> list[Counter[str]]:
    """Return each trial's counts over the whole dataset."""
    totals = [Counter[str]() for _ in trials]
    for block in dataset.blocks(caller.progress):
        for total, counts in zip(totals, _count_block(block, trials), strict=True):
            total.update(counts)
    return totals


def _count_block(block: ManifestBlock, trials: list[Trial]) -> list[dict[str, Any]]:
    """Return each trial's counts for one block. The counts of blocks can be added up."""
    labels, counts = {id(block.labeler): block.labels}, []
    for trial in trials:
        settings = trial.settings[block.places.file or ""]
        if (key := id(settings.labeler)) not in labels:
            labels[key], _ = label_rows(settings.labeler, block.rows)
        counts.append(_count(apply_trainer(replace(block, labels=labels[key]), settings)))
    return counts


def _entry(trial: Trial, total: Counter[str], max_loss: Fraction) -> CandidateEntry:
    """Return a trial's row of the plan, from its total counts."""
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

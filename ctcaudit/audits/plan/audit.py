"""Reads the dataset once, and counts for every candidate and tokenizer what `check` would."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np

from ctcaudit.audits.check import Dataset, DatasetOptions, map_blocks, resolve
from ctcaudit.audits.check.settings import (
    Settings,
    check_speed,
    choose_labeler,
    default_tokenizer,
    fit_rule,
)
from ctcaudit.audits.plan.candidates import Candidate, as_arguments, preset_candidates
from ctcaudit.checks.measured import Measured
from ctcaudit.errors import InputError
from ctcaudit.labels import Labeler, Labels
from ctcaudit.models import FrameRule
from ctcaudit.support.progress import Progress
from ctcaudit.wording import counted, quoted

_OWN_COLUMN = Candidate("the frames column", {})
_PER_CELL = ("tokenizer", "vocab", "unknown", "blank", "frames")  # not for the common header


@dataclass(frozen=True)
class _Cell:
    """One candidate with one tokenizer. `settings` are those of each manifest, by its name."""

    candidate: Candidate
    tokenizer: str | None
    settings: dict[str, Settings]


def parse_share(text: str) -> Fraction:
    """`0.5%` is 1/200. A bare 0.5 could be either, so only 0 may go without the sign."""
    found = re.fullmatch(r"([0-9]*\.?[0-9]+) ?%|0", text.strip())
    if not found or Fraction(found[1] or 0) > 100:
        raise InputError(
            f"--max-loss {quoted(text)} is not a percentage", "Give 0% to 100%, as in 0.5%."
        )
    return Fraction(found[1] or 0) / 100


def run(
    source: Any,
    options: DatasetOptions,
    candidates: Sequence[Candidate],
    tokenizers: Sequence[str],
    max_loss: Fraction,
    progress: Progress,
) -> Any:
    """The document's body. With no candidates, every preset that fits the data is one."""
    names: list[str | None] = [*dict.fromkeys(tokenizers)] or [None]
    if "ids" in names and len(names) > 1:
        raise InputError("--tokenizer ids reads another column than the others", "Plan it alone.")
    # Each cell makes its own labels, so this reading must not discard a row.
    reading = replace(options, tokenizer=names[0], vocab=None, unknown=None, blank=None)
    reading = replace(reading, height=None, sample_rate=None)  # a candidate's flags hold these
    dataset = resolve(source, replace(reading, **candidates[0].flags) if candidates else reading)
    cells = _cells(dataset, options, candidates, names)
    totals = [Counter[str]() for _ in cells]
    for counts in map_blocks(dataset, lambda block: _count(block, cells), progress):
        for total, more in zip(totals, counts, strict=True):
            total.update(more)
    if not totals[0]["rows"]:
        raise InputError(f"{dataset.parts[0][0].name} has no samples", "Is it the right file?")

    rows = [_row(cell, total, max_loss) for cell, total in zip(cells, totals, strict=True)]
    if all(row["mean_frames"] is None and not row["skipped"] for row in rows):
        raise InputError(
            "no sample could be measured",
            "'ctcaudit check' says why. If the media is elsewhere, give --root DIR.",
        )
    rows.sort(key=lambda row: np.inf if row["mean_frames"] is None else row["mean_frames"])
    allowed = [row for row in rows if row["within_limit"]]
    best = min(allowed, key=lambda row: (row["mean_frames"], row["lost"]), default=None)
    header = {name: value for name, value in dataset.header.items() if name not in _PER_CELL}
    return {
        "settings": header | {"vocab": options.vocab, "unknown": options.unknown},
        "notes": _notes(dataset, cells, best),
        "max_loss": float(max_loss),
        "candidates": rows,
        "recommended": best,
    }


def _cells(
    dataset: Dataset,
    options: DatasetOptions,
    candidates: Sequence[Candidate],
    tokenizers: list[str | None],
) -> list[_Cell]:
    labelers: dict[Any, Labeler] = {}

    def labeler(tokenizer: str | None, rule: FrameRule | None, default: str) -> Labeler:
        """Rules that cannot change a label share one, so that text is split only once."""
        decides = rule and (rule.files or options.vocab) and (rule.files, rule.blank, rule.classes)
        if (key := (tokenizer, default, decides)) not in labelers:
            chosen = replace(options, tokenizer=tokenizer)
            labelers[key] = choose_labeler(chosen, rule if decides else None, default)
        return labelers[key]

    fitted = [(each, _fit(dataset, each)) for each in candidates] or _presets(dataset, options)
    cells = []
    for candidate, parts in fitted:
        for tokenizer in tokenizers:
            by_file = {}
            for (manifest, _), settings in zip(dataset.parts, parts, strict=True):
                own = labeler(tokenizer, settings.rule, default_tokenizer(manifest))
                by_file[settings.file] = replace(settings, labeler=own)
            cells.append(_Cell(candidate, tokenizer, by_file))
    return cells


def _fit(dataset: Dataset, candidate: Candidate) -> list[Settings]:
    rule, parts = candidate.rule, []
    for manifest, settings in dataset.parts:
        read = settings.kind if settings.locator else None
        parts.append(replace(settings, rule=rule and fit_rule(rule, manifest, read)))
        check_speed(parts[-1])
    return parts


def _presets(dataset: Dataset, options: DatasetOptions) -> list[tuple[Candidate, list[Settings]]]:
    shared = {"height": options.height, "sample_rate": options.sample_rate}
    columns = set.intersection(*(set(manifest.columns) for manifest, _ in dataset.parts))
    fitted = []
    for candidate in preset_candidates(shared):
        try:
            parts = _fit(dataset, candidate)
        except InputError:
            continue  # it takes another kind of input
        # A fixed width fits any manifest, but makes sense only for images.
        fixed = any(part.rule and part.rule.constant is not None for part in parts)
        if not fixed or columns & {"image", "width", "crop_width"}:
            fitted.append((candidate, parts))
    if not fitted and "frames" in columns and not as_arguments(shared):
        return [(_OWN_COLUMN, _fit(dataset, _OWN_COLUMN))]
    if not fitted and (given := as_arguments({**shared, "speed": options.speed})):
        raise InputError(
            f"no preset fits {dataset.parts[0][0].name} with {' '.join(given)}",
            "Leave that out, name the column of inputs with --column ROLE=NAME, or name "
            "candidates with --model, --stride or --frame-ms.",
        )
    if not fitted:
        raise InputError(
            f"no preset fits {dataset.parts[0][0].name}",
            "Name the column of audio, images or their sizes with --column ROLE=NAME, or name "
            "candidates with --model, --stride, --frame-ms or --frames.",
        )
    return fitted


def _count(block: Measured, cells: list[_Cell]) -> list[dict[str, Any]]:
    column = block.rows["ids" if "ids" in block.rows.column_names else "text"]
    labels: dict[int, Labels] = {id(block.labeler): block.labels}
    frames_under = cache(lambda rule: block.inputs.frames_under(rule, block.speed))
    counts = []
    for cell in cells:
        labeler, rule = cell.settings[block.file].labeler, cell.settings[block.file].rule
        if id(labeler) not in labels:
            labels[id(labeler)] = labeler.encode(column)
        seen = replace(block, labels=labels[id(labeler)], rule=rule, frames=frames_under(rule))
        counts.append(_count_cell(seen))
    return counts


def _count_cell(block: Measured) -> dict[str, Any]:
    skipped = block.labels.skipped & ~block.bad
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
        counts["seconds"] = float(np.nansum(block.seconds[~block.bad]))
        counts["lost seconds"] = float(np.nansum(block.seconds[infeasible | skipped]))
    return counts


def _row(cell: _Cell, total: Counter[str], max_loss: Fraction) -> dict[str, Any]:
    lost, decided = total["infeasible"] + total["skipped"], total["rows"] - total["unjudged"]
    labelers = dict.fromkeys(each.labeler.tokenizer.name for each in cell.settings.values())
    timed = total["seconds"] > 0
    return {
        "name": cell.candidate.name,
        "tokenizer": "; ".join(labelers),
        "arguments": as_arguments({**cell.candidate.flags, "tokenizer": cell.tokenizer}),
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


def _notes(dataset: Dataset, cells: list[_Cell], best: dict[str, Any] | None) -> list[str]:
    """Those of the dataset, and the caveats of the recommended model alone."""
    first_rule = dataset.parts[0][1].rule
    notes = [n for n in dataset.notes if not (first_rule and n.startswith(f"{first_rule.name}: "))]
    if best is None:
        return notes
    cell = next(cell for cell in cells if cell.candidate.name == best["name"])
    if rule := next(iter(cell.settings.values())).rule:
        notes += [f"{best['name']}: {caveat}" for caveat in rule.caveats]
    if best["unjudged"]:
        notes.append(
            f"{counted(best['unjudged'], 'sample')} could not be judged, and may be lost too; "
            "'ctcaudit check' says why"
        )
    return notes

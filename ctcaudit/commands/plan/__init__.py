"""`ctcaudit plan`: what each of several model settings would lose of a dataset."""

import math
import re
from collections import Counter
from fractions import Fraction
from functools import partial

from ctcaudit.commands.caller import Caller, Document
from ctcaudit.commands.plan.candidates import named_candidates
from ctcaudit.commands.plan.counting import count_block, entry_of
from ctcaudit.commands.plan.readings import open_for, readings
from ctcaudit.commands.plan.trials import Trial
from ctcaudit.errors import InputError
from ctcaudit.options.commands import PlanOptions
from ctcaudit.report.documents import CandidateEntry, PlanBody
from ctcaudit.report.writers import plan_text
from ctcaudit.util.wording import counted, quoted

_PER_TRIAL = ("tokenizer", "vocab", "unknown", "blank", "frames")  # not for the common header


def run(options: PlanOptions, caller: Caller) -> Document:
    """With no candidates, every preset that fits the data is one."""
    max_loss, candidates = _share(options.max_loss), named_candidates(options)
    tokenizers: list[str | None] = [*dict.fromkeys(options.tokenizer)] or [None]
    if "ids" in tokenizers and len(tokenizers) > 1:
        raise InputError("--tokenizer ids reads another column than the others", "Plan it alone.")
    dataset = open_for(candidates[0] if candidates else None, options, tokenizers[0])
    trials: list[Trial] = []
    totals: list[Counter[str]] = []
    for reading, group in readings(dataset, options, candidates, tokenizers):
        sums = [Counter[str]() for _ in group]
        for block in reading.blocks(caller.progress):
            for total, counts in zip(sums, count_block(block, group), strict=True):
                total.update(counts)
        trials, totals = trials + group, totals + sums

    entries = [entry_of(*pair, max_loss) for pair in zip(trials, totals, strict=True)]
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
        notes=dataset.reading_notes + (_caveats(best, trials) if best else []),
        max_loss=float(max_loss),
        candidates=entries,
        recommended=best,
    )
    return Document(body, partial(plan_text.render, body), ok=best is not None)


def _share(text: str) -> Fraction:
    """`0.5%` is 1/200. A bare 0.5 could be either, so only 0 may go without the sign."""
    found = re.fullmatch(r"([0-9]*\.?[0-9]+) ?%|0", text.strip())
    if not found or Fraction(found[1] or 0) > 100:
        raise InputError(
            f"--max-loss {quoted(text)} is not a percentage", "Give 0% to 100%, as in 0.5%."
        )
    return Fraction(found[1] or 0) / 100


def _caveats(best: CandidateEntry, trials: list[Trial]) -> list[str]:
    """Those of the recommended setting alone."""
    rule = next(trial.candidate.rule for trial in trials if trial.candidate.name == best["name"])
    notes = [f"{best['name']}: {caveat}" for caveat in rule.caveats] if rule else []
    if best["unjudged"]:
        notes.append(
            f"{counted(best['unjudged'], 'sample')} could not be judged, and may be lost too; "
            "'ctcaudit check' says why"
        )
    return notes

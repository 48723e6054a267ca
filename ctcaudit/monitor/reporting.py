"""Turn the tally of a training run into a report, with the same gates as any other command."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.checks.check import Note
from ctcaudit.monitor.label_history import LabelHistories
from ctcaudit.monitor.loss_call import DatasetName
from ctcaudit.monitor.ranking import NO_ROWS, RankedRows, encodable, rank_samples
from ctcaudit.monitor.run_tally import (
    CANDIDATE,
    INDEX,
    LABEL_HASH,
    LABEL_LENGTH,
    MOST_FAULTS,
    RunTally,
    frame_margins,
)
from ctcaudit.monitor.vocabulary import LabelSpeller
from ctcaudit.report.findings import Finding, FlaggedRows
from ctcaudit.report.gates import Gates
from ctcaudit.report.report import Report
from ctcaudit.report.samples import SampleBlock
from ctcaudit.report.tally import Tally
from ctcaudit.util.columns import nullable
from ctcaudit.util.wording import counted

_VERDICTS = ("feasible", "infeasible", "unjudged")
_COUNTS = ("label_length", "repeats", "frames")
_NO_LOSS_HINT = (
    "The program may have ended before its first step. The losses of other libraries, such as k2 "
    "or warp-ctc, are not seen, nor is a Python on another machine or with a cleared environment. "
    "watch() sees only the frameworks that were imported before it."
)


def training_report(
    run: RunTally,
    command: str,
    gates: Gates,
    settings: Mapping[str, Any] | None = None,
    notes: Sequence[str] = (),
    speller: LabelSpeller | None = None,
    rank: bool = False,
    **summary: Any,
) -> Report:
    """Return the report on a run so far. `settings`, `notes` and `summary` are added to its own."""
    run, same_dataset = _without_duplicates(run)
    _add_not_checked(run)
    ranked: dict[DatasetName | None, RankedRows] = {}
    if rank and run.counts["calls"]:
        histories = run.histories or LabelHistories()
        ranked, run.conclusions["rank"] = rank_samples(histories, same_dataset, speller)
    counts, tally = run.counts, Tally(gates.selection)
    faults: defaultdict[DatasetName | None, list[tuple[Hashable, Finding]]] = defaultdict(list)
    for (dataset, sample, _), finding in run.faults.items():
        faults[dataset].append((sample, speller.spelled(finding) if speller else finding))
    names = _displayed_names(list(dict.fromkeys([*run.rows, *faults, *ranked])))
    verdicts = Counter({verdict: counts[f"unnamed {verdict}"] for verdict in _VERDICTS})
    for dataset, name in names.items():
        rows = run.samples(dataset)
        verdicts.update(_verdicts(rows, faults[dataset]))
        rows = rows[rows[:, LABEL_LENGTH] != CANDIDATE]
        if len(rows) or faults[dataset] or dataset in ranked:
            own = ranked.get(dataset, NO_ROWS) if ranked else None
            tally.add_block(*_block(name, rows, faults[dataset], own))
    conclusions = [each for some in run.conclusions.values() for each in some]
    for finding in _run_findings(run, conclusions, names):
        tally.add_finding(finding)
    own_notes = dict.fromkeys(each.text for each in conclusions if isinstance(each, Note))
    shown = {
        **(settings or {}),
        "datasets": list(filter(None, names.values())),
        "losses": _describe_losses(counts),
    }
    summary |= {name: counts[name] for name in ("calls", "infinite", "hidden", "nan")}
    notes = [*notes, *own_notes, *_notes(counts)]
    report = tally.report(command, shown, notes, samples=verdicts.total(), **verdicts, **summary)
    return gates.judge(report)


def _add_not_checked(run: RunTally) -> None:
    """Add `not-checked` findings if the tally has no calls, or had no room for all findings."""
    if not run.counts["calls"] and not any(key.startswith("unchecked") for key in run.conclusions):
        run.add_unchecked("no loss", "no call of a CTC loss was seen", _NO_LOSS_HINT)
    if lost := run.counts["faults not kept"]:
        message = f"only the first {MOST_FAULTS:,} findings were kept, and {lost:,} more were lost"
        run.add_unchecked("too many", message, "Correct these, and run again.")


def _verdicts(rows: np.ndarray, faults: list[tuple[Hashable, Finding]]) -> dict[str, int]:
    """Count a dataset's samples by verdict. A sample known only by its candidates counts once."""
    is_judged, margins = frame_margins(rows)
    codes = Counter(each.code for _, each in faults if "candidates" in each.details)
    infeasible = int((is_judged & (margins < 0)).sum()) + codes["too-few-frames"]
    unjudged = int((~is_judged & (rows[:, LABEL_LENGTH] != CANDIDATE)).sum())
    unjudged += codes["length-mismatch"]
    feasible = max(len(rows) - infeasible - unjudged, 0)
    return {"feasible": feasible, "infeasible": infeasible, "unjudged": unjudged}


def _without_duplicates(
    run: RunTally,
) -> tuple[RunTally, dict[DatasetName | None, DatasetName | None]]:
    """Return a copy in which each dataset, and each fault of a sample, appears once.

    Each process has its own instance of a dataset, and some programs make a new one each epoch.
    Those are joined unless they hold different labels at the same indices, as shards do. A fault
    that was traced to its index in only some calls is joined too. The second result maps each
    instance to the one that stands for it.
    """
    joined = RunTally(run.counts.copy(), conclusions=dict(run.conclusions), histories=run.histories)
    firsts: dict[DatasetName | None, DatasetName | None] = {None: None}
    for dataset in [*run.rows, *(key[0] for key in run.faults)]:
        if dataset and dataset not in firsts:
            rows = run.samples(dataset)
            similar = (each for each in joined.rows if each[:3] == dataset[:3])
            same = (each for each in similar if _same_labels(joined.samples(each), rows))
            firsts[dataset] = first = next(same, dataset)
            joined.rows.setdefault(first, []).append(rows)
    faults = [(firsts[dataset], finding) for (dataset, _, _), finding in run.faults.items()]
    traced = {_appearance(f): (dataset, f) for dataset, f in faults if f.index is not None}
    for dataset, finding in faults:
        if finding.index is None and "frames" in finding.details:
            its_dataset, twin = traced.get(_appearance(finding), (dataset, finding))
            candidates = finding.details.get("candidates", [twin.index])
            may_be_twin = finding.id in (None, twin.id) and twin.index in candidates
            if may_be_twin and dataset in (None, its_dataset):
                details = {**twin.details, "times": finding.details["times"]}
                dataset, finding = its_dataset, replace(twin, details=details)
        joined.add_fault(dataset, finding)
    joined.nan_cause = (cause := run.nan_cause) and cause._replace(dataset=firsts[cause.dataset])
    return joined, firsts


def _same_labels(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether the indices in both sets of sample rows mostly have the same label."""
    first, second = (rows[rows[:, LABEL_LENGTH] >= 0] for rows in (first, second))
    _, ours, theirs = np.intersect1d(first[:, INDEX], second[:, INDEX], True, return_indices=True)
    return 2 * int((first[ours, LABEL_HASH] == second[theirs, LABEL_HASH]).sum()) >= len(ours)


def _appearance(finding: Finding) -> Hashable:
    """Return what a fault looks like at the loss, which is known even without a sample's index."""
    return finding.code, repr(finding.details.get("label")), finding.details.get("frames")


def _displayed_names(
    datasets: Sequence[DatasetName | None],
) -> dict[DatasetName | None, str | None]:
    """Name each dataset by its class, adding its length and a number where those are needed."""
    kinds = Counter(each.kind for each in datasets if each)
    names: dict[DatasetName | None, str | None] = dict.fromkeys(datasets)
    uses: Counter[str] = Counter()
    for each in sorted(filter(None, datasets), key=lambda each: each.ordinal):
        name = each.kind + (f"(len={each.length})" if kinds[each.kind] > 1 and each.length else "")
        uses[name] += 1
        names[each] = name + (f"#{uses[name]}" if uses[name] > 1 else "")
    return names


def _block(
    dataset: str | None,
    indexed: np.ndarray,
    faults: list[tuple[Hashable, Finding]],
    ranked: RankedRows | None,
) -> tuple[SampleBlock, list[FlaggedRows]]:
    """Return a dataset's table of samples and their findings.

    It has all the samples with an index first, and then those without that are faulty or ranked.
    """
    others: dict[Hashable, tuple[int, list[int]]] = {}
    found: defaultdict[str, dict[int, Finding]] = defaultdict(dict)
    for sample, finding in faults:
        if finding.index is not None:
            row = int(np.searchsorted(indexed[:, INDEX], finding.index))
        else:
            counts = [-1 if (count := finding.details.get(n)) is None else count for n in _COUNTS]
            row = others.setdefault(sample, (len(indexed) + len(others), [-1, *counts, 0]))[0]
        found[finding.code][row] = replace(finding, details={**finding.details, "dataset": dataset})
    rows = np.vstack([indexed, *(values for _, values in others.values())])
    if ranked:
        rows, places = _with_ranked_rows(rows, len(indexed), ranked.table)
        for n, finding in ranked.suspects.items():
            details = {**finding.details, "dataset": dataset}
            found[finding.code][int(places[n])] = replace(finding, details=details)
    faulty = {row: finding for own in found.values() for row, finding in own.items()}

    def sparse(values: Iterable[Any], kind: pa.DataType) -> pa.Array:
        """Return a column in which only the faulty samples have a value."""
        positions = np.full(len(rows), -1)
        positions[list(faulty)] = np.arange(len(faulty))
        return pa.array(values, kind).take(nullable(positions, positions >= 0))

    is_judged, margins = frame_margins(rows)
    columns = {n: nullable(x, x >= 0) for n, x in zip(("index", *_COUNTS), rows.T, strict=False)}
    columns |= {
        "id": sparse((encodable(each.id) for each in faulty.values()), pa.string()),
        "file": sparse((encodable(each.file) for each in faulty.values()), pa.string()),
        "line": sparse((each.line for each in faulty.values()), pa.int64()),
        "feasible": nullable(margins >= 0, is_judged),
        "dataset": pa.repeat(pa.scalar(dataset, pa.string()), len(rows)),
    }
    if ranked:
        sources = np.full(len(rows), -1)
        sources[places] = np.arange(len(places))
        extra = ranked.table.drop_columns(["index", *_COUNTS]).take(nullable(sources, sources >= 0))
        ids = pc.coalesce(columns["id"], extra["id"])
        columns |= {name: extra[name] for name in extra.column_names} | {"id": ids}
    keys = sparse((encodable(_baseline_key(each)) for each in faulty.values()), pa.string())
    flagged = [
        FlaggedRows(code, np.array(order), own.__getitem__, np.array([own[n].rank for n in order]))
        for code, own in found.items()
        for order in [sorted(own)]
    ]
    return SampleBlock(pa.table(columns), keys=keys), flagged


def _with_ranked_rows(
    rows: np.ndarray, indexed: int, ranked: pa.Table
) -> tuple[np.ndarray, np.ndarray]:
    """Append the ranked samples without an index to `rows`, and return each ranked one's row.

    The first `indexed` of `rows` are in order of index.
    """
    values = [ranked[name].fill_null(-1).to_numpy() for name in ("index", *_COUNTS)]
    new = np.column_stack([*values, np.zeros(len(ranked), np.int64)])[values[INDEX] < 0]
    places = np.searchsorted(rows[:indexed, INDEX], values[INDEX])
    places[values[INDEX] < 0] = len(rows) + np.arange(len(new))
    return np.vstack([rows, new]), places


def _baseline_key(finding: Finding) -> str:
    """Return a key that stays with the sample when rows move. Stored baselines hold its hash."""
    label = finding.details.get("label")
    return f"{finding.id or ''} {finding.index if label is None and not finding.id else label}"


def _run_findings(
    run: RunTally, conclusions: list[Finding | Note], names: Mapping[DatasetName | None, str | None]
) -> Iterable[Finding]:
    """Yield each finding about the whole run once, however many processes made it."""
    findings = [each for each in conclusions if isinstance(each, Finding)]
    for finding in {(each.code, each.subject): each for each in reversed(findings)}.values():
        if finding.code == "nan-scores":
            hint = (cause := run.nan_cause) and cause.hint(names.get(cause.dataset))
            finding = replace(finding, hint=hint or "", details={"times": run.counts["all NaN"]})
        elif samples := run.counts[f"unchecked {finding.subject}"]:
            message = f"{counted(samples, 'sample')} went unchecked: {finding.message}"
            finding = replace(finding, message=message, details={"count": samples})
        yield finding


def _describe_losses(counts: Counter[str]) -> str:
    parts = [counted(counts["calls"], "call")]
    if counts["infinite"]:
        finite = {key: n for key, n in counts.items() if key.startswith("hidden as") and n}
        hidden = [f"{n:,} {key}" for key, n in finite.items()]
        if zeroed := counts["hidden"] - sum(finite.values()):
            hidden.append(f"zero_infinity hid {zeroed:,}")
        of_which = f", of which {' and '.join(hidden)}" if hidden else ""
        parts.append(f"{counts['infinite']:,} infinite{of_which}")
    if counts["nan"]:
        parts.append(f"{counts['nan']:,} NaN")
    return "; ".join(parts)


def _notes(counts: Counter[str]) -> Iterable[str]:
    if unnamed := sum(counts[f"unnamed {verdict}"] for verdict in _VERDICTS):
        yield (
            f"{counted(unnamed, 'sample')} could not be traced to an index in a dataset. Those are "
            "counted each time that they were seen"
        )

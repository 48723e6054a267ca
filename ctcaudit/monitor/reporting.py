"""Turns the record of a run into a report, through the same tally and gates as any audit."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from ctcaudit.monitor.diagnosis import ALL_NAN, points_back
from ctcaudit.monitor.events import DatasetName, Fault
from ctcaudit.monitor.record import MOST_FAULTS, Record, sample_of, verdicts
from ctcaudit.report.findings import Finding, FlaggedRows
from ctcaudit.report.gates import Gates
from ctcaudit.report.report import Report
from ctcaudit.report.samples import SampleBlock
from ctcaudit.report.tally import Tally
from ctcaudit.util.columns import nullable
from ctcaudit.util.wording import counted

_VERDICTS = ("feasible", "infeasible", "unjudged")
_NO_ROWS = np.zeros((0, 4), np.int64)


def training_report(
    record: Record,
    command: str,
    gates: Gates,
    settings: Mapping[str, Any] | None = None,
    notes: Sequence[str] = (),
    **summary: Any,
) -> Report:
    """The report so far. The record may go on growing."""
    with record.lock:
        record = record.with_duplicates_joined()
    seen = record.sightings()
    totals, faults = record.totals, defaultdict(list)
    for fault in record.faults.values():
        faults[fault.dataset].append(fault)
    datasets = list({**seen, **faults})
    labels, tally = _labels(datasets), Tally(gates.selection)
    census = Counter({verdict: totals[f"unnamed {verdict}"] for verdict in _VERDICTS})
    for dataset in datasets:
        rows = seen.get(dataset, _NO_ROWS)
        is_judged, spare = verdicts(rows)
        census["feasible"] += int((is_judged & (spare >= 0)).sum())
        census["infeasible"] += int((is_judged & (spare < 0)).sum())
        census["unjudged"] += int((~is_judged).sum())
        if len(rows) or faults[dataset]:
            tally.add_block(*_block(labels[dataset], rows, faults[dataset]))
    for finding in _of_the_whole_run(record, labels):
        tally.add_finding(finding)
    own_notes = [note for each in record.conclusions.values() for note in each.notes]
    notes = [*notes, *record.remarks, *_notes(totals), *dict.fromkeys(own_notes)]
    shown = {
        **(settings or {}),
        "datasets": [labels[each] for each in datasets if each],
        "losses": _losses(totals),
    }
    summary |= {name: totals[name] for name in ("calls", "infinite", "hidden", "nan")}
    report = tally.report(command, shown, notes, samples=census.total(), **census, **summary)
    return gates.judge(report)


def _labels(datasets: Sequence[DatasetName | None]) -> dict[DatasetName | None, str | None]:
    """Each dataset's class, and as much more as it takes to tell it from the others."""
    kinds = Counter(each.kind for each in datasets if each)
    labels: dict[DatasetName | None, str | None] = {None: None}
    for each in filter(None, datasets):
        length = f"(len={each.length})" if kinds[each.kind] > 1 and each.length else ""
        labels[each] = each.kind + length + (f"#{each.ordinal}" if each.ordinal > 1 else "")
    return labels


def _block(
    dataset: str | None, named: np.ndarray, faults: list[Fault]
) -> tuple[SampleBlock, list[FlaggedRows]]:
    """The samples that have an index, and after them the faulty ones that have none."""
    unnamed: dict[Hashable, int] = {}
    extra: dict[int, list[int]] = {}
    found: defaultdict[str, dict[int, Finding]] = defaultdict(dict)
    for fault in faults:
        finding = fault.finding
        if finding.index is not None:
            row = int(np.searchsorted(named[:, 0], finding.index))
        else:
            row = unnamed.setdefault(sample_of(fault), len(named) + len(unnamed))
            counts = (finding.details.get(name) for name in ("label_length", "repeats", "frames"))
            extra[row] = [-1, *(-1 if count is None else count for count in counts)]
        details = {**finding.details, "dataset": dataset, "times": fault.times}
        found[finding.code][row] = replace(finding, details=details)
    rows = np.concatenate([named, np.array([*extra.values()], np.int64).reshape(-1, 4)])
    firsts = {row: finding for own in found.values() for row, finding in own.items()}

    def sparse(values: Iterable[Any], kind: pa.DataType) -> pa.Array:
        """A column in which only the faulty samples have a value."""
        positions = np.full(len(rows), -1)
        positions[list(firsts)] = np.arange(len(firsts))
        return pa.array(values, kind).take(nullable(positions, positions >= 0))

    is_judged, spare = verdicts(rows)
    names = "index", "label_length", "repeats", "frames"
    columns = {name: nullable(each, each >= 0) for name, each in zip(names, rows.T, strict=True)}
    columns |= {
        "id": sparse((_encodable(each.id) for each in firsts.values()), pa.string()),
        "file": sparse((_encodable(each.file) for each in firsts.values()), pa.string()),
        "line": sparse((each.line for each in firsts.values()), pa.int64()),
        "feasible": nullable(spare >= 0, is_judged),
        "dataset": pa.repeat(pa.scalar(dataset, pa.string()), len(rows)),
    }
    keys = sparse((_encodable(_baseline_key(each)) for each in firsts.values()), pa.string())
    flags = [
        FlaggedRows(
            code, np.array(order), own.__getitem__, np.array([own[row].rank for row in order])
        )
        for code, own in found.items()
        for order in [sorted(own)]
    ]
    return SampleBlock(pa.table(columns), keys=[keys]), flags


def _baseline_key(finding: Finding) -> str:
    """It follows the sample when rows move. Baselines hash it, so it never changes."""
    label = finding.details.get("label")
    return f"{finding.id or ''} {finding.index if label is None and not finding.id else label}"


def _encodable(text: str | None) -> str | None:
    return text and text.encode(errors="backslashreplace").decode()


def _of_the_whole_run(
    record: Record, labels: Mapping[DatasetName | None, str | None]
) -> list[Finding]:
    """Ranks mostly conclude the same. One rank's broken loss makes the NaNs of all."""
    merged: dict[tuple[str, str], Finding] = {}
    for each in record.conclusions.values():
        for finding in each.findings:
            if (first := merged.get(key := (finding.code, finding.subject))) is None:
                merged[key] = finding
            elif finding.subject == ALL_NAN:
                times = first.details["times"] + finding.details["times"]
                merged[key] = replace(first, details={"times": times})
    culprits = [each.culprit for each in record.conclusions.values() if each.culprit]
    if culprits and (finding_of_nans := merged.get(key := ("nan-scores", ALL_NAN))):
        culprit = min(culprits, key=lambda each: each.time)
        hint = points_back(culprit, labels.get(culprit.fault.dataset))
        merged[key] = replace(finding_of_nans, hint=hint)
    return list(merged.values())


def _losses(totals: Counter[str]) -> str:
    parts = [counted(totals["calls"], "call")]
    if totals["infinite"]:
        hidden = f", of which zero_infinity hid {totals['hidden']:,}" if totals["hidden"] else ""
        parts.append(f"{totals['infinite']:,} infinite{hidden}")
    if totals["nan"]:
        parts.append(f"{totals['nan']:,} NaN")
    return "; ".join(parts)


def _notes(totals: Counter[str]) -> Iterable[str]:
    if not totals["calls"]:
        yield "no call of a CTC loss was seen, so nothing was checked"
    if unnamed := sum(totals[f"unnamed {verdict}"] for verdict in _VERDICTS):
        yield (
            f"{counted(unnamed, 'sample')} could not be traced to an index of a DataLoader's "
            "dataset. Those are counted each time that they were seen"
        )
    if lost := totals["faults not kept"]:
        yield f"only the first {MOST_FAULTS:,} findings were kept; {lost:,} more are not counted"

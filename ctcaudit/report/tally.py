"""Adds up what the checks find: exact counts, the worst findings, and the sample table."""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.report.baseline import Allowance, Baseline, fingerprints
from ctcaudit.report.baseline_v1 import released_keys
from ctcaudit.report.codes import CODES
from ctcaudit.report.documents import Summary
from ctcaudit.report.finding_spool import FindingSpool
from ctcaudit.report.findings import Finding, FlaggedRows, worst_first
from ctcaudit.report.report import DEFAULT_MAX_FINDINGS, Report
from ctcaudit.report.samples import SampleBlock, SampleStore
from ctcaudit.util.wording import counted

_WORST_KEEP_MEDIA = 100  # findings of each code
_LARGE_MEDIA_BYTES = 1 << 16
_WORST_BESIDE_SPOOL = 5000  # of each code; the formats with an overall cap list no more
_SPOOLED_AT_ONCE = 2000


@dataclass(frozen=True)
class Selection:
    """Which findings a report lists.

    max_findings:    per code; 0 lists all.
    ignored:         codes that do not count at all.
    baseline:        known findings. They are silenced, but their samples still carry the code.
    record_baseline: take every finding as known, and hand the baseline back in the report.
    spool:           when all findings are listed, keep them in a file for the writers to stream.
    """

    max_findings: int = DEFAULT_MAX_FINDINGS
    list_samples: bool = False
    ignored: frozenset[str] = frozenset()
    baseline: Baseline | None = None
    record_baseline: bool = False
    spool: bool = False

    @property
    def needs_keys(self) -> bool:
        """Whether blocks must carry the keys of their samples."""
        return self.record_baseline or self.baseline is not None


class Tally:
    """Blocks are added in order. Findings that need the whole dataset are added afterwards."""

    def __init__(self, selection: Selection) -> None:
        self.samples = SampleStore()
        self.dataset_findings: list[Finding] = []  # all that count, listed or not
        self._selection = selection
        self._spool = FindingSpool() if selection.spool and not selection.max_findings else None
        self._limit = _WORST_BESIDE_SPOOL if self._spool else selection.max_findings
        self._verdicts: Counter[str] = Counter()
        self._counts: Counter[str] = Counter()
        self._listed: defaultdict[str, list[Finding]] = defaultdict(list)
        self._by_file: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
        self._suppressed = 0
        self._allowance = Allowance(selection.baseline or {})
        self._recorded: defaultdict[str, list[np.ndarray]] = defaultdict(list)

    def add_block(self, block: SampleBlock, flags: Iterable[FlaggedRows]) -> None:
        """Add the next samples, with flags whose rows count from the start of the block."""
        first_index = len(self.samples)
        number = self.samples.append(block)
        feasible = block.table["feasible"]
        self._verdicts["feasible"] += pc.sum(feasible).as_py() or 0
        self._verdicts["unjudged"] += feasible.null_count
        if block.file is not None:
            self._by_file.setdefault(block.file, Counter())
        for group in flags:
            self._flag(number, first_index, block, group)

    def add_flags(self, group: FlaggedRows) -> None:
        """Flag samples that were added earlier. Here the rows are their indices."""
        for number, part in self.samples.by_block(group.rows):
            first_index, block = self.samples.block(number)
            self._flag(number, first_index, block, _from_index(first_index, group.only(part)))

    def add_finding(self, finding: Finding) -> None:
        """Add a finding about the whole dataset."""
        keys = [finding.subject, *released_keys(finding.code, finding.subject)]
        encoded = [[key.encode(errors="backslashreplace")] for key in keys]
        if finding.code in self._selection.ignored:
            self._suppressed += 1
        elif not self._known(finding.code, encoded)[0]:
            self.dataset_findings.append(finding)
            self._counts[finding.code] += 1
            self._by_file[finding.file][finding.code] += 1
            self._list(finding.code, [finding])
            if self._spool:
                self._spool.extend([finding])

    def report(
        self, command: str, settings: dict[str, Any], notes: list[str], **summary: Any
    ) -> Report:
        """The report so far. `summary` holds the command's own entries."""
        findings = [finding for code in CODES for finding in self._listed[code]]
        findings.sort(key=lambda finding: -1 if finding.index is None else finding.index)
        by_code = {code: self._counts[code] for code in CODES if self._counts[code]}
        errors = sum(n for code, n in by_code.items() if CODES[code].severity == "error")
        counts = {
            "samples": len(self.samples),
            "feasible": self._verdicts["feasible"],
            "infeasible": len(self.samples) - self._verdicts.total(),
            "unjudged": self._verdicts["unjudged"],
            "errors": errors,
            "warnings": self._counts.total() - errors,
            "omitted": 0 if self._spool else self._counts.total() - len(findings),
            "by_code": by_code,
        }
        if self._selection.ignored or self._selection.needs_keys:
            counts["suppressed"] = self._suppressed
        if gone := self._allowance.unused(self._selection.ignored):
            notes = [
                *notes,
                f"the baseline lists {counted(gone, 'finding')} that this run did not meet; "
                "--write-baseline renews it",
            ]
        return Report(
            command,
            settings,
            notes,
            cast(Summary, counts | summary),
            findings,
            self.samples,
            lists_samples=self._selection.list_samples,
            by_file=dict(self._by_file),
            baseline={code: np.concatenate(parts) for code, parts in self._recorded.items()},
            passed=not errors,
            spool=self._spool if len(findings) < self._counts.total() else None,
        )

    def _flag(self, number: int, first_index: int, block: SampleBlock, group: FlaggedRows) -> None:
        if group.code in self._selection.ignored or not len(group.rows):
            self._suppressed += len(group.rows)
            return
        group = group.only(self.samples.mark(number, group.rows, group.code))
        if self._selection.needs_keys:
            keys = [each.take(group.rows).cast(pa.large_binary()) for each in block.keys]
            group = group.only(~self._known(group.code, [each.to_pylist() for each in keys]))
        if len(group.rows):
            self._counts[group.code] += len(group.rows)
            for file, count in block.count_by_file(group.rows).items():
                self._by_file[file][group.code] += count
            self._list(group.code, _described(self._worst(group, first_index), block, first_index))
        if self._spool:
            for start in range(0, len(group.rows), _SPOOLED_AT_ONCE):
                part = group.only(slice(start, start + _SPOOLED_AT_ONCE))
                self._spool.extend(_described(part, block, first_index))

    def _known(self, code: str, keys: list[list[bytes]]) -> np.ndarray:
        """Which findings the baseline silences. `keys` has today's first, then older ones."""
        known = np.full(len(keys[0]), self._selection.record_baseline)
        if self._selection.record_baseline:
            self._recorded[code].append(fingerprints(keys[0]))
        else:
            for found in map(fingerprints, keys):
                known[~known] = self._allowance.excuse(code, found[~known])
        self._suppressed += int(known.sum())
        return known

    def _worst(self, group: FlaggedRows, first_index: int) -> FlaggedRows:
        """Those rows that can still enter the capped list."""
        limit, listed = self._limit, self._listed[group.code]
        if limit and len(listed) == limit:
            rank, last = _ranks(group), listed[-1]
            earlier = group.rows + first_index < (last.index or 0)
            group = group.only((rank > last.rank) | ((rank == last.rank) & earlier))
        if limit and len(group.rows) > limit:
            group = group.only(np.sort(np.argsort(-_ranks(group), kind="stable")[:limit]))
        return group

    def _list(self, code: str, findings: list[Finding]) -> None:
        listed, limit = self._listed[code], self._limit
        if not limit:
            listed += findings
            return
        for finding in findings:
            place = bisect(listed, worst_first(finding), key=worst_first)
            listed.insert(place, finding)
            outside = max(place, _WORST_KEEP_MEDIA)  # the new finding, or the one it pushed down
            if outside < len(listed):
                listed[outside] = _without_large_media(listed[outside])
        del listed[limit:]


def _ranks(group: FlaggedRows) -> np.ndarray:
    rank = np.zeros(len(group.rows)) if group.rank is None else group.rank.astype(np.float64)
    rank[np.isnan(rank)] = np.inf  # NaN would upset the order, and is as bad as it gets
    return rank


def _described(group: FlaggedRows, block: SampleBlock, first_index: int) -> list[Finding]:
    if not len(group.rows):
        return []
    places = block.locate(group.rows, first_index).to_pylist()
    return [
        Finding(**vars(group.describe(row)) | place | {"rank": rank})  # `replace` is slower
        for row, rank, place in zip(
            group.rows.tolist(), _ranks(group).tolist(), places, strict=True
        )
    ]


def _from_index(start: int, group: FlaggedRows) -> FlaggedRows:
    return replace(group, rows=group.rows - start, describe=lambda row: group.describe(start + row))


def _without_large_media(finding: Finding) -> Finding:
    """A thousand embedded clips would take more memory than the rest of an audit."""
    source = finding.media.source if finding.media else None
    large = isinstance(source, bytes) and len(source) > _LARGE_MEDIA_BYTES
    return replace(finding, media=None) if large else finding

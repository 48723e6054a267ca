"""Collect the checks' results: exact counts, the worst findings, and the sample table."""

from bisect import bisect, insort
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.report.baseline import Baseline, BaselineMatcher, fingerprints
from ctcaudit.report.codes import CODES
from ctcaudit.report.documents import Summary
from ctcaudit.report.findings import Finding, FlaggedRows, LeftOut, worst_first
from ctcaudit.report.report import DEFAULT_MAX_FINDINGS, Report
from ctcaudit.report.samples import SampleBlock, SampleStore
from ctcaudit.util.wording import counted, redact_urls

NOT_CHECKED = "not-checked"  # only --ignore can silence this code

_EMBEDDED_MEDIA_BYTES = 100 << 20  # kept in memory for the worst findings of each code


@dataclass(frozen=True)
class Selection:
    """The options that decide which findings a report counts and lists.

    max_findings:    how many to list per code; 0 lists all.
    ignored:         codes that do not count at all.
    baseline:        known findings. They are silenced, but their samples still carry the code.
    record_baseline: treat every finding as known, and return the new baseline in the report.
    keep_transcripts: store every transcript, so that findings made at the end get theirs too.
    """

    max_findings: int = DEFAULT_MAX_FINDINGS
    list_samples: bool = False
    ignored: frozenset[str] = frozenset()
    baseline: Baseline | None = None
    record_baseline: bool = False
    keep_transcripts: bool = False

    @property
    def needs_keys(self) -> bool:
        """Whether blocks must carry the keys of their samples."""
        return self.record_baseline or self.baseline is not None


class Tally:
    """Accumulates a report. Add the blocks in order, then the findings that need all of them."""

    def __init__(self, selection: Selection) -> None:
        self.samples = SampleStore()
        self.dataset_findings: list[Finding] = []  # all that count, listed or not
        self._selection = selection
        self._verdicts: Counter[str] = Counter()
        self._counts: Counter[str] = Counter()
        self._listed: defaultdict[str, list[Finding]] = defaultdict(list)
        self._with_media: defaultdict[str, list[Finding]] = defaultdict(list)
        self._by_file: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
        self._suppressed: Counter[str] = Counter()
        self._baseline = BaselineMatcher(selection.baseline or Baseline({}))
        self._recorded: defaultdict[str, list[np.ndarray]] = defaultdict(list)

    def add_block(self, block: SampleBlock, flags: Sequence[FlaggedRows]) -> None:
        """Add the next block of samples, with `flags` whose rows are positions in that block."""
        first_index = len(self.samples)
        kept = block if self._selection.keep_transcripts else replace(block, transcripts=None)
        number = self.samples.append(kept)
        feasible = block.table["feasible"]
        self._verdicts["feasible"] += pc.sum(feasible).as_py() or 0
        self._verdicts["unjudged"] += feasible.null_count
        if block.file is not None:
            self._by_file.setdefault(block.file, Counter())
        if old_keys := self._baseline.old_keys:
            old_keys.add_block(first_index, block, flags)
        for group in flags:
            self._flag(number, first_index, block, group)

    def add_flags(self, group: FlaggedRows) -> None:
        """Flag samples that were added earlier. Here the rows are indices in the whole dataset."""
        for number, part in self.samples.by_block(group.rows):
            first_index, block = self.samples.block(number)
            self._flag(number, first_index, block, _from_index(first_index, group.only(part)))

    def add_finding(self, finding: Finding) -> None:
        """Add a finding about the whole dataset."""
        key = finding.subject.encode(errors="backslashreplace")
        if finding.code in self._selection.ignored:
            self._suppressed[finding.code] += 1
        elif not self._in_baseline(finding.code, [key], None)[0]:
            self.dataset_findings.append(finding)
            self._counts[finding.code] += 1
            self._by_file[finding.file][finding.code] += 1
            self._list(finding.code, [finding])

    def report(
        self, command: str, settings: dict[str, Any], notes: list[str], **summary: Any
    ) -> Report:
        """Return the report so far. `summary` holds the command's own entries, and `tokens`."""
        findings = []
        for code in CODES:
            with_media = {each.index: each for each in self._with_media[code]}
            findings += [with_media.get(each.index, each) for each in self._listed[code]]
        findings.sort(key=lambda finding: -1 if finding.index is None else finding.index)
        by_code = {code: self._counts[code] for code in CODES if self._counts[code]}
        errors = sum(n for code, n in by_code.items() if CODES[code].severity == "error")
        counts: dict[str, Any] = {
            "samples": len(self.samples),
            "feasible": self._verdicts["feasible"],
            "infeasible": len(self.samples) - self._verdicts.total(),
            "unjudged": self._verdicts["unjudged"],
            "errors": errors,
            "warnings": self._counts.total() - errors,
            "omitted": self._counts.total() - len(findings),
            "by_code": by_code,
        }
        if self._selection.ignored or self._selection.needs_keys:
            counts["suppressed"] = self._suppressed.total()
        if gone := self._baseline.unmatched(self._selection.ignored):
            notes = [
                *notes,
                f"the baseline lists {counted(gone, 'finding')} that this run did not meet; "
                "--write-baseline renews it",
            ]
        left_out = [str(note) for note in notes if isinstance(note, LeftOut)]
        if self._suppressed[NOT_CHECKED]:
            left_out.append(f"what could not be checked was accepted by --ignore {NOT_CHECKED}")
        if left_out:
            counts["left_out"] = list(dict.fromkeys(left_out))
        tokens = summary.pop("tokens", ())
        return Report(
            command,
            redact_urls(settings),
            [redact_urls(note) for note in notes if not isinstance(note, LeftOut)],
            cast(Summary, counts | summary),
            list(map(_redacted, findings)),
            self.samples,
            lists_samples=self._selection.list_samples,
            by_file=dict(self._by_file),
            baseline={code: np.concatenate(parts) for code, parts in self._recorded.items()},
            passed=not errors,
            tokens=tokens,
        )

    def _flag(self, number: int, first_index: int, block: SampleBlock, group: FlaggedRows) -> None:
        """Count and list flagged rows of the block `number`, unless they are silenced."""
        if group.code in self._selection.ignored or not len(group.rows):
            self._suppressed[group.code] += len(group.rows)
            return
        group = group.only(self.samples.mark(number, group.rows, group.code))
        silenced = np.zeros(len(group.rows), bool)
        if self._selection.needs_keys and block.keys is not None:
            keys = block.keys.take(group.rows).cast(pa.large_binary()).to_pylist()
            silenced = self._in_baseline(group.code, keys, group.rows + first_index)
        if block.accepted is not None and CODES[group.code].severity == "warning":
            silenced = silenced | np.asarray(block.accepted)[group.rows]
        if silenced.any():
            self.samples.silence(first_index + group.rows[silenced], group.code)
            group = group.only(~silenced)
        if len(group.rows):
            self._counts[group.code] += len(group.rows)
            for file, count in block.count_by_file(group.rows).items():
                self._by_file[file][group.code] += count
            self._list(group.code, _described(self._worst(group, first_index), block, first_index))

    def _in_baseline(self, code: str, keys: list[bytes], indices: np.ndarray | None) -> np.ndarray:
        """Return a mask of the findings that the baseline silences.

        While a baseline is being recorded, all findings are added to it, and so silenced.
        """
        if code == NOT_CHECKED:
            return np.zeros(len(keys), bool)
        if self._selection.record_baseline:
            self._recorded[code].append(fingerprints(keys))
            known = np.ones(len(keys), bool)
        else:
            known = self._baseline.match(code, keys, indices)
        self._suppressed[code] += int(known.sum())
        return known

    def _worst(self, group: FlaggedRows, first_index: int) -> FlaggedRows:
        """Return those rows of `group` that rank high enough to enter the capped list."""
        limit, listed = self._selection.max_findings, self._listed[group.code]
        if limit and len(listed) == limit:
            rank, last = _ranks(group), listed[-1]
            earlier = group.rows + first_index < (last.index or 0)
            group = group.only((rank > last.rank) | ((rank == last.rank) & earlier))
        if limit and len(group.rows) > limit:
            group = group.only(np.sort(np.argsort(-_ranks(group), kind="stable")[:limit]))
        return group

    def _list(self, code: str, findings: list[Finding]) -> None:
        """Add findings to the capped list. Only the worst keep media that is held in memory."""
        if with_media := [each for each in findings if _embedded_bytes(each)]:
            kept = sorted([*self._with_media[code], *with_media], key=worst_first)
            sizes = list(accumulate(map(_embedded_bytes, kept)))
            self._with_media[code] = kept[: bisect(sizes, _EMBEDDED_MEDIA_BYTES)]
            findings = [replace(f, media=None) if _embedded_bytes(f) else f for f in findings]
        listed, limit = self._listed[code], self._selection.max_findings
        if not limit:
            listed += findings
            return
        for finding in findings:
            insort(listed, finding, key=worst_first)
        del listed[limit:]


def _ranks(group: FlaggedRows) -> np.ndarray:
    rank = np.zeros(len(group.rows)) if group.rank is None else group.rank.astype(np.float64)
    rank[np.isnan(rank)] = np.inf  # NaN would upset the order, and is as bad as it gets
    return rank


def _described(group: FlaggedRows, block: SampleBlock, first_index: int) -> list[Finding]:
    """Build the findings of flagged rows, each with its sample's location."""
    if not len(group.rows):
        return []
    located = block.locate(group.rows, first_index)
    if block.transcripts is not None:
        located = located.append_column("transcript", block.transcripts.take(group.rows))
    findings, rows, ranks = [], group.rows.tolist(), _ranks(group).tolist()
    for row, rank, place in zip(rows, ranks, located.to_pylist(), strict=True):
        fields = vars(group.describe(row)) | place | {"rank": rank}  # `replace` is slower
        findings.append(Finding(**fields | {"media": fields["media"] or block.media(row)}))
    return findings


def _redacted(finding: Finding) -> Finding:
    """Return a finding without the secrets that its URLs may hold. Transcripts stay exact."""
    fields = {"message": finding.message, "hint": finding.hint, "id": finding.id}
    details = {k: v for k, v in finding.details.items() if isinstance(v, str) and k != "text"}
    if not any("://" in text for text in (*fields.values(), *details.values()) if text):
        return finding
    return replace(
        finding, **redact_urls(fields), details={**finding.details, **redact_urls(details)}
    )


def _from_index(start: int, group: FlaggedRows) -> FlaggedRows:
    """Convert rows from dataset indices to positions in the block that begins at `start`."""
    return replace(group, rows=group.rows - start, describe=lambda row: group.describe(start + row))


def _embedded_bytes(finding: Finding) -> int:
    source = finding.media.source if finding.media else None
    return len(source) if isinstance(source, bytes) else 0

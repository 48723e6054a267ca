"""The parts of an explanation that are the same for manifests and for saved scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from ctcaudit.checks.check import Check
from ctcaudit.ctc.alignment import earliest_frames, latest_frames, quickest_path
from ctcaudit.errors import InputError
from ctcaudit.pipeline import check_block
from ctcaudit.report.documents import ExplainBody, FindingEntry, SampleEntry, TokenEntry
from ctcaudit.report.findings import Finding
from ctcaudit.report.lattice import Lattice
from ctcaudit.sources.block import Block
from ctcaudit.util.limits import MAX_EXPLAINED_TOKENS
from ctcaudit.util.wording import counted, quoted


@dataclass
class Explanation:
    """The report on one sample. `lattice` is None if its label or frame count is not known."""

    body: ExplainBody
    findings: list[Finding]
    lattice: Lattice | None

    def add(self, findings: Sequence[Finding]) -> None:
        """Append findings to the report."""
        self.findings += findings
        self.body["findings"] += [cast(FindingEntry, each.to_dict()) for each in findings]


def explain_sample(
    block: Block,
    row: int,
    index: int,
    checks: Sequence[Check[Any]],
    settings: dict[str, Any],
    notes: list[str],
) -> Explanation:
    """Return a sample's counts, findings, tokens and lattice, none of which need scores."""
    if (length := int(block.labels.lengths[row])) > MAX_EXPLAINED_TOKENS:
        raise InputError(
            f"sample {index} has {length:,} labels, and explain takes {MAX_EXPLAINED_TOKENS:,}",
            "Check that it is one transcript. check and loss take longer labels.",
        )
    sample: SampleEntry = block.samples().shown(index - row).slice(row, 1).to_pylist()[0]
    ids, tokens, lattice = block.labels.row_ids(row), _tokens(block, row), None
    if block.judged[row]:
        frames = int(block.frames[row])
        names, repeats = [each["token"] for each in tokens], [each["repeat"] for each in tokens]
        paths = earliest_frames(ids), latest_frames(ids, frames), quickest_path(ids)
        lattice = Lattice(names, repeats, frames, *paths)
    body = ExplainBody(settings=settings, notes=notes, sample=sample, findings=[], tokens=tokens)
    explanation = Explanation(body, [], lattice)
    flags = check_block(block, checks)
    found = [group.describe(row) for group in flags if row in group.rows]
    file, line = sample["file"], sample["line"]
    placed = [replace(each, id=sample["id"], index=index, file=file, line=line) for each in found]
    explanation.add(sorted(placed, key=lambda finding: finding.severity != "error"))
    return explanation


def as_index(wanted: str) -> int | None:
    """Return the value of --sample as an index, or None if it is not a number."""
    return int(wanted) if wanted.isascii() and wanted.isdigit() and len(wanted) < 19 else None


def not_found(wanted: str, file: str, samples: int, first_id: str | None) -> InputError:
    """Return the error for a --sample that matches no sample."""
    named = "" if first_id in (None, "0") else f"an id such as {quoted(str(first_id))}, or "
    return InputError(
        f"{file} has no sample {quoted(wanted)}", f"Give {named}an index from 0 to {samples - 1}."
    )


def shared_id_notes(indexes: Sequence[int]) -> list[str]:
    """Return a note if several samples, at `indexes`, have the wanted id."""
    if len(indexes) < 2:
        return []
    others = ", ".join(map(str, indexes[1:6])) + (", ..." if indexes[6:] else "")
    return [
        f"this is the first of {counted(len(indexes), 'sample')} with this id. For another, give "
        f"--sample its index: {others}"
    ]


def _tokens(block: Block, row: int) -> list[TokenEntry]:
    """List a label's tokens. Without a vocabulary their ids are arbitrary, and are left out."""
    if block.unreadable[row]:
        return []
    ids, real_ids = block.labels.row_ids(row).tolist(), block.labels.are_ids
    return [
        {"token": token, "id": id if real_ids else None, "repeat": n > 0 and id == ids[n - 1]}
        for n, (token, id) in enumerate(zip(block.labels.tokens(row), ids, strict=True))
    ]

"""What the two kinds of explanation share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ctcaudit.ctc.alignment import earliest_frames, latest_frames, quickest_path
from ctcaudit.errors import InputError
from ctcaudit.results.findings import Finding, Flags
from ctcaudit.results.lattice import Lattice
from ctcaudit.wording import counted, quoted


@dataclass(frozen=True)
class Explanation:
    """`details` holds the rest of the document. `lattice` is None if there is none to draw."""

    settings: dict[str, Any]
    notes: list[str]
    sample: dict[str, Any]
    findings: list[Finding]
    details: dict[str, Any]
    lattice: Lattice | None
    media: list[Path] = field(default_factory=list)  # which no output may replace

    @property
    def ok(self) -> bool:
        return all(finding.severity != "error" for finding in self.findings)

    def to_dict(self) -> Any:
        return {
            "settings": self.settings,
            "notes": self.notes,
            "sample": self.sample,
            "findings": [finding.to_dict() for finding in self.findings],
            **self.details,
        }


def as_index(wanted: str) -> int | None:
    return int(wanted) if wanted.isascii() and wanted.isdigit() and len(wanted) < 19 else None


def not_found(wanted: str, file: str, samples: int, first_id: str | None) -> InputError:
    if not samples:
        return InputError(f"{file} has no samples", "Check that this is the right file.")
    named = "" if first_id in (None, "0") else f"an id such as {quoted(str(first_id))}, or "
    return InputError(
        f"{file} has no sample {quoted(wanted)}", f"Give {named}an index from 0 to {samples - 1}."
    )


def namesakes_notes(indexes: Sequence[int]) -> list[str]:
    """`indexes` are those of all samples with the wanted id."""
    if len(indexes) < 2:
        return []
    others = ", ".join(map(str, indexes[1:6])) + (", ..." if indexes[6:] else "")
    return [
        f"this is the first of {counted(len(indexes), 'sample')} with this id. For another, give "
        f"--sample its index: {others}"
    ]


def findings_of(flags: Iterable[Flags], row: int, sample: dict[str, Any]) -> list[Finding]:
    place = {name: sample[name] for name in ("id", "index", "file", "line")}
    found = [replace(group.describe(row), **place) for group in flags if row in group.rows]
    return sorted(found, key=lambda finding: finding.severity != "error")


def token_entries(tokens: list[str], ids: np.ndarray, real_ids: bool) -> list[dict[str, Any]]:
    """Without a vocabulary the ids only tell tokens apart, and are not shown."""
    numbers = ids.tolist()
    return [
        {"token": token, "id": id if real_ids else None, "repeat": n > 0 and id == numbers[n - 1]}
        for n, (token, id) in enumerate(zip(tokens, numbers, strict=True))
    ]


def bare_lattice(tokens: list[dict[str, Any]], ids: np.ndarray, frames: int) -> Lattice:
    return Lattice(
        [entry["token"] for entry in tokens],
        [entry["repeat"] for entry in tokens],
        frames,
        earliest_frames(ids),
        latest_frames(ids, frames),
        quickest_path(ids),
    )

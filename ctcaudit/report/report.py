"""The result of an audit, and its JSON form."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from ctcaudit.report.documents import Summary
from ctcaudit.report.findings import Finding
from ctcaudit.report.samples import SampleStore
from ctcaudit.report.writers.json_text import envelope, strict

DEFAULT_MAX_FINDINGS = 1000


@dataclass(frozen=True)
class Report:
    """The result of an audit.

    settings: what was given or inferred, such as the tokenizer and the frame rule.
    notes:    caveats that are not faults.
    summary:  exact counts, also where `findings` is capped.
    findings: the worst of each code. Those about the whole dataset first, then by index.
    passed:   whether the gates let the run pass, as the command's exit code says.

    The other fields serve the report writers, and are not part of the public interface.
    """

    command: str
    settings: dict[str, Any]
    notes: list[str]
    summary: Summary
    findings: list[Finding] = field(repr=False)
    store: SampleStore = field(repr=False, compare=False)
    lists_samples: bool = field(default=False, repr=False)
    by_file: Mapping[str | None, Counter[str]] = field(default_factory=dict, repr=False)
    baseline: Mapping[str, np.ndarray] = field(default_factory=dict, repr=False, compare=False)
    passed: bool = True
    exit_reason: str = field(default="", repr=False)  # set if the gates changed the exit code
    tokens: Sequence[Mapping[str, Any]] = field(default=(), repr=False)
    # The rows of the file that --decisions named, from which the review page starts.
    decisions: Sequence[Mapping[str, str]] = field(default=(), repr=False, compare=False)
    first_input: str = field(default="", repr=False)  # findings without a file are placed there

    @property
    def ok(self) -> bool:
        """Whether there is no error finding."""
        return bool(self.summary["errors"] == 0)

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `--json` prints."""
        document = self.head() | {"findings": [finding.to_dict() for finding in self.findings]}
        if self.tokens:
            document["tokens"] = self.tokens
        if self.lists_samples:
            document["samples"] = listed_columns(self.to_arrow()).to_pylist()
        return dict(strict(document))

    def to_arrow(self) -> pa.Table:
        """Return a table with one row per sample: its counts and the codes of its findings."""
        return pa.concat_tables(self.store.tables())

    def _repr_html_(self) -> str:
        from ctcaudit.report.writers.jupyter_repr import render

        return render(self.summary, self.findings, self.settings, self.notes)

    def head(self) -> dict[str, Any]:
        """Return the JSON document without its lists of findings, tokens and samples."""
        return {
            **envelope(self.command, self.ok),
            "passed": self.passed,
            "settings": self.settings,
            "notes": self.notes,
            "summary": self.summary,
        }


def listed_columns(table: pa.Table) -> pa.Table:
    """Return the columns of the sample table that the JSON `samples` list holds."""
    return table.drop_columns(["file", "line", "codes"])

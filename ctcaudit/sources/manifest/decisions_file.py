"""Read decisions.csv, as the review page writes it or as a spreadsheet saves it again."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path

from ctcaudit.errors import InputError
from ctcaudit.report.decisions_csv import COLUMNS, unguard
from ctcaudit.util.text import read_text
from ctcaudit.util.wording import quoted

ACTIONS = ("keep", "drop", "correct")

_DOWNLOAD = "Download it again from the page that `-o review.html` writes."


@dataclass(frozen=True)
class Decision:
    """One row of the file. `cells` has every name of `COLUMNS`, with "" where there is none."""

    cells: dict[str, str]
    line: int  # in the decisions file

    def __getitem__(self, column: str) -> str:
        return self.cells[column]

    @property
    def action(self) -> str:
        """Return keep, drop or correct."""
        return self.cells["decision"]


def read_decisions(path: Path) -> list[Decision]:
    """Return the rows that hold a decision. Raise InputError if any row cannot be understood."""
    text, _ = read_text(path)
    lines = io.StringIO(text, newline="").readlines()
    start, delimiter, names = _find_header(path, lines)
    is_spaced = f"{delimiter} " in lines[start - 1]  # otherwise a leading space is part of a text
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=is_spaced, strict=True)
    decisions, line = [], start + 1
    try:
        for values in reader:
            cells = dict(zip(names, map(unguard, values), strict=False))
            action = cells.get("decision", "").strip().lower()
            if any(values[len(names) :]):
                raise InputError(f"{path}:{line}: has more fields than the header", _DOWNLOAD)
            if action and action not in ACTIONS:
                raise InputError(
                    f"{path}:{line}: {quoted(action)} is not a decision",
                    "Write keep, drop or correct, or leave the cell empty.",
                )
            if action == "correct" and "correction" not in cells:
                raise InputError(f"{path}:{line}: says correct, but has no correction", _DOWNLOAD)
            if action:
                known = {name: cells.get(name, "") for name in COLUMNS}
                for name in "line", "copies":  # pandas saves 2 as 2.0
                    known[name] = cells.get(name, "").strip().removesuffix(".0")
                decisions.append(Decision(known | {"decision": action}, line))
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}:{line}: is not valid CSV: {error}", _DOWNLOAD) from error
    return decisions


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """Return the header's line number, the delimiter, and the names of the columns."""
    for number, line in enumerate(lines, 1):
        for delimiter in ",;\t":
            names = [name.strip().strip('"').lower() for name in line.split(delimiter)]
            if {"id", "decision", "label"} <= set(names):
                return number, delimiter, names
    raise InputError(f"{path} has no header with the columns id, decision and label", _DOWNLOAD)

"""The options that decide which findings count, and how many of them fail the run."""

import re
from dataclasses import dataclass, replace
from difflib import get_close_matches
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

import typer

from ctcaudit.errors import InputError
from ctcaudit.results.codes import CODES
from ctcaudit.wording import counted, quoted

if TYPE_CHECKING:
    from ctcaudit.results.report import Report
    from ctcaudit.results.tally import Selection


@dataclass(frozen=True)
class GateFlags:
    heading: ClassVar[str] = "Gates"

    fail_on: Annotated[
        Literal["error", "warning", "never"],
        typer.Option(metavar="LEVEL", help="What gives exit 1: error, warning or never."),
    ] = "error"
    select: Annotated[
        list[str] | None,
        typer.Option(metavar="CODES", help="Report only these codes, separated by commas."),
    ] = None
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="CODES", help="Do not report these codes.")
    ] = None
    max_errors: Annotated[
        str | None,
        typer.Option(
            metavar="N|P%", help="Exit 0 with up to N errors, or up to P per 100 samples."
        ),
    ] = None
    baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Silence the findings that FILE lists.")
    ] = None
    write_baseline: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Accept every finding of this run, and list it in FILE."),
    ] = None

    def __post_init__(self) -> None:
        self._tolerated(samples=0)  # a bad value is refused before the work, not after it

    def selection(self, max_findings: int, list_samples: bool) -> "Selection":
        from ctcaudit.results import baseline
        from ctcaudit.results.tally import Selection

        ignored = _codes("--ignore", self.ignore)
        if self.select:
            ignored |= CODES.keys() - _codes("--select", self.select)
        if ignored == CODES.keys():
            raise InputError(
                "--select and --ignore leave no code to report",
                "To report without failing, use --fail-on never.",
            )
        if self.write_baseline:
            baseline.check_replaceable(self.write_baseline)
        known = baseline.read(self.baseline) if self.baseline and not self.write_baseline else None
        return Selection(max_findings, list_samples, ignored, known, bool(self.write_baseline))

    def finish(self, report: "Report") -> "Report":
        """Write the baseline if one was asked for, and state the gates in the report."""
        from ctcaudit.results import baseline

        stated = {
            "select": sorted(_codes("--select", self.select)),
            "ignore": sorted(_codes("--ignore", self.ignore)),
            "baseline": str(self.write_baseline or self.baseline or ""),
        }
        settings = report.settings | {name: value for name, value in stated.items() if value}
        report = replace(report, settings=settings)
        if not self.write_baseline:
            return report
        baseline.write(self.write_baseline, report.baseline)
        written = counted(sum(map(len, report.baseline.values())), "finding")
        note = f"wrote {written} to the baseline {self.write_baseline}"
        return replace(report, notes=[*report.notes, note])

    def verdict(self, report: "Report") -> tuple[bool, str]:
        """Whether the run fails, and why, where that is not plain from the findings."""
        errors, warnings = report.summary["errors"], report.summary["warnings"]
        if self.fail_on == "never":
            return False, "Exit 0 because of --fail-on never." if errors else ""
        limit = f"--max-errors {self.max_errors}"
        if errors > self._tolerated(report.summary["samples"]):
            return True, f"Exit 1: the errors exceed {limit}." if self.max_errors else ""
        if any(each.index is None and each.severity == "error" for each in report.findings):
            return True, f"Exit 1: {limit} does not cover an error in the data as a whole."
        if self.fail_on == "warning" and warnings:
            return True, "Exit 1 because of --fail-on warning."
        return False, f"Exit 0: the errors are within {limit}." if errors else ""

    def _tolerated(self, samples: int) -> Fraction:
        text = "0" if self.max_errors is None else self.max_errors.strip()
        if re.fullmatch(r"[0-9]+", text):
            return Fraction(text)
        if re.fullmatch(r"[0-9]*\.?[0-9]+ ?%", text) and (share := Fraction(text[:-1])) <= 100:
            return share * samples / 100
        raise InputError(
            f"--max-errors cannot be {quoted(text)}",
            "Give a whole number such as 20, or a share of the samples such as 0.5%.",
        )


def _codes(flag: str, values: list[str] | None) -> frozenset[str]:
    names = [name for value in values or () for name in value.replace(",", " ").split()]
    for name in names:
        if name not in CODES:
            close = get_close_matches(name, CODES, 1)
            hint = f"Did you mean '{close[0]}'?" if close else f"The codes: {', '.join(CODES)}."
            raise InputError(f"{flag} names {quoted(name)}, which is not a code", hint)
    return frozenset(names)

"""The gates: the options that decide which findings count, and whether the run passes."""

import re
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from fractions import Fraction
from pathlib import Path

from ctcaudit.errors import InputError
from ctcaudit.options.groups import GateOptions
from ctcaudit.report import baseline
from ctcaudit.report.codes import CODES
from ctcaudit.report.report import DEFAULT_MAX_FINDINGS, Report
from ctcaudit.report.tally import NOT_CHECKED, Selection
from ctcaudit.util.wording import counted, quoted


class Gates:
    """The parsed gate options. Invalid ones raise InputError here, before the audit starts."""

    def __init__(self, options: GateOptions) -> None:
        self._options = options
        self._tolerated(samples=0)
        self._selected = _codes("--select", options.select)
        self._ignored = _codes("--ignore", options.ignore)
        silenced = self._ignored | (CODES.keys() - self._selected if options.select else set())
        if silenced == CODES.keys():
            raise InputError(
                "--select and --ignore leave no code to report",
                "To report without failing, use --fail-on never.",
            )
        silenced -= {NOT_CHECKED} - self._ignored
        known = None
        if options.write_baseline:
            baseline.check_replaceable(Path(options.write_baseline))
        elif options.baseline:
            known = baseline.read(Path(options.baseline))
        limit = DEFAULT_MAX_FINDINGS if options.max_findings is None else options.max_findings
        self.selection = Selection(
            limit, options.all, silenced, known, bool(options.write_baseline)
        )

    def judge(self, report: Report) -> Report:
        """Return the report with `passed` set, and write the baseline if one was requested."""
        options, notes = self._options, report.notes
        stated = {
            "select": sorted(self._selected),
            "ignore": sorted(self._ignored),
            "baseline": str(options.write_baseline or options.baseline or ""),
        }
        settings = report.settings | {name: value for name, value in stated.items() if value}
        if options.write_baseline:
            baseline.write(Path(options.write_baseline), report.baseline)
            written = counted(sum(map(len, report.baseline.values())), "finding")
            notes = [*notes, f"wrote {written} to the baseline {options.write_baseline}"]
        passed, reason = self._verdict(report)
        return replace(report, settings=settings, notes=notes, passed=passed, exit_reason=reason)

    def _verdict(self, report: Report) -> tuple[bool, str]:
        """Return whether the run passes, and a sentence if the gates changed the usual outcome."""
        errors, warnings = report.summary["errors"], report.summary["warnings"]
        fail_on, max_errors = self._options.fail_on, self._options.max_errors
        if fail_on == "never":
            return True, "Exit 0 because of --fail-on never." if errors else ""
        limit = f"--max-errors {max_errors}"
        if errors > self._tolerated(report.summary["samples"]):
            return False, "" if max_errors is None else f"Exit 1: the errors exceed {limit}."
        if NOT_CHECKED in report.summary["by_code"]:
            return False, f"Exit 1: {limit} does not cover {NOT_CHECKED}; only --ignore does."
        if any(not each.is_of_a_sample and each.severity == "error" for each in report.findings):
            return False, f"Exit 1: {limit} does not cover an error in the data as a whole."
        if fail_on == "warning" and warnings:
            return False, "Exit 1 because of --fail-on warning."
        return True, f"Exit 0: the errors are within {limit}." if errors else ""

    def _tolerated(self, samples: int) -> Fraction:
        """Return how many errors --max-errors allows in a dataset of this size."""
        text = "0" if self._options.max_errors is None else str(self._options.max_errors).strip()
        if re.fullmatch(r"[0-9]+", text):
            return Fraction(text)
        if re.fullmatch(r"[0-9]*\.?[0-9]+ ?%", text) and (share := Fraction(text[:-1])) <= 100:
            return share * samples / 100
        raise InputError(
            f"--max-errors cannot be {quoted(text)}",
            "Give a whole number such as 20, or a share of the samples such as 0.5%.",
        )


def _codes(flag: str, values: str | Sequence[str]) -> frozenset[str]:
    """Parse the value of --select or --ignore into a set of codes."""
    names = (values if isinstance(values, str) else ",".join(values)).replace(",", " ").split()
    for name in names:
        if name not in CODES:
            close = get_close_matches(name, CODES, 1)
            hint = f"Did you mean '{close[0]}'?" if close else f"The codes: {', '.join(CODES)}."
            raise InputError(f"{flag} names {quoted(name)}, which is not a code", hint)
    return frozenset(names)

"""What the auditing commands share: where reports go, and what fails the run."""

import os
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, NoReturn

import typer

from ctcaudit.cli import config, streams
from ctcaudit.cli.gates import GateFlags
from ctcaudit.cli.progress import progress_on_stderr
from ctcaudit.cli.startup import spare_pandas
from ctcaudit.errors import InputError
from ctcaudit.files.outputs import atomic_path, check_destinations
from ctcaudit.support.progress import Progress
from ctcaudit.writers import formats

if TYPE_CHECKING:
    from ctcaudit.results.report import Report
    from ctcaudit.results.tally import Selection


@dataclass(frozen=True)
class OutputFlags:
    heading: ClassVar[str] = "Report"

    format: Annotated[
        formats.Format | None,
        typer.Option(
            "--format",
            metavar="NAME",
            help=formats.HELP,
        ),
    ] = None
    json: Annotated[bool, typer.Option("--json", help="The same as --format json.")] = False
    output: Annotated[
        list[Path] | None,
        typer.Option(
            "-o",
            "--output",
            metavar="FILE",
            help="Also write a report here, in the format of its extension. May be repeated.",
        ),
    ] = None
    max_findings: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="N",
            help="List at most N findings per code; 0 lists all. Default: 10 in text, else 1,000.",
        ),
    ] = None
    all: Annotated[
        bool, typer.Option("--all", help="List every sample, not only those with findings.")
    ] = False
    gates: GateFlags = field(default_factory=GateFlags)


def run_audit(
    flags: OutputFlags,
    inputs: Iterable[Path],
    audit: "Callable[[Selection, Progress], Report]",
    also_writes: Iterable[Path] = (),
) -> NoReturn:
    """Run an audit, write its reports and exit. `also_writes` are the command's other outputs."""
    spare_pandas()
    inputs, gates = list(inputs), flags.gates
    on_stdout, files = _destinations(flags)
    outputs = [*(path for path, _ in files), *also_writes]
    if gates.write_baseline:
        check_destinations([*outputs, gates.write_baseline], inputs)
    check_destinations(
        outputs, [*inputs, *filter(None, [gates.baseline, config.in_use.get().path])]
    )
    limits = {
        name: formats.default_limit(name) if flags.max_findings is None else flags.max_findings
        for name in [on_stdout, *(name for _, name in files)]
    }
    selection = gates.selection(max(limits.values()), list_samples=flags.all)
    with progress_on_stderr() as progress:
        report = gates.finish(audit(selection, progress))
    if configured_by := config.in_use.get().path:
        report = replace(report, settings=report.settings | {"config": str(configured_by)})
    fails, reason = gates.verdict(report)
    view = formats.View(
        source=str(inputs[0]) if inputs else "stdin",
        every_sample=flags.all,
        warnings_fail=gates.fail_on == "warning",
        exit_reason=reason,
    )
    _write_reports(report, view, limits, on_stdout, files)
    raise typer.Exit(1 if fails else 0)


def _write_reports(
    report: "Report",
    view: formats.View,
    limits: dict[str, int],
    on_stdout: str,
    files: list[tuple[Path, str]],
) -> None:
    from ctcaudit.results.report import capped
    from ctcaudit.writers import text

    with ExitStack() as finished:  # no file takes its place until all are written
        for path, name in files:
            with open(finished.enter_context(atomic_path(path)), "wb") as file:
                formats.write(name, capped(report, limits[name]), view, file)
    if "github" in limits and (summary_file := os.environ.get("GITHUB_STEP_SUMMARY")):
        _append_job_summary(capped(report, limits["github"]), view, summary_file)
    shown = capped(report, limits[on_stdout])
    if on_stdout == "text":
        summary = replace(view, every_sample=False) if files else view  # the files hold the list
        streams.show(text.render(shown, summary, streams.palette(sys.stdout)))
    else:
        streams.write_stdout(lambda stream: formats.write(on_stdout, shown, view, stream))


def _append_job_summary(report: "Report", view: formats.View, path: str) -> None:
    from ctcaudit.writers import github

    try:
        with open(path, "ab") as file:
            file.write(github.job_summary(report, view).encode())
    except OSError as error:  # usual in a container that lacks the runner's folders
        streams.tell(f"note: the job summary was not written: {error.strerror}\n")


def _destinations(flags: OutputFlags) -> tuple[str, list[tuple[Path, str]]]:
    """The format on stdout, and each file with its own."""
    if flags.json and flags.format not in (None, "json"):
        raise InputError(f"--json and --format {flags.format} disagree", "Give one of them.")
    named = "json" if flags.json else flags.format
    paths = flags.output or []
    # A configured format is not meant for a typed --output, nor a typed one for a configured file.
    configured = config.in_use.get().values
    together = ("output" in configured) == ("format" in configured or "json" in configured)
    if named and len(paths) == 1 and together:
        return "text", [(paths[0], named)]
    if named == "parquet" and streams.is_terminal(sys.stdout):
        raise InputError("Parquet is not for a terminal", "Use --output samples.parquet.")
    return named or "text", [(path, formats.by_extension(path)) for path in paths]

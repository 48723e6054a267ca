"""Run a parsed command, and write its result to stdout and to the files that the flags name."""

import importlib
import os
import sys
from collections.abc import Collection, Mapping
from contextlib import ExitStack, redirect_stdout, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO, cast

from ctcaudit.cli import streams
from ctcaudit.cli.flags import (
    PrintingOptions,
    ReportingOptions,
    format_is_for_file,
    words_without_outputs,
)
from ctcaudit.cli.parsing import Invocation
from ctcaudit.cli.progress import progress_on_stderr
from ctcaudit.commands.caller import Caller, Document
from ctcaudit.errors import CtcAuditError, InputError
from ctcaudit.options.declaring import Options
from ctcaudit.options.groups import GateOptions
from ctcaudit.report.report import Report
from ctcaudit.report.writers import formats, json_text, text
from ctcaudit.report.writers.own_reports import require_replaceable
from ctcaudit.util.changes import watching_inputs
from ctcaudit.util.outputs import atomic_path
from ctcaudit.util.wording import redact_urls


def run(invocation: Invocation, typed: Mapping[str, Any]) -> int:
    """Run the command, write its output, and return the exit code."""
    options, flags = invocation.options, invocation.output_options
    if isinstance(options, GateOptions):
        return _run_audit(invocation, options, typed)
    as_json = isinstance(flags, PrintingOptions) and _named_format(flags) == "json"
    document: Document = _call(invocation, options)
    if as_json:
        envelope = json_text.envelope(invocation.command, document.ok)
        streams.show(json_text.dumps(redact_urls({**envelope, **document.body})))
    else:
        streams.show(redact_urls(document.render(streams.palette(sys.stdout))).rstrip("\n") + "\n")
    return 0 if document.ok else 1


def _call(invocation: Invocation, options: Options, **for_reports: Any) -> Any:
    """Import the command's module, and return the result of its `run`."""
    command = importlib.import_module(f"ctcaudit.commands.{invocation.command}")
    config, stdout = invocation.config, sys.stdout

    def write_data(data: bytes) -> None:
        streams.write_bytes(stdout, lambda out: out.write(data))

    # What the user's own functions print must not end up inside a report.
    with progress_on_stderr() as progress, watching_inputs(), redirect_stdout(sys.stderr):
        reads = [config.path] if config.path else []
        caller = Caller(
            progress, frozenset(config.values), reads, write_data=write_data, **for_reports
        )
        return command.run(options, caller)


def _run_audit(invocation: Invocation, options: GateOptions, typed: Mapping[str, Any]) -> int:
    """Run a command that gives a report, and write that in each requested format."""
    on_stdout, files = _destinations(invocation.output_options, invocation.config.values)
    names = {on_stdout, *(name for _, name in files)}
    if options.max_findings is None and names.issubset(formats.SAMPLE_FORMATS):
        options = replace(options, max_findings=1)  # the least; 0 would describe all
    view = formats.View(
        options.all,
        options.fail_on == "warning",
        formats.TEXT_LIMIT if options.max_findings is None else 0,
        # The arguments of a watched program may hold secrets.
        *words_without_outputs(invocation.command, {} if invocation.command == "run" else typed),
    )

    def write_files(report: Report) -> None:
        with ExitStack() as finished:  # no file is replaced until all are written
            for path, name in files:
                require_replaceable(path)  # it may have appeared since the start
                with open(finished.enter_context(atomic_path(path)), "wb") as file:
                    formats.write(name, report, view, file)

    def write_interim(report: Report) -> None:
        with suppress(CtcAuditError, OSError):  # if the cause lasts, the final write reports it
            write_files(report)

    report: Report = _call(
        invocation,
        options,
        reports=[path for path, _ in files],
        write_interim=write_interim,
        writes_page="html" in names,
    )
    if config := invocation.config.path:
        report = replace(report, settings=report.settings | {"config": str(config)})
    # stdout may belong to the words of `align`, or to the program under `run`.
    program_code = cast(int | None, report.summary.get("exit_code"))
    on_stderr = options.shows == "data" or program_code is not None
    brief = replace(view, every_sample=False) if files else view  # the files hold the list
    if on_stderr:  # first, so that a file that cannot be written does not lose a long run's report
        _print(report, on_stdout, brief, sys.stderr)
    write_files(report)
    if "github" in names and (summary_file := os.environ.get("GITHUB_STEP_SUMMARY")):
        _append_job_summary(report, summary_file)
    if not on_stderr:
        _print(report, on_stdout, brief, sys.stdout)
    return program_code or (0 if report.passed else 1)


def _print(report: Report, name: str, view: formats.View, stream: TextIO) -> None:
    if name == "text":
        lines = (f"{line}\n" for line in text.lines(report, view, streams.palette(stream)))
        (streams.show if stream is sys.stdout else streams.write_stderr)(lines)
    else:
        streams.write_bytes(stream, lambda out: formats.write(name, report, view, out))


def _append_job_summary(report: Report, path: str) -> None:
    from ctcaudit.report.writers import github

    try:
        with open(path, "ab") as file:
            file.write(github.job_summary(report).encode())
    except OSError as error:  # usual in a container that lacks the runner's folders
        streams.write_stderr(f"note: the job summary was not written: {error.strerror}\n")


def _named_format(flags: PrintingOptions | ReportingOptions) -> str | None:
    if flags.json and flags.format not in (None, "json"):
        raise InputError(f"--json and --format {flags.format} disagree", "Give one of them.")
    return "json" if flags.json else flags.format


def _destinations(
    flags: Options, configured: Collection[str]
) -> tuple[str, list[tuple[Path, str]]]:
    """Return the format for stdout, and each output file with its format."""
    if not isinstance(flags, ReportingOptions):
        return "text", []
    named, paths = _named_format(flags), list(map(Path, flags.output))
    if named and format_is_for_file(len(paths), configured):
        return "text", [(paths[0], named)]
    if named == "parquet" and streams.is_terminal(sys.stdout):
        raise InputError("Parquet is not for a terminal", "Use --output samples.parquet.")
    return named or "text", [(path, formats.by_extension(path)) for path in paths]

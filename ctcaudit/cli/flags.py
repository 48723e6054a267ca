"""The output options, which only the command line has, and the flags of each command."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from ctcaudit.options.commands import COMMANDS
from ctcaudit.options.declaring import Declared, Option, Options, PathName, declared
from ctcaudit.report.writers import formats


@dataclass(frozen=True, kw_only=True)
class PrintingOptions(Options):
    """The output options of a command that prints text or JSON, but no report."""

    heading = "Report"

    format: Annotated[Literal["text", "json"] | None, Option("text (default) or json.", "NAME")] = (
        None
    )
    json: Annotated[bool, Option("The same as --format json.")] = False


@dataclass(frozen=True, kw_only=True)
class ReportingOptions(Options):
    """The output options of a command that writes reports."""

    heading = "Report"

    format: Annotated[formats.Format | None, Option(formats.HELP, "NAME")] = None
    json: Annotated[bool, Option("The same as --format json.")] = False
    output: Annotated[
        Sequence[PathName],
        Option(
            "Also write a report here, in the format of its extension.",
            "FILE",
            short="-o",
            repeats=True,
            path="written",
        ),
    ] = ()


OUTPUT_OPTIONS: dict[str, type[Options]] = {
    "report": ReportingOptions,
    "document": PrintingOptions,
    "text": Options,
    "data": Options,
}


def flags_of(command: str) -> list[Declared]:
    """Return a command's arguments and flags, including its output options."""
    return declared(COMMANDS[command]) + declared(OUTPUT_OPTIONS[COMMANDS[command].shows])


def words_without_outputs(
    command: str, typed: Mapping[str, Any]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the typed arguments and flags as words, for suggesting the command again.

    Flags that only say what to write or list are left out.
    """
    arguments, flags = [], ["--config", str(typed["config"])] if "config" in typed else []
    for each in declared(COMMANDS[command]):
        is_output = each.option.path in ("written", "written folder") and each.name != "cache"
        if each.name not in typed or is_output or each.name in ("all", "max_findings", "decisions"):
            continue
        for value in typed[each.name] if each.option.repeats else [typed[each.name]]:
            if each.option.positional:
                arguments.append(str(value))
            else:
                flags += [f"--{each.key}"] if each.type is bool else [f"--{each.key}", str(value)]
    return tuple(arguments), tuple(flags)


def format_is_for_file(outputs: int, configured: Collection[str]) -> bool:
    """Return whether --format applies to the only --output, and not to stdout.

    Both must be typed or both `configured`, since otherwise they were not meant for each other.
    """
    format_is_configured = "format" in configured or "json" in configured
    return outputs == 1 and ("output" in configured) == format_is_configured


def parsed_type(each: Declared) -> Any:
    """Return the type for typer to parse a flag to. An option with several types becomes `str`."""
    kinds = [each.type] if get_origin(each.type) is Literal else get_args(each.type) or [each.type]
    kinds = [kind for kind in kinds if kind is not type(None)]
    if each.option.path not in (None, "maybe"):
        kind: Any = Path
    else:
        kind = kinds[0] if len(kinds) == 1 and kinds[0] is not Any else str
    return list[kind] if each.option.repeats else kind

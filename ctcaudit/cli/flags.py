"""The options that only the command line has, and what each option looks like as a flag."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from ctcaudit.options.commands import COMMANDS
from ctcaudit.options.declaring import Declared, Option, Options, PathName, declared
from ctcaudit.report.writers import formats


@dataclass(frozen=True, kw_only=True)
class PrintingOptions(Options):
    """How a document is printed."""

    heading = "Report"

    format: Annotated[Literal["text", "json"] | None, Option("text (default) or json.", "NAME")] = (
        None
    )
    json: Annotated[bool, Option("The same as --format json.")] = False


@dataclass(frozen=True, kw_only=True)
class ReportingOptions(Options):
    """Where a report goes, and in which formats."""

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


SHOWING: dict[str, type[Options]] = {
    "report": ReportingOptions,
    "document": PrintingOptions,
    "text": Options,
    "data": Options,
}


def group_by_code(command: str) -> list[Declared]:
    """A command's arguments and flags."""
    return declared(COMMANDS[command]) + declared(SHOWING[COMMANDS[command].shows])


def typed_as(each: Declared) -> Any:
    """The type that a flag is parsed to. Whatever Python takes in several forms is text here."""
    kinds = [each.type] if get_origin(each.type) is Literal else get_args(each.type) or [each.type]
    kinds = [kind for kind in kinds if kind is not type(None)]
    if each.option.path not in (None, "maybe"):
        kind: Any = Path
    else:
        kind = kinds[0] if len(kinds) == 1 and kinds[0] is not Any else str
    return list[kind] if each.option.repeats else kind

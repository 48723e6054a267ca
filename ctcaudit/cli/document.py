"""Output for the commands whose result is not a list of findings."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, NoReturn

import typer

from ctcaudit.cli import streams
from ctcaudit.errors import InputError
from ctcaudit.results.envelope import envelope
from ctcaudit.writers import json_text
from ctcaudit.writers.layout import Palette


@dataclass(frozen=True)
class DocumentFlags:
    heading: ClassVar[str] = "Report"

    format: Annotated[
        Literal["text", "json"] | None,
        typer.Option("--format", metavar="NAME", help="text (default) or json."),
    ] = None
    json: Annotated[bool, typer.Option("--json", help="The same as --format json.")] = False

    def __post_init__(self) -> None:
        if self.json and self.format == "text":
            raise InputError("--json and --format text disagree", "Give one of them.")


def emit(
    flags: DocumentFlags,
    command: str,
    body: dict[str, Any],
    text: Callable[[Palette], str],
    ok: bool = True,
) -> NoReturn:
    """Print `body` in the JSON envelope, or else the text. Exit 0 if `ok`, else 1."""
    if flags.json or flags.format == "json":
        streams.show(json_text.dumps(envelope(command, ok) | body))
    else:
        streams.show(text(streams.palette(sys.stdout)).rstrip("\n") + "\n")
    raise typer.Exit(0 if ok else 1)

"""Builds the typer application from the declared options, and parses a command line with it."""

import inspect
from collections.abc import Callable
from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from ctcaudit.cli import streams
from ctcaudit.cli.config import Configuration
from ctcaudit.cli.flags import SHOWING, group_by_code, typed_as
from ctcaudit.errors import InputError
from ctcaudit.options.commands import COMMANDS
from ctcaudit.options.declaring import Declared, Option, Options, declared
from ctcaudit.util.version import __version__

_ABOUT = """Find the samples that make a CTC loss infinite, and why, before training.

Examples:
  ctcaudit check manifest.csv
  ctcaudit check train.jsonl --model wav2vec2
  ctcaudit loss logits.npy labels.txt --json

Exit codes:
  0 no error found    1 errors found    2 could not run    130 interrupted
"""

# Every command has these. `main` acts on them, since they must work even if parsing fails.
_CONFIG_HELP = "Read defaults from this file, not from the nearest ctcaudit.toml or pyproject.toml."
_SHARED = [
    Declared("config", str, None, Option(_CONFIG_HELP, "FILE", path="read"), None),
    Declared("debug", bool, False, Option("Show the traceback of a failure."), None),
]


@dataclass(frozen=True)
class Invocation:
    """A parsed command line. `configured` has the options that took their value from `config`."""

    command: str
    options: Options
    showing: Options
    config: Path | None
    config_was_found: bool
    configured: frozenset[str]


def parse(words: list[str], config: Configuration) -> Invocation | int:
    """What to run, or the exit code if typer has answered by itself, as it does to --help."""
    app = typer.Typer(help=_ABOUT, context_settings={"help_option_names": ["-h", "--help"]})
    app.callback(invoke_without_command=True)(_top_level)
    named = [words[0]] if words and words[0] in COMMANDS else []
    for name in named or COMMANDS:
        app.command(name, help=_help(name))(_command(name, config))
    defaults = dict.fromkeys(named, config.default_map())
    try:
        return app(words, "ctcaudit", standalone_mode=False, default_map=defaults) or 0
    except SystemExit as stop:  # rich exits with 1 if the reader of the help has gone away
        return 0 if {"--help", "-h"} & set(words) else int(stop.code or 0)
    except typer.TyperException as error:
        hint = f"Run '{' '.join(['ctcaudit', *named])} --help' for the options."
        raise InputError(error.format_message().replace("Value error, ", ""), hint) from error


def _top_level(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", metavar="")
    ] = False,
) -> None:
    if version:
        streams.show(f"ctcaudit {__version__}\n")
        raise typer.Exit
    if context.invoked_subcommand is None:
        raise InputError("no command was given", "Run 'ctcaudit --help' to see them.")


def _help(name: str) -> str:
    """The docstring, with each paragraph but the examples on one line, for typer to wrap."""
    about, _, examples = inspect.cleandoc(COMMANDS[name].__doc__ or "").partition("Examples:\n")
    paragraphs = [" ".join(paragraph.split()) for paragraph in about.strip().split("\n\n")]
    return "\n\n".join([*paragraphs, f"Examples:\n{examples}"])


def _command(name: str, config: Configuration) -> Callable[..., Invocation]:
    def invocation(**values: Any) -> Invocation:
        given = config.without_displaced({k: v for k, v in values.items() if v is not None})
        options, showing = (
            kind(**{each.name: given[each.name] for each in declared(kind) if each.name in given})
            for kind in (COMMANDS[name], SHOWING[COMMANDS[name].shows])
        )
        configured = frozenset(config.used & given.keys())
        path = config.path if configured else None
        return Invocation(name, options, showing, path, values["config"] is None, configured)

    parameters = list(map(_parameter, [*group_by_code(name), *_SHARED]))
    vars(invocation)["__signature__"] = inspect.Signature(parameters)
    invocation.__annotations__ = {each.name: each.annotation for each in parameters}
    return invocation


def _parameter(each: Declared) -> inspect.Parameter:
    """The default is None throughout, so that the options' own defaults stand in one place."""
    option, required = each.option, each.default is MISSING
    metavar = option.metavar or ""  # or typer shows <bool>, as if a switch took a value
    shown: dict[str, Any] = {"metavar": metavar, "help": option.help, "show_default": False}
    if option.positional:
        flag = typer.Argument(**shown)
    else:
        shown["help"] += " May be repeated." if option.repeats else ""
        names = filter(None, [f"--{each.key}", option.short])
        flag = typer.Option(*names, rich_help_panel=each.heading, **shown)
    return inspect.Parameter(
        each.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if required else None,
        annotation=Annotated[typed_as(each) if required else typed_as(each) | None, flag],
    )

"""Build the typer application from the declared options, and parse a command line with it."""

import inspect
from dataclasses import MISSING, dataclass
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from ctcaudit.cli import streams
from ctcaudit.cli.config import Configuration
from ctcaudit.cli.flags import OUTPUT_OPTIONS, flags_of, parsed_type
from ctcaudit.errors import InputError
from ctcaudit.options.commands import COMMANDS
from ctcaudit.options.declaring import Declared, Option, Options, declared
from ctcaudit.util.version import __version__

# A paragraph that opens with \b is not wrapped.
_ABOUT = """Find the samples that make a CTC loss infinite, and why, before training.

\b
Examples:
  ctcaudit check manifest.csv
  ctcaudit check train.jsonl --model wav2vec2
  ctcaudit loss logits.npy labels.txt --json

\b
Exit codes:
  0 no error found    1 errors found    2 could not run    130 interrupted
"""

# Every command has these. `main` acts on them, since they must work even if parsing fails.
_CONFIG_HELP = "Read defaults from this file, not from the nearest ctcaudit.toml or pyproject.toml."
_SHARED = [
    Declared("config", str, None, Option(_CONFIG_HELP, "FILE", path="read"), None),
    Declared("debug", bool, False, Option("Show the traceback of a failure."), None),
]
_HELP_FLAGS = {"help_option_names": ["-h", "--help"]}


@dataclass(frozen=True)
class Invocation:
    """A parsed command line: the command's own options, its output options, and its config."""

    command: str
    options: Options
    output_options: Options
    config: Configuration


def typed_options(command: str, arguments: list[str]) -> dict[str, Any]:
    """Return the options in `arguments` by name, skipping whatever cannot be parsed."""
    app = typer.Typer(add_completion=False)
    _add_command(app, command, Configuration())
    context = typer.main.get_command(app).make_context(
        command, arguments, resilient_parsing=True, ignore_unknown_options=True
    )
    sources = {name: context.get_parameter_source(name) for name in [*context.params, "help"]}
    names = [name for name, source in sources.items() if source and source.name == "COMMANDLINE"]
    return {name: context.params.get(name) for name in names}


def parse(words: list[str], config: Configuration) -> Invocation | int:
    """Return the command to run, or the exit code if typer has handled it, as with --help."""
    app = typer.Typer(help=_ABOUT, rich_markup_mode=None, context_settings=_HELP_FLAGS)
    app.callback(invoke_without_command=True)(_top_level)
    named = [words[0]] if words and words[0] in COMMANDS else []
    for name in named or COMMANDS:
        _add_command(app, name, config)
    defaults = {name: config.as_flags(name) for name in named}
    try:
        return app(words, "ctcaudit", standalone_mode=False, default_map=defaults) or 0
    except SystemExit as stop:  # typer exits with 1 if the reader of the help has gone away
        return 0 if {"--help", "-h"} & set(words) else int(stop.code or 0)
    except typer.TyperException as error:
        hint = f"Run '{' '.join(['ctcaudit', *named])} --help' for the options."
        raise InputError(error.format_message().replace("Value error, ", ""), hint) from error


def _top_level(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        streams.show(f"ctcaudit {__version__}\n")
        raise typer.Exit
    if context.invoked_subcommand is None:
        raise InputError("no command was given", "Run 'ctcaudit --help' to see them.")


class _Command(TyperCommand):
    """A command whose help lists the flags in groups, and without Python's type names."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Write a section for the arguments, and one for each group of flags."""
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for each in [*flags_of(self.name or ""), *_SHARED]:
            option, names = each.option, [each.option.short, f"--{each.key}"]
            name = f"{', '.join(filter(None, names))} {option.metavar or ''}".strip()
            text = option.help + (" May be repeated." if option.repeats else "")
            if option.positional:
                sections["Arguments"].append((option.metavar or each.name, option.help))
            else:
                required = " Required." if each.default is MISSING else ""
                sections.setdefault(each.heading or "Options", []).append((name, text + required))
        sections["Options"].append(("-h, --help", "Show this message and exit."))
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows, col_max=24)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Return the usage line's words, with each argument as its option declares it."""
        arguments = [each for each in flags_of(self.name or "") if each.option.positional]
        names = {each.option.metavar or each.name: each.default is MISSING for each in arguments}
        return ["[OPTIONS]", *(name if needed else f"[{name}]" for name, needed in names.items())]


def _add_command(app: typer.Typer, name: str, config: Configuration) -> None:
    """Register a function that has the command's flags as parameters and returns an Invocation."""

    def invocation(**values: Any) -> Invocation:
        given = {key: value for key, value in values.items() if value is not None}
        options, output_options = (
            kind(**{each.name: given[each.name] for each in declared(kind) if each.name in given})
            for kind in (COMMANDS[name], OUTPUT_OPTIONS[COMMANDS[name].shows])
        )
        return Invocation(name, options, output_options, config)

    parameters = list(map(_parameter, [*flags_of(name), *_SHARED]))
    vars(invocation)["__signature__"] = inspect.Signature(parameters)
    invocation.__annotations__ = {each.name: each.annotation for each in parameters}
    # Under `run`, the flags after the program belong to the program.
    settings = {**_HELP_FLAGS, "allow_interspersed_args": name != "run"}
    text = inspect.cleandoc(COMMANDS[name].__doc__ or "").replace("Examples:", "\b\nExamples:")
    summary = " ".join(text.partition("\n\n")[0].split())
    app.command(name, cls=_Command, help=text, short_help=summary, context_settings=settings)(
        invocation
    )


def _parameter(each: Declared) -> inspect.Parameter:
    """Return an option as a typer parameter. Its default is None, as the dataclass has its own."""
    option, required = each.option, each.default is MISSING
    if option.positional:
        flag = typer.Argument(metavar=option.metavar)
    else:  # shell completion shows the help
        flag = typer.Option(*filter(None, [f"--{each.key}", option.short]), help=option.help)
    return inspect.Parameter(
        each.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if required else None,
        annotation=Annotated[parsed_type(each) if required else parsed_type(each) | None, flag],
    )

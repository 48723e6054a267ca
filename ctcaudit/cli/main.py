"""The entry point: finds the command, runs it, and owns the exit code."""

import os
import shlex
import sys
import traceback
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from difflib import get_close_matches
from itertools import pairwise

from ctcaudit.cli import interrupts, streams
from ctcaudit.cli.config import Configuration, configuration_for
from ctcaudit.cli.flags import group_by_code
from ctcaudit.cli.parsing import Invocation, parse
from ctcaudit.errors import CtcAuditError, InputError
from ctcaudit.options.commands import COMMANDS
from ctcaudit.report.writers import json_report, layout
from ctcaudit.util.wording import escape_controls, quoted

CANNOT_RUN = 2


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line. Without `argv` it is the process's own, and takes over its signals."""
    if argv is None:
        argv = sys.argv[1:]
        interrupts.install()
    words = _program_apart(_command_first(list(argv)))
    flags = words[: words.index("--")] if "--" in words else words
    command = words[0] if words and words[0] in COMMANDS else None
    config = Configuration()
    streams.begin()
    try:
        if command is None:
            return _without_command(words)
        if not {"--help", "-h"} & set(flags):
            config = configuration_for(command, _value_of("--config", flags))
        parsed = parse(words, config)
        if not isinstance(parsed, Invocation):
            return parsed
        from ctcaudit.cli.running import run

        return run(parsed)
    except KeyboardInterrupt:
        return interrupts.exit_code()
    except Exception as error:
        if interrupts.happened():  # a library may turn the interrupt into an error of its own
            return interrupts.exit_code()
        if "--debug" in flags:
            streams.tell(traceback.format_exc())
        _report_failure(_explained(error), command, _json_on_stdout(command, flags, config))
        return CANNOT_RUN


def _command_first(words: list[str]) -> list[str]:
    """Flags may stand before the command, and `help NAME` is `NAME --help`."""
    if words[:1] == ["help"]:
        return [*words[1:2], "--help"]
    if words and words[0].startswith("-"):
        for place, word in enumerate(words):
            if word in COMMANDS and "--" not in words[:place]:
                return [word, *words[:place], *words[place + 1 :]]
    return words


def _program_apart(words: list[str]) -> list[str]:
    """Put `--` before the program of `run`, so that the flags after it are the program's own."""
    if words[:1] != ["run"]:
        return words
    valued = [each for each in group_by_code("run") if each.option.metavar]
    with_value = {"--config", *(f"--{each.key}" for each in valued)}
    with_value |= {each.option.short for each in valued if each.option.short}
    place = 1
    while place < len(words) and words[place].startswith("-") and words[place] != "--":
        place += 2 if words[place] in with_value else 1
    is_apart = place >= len(words) or words[place] == "--"
    return words if is_apart else [*words[:place], "--", *words[place:]]


def _without_command(words: list[str]) -> int:
    if not words and "_CTCAUDIT_COMPLETE" not in os.environ:
        with redirect_stdout(sys.stderr):
            parse(["--help"], Configuration())
        return CANNOT_RUN
    if words and not words[0].startswith("-"):
        name = words[0]
        close = get_close_matches(name, COMMANDS, 1)
        hint = f"Did you mean '{close[0]}'?" if close else f"Commands: {', '.join(COMMANDS)}."
        if os.path.isfile(name) or (os.path.isdir(name) and not close):
            path = shlex.quote(name)
            hint = f"To check a manifest, run: ctcaudit check {path}"
            if name.lower().endswith((".npy", ".npz", ".safetensors")):
                hint = f"For the losses of saved scores, run: ctcaudit loss {path} LABELS"
        raise InputError(f"there is no command {quoted(name)}", hint)
    code = parse(words, Configuration())
    assert isinstance(code, int)
    return code


def _value_of(flag: str, flags: list[str]) -> str | None:
    """Read from the raw words, for what must be known before they are parsed, or if that fails."""
    words = [
        part for word in flags for part in (word.split("=", 1) if word[:2] == "--" else [word])
    ]
    return dict(pairwise(words)).get(flag)


def _json_on_stdout(command: str | None, flags: list[str], config: Configuration) -> bool:
    if command == "run":  # stdout is the program's
        return False
    typed_format = "json" if "--json" in flags else _value_of("--format", flags)
    if typed_format:
        wanted = typed_format == "json"
        outputs = sum(word.split("=")[0] in ("--output", "-o") for word in flags)
    else:
        wanted = config.values.get("json") is True or config.values.get("format") == "json"
        named = config.values.get("output", [])
        outputs = len(named) if isinstance(named, list) else 1
    gives_report = command is not None and COMMANDS[command].shows == "report"
    return wanted and not (outputs == 1 and gives_report)  # a single output takes the format


def _explained(error: Exception) -> CtcAuditError:
    if isinstance(error, CtcAuditError):
        return error
    if isinstance(error, MemoryError):
        return CtcAuditError("out of memory", "Free some, or audit a part of the data at a time.")
    if isinstance(error, OSError) and error.filename and error.strerror:
        return CtcAuditError(f"{error.filename}: {error.strerror}")
    return CtcAuditError(
        f"ctcaudit crashed: {type(error).__name__}: {error}",
        "This is a fault in ctcaudit. Run it again with --debug, and report the traceback.",
    )


def _report_failure(error: CtcAuditError, command: str | None, as_json: bool) -> None:
    paint = streams.palette(sys.stderr)
    first, *rest = error.message.split("\n")
    lines = [f"{paint.error('error:')} {escape_controls(first)}"]
    lines += [f"     | {escape_controls(line)}" for line in rest]
    if error.hint:
        lines += layout.labelled(paint.hint("hint: "), error.hint, paint)
    streams.tell("\n".join(lines) + "\n")
    if as_json and not streams.stdout_was_used():
        with suppress(CtcAuditError):
            streams.show(json_report.error_document(command, error))

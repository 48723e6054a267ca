"""The entry point: finds the command, runs it, and owns the exit code."""

import atexit
import gc
import os
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

from ctcaudit.cli import interrupts, streams
from ctcaudit.errors import CtcAuditError, InputError
from ctcaudit.support.version import __version__
from ctcaudit.wording import quoted

# Command NAME is the function NAME in ctcaudit/cli/NAME.py. Only the one that runs is imported.
COMMANDS = {
    "check": "Find the samples of a dataset that CTC cannot align, and why.",
    "models": "List the model presets, with their stages and frames per second.",
    "loss": "Compute the losses of a saved batch, and name the cause of each broken one.",
    "plan": "Compare model settings by the samples and hours that each would lose.",
    "explain": "Show one sample in full: its tokens, its frames, its best path.",
    "score": "Run a trained model, and rank the transcripts by how badly they fit.",
    "doctor": "Show versions and devices, and test each back end.",
    "schema": "Print the JSON Schema of the reports.",
}

_AUDITS = ("check", "loss", "score")

CANNOT_RUN = 2

_HELP = """\
Usage: ctcaudit COMMAND [OPTIONS] [ARGUMENTS]

  Find the samples that make a CTC loss infinite, and why, before training.

Commands:
{commands}

Options:
  --version   Print the version.
  -h, --help  Show this help. After a command, show that command's.

Examples:
  ctcaudit check manifest.csv                 # it has transcripts and output lengths
  ctcaudit check train.jsonl --model wav2vec2 # work the lengths out from the audio
  ctcaudit loss logits.npy labels.txt --json  # each sample's loss, for a program

Exit codes:
  0 no error found    1 errors found    2 could not run    130 interrupted
"""


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line. Without `argv` it is the process's own, and takes over its signals."""
    if argv is None:
        argv = sys.argv[1:]
        interrupts.install()
        # Collections during the imports and at exit free little, and cost a tenth of a small run.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    flags = list(argv[: argv.index("--")] if "--" in argv else argv)
    name = _command_word(flags)
    configured: dict[str, Any] = {}
    streams.begin()
    try:
        return _dispatch(name, list(argv), configured)
    except KeyboardInterrupt:
        return interrupts.exit_code()
    except Exception as error:
        if interrupts.happened():  # a library may turn the interrupt into an error of its own
            return interrupts.exit_code()
        if "--debug" in flags:
            streams.tell(traceback.format_exc())
        command = name if name in COMMANDS else None
        _report_failure(_explained(error), command, _json_on_stdout(command, flags, configured))
        return CANNOT_RUN


def _command_word(flags: list[str]) -> str | None:
    if flags and not flags[0].startswith("-"):
        return flags[0]
    return next((word for word in flags if word in COMMANDS), None)


def _dispatch(name: str | None, argv: list[str], configured: dict[str, Any]) -> int:
    if name in COMMANDS:
        from ctcaudit.cli.command import run_command

        argv.remove(name)
        return run_command(name, argv, list(COMMANDS), configured)
    if name == "help":
        return _dispatch(argv[1] if argv[1:] else None, [*argv[1:2], "--help"], configured)
    if name is not None:
        close = get_close_matches(name, COMMANDS, 1)
        hint = f"Did you mean '{close[0]}'?" if close else f"Commands: {', '.join(COMMANDS)}."
        if not close and os.path.exists(name):
            hint = f"To check that file, run 'ctcaudit check {name}'."
        raise InputError(f"there is no command {quoted(name)}", hint)
    if "--version" in argv:
        streams.show(f"ctcaudit {__version__}\n")
        return 0
    rows = "\n".join(f"  {command:<8} {summary}" for command, summary in COMMANDS.items())
    if "--help" in argv or "-h" in argv:
        streams.show(_HELP.format(commands=rows))
        return 0
    if not argv:
        streams.tell(_HELP.format(commands=rows))
        return CANNOT_RUN
    raise InputError("no command was given", "Run 'ctcaudit --help' to see them.")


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


def _json_on_stdout(command: str | None, flags: list[str], configured: dict[str, Any]) -> bool:
    """Read from the raw words, because a usage error leaves no parsed options."""
    words = [part for word in flags for part in word.split("=", 1)]
    given = dict(zip(words, [*words[1:], ""], strict=False))
    if "--json" in given or "--format" in given:
        wanted = "--json" in given or given["--format"] == "json"
        outputs = words.count("--output") + words.count("-o")
    else:
        wanted = bool(configured.get("json")) or configured.get("format") == "json"
        outputs = len(configured.get("output", ()))
    return wanted and (outputs != 1 or command not in _AUDITS)  # an only output takes the format


def _report_failure(error: CtcAuditError, command: str | None, as_json: bool) -> None:
    from ctcaudit.writers import json_report, layout

    paint = streams.palette(sys.stderr)
    first, *rest = error.message.split("\n")
    lines = [f"{paint.error('error:')} {layout.inert(first)}"]
    lines += [f"     | {layout.inert(line)}" for line in rest]
    if error.hint:
        lines += layout.labelled(paint.hint("hint: "), error.hint, paint)
    streams.tell("\n".join(lines) + "\n")
    if as_json and not streams.stdout_was_used():
        with suppress(CtcAuditError):
            streams.show(json_report.error_document(command, error))

"""The entry point: parse the command line, run the command, and turn any failure into exit 2."""

import gc
import os
import re
import sys
import traceback
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from difflib import get_close_matches
from typing import Any

from ctcaudit.cli import interrupts, streams
from ctcaudit.cli.config import Configuration, load_configuration
from ctcaudit.cli.flags import format_is_for_file
from ctcaudit.cli.parsing import Invocation, parse, typed_options
from ctcaudit.errors import CtcAuditError, InputError
from ctcaudit.options.commands import COMMANDS
from ctcaudit.report.writers import json_text, layout
from ctcaudit.util.wording import escape_controls, quote_word, quoted, redact_urls

CANNOT_RUN = 2


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line and return its exit code.

    Without `argv`, read `sys.argv` and set up this process: its signals and streams.
    """
    if argv is None:
        argv = sys.argv[1:]
        interrupts.install()
        streams.prefer_utf8()
        gc.set_threshold(20_000)  # imports and parsed rows make many objects, and few cycles
    words = list(argv)
    command = words[0] if words and words[0] in COMMANDS else None
    typed: dict[str, Any] = {}
    config = Configuration()
    try:
        if not words and "_CTCAUDIT_COMPLETE" not in os.environ:
            with redirect_stdout(sys.stderr):
                parse(["--help"], config)
            return CANNOT_RUN
        typed = typed_options(command or "check", words[1:])  # a mistyped command may have --json
        if command and "help" not in typed:
            config = load_configuration(command, typed)
        elif words and not command and not words[0].startswith("-"):
            raise _unknown_command(words[0])
        parsed = parse(words, config)
        if not isinstance(parsed, Invocation):
            return parsed
        from ctcaudit.cli.running import run

        return run(parsed, typed)
    except KeyboardInterrupt:
        return interrupts.exit_code()
    except Exception as error:
        if interrupts.happened():  # a library may turn the interrupt into an error of its own
            return interrupts.exit_code()
        if typed.get("debug"):
            streams.write_stderr(traceback.format_exc())
        _report_failure(_as_user_error(error), command, _json_on_stdout(command, typed, config))
        return CANNOT_RUN


def _unknown_command(name: str) -> InputError:
    close = get_close_matches(name, COMMANDS, 1)
    hint = f"Did you mean '{close[0]}'?" if close else f"Commands: {', '.join(COMMANDS)}."
    if os.path.isfile(name) or (os.path.isdir(name) and not close):
        path = quote_word(name)
        hint = f"To check a manifest, run: ctcaudit check {path}"
        if name.lower().endswith((".npy", ".npz", ".safetensors")):
            hint = f"For the losses of saved scores, run: ctcaudit loss {path} LABELS"
    return InputError(f"there is no command {quoted(name)}", hint)


def _json_on_stdout(command: str | None, typed: dict[str, Any], config: Configuration) -> bool:
    """Return whether the failed command would have printed a JSON document."""
    if command == "run":  # stdout belongs to the watched program
        return False
    given = config.values | typed
    outputs = given.get("output", []) if COMMANDS[command or "check"].shows == "report" else []
    count = len(outputs) if isinstance(outputs, list | tuple) else 1
    is_json = given.get("json") is True or given.get("format") == "json"
    return is_json and not format_is_for_file(count, config.values.keys())


def _as_user_error(error: Exception) -> CtcAuditError:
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
    # A URL that was typed in place of a path has lost one of its two slashes.
    message = re.sub(r"\b(https?|ftp|s3|gs):[/\\]\b", r"\1://", error.message)
    message, hint = redact_urls((message, error.hint))
    first, *rest = message.split("\n")
    lines = [f"{paint.error('error:')} {escape_controls(first)}"]
    lines += [f"     | {escape_controls(line)}" for line in rest]
    if hint:
        lines += layout.labelled(paint.hint("hint: "), hint, paint)
    streams.write_stderr("\n".join(lines) + "\n")
    if as_json:
        failure = {"error": {"message": message, "hint": hint}}
        with suppress(CtcAuditError):
            streams.show(json_text.dumps(json_text.envelope(command, ok=False) | failure))

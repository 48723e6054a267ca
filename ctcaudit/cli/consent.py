"""A config that was found, not named, may have come with a download. This limits what it can do."""

import hashlib
import os
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ctcaudit.cli import streams
from ctcaudit.cli.parsing import Invocation
from ctcaudit.errors import InputError
from ctcaudit.options.declaring import Declared, declared
from ctcaudit.util.hub import is_hub_name
from ctcaudit.util.outputs import cache_folder
from ctcaudit.util.user_code import names_function
from ctcaudit.util.wording import escape_controls


def obtain(invocation: Invocation) -> list[Path]:
    """Say what a found config does beyond reading, and ask on a terminal.

    Returns what it writes outside its folder. Those paths may replace only our own kind of file.
    """
    config = invocation.config
    if config is None or not invocation.config_was_found:
        return []
    effects, outside = [], []
    for each, value in _configured_values(invocation):
        if each.option.effect == "imports":
            functions = filter(names_function, re.split(r"[\s,]+", value))
            effects += [f"import and run {function}" for function in functions]
        if each.option.effect == "connects" and value != "local":
            effects.append(f"connect to {value}")
        if each.option.path == "maybe" and is_hub_name(value) and not os.path.exists(value):
            effects.append(f"download {value} from the Hugging Face hub")
        if each.option.path in ("written", "written folder") and _is_outside(Path(value), config):
            effects.append(f"write {value}, which is outside its folder")
            outside.append(Path(value))
    if effects:
        lines = [f"note: {config} makes ctcaudit {effect}" for effect in effects]
        streams.tell("".join(f"{escape_controls(line)}\n" for line in lines))
        _require_agreement(config, effects)
    return outside


def _configured_values(invocation: Invocation) -> Iterator[tuple[Declared, str]]:
    for options in invocation.options, invocation.showing:
        for each in declared(type(options)):
            if each.name in invocation.configured:
                value: Any = getattr(options, each.name)
                values = value if isinstance(value, list | tuple) else [value]
                yield from ((each, str(item)) for item in values)


def _is_outside(path: Path, config: Path) -> bool:
    """A link inside the folder can lead out of it."""
    folder = os.path.realpath(config.parent)
    return not Path(os.path.realpath(path)).is_relative_to(folder)


def _require_agreement(config: Path, effects: list[str]) -> None:
    """Without a terminal the run goes on, unless this very content was refused on one."""
    asked = repr((os.path.realpath(config), config.read_bytes(), [e.split()[0] for e in effects]))
    record = cache_folder() / "consent" / hashlib.sha256(asked.encode()).hexdigest()[:32]
    answer = ""
    with suppress(OSError):
        answer = record.read_text()
    if not answer and streams.is_terminal(sys.stdin) and streams.is_terminal(sys.stderr):
        streams.tell("Allow that? The answer is kept until the file changes. [y/N] ")
        answer = "yes" if sys.stdin.readline().strip().lower() in ("y", "yes") else "no"
        with suppress(OSError):  # with nowhere to keep it, the question is asked again
            record.parent.mkdir(parents=True, exist_ok=True)
            record.write_text(answer)
    if answer == "no":
        raise InputError(
            f"{config} was not allowed to do that",
            f"To allow it, give --config {shlex.quote(str(config))}. To run without it, give "
            f"--config {os.devnull}.",
        )

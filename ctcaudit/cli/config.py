"""Read defaults for flags from `ctcaudit.toml`, or from `[tool.ctcaudit]` in `pyproject.toml`.

A top-level key applies to every command that has the flag. A table named after a command applies
to that command alone, and takes precedence.
"""

import os
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from ctcaudit.cli.flags import flags_of
from ctcaudit.cli.found_config import refuse_unsafe
from ctcaudit.errors import InputError
from ctcaudit.options.commands import COMMANDS
from ctcaudit.options.declaring import Declared
from ctcaudit.util.limits import MAX_CONFIG_BYTES, size_in_words
from ctcaudit.util.wording import quoted

# In a file, --write-baseline would make every run pass.
_COMMAND_LINE_ONLY = ("config", "debug", "help", "write-baseline")
# Other commands have flags of these names too, but cannot write a report's formats.
_FOR_REPORTS = ("format", "json", "output")
# Setting one option of a group also overrides the others, which say the same thing another way.
_ALTERNATIVES = ({"format", "json"}, {"model", "frames", "stride", "frame_ms"})


@dataclass(frozen=True)
class Configuration:
    """The TOML values that a file gives to one command's options, except those that were typed.

    `was_found` is true if the file was found by searching, and not named with --config.
    """

    path: Path | None = None
    values: dict[str, Any] = field(default_factory=dict)
    was_found: bool = False

    def as_flags(self, command: str) -> dict[str, Any]:
        """Validate the values, and return them as they would be typed, for typer to parse."""
        flags = {}
        for each in flags_of(command):
            if self.path and each.name in self.values:
                flags[each.name] = typed = _as_typed(self.path, each, self.values[each.name])
                is_report = each.name == "output" and COMMANDS[command].shows != "data"
                if self.was_found:
                    for word in typed if each.option.repeats else [typed]:
                        refuse_unsafe(self.path, each, word, is_report)
        return flags


def load_configuration(command: str, typed: Mapping[str, Any]) -> Configuration:
    """Read the file that --config names, or else the nearest from the working directory upward."""
    named = typed.get("config")
    path, table = (Path(named), _read(Path(named), required=True)) if named else _find()
    if path is None or not table:
        return Configuration()
    _refuse_unknown_keys(path, table)
    options = _configurable(command)
    if COMMANDS[command].shows != "report":
        table = {key: value for key, value in table.items() if key not in _FOR_REPORTS}
    shared = {options[key].name: value for key, value in table.items() if key in options}
    own = {options[key].name: value for key, value in table.get(command, {}).items()}
    values = _not_overridden(_not_overridden(shared, own) | own, typed)
    return Configuration(path if values else None, values, was_found=not named)


def _not_overridden(values: dict[str, Any], winners: Collection[str]) -> dict[str, Any]:
    """Return `values` without the options in `winners` and their alternatives."""
    lost = set(winners).union(*(group for group in _ALTERNATIVES if not group.isdisjoint(winners)))
    return {name: value for name, value in values.items() if name not in lost}


def _as_typed(path: Path, each: Declared, value: Any) -> Any:
    """Convert a TOML value to a flag's text, a list of texts or a bool. Raise if it is invalid."""
    if each.type is bool:
        if not isinstance(value, bool):
            raise InputError(f"{path}: {each.key} must be true or false, without quotes")
        return value
    if isinstance(value, dict) and each.option.repeats:
        value = [f"{left}={right}" for left, right in value.items()]
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, bool | dict | list) for item in items):
        raise InputError(f"{path}: {each.key} takes what --{each.key} takes, not {value!r:.60}")
    if len(items) != 1 and not each.option.repeats and each.option.path not in (None, "maybe"):
        raise InputError(f"{path}: {each.key} takes one path, not a list")
    words = [_from_folder(path.parent, each, str(item)) for item in items]
    typed = words if each.option.repeats else ",".join(words)
    try:
        each.checked(typed)
    except InputError as error:
        raise InputError(f"{path}: bad value for {each.key}: {value!r:.60}", error.hint) from error
    return typed


def _from_folder(folder: Path, each: Declared, word: str) -> str:
    """Resolve `word` from the config's folder, if the option takes it as a path."""
    beside = str(folder / os.path.expanduser(word))
    if each.option.path == "maybe":
        return beside if word and os.path.exists(beside) else word
    return beside if each.option.path else word


def _find() -> tuple[Path | None, dict[str, Any] | None]:
    for folder in (Path.cwd(), *Path.cwd().parents):
        for path in (folder / "ctcaudit.toml", folder / "pyproject.toml"):
            if os.path.isfile(path):
                near = Path(os.path.relpath(path))
                if (table := _read(near, required=False)) is not None:
                    return near, table
    return None, None


def _read(path: Path, required: bool) -> dict[str, Any] | None:
    """Return ctcaudit's table in the file, or None for a pyproject.toml that has none."""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read the configuration {path}: {error.strerror}") from error
    shared = path.name == "pyproject.toml"
    if shared and not required and b"ctcaudit" not in data:
        return None  # it has no table of ours, so do not report its syntax errors
    if len(data) > MAX_CONFIG_BYTES:
        raise InputError(
            f"{path} is larger than {size_in_words(MAX_CONFIG_BYTES)}, the limit for a config",
            "Check that it is the file you meant.",
        )
    encoding = "utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    try:
        document = tomllib.loads(data.decode(encoding))
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text", "Save it as UTF-8.") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid TOML: {error}", 'Write each setting like model = "wav2vec2".'
        ) from error
    tools = document.get("tool")
    if isinstance(tools, dict) and isinstance(tools.get("ctcaudit"), dict):
        if not shared and len(document) > 1:
            raise InputError(
                f"{path} has keys both inside and outside [tool.ctcaudit]", "Put them in one place."
            )
        return dict(tools["ctcaudit"])
    if shared and required:
        raise InputError(f"{path} has no [tool.ctcaudit] table", "Add one, or leave out --config.")
    return None if shared else document


def _configurable(command: str) -> dict[str, Declared]:
    flags = (each for each in flags_of(command) if not each.option.positional)
    return {each.key: each for each in flags if each.key not in _COMMAND_LINE_ONLY}


def _refuse_unknown_keys(path: Path, table: dict[str, Any]) -> None:
    every = [key for command in COMMANDS for key in _configurable(command)]
    for key, value in table.items():
        if key in COMMANDS:
            if not isinstance(value, dict):
                raise InputError(f"{path}: {key} is a command", f"Put its keys under [{key}].")
            for inner in value.keys() - _configurable(key):
                raise _unknown(path, inner, list(_configurable(key)), f" for {key}")
        elif key not in every:
            raise _unknown(path, key, [*every, *COMMANDS], "")


def _unknown(path: Path, key: str, known: list[str], scope: str) -> InputError:
    if key in _COMMAND_LINE_ONLY:
        return InputError(f"{path}: {key} cannot be configured", f"Pass --{key} when needed.")
    close = get_close_matches(key.lower(), known, 1)
    hint = f"Did you mean '{close[0]}'?" if close else "Keys are the names of the long flags."
    return InputError(f"{path}: unknown key {quoted(key)}{scope}", hint)

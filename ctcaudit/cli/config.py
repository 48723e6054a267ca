"""Defaults for flags, from `ctcaudit.toml` or `[tool.ctcaudit]` in `pyproject.toml`.

A top-level key serves every command that has the flag. A table named after a command serves
that command alone, and wins.
"""

import os
import re
import tomllib
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

from ctcaudit.cli.flags import group_by_code
from ctcaudit.errors import InputError
from ctcaudit.options.commands import COMMANDS
from ctcaudit.options.declaring import Declared
from ctcaudit.util.limits import MAX_CONFIG_BYTES, MAX_CONFIG_DEPTH, size_in_words
from ctcaudit.util.wording import quoted

# In a file, --write-baseline would make every run pass.
_COMMAND_LINE_ONLY = ("config", "debug", "help", "write-baseline")
# Other commands have flags of these names too, but cannot write a report's formats.
_FOR_REPORTS = ("format", "json", "output")
# An option also displaces those that are other ways to say the same thing.
_ALTERNATIVES = ({"format", "json"}, {"model", "frames", "stride", "frame_ms"})
# tomllib takes quadratic time over the parts of one key, and recurses over brackets.
_KEY_PART = r"""\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_TOO_DEEP = re.compile(
    rf"(?:{_KEY_PART}){{{MAX_CONFIG_DEPTH}}}|(?:\[\s*+){{{MAX_CONFIG_DEPTH + 1}}}"
)


@dataclass
class Configuration:
    """What a file gives one command, by option. `used` are those that typer has asked for."""

    path: Path | None = None
    values: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Declared] = field(default_factory=dict)
    used: set[str] = field(default_factory=set)

    def default_map(self) -> dict[str, Callable[[], Any]]:
        """For typer, which calls an entry only if its flag was not typed."""
        return {name: partial(self._as_typed, name) for name in self.values}

    def without_displaced(self, given: dict[str, Any]) -> dict[str, Any]:
        """The parsed options, less the configured ones for which an alternative was typed."""
        displaced = _displaced_by(given.keys() - self.used) & self.used
        return {name: value for name, value in given.items() if name not in displaced}

    def _as_typed(self, name: str) -> Any:
        each, value, place = self.options[name], self.values[name], f"{self.path}: "
        self.used.add(name)
        if each.type is bool:
            if not isinstance(value, bool):
                raise InputError(f"{place}{each.key} must be true or false, without quotes")
            return value
        if isinstance(value, dict) and each.option.repeats:
            value = [f"{left}={right}" for left, right in value.items()]
        items = value if isinstance(value, list) else [value]
        if any(isinstance(item, bool | dict | list) for item in items):
            raise InputError(
                f"{place}{each.key} takes what --{each.key} takes, not {quoted(str(value))}"
            )
        if len(items) != 1 and not each.option.repeats and each.option.path not in (None, "maybe"):
            raise InputError(f"{place}{each.key} takes one path, not a list")
        words = [self._rebased(each, str(item)) for item in items]
        typed = words if each.option.repeats else ",".join(words)
        try:
            each.checked(typed)
        except InputError as error:
            raise InputError(
                f"{place}bad value for {each.key}: {value!r:.60}", error.hint
            ) from error
        return typed

    def _rebased(self, each: Declared, word: str) -> str:
        """Paths start from the folder of the file."""
        assert self.path is not None
        beside = str(self.path.parent / os.path.expanduser(word))
        if each.option.path == "maybe":
            return beside if word and os.path.exists(beside) else word
        return beside if each.option.path else word


def configuration_for(command: str, named: str | None) -> Configuration:
    """From the file that --config names, else the nearest from the working directory upward."""
    path, table = (Path(named), _read(Path(named), required=True)) if named else _find()
    if path is None or not table:
        return Configuration()
    _refuse_unknown_keys(path, table)
    options = _configurable(command)
    if COMMANDS[command].shows != "report":
        table = {key: value for key, value in table.items() if key not in _FOR_REPORTS}
    shared = {options[key].name: value for key, value in table.items() if key in options}
    own = {options[key].name: value for key, value in table.get(command, {}).items()}
    values = {name: value for name, value in shared.items() if name not in _displaced_by(own)}
    return Configuration(path, values | own, {each.name: each for each in options.values()})


def _find() -> tuple[Path | None, dict[str, Any] | None]:
    for folder in (Path.cwd(), *Path.cwd().parents):
        for path in (folder / "ctcaudit.toml", folder / "pyproject.toml"):
            if os.path.isfile(path):
                near = Path(os.path.relpath(path))
                if (table := _read(near, required=False)) is not None:
                    return near, table
    return None, None


def _read(path: Path, required: bool) -> dict[str, Any] | None:
    """Our table in the file. None for a pyproject.toml that has none."""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read the configuration {path}: {error.strerror}") from error
    shared = path.name == "pyproject.toml"
    if shared and not required and b"ctcaudit" not in data:
        return None  # not ours, so its faults are not ours either
    if len(data) > MAX_CONFIG_BYTES:
        raise InputError(
            f"{path} is larger than {size_in_words(MAX_CONFIG_BYTES)}, the limit for a config",
            "Check that it is the file you meant.",
        )
    encoding = "utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    try:
        text = data.decode(encoding)
        if _TOO_DEEP.search(text):
            raise RecursionError
        document = tomllib.loads(text)
    except RecursionError:
        raise InputError(
            f"{path} is nested over {MAX_CONFIG_DEPTH} levels deep, the limit for a config",
            'Write each setting like model = "wav2vec2".',
        ) from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text", "Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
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
    flags = (each for each in group_by_code(command) if not each.option.positional)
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


def _displaced_by(winners: Collection[str]) -> set[str]:
    return set().union(*(group for group in _ALTERNATIVES if not group.isdisjoint(winners)))

"""Read a toolkit's configuration file as plain data and apply `--set`. No code is run."""

import difflib
import math
import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

from ctcaudit.errors import InputError
from ctcaudit.frame_rules.stages import SYNTAX_HINT
from ctcaudit.util.wording import quoted

Overrides = str | Iterable[str] | Mapping[str, Any]

_REFERENCE = re.compile(r"\$\{([\w.]+)\}")
_MOST_REFERENCES = 10  # in a chain; more means a loop
_MOST_ALIASED_CHARACTERS = 1_000_000  # a few nested aliases can stand for gigabytes
_MISSING_VALUE = "???"  # Hydra's mark for a value that must be given at launch
_ABSENT = object()


@dataclass(frozen=True)
class Config:
    """A configuration whose settings are read by dotted path, such as `jasper.0.stride`.

    >>> config = Config("a.yaml", {"rate": 8000, "data": {"rate": "${rate}"}})
    >>> config.whole("data.rate", 16000), config.section("data").whole("hop", 160)
    (8000, 160)

    folder:    the file's folder, against which the paths in it are resolved.
    overrides: the values of `--set`.
    known:     the paths read or overridden so far, used to detect a typo in `--set`.
    """

    name: str
    root: dict[str, Any]
    folder: Path = Path()
    prefix: str = ""
    overrides: Mapping[str, Any] = field(default_factory=dict)
    known: set[str] = field(default_factory=set, compare=False)

    def with_content(self, content: Any) -> "Config":
        """Return a copy whose settings are `content` (a parsed file) plus the overrides."""
        root = content if isinstance(content, dict) else {}
        original = Config(self.name, root)
        for path, value in self.overrides.items():
            if original.has(path):
                self.known.add(path)
            root = _with_value(root, path.lstrip("+").split("."), value, path)
        return replace(self, root=root)

    def section(self, path: str) -> "Config":
        """Return a view of the settings under `path`. Its errors still show full paths."""
        return replace(self, prefix=f"{self.prefix}{path}.")

    def has(self, path: str) -> bool:
        """Return whether the setting is present, even if it is null."""
        return self._find(path) is not _ABSENT

    def get(self, path: str, default: Any = None) -> Any:
        """Return a setting, or `default` if it is absent, null or Hydra's `???`."""
        value = self._find(path)
        return default if value is None or value is _ABSENT or value == _MISSING_VALUE else value

    def number(self, path: str, default: float) -> float:
        """Return a numeric setting, or raise. Infinity is allowed, since limits often use it."""
        if self._find(path) == _MISSING_VALUE:
            raise InputError(
                f"{self.name}: {self.prefix}{path} is left open",
                f"Give it as you do at launch, with --set {self.prefix}{path}=VALUE.",
            )
        value = self.get(path, default)
        if isinstance(value, str):  # YAML 1.1 reads 1e3 as text, and ESPnet writes `fs: 16k`
            try:
                value = float(re.sub(r"[kK]$", "e3", value))
            except ValueError:
                raise self.refusal(path) from None
        if type(value) not in (int, float) or not -math.inf <= value <= math.inf:
            raise self.refusal(path)
        return value

    def whole(self, path: str, default: int, least: int = 1) -> int:
        """Return an integer setting that is at least `least`, or raise."""
        value = self.number(path, default)
        if not least <= value < 1e9 or value != int(value):
            raise self.refusal(path)
        return int(value)

    def choice(self, path: str, known: Collection[Any], default: Any = None) -> Any:
        """Return a setting if its value is one of `known`, or raise."""
        value = self.get(path, default)
        if value not in list(known):
            raise self.refusal(path)
        return value

    def count(self, path: str) -> int:
        """Return the length of a list setting, or raise if it is not a list."""
        if not isinstance(items := self.get(path), list):
            raise self.refusal(path)
        return len(items)

    def wholes(self, path: str, default: list[int], least: int = 1) -> list[int]:
        """Return a setting that is one integer or a non-empty list of them, as a list."""
        if (value := self.get(path)) is None:
            return default
        keys = [f"{path}.{n}" for n in range(len(value))] if isinstance(value, list) else []
        return [self.whole(key, -1, least) for key in keys or [path]]

    def speed(self, path: str, default: float) -> Fraction:
        """Return a speed factor as an exact fraction, or raise."""
        if not 0.01 <= (factor := self.number(path, default)) <= 100:
            raise self.refusal(path)
        return Fraction(factor).limit_denominator(1000)

    def switch(self, path: str, default: bool = False) -> bool:
        """Return a boolean setting, or raise."""
        return bool(self.choice(path, (False, True), default))

    def file(self, path: str, inside: str = "") -> Path | None:
        """Return the path that a setting names, or None if it does not exist.

        The working directory is searched first, then the configuration's folder. With `inside`, the
        setting names a folder, and the result is the file of that name in it.
        """
        if not isinstance(name := self.get(path), str) or not name:
            return None
        named = Path(os.path.expanduser(name), inside)
        places = [named, self.folder / named, self.folder / named.name]
        return next((place for place in places if os.path.exists(place)), None)

    def files(self, *paths: str) -> tuple[Path, ...]:
        """Return the existing files that these settings name."""
        return tuple(filter(None, map(self.file, paths)))

    def refusal(self, path: str, hint: str = SYNTAX_HINT) -> InputError:
        """Return the error for a setting whose effect on training ctcaudit does not model."""
        value = self.get(path)
        shown = "not a plain value" if isinstance(value, dict | list) else quoted(str(value), 100)
        return InputError(
            f"{self.name}: {self.prefix}{path} is {'not set' if value is None else shown}, and "
            "ctcaudit cannot mirror that",
            hint,
        )

    def no_ctc_head(self, reason: str) -> InputError:
        """Return the error for a recipe that is not trained with a CTC loss."""
        return InputError(
            f"{self.name} has no CTC head: {reason}",
            "Only a CTC loss needs a frame for each token. Name a CTC or a hybrid recipe.",
        )

    def refuse_inherited_settings(self) -> None:
        """Raise if Hydra would add the settings of other files."""
        entries = self.get("defaults")
        for entry in entries if isinstance(entries, list) else ():
            if entry != "_self_" and "hydra/" not in str(entry):
                raise InputError(
                    f"{self.name}: defaults takes settings from {quoted(str(entry))}, which "
                    "ctcaudit does not open",
                    "Name the whole configuration, which the trainer prints with --cfg job. If "
                    "those settings change no verdict, add --set defaults=null.",
                )

    def refuse_unknown_overrides(self) -> None:
        """Raise for an override that is not in the file and that the trainer never read.

        As in Hydra, a leading `+` marks a setting that is added on purpose.
        """
        for path in self.overrides:
            if path[0] != "+" and not any(f"{k}.".startswith(f"{path}.") for k in self.known):
                ending = [known for known in sorted(self.known) if known.endswith(f".{path}")]
                close = ending or difflib.get_close_matches(path, sorted(self.known), 1, 0.8)
                raise InputError(
                    f"--set {quoted(path)}: {self.name} has no such setting",
                    f"Did you mean {close[0]}?" if close else "Correct it, or leave it out.",
                )

    def _find(self, path: str) -> Any:
        """Return the value at `path`, following `${...}` references, or `_ABSENT`.

        A broken reference is returned as written, so that it is never mistaken for a default.
        """
        keys, reference, beyond = (self.prefix + path).split("."), _ABSENT, 0
        for _ in range(_MOST_REFERENCES):
            self.known.add(".".join(keys))
            value: Any = self.root
            depth = 0
            while depth < len(keys) and value is not _ABSENT and not _is_reference(value):
                value, depth = _child(value, keys[depth]), depth + 1
            if value is _ABSENT and depth <= len(keys) - beyond:
                return reference
            if not _is_reference(value):
                break
            target = value[2:-1].lstrip(".")
            dots = len(value[2:-1]) - len(target)  # `${.a}` is beside it, and `${..a}` a level up
            reference, beyond = value, len(keys) - depth
            keys = [*(keys[:depth][:-dots] if dots else ()), *target.split("."), *keys[depth:]]
        return value


def parse_yaml(text: str, name: str) -> Any:
    """Parse YAML as plain data. Custom tags, such as `!new:Class`, are read as null."""
    import yaml

    class Loader(yaml.SafeLoader):
        def construct_document(self, node: Any) -> Any:
            if _expanded_size(node, {}) > len(text) + _MOST_ALIASED_CHARACTERS:
                raise InputError(
                    f"{name} has aliases that repeat over {_MOST_ALIASED_CHARACTERS:,} characters",
                    "Check that it is the file you meant.",
                )
            return super().construct_document(node)

    Loader.add_multi_constructor("", lambda *_: None)
    try:
        return yaml.load(text, Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        reason = " ".join(str(error).split())
        raise InputError(f"{name} is not valid YAML: {reason}", "Correct the file.") from error


def _expanded_size(node: Any, sizes: dict[int, int]) -> int:
    """Return the size of a YAML node with its aliases written out, in time linear in the file."""
    if isinstance(node.value, str):
        return len(node.value) or 1
    if id(node) not in sizes:
        children = chain(*node.value) if node.id == "mapping" else node.value
        sizes[id(node)] = 1 + sum(_expanded_size(child, sizes) for child in children)
    return sizes[id(node)]


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    """Parse the `KEY=VALUE` arguments of `--set`, reading each value as YAML.

    >>> parse_overrides(["add_adapter=true", "conv_stride=[5, 2]"])
    {'add_adapter': True, 'conv_stride': [5, 2]}
    """
    if isinstance(overrides, Mapping):
        return {str(path): value for path, value in overrides.items() if path}
    parsed = {}
    for override in [overrides] if isinstance(overrides, str) else overrides:
        path, equals, value = override.partition("=")
        if not equals or not path.strip():
            raise InputError(
                f"--set {quoted(override)} is not KEY=VALUE",
                "Write it as in --set add_adapter=true.",
            )
        parsed[path.strip()] = parse_yaml(value, f"--set {quoted(override)}")
    return parsed


def _is_reference(value: Any) -> bool:
    return isinstance(value, str) and _REFERENCE.fullmatch(value) is not None


def _child(value: Any, key: str) -> Any:
    if isinstance(value, list) and key.isdecimal() and int(key) < len(value):
        return value[int(key)]
    return value.get(key, _ABSENT) if isinstance(value, dict) else _ABSENT


def _with_value(tree: Any, keys: list[str], value: Any, path: str) -> Any:
    """Return `tree` with `value` at `keys`. Each level is copied, as YAML aliases share objects."""
    if not keys:
        return value
    key, below = keys[0], _with_value(_child(tree, keys[0]), keys[1:], value, path)
    if not isinstance(tree, list):
        return {**tree, key: below} if isinstance(tree, dict) else {key: below}
    if _child(tree, key) is _ABSENT:
        raise InputError(
            f"--set {quoted(path)}: the list there has no item {quoted(key)}",
            f"Give a position from 0 to {len(tree) - 1}, or set the whole list.",
        )
    return [below if index == int(key) else item for index, item in enumerate(tree)]

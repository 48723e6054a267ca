"""Declare command options as dataclass fields whose annotations hold an `Option`."""

import inspect
import os
from collections.abc import Callable
from dataclasses import MISSING, dataclass, fields
from difflib import get_close_matches
from functools import cache, wraps
from typing import Any, ClassVar, Literal, ParamSpec, TypeVar, get_args

from ctcaudit.errors import InputError

PathName = str | os.PathLike[str]
Shown = Literal["report", "document", "text", "data"]

_Keywords = ParamSpec("_Keywords")
_Options = TypeVar("_Options", bound="Options")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Option:
    """The help text and command-line behaviour of one option.

    metavar:    the placeholder for the value in the help. A switch has none.
    positional: on the command line it is an argument, not a flag.
    repeats:    the flag may be given several times.
    bounds:     the least and the greatest value of a whole number.
    path:       what the command does with the file that it names. With `maybe`, the value is a
                file only if one exists, and otherwise a name, such as that of a preset.
    effect:     whether its value can import a `module:function`, or connect to a server.
    """

    help: str
    metavar: str | None = None
    short: str | None = None
    positional: bool = False
    repeats: bool = False
    bounds: tuple[int, int] | None = None
    path: Literal["read", "written", "written folder", "maybe"] | None = None
    effect: Literal["imports", "connects"] | None = None


@dataclass(frozen=True)
class Declared:
    """One field of an options class. `heading` titles its group in the help."""

    name: str
    type: Any
    default: Any
    option: Option
    heading: str | None

    @property
    def key(self) -> str:
        """The option's name in a config file. The flag is this name after two dashes."""
        return self.name.replace("_", "-")

    def checked(self, value: Any) -> Any:
        """Convert `value` to the declared type. Raise InputError for a wrong type or range."""
        from pydantic import ValidationError

        plain = value.tolist() if hasattr(value, "tolist") else value
        try:
            plain = _adapter(self.type).validate_python(
                list(plain) if isinstance(plain, set | frozenset) else plain
            )
        except ValidationError as error:
            expected = error.errors()[0]["msg"].removeprefix("Input should be ")
            raise InputError(
                f"--{self.key} cannot be {value!r:.60}", f"Give {self.option.metavar or expected}."
            ) from None
        if (bounds := self.option.bounds) and not bounds[0] <= plain <= bounds[1]:
            raise InputError(
                f"--{self.key} is {value!r}",
                f"Give a whole number from {bounds[0]} to {bounds[1]:,}.",
            )
        return plain


@dataclass(frozen=True, kw_only=True)
class Options:
    """Base class for groups of options. It validates each value, and replaces None by the default.

    A class's `heading` is the title of its options in the help. `shows` is a command's kind of
    output: a report in any format, a document as text or JSON, plain text, or data on stdout with
    a report on stderr.
    """

    shows: ClassVar[Shown] = "document"

    def __post_init__(self) -> None:
        for each in declared(type(self)):
            value = getattr(self, each.name)
            if value is None and each.default is not MISSING:
                object.__setattr__(self, each.name, each.default)
            elif value is not each.default and not each.option.positional:
                object.__setattr__(self, each.name, each.checked(value))

    def paths(self, use: Literal["read", "written"]) -> list[PathName]:
        """Return the input paths or the output paths among the values of these options."""
        named: list[PathName] = []
        for each in declared(type(self)):
            if each.option.path == use and (value := getattr(self, each.name)):
                named += value if each.option.repeats else [value]
        return named

    def as_group(self, group: type[_Options], **changes: Any) -> _Options:
        """Build an instance of `group` from the options that both classes have, and `changes`."""
        shared = set(declared(group)) & set(declared(type(self)))
        return group(**{each.name: getattr(self, each.name) for each in shared} | changes)


@cache
def _adapter(kind: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def declared(options: type[Options]) -> list[Declared]:
    """Return the options of a class: its own first, then those of each base class in order."""
    defaults = {field.name: field.default for field in fields(options)}
    found: dict[str, Declared] = {}
    for group in options.__mro__:
        for name, annotation in inspect.get_annotations(group).items():
            if name in defaults and name not in found:
                kind, option = get_args(annotation)
                heading = vars(group).get("heading")
                found[name] = Declared(name, kind, defaults[name], option, heading)
    return list(found.values())


def names_of(options: type[Options]) -> set[str]:
    """Return the names of the options of a class."""
    return {field.name for field in fields(options)}


def with_keywords(
    options: Callable[_Keywords, _Options],
) -> Callable[[Callable[[_Options], _Result]], Callable[_Keywords, _Result]]:
    """Decorate a function of one options object, so that it takes the options as keywords."""
    signature = inspect.signature(options)

    def decorate(function: Callable[[_Options], _Result]) -> Callable[_Keywords, _Result]:
        @wraps(function)
        def call(*args: _Keywords.args, **keywords: _Keywords.kwargs) -> _Result:
            for name in keywords.keys() - signature.parameters:
                close = get_close_matches(name, signature.parameters, 1)
                known = f"Options: {', '.join(signature.parameters)}."
                hint = f"Did you mean {close[0]!r}?" if close else known
                raise InputError(f"{function.__name__}() has no option {name!r}", hint)
            return function(options(*args, **keywords))

        plain = [
            p.replace(annotation=get_args(p.annotation)[0]) for p in signature.parameters.values()
        ]
        vars(call)["__signature__"] = inspect.signature(function).replace(parameters=plain)
        return call

    return decorate

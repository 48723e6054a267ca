"""Import the user's functions that options name, and call them on rows."""

import importlib
import os
import re
import sys
import threading
from collections.abc import Callable, Iterable
from functools import cache, reduce
from typing import Any

from ctcaudit.errors import CtcAuditError, InputError

_MODULE_AND_FUNCTION = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*")
_ONE_AT_A_TIME = threading.RLock()  # blocks run on several threads, which such code never expects


def names_function(text: str) -> bool:
    """Return whether `text` has the form `package.module:function`. Nothing is imported.

    >>> names_function("my.text:clean"), names_function("conv:k=3")
    (True, False)
    """
    return _MODULE_AND_FUNCTION.fullmatch(text) is not None


@cache
def import_function(text: str, flag: str) -> Callable[..., Any]:
    """Import the callable `module:function`. `flag` names the option in an error message."""
    module, _, attribute = text.partition(":")
    if os.getcwd() not in sys.path:  # `python -m` puts it there, but a console script does not
        sys.path.append(os.getcwd())
    try:
        function: Any = reduce(getattr, attribute.split("."), importlib.import_module(module))
    except SystemExit as error:  # its exit code would be mistaken for the audit's
        raise InputError(
            f"{flag} {text} cannot be imported: the module exits",
            'Put its script under `if __name__ == "__main__":`.',
        ) from error
    except Exception as error:
        raise InputError(
            f"{flag} {text} cannot be imported: {type(error).__name__}: {error}",
            f"Name the module without .py, as in {module.removesuffix('.py')}:{attribute}."
            if module.endswith(".py")
            else "The module must be installed, on PYTHONPATH or in the working directory.",
        ) from error
    if not callable(function):
        raise InputError(
            f"{flag} {text} is not a function", "Name a function, as in my_module:my_function."
        )
    return function


def function_name(function: Callable[..., Any]) -> str:
    """Return the name of a function or a callable object, for a report."""
    described = type(function).__str__ is not object.__str__
    plain = str(function) if described else type(function).__name__
    return getattr(function, "__name__", plain)


def call_on_each(
    function: Callable[[Any], Any], name: str, values: Iterable[Any], fallback: Any
) -> tuple[list[Any], dict[int, str]]:
    """Call `function` on each value. Return the results, and the failures' messages by index.

    A call that raises has `fallback` as its result.

    >>> call_on_each(lambda x: 6 // x, "divide", [2, 0], -1)
    ([3, -1], {1: 'makes divide raise ZeroDivisionError: integer division or modulo by zero'})
    """
    results, problems = [], {}
    with _ONE_AT_A_TIME:
        for index, value in enumerate(values):
            try:
                results.append(function(value))
            except CtcAuditError:
                raise
            except (Exception, SystemExit) as error:
                results.append(fallback)
                problems[index] = f"makes {name} raise {type(error).__name__}: {error!s:.200}"
    return results, problems

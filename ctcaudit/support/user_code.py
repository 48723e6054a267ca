"""Imports the functions that options name as `module:function`."""

import importlib
import os
import re
import sys
from collections.abc import Callable
from functools import cache, reduce
from typing import Any

from ctcaudit.errors import InputError

_MODULE_AND_FUNCTION = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*")


def names_function(text: str) -> bool:
    """Whether `text` has the form `package.module:function`. Nothing is imported.

    >>> names_function("my.text:clean"), names_function("conv:k=3")
    (True, False)
    """
    return _MODULE_AND_FUNCTION.fullmatch(text) is not None


@cache
def import_function(text: str, flag: str) -> Callable[..., Any]:
    """The callable that `text` names. `flag` is the option that gave it, for the error."""
    module, _, attribute = text.partition(":")
    if os.getcwd() not in sys.path:  # `python -m` puts it there, but a console script does not
        sys.path.append(os.getcwd())
    try:
        function: Any = reduce(getattr, attribute.split("."), importlib.import_module(module))
    except Exception as error:
        raise InputError(
            f"{flag} {text} cannot be imported: {type(error).__name__}: {error}",
            "The module must be installed, on PYTHONPATH or in the working directory.",
        ) from error
    if not callable(function):
        raise InputError(
            f"{flag} {text} is not a function", "Name a function, as in my_module:my_function."
        )
    return function

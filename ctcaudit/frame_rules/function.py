"""A frame rule's step that calls the user's Python function."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ctcaudit.errors import InputError
from ctcaudit.frame_rules.stages import Sizes
from ctcaudit.util.user_code import import_function

_HINT = (
    "The function takes one size (samples, feature frames or pixels of width), or an image's "
    "width and height, and returns a whole number of frames."
)


class FunctionError(InputError):
    """The user's function raised an exception for one size. Other sizes may still work."""


@dataclass(frozen=True)
class FunctionStep:
    """A step that calls `target`: a callable, or a `module:function` that each process imports."""

    target: Callable[..., Any] | str

    def __str__(self) -> str:
        if isinstance(self.target, str):
            return self.target
        return getattr(self.target, "__name__", type(self.target).__name__)

    @property
    def function(self) -> Callable[..., Any]:
        """The callable, imported if it was given by name."""
        if isinstance(self.target, str):
            return import_function(self.target, "--model")
        return self.target

    @property
    def kind(self) -> str:
        """The kind of step: `image-function` if it takes a width and a height, else `function`."""
        return "image-function" if _required_arguments(self.function) == 2 else "function"

    def apply(self, sizes: Sizes, heights: Sizes = None) -> Sizes:
        """Call the function with plain integers, once for each distinct input.

        If it raises, an array gets -1 in that place, and a single input raises `FunctionError`.
        """
        columns = [sizes, heights] if self.kind == "image-function" else [sizes]
        inputs = np.stack([np.atleast_1d(column) for column in columns], axis=1)
        distinct, index = np.unique(inputs, axis=0, return_inverse=True)
        call = self._call_or_mark if np.ndim(sizes) else self._call
        frames = [call(*row) if row[0] > 0 else 0 for row in distinct.tolist()]
        return np.array(frames, np.int64)[index].reshape(np.shape(sizes))

    def _call_or_mark(self, *arguments: int) -> int:
        try:
            return self._call(*arguments)
        except FunctionError:
            return -1

    def _call(self, *arguments: int) -> int:
        call = f"{self}({', '.join(map(str, arguments))})"
        function = self.function
        try:
            frames = function(*arguments)
        except (Exception, SystemExit) as error:
            raise FunctionError(f"{call} raised {type(error).__name__}: {error}", _HINT) from error
        try:
            if int(frames) == frames and abs(int(frames)) < 2**62:
                return max(int(frames), 0)
        except (TypeError, ValueError, OverflowError, RuntimeError):
            pass
        raise InputError(f"{call} returned {frames!r}, which is not a number of frames", _HINT)


def _required_arguments(function: Callable[..., Any]) -> int:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # some built-ins have no signature
        return 1
    return sum(
        parameter.default is parameter.empty
        and parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        for parameter in parameters
    )

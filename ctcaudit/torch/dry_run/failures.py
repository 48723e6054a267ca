"""Finds the samples that make a step raise, by running ever smaller parts of their batch."""

import traceback
from collections.abc import Callable, Sequence

from ctcaudit.report.findings import Finding
from ctcaudit.torch.observers import users_line

Attempt = Callable[[Sequence[int]], Exception | None]

_LONGEST_MESSAGE = 300


def culprits(indices: Sequence[int], error: Exception, attempt: Attempt) -> dict[int, Exception]:
    """The samples that raise in the same place when they are alone.

    A part may fail in another way only because it is small, as batch normalisation does on one
    sample. That is no fault of the sample's.
    """
    if len(indices) == 1:
        return {indices[0]: error}
    found: dict[int, Exception] = {}
    for half in indices[: len(indices) // 2], indices[len(indices) // 2 :]:
        if (again := attempt(half)) and _origin(again) == _origin(error):
            found |= culprits(half, again, attempt)
    return found


def step_failed(error: Exception, subject: str, **details: object) -> Finding:
    """The finding, placed at the user's own line that raised. `subject` opens its message."""
    file, line = users_line(reversed(list(traceback.walk_tb(error.__traceback__))))
    return Finding(
        "step-failed",
        f"{subject} raises {in_one_line(error)}",
        file=file,
        line=line,
        details={"exception": type(error).__name__, **details},
    )


def in_one_line(error: Exception) -> str:
    """Its type, and the start of its message."""
    text = " ".join(str(error).split())
    if len(text) > _LONGEST_MESSAGE:
        text = f"{text[:_LONGEST_MESSAGE]}..."
    return f"{type(error).__name__}: {text}"


def _origin(error: Exception) -> tuple[type, str, int]:
    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    return type(error), frame.f_code.co_filename, line

"""The callbacks through which long work reports its progress."""

from collections.abc import Callable
from dataclasses import dataclass


def ignore(*_: object) -> None:
    """Do nothing. This is the default callback."""


@dataclass(frozen=True)
class Progress:
    """Progress callbacks, which do nothing by default and may be called from any thread.

    update(what, done, total) moves the progress bar; `total` is None if unknown.
    notice(text) prints one line at once.
    """

    update: Callable[[str, int, int | None], None] = ignore
    notice: Callable[[str], None] = ignore


SILENT = Progress()

"""How long work tells the command line where it is."""

from collections.abc import Callable
from dataclasses import dataclass


def ignore(*_: object) -> None:
    """Stands in where nobody listens."""


@dataclass(frozen=True)
class Progress:
    """update(what, done, total) moves a bar, total being None if unknown; notice(text) says a line.

    Both do nothing by default, and may be called from any thread.
    """

    update: Callable[[str, int, int | None], None] = ignore
    notice: Callable[[str], None] = ignore


SILENT = Progress()

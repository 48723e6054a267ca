"""A progress bar on stderr, shown only on a terminal and only once the work has taken a while."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ctcaudit.cli import streams
from ctcaudit.util.progress import Progress
from ctcaudit.util.wording import escape_controls

if TYPE_CHECKING:
    import rich.progress

DELAY_SECONDS = 1.0
REDRAW_SECONDS = 0.1


@contextmanager
def progress_on_stderr() -> Iterator[Progress]:
    """Yield a Progress that prints notices, and draws a bar that is erased at the end."""
    bar = _Bar()
    if not streams.is_terminal(sys.stderr) or os.getenv("TERM") == "dumb":
        yield Progress(notice=bar.notice)
        return
    try:
        yield Progress(bar.update, bar.notice)
    finally:
        bar.close()


def _start_display() -> "rich.progress.Progress":
    """Start rich's progress display. It is imported here, so that short runs do not load it."""
    from rich import progress
    from rich.console import Console

    display = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(text_format_no_percentage="{task.completed:,.0f}"),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    display.start()
    display.console.show_cursor()  # a process that is ended by force could not restore it
    return display


class _Bar:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._next_draw = time.monotonic() + DELAY_SECONDS
        self._display: rich.progress.Progress | None = None

    def update(self, what: str, done: int, total: int | None) -> None:
        with self._lock:
            if time.monotonic() < self._next_draw:
                return
            self._next_draw = time.monotonic() + REDRAW_SECONDS
            display = self._display = self._display or _start_display()
            if display.tasks and display.tasks[0].description != escape_controls(what):
                display.remove_task(display.task_ids[0])
            if not display.tasks:
                display.add_task(escape_controls(what), total=total or None, completed=done)
            display.update(display.task_ids[0], completed=done, total=total or None, refresh=True)

    def notice(self, text: str) -> None:
        with self._lock:
            if self._display:
                self._display.console.out(f"note: {escape_controls(text)}", highlight=False)
            else:
                streams.write_stderr(f"note: {escape_controls(text)}\n")

    def close(self) -> None:
        with self._lock:
            self._next_draw = float("inf")  # a worker may still report
            if self._display:
                self._display.stop()
                self._display = None

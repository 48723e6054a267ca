"""The calls whose losses a card has yet to deliver. They are reported later, to spare a wait."""

import atexit
import os
import threading
from collections import deque
from collections.abc import Callable
from typing import Protocol


class PendingCall(Protocol):
    """A call of the loss. `share` is its part of the memory that such calls may hold."""

    share: float

    def has_losses(self) -> bool:
        """Whether the card has delivered them. Asking does not wait."""

    def finish(self) -> None:
        """Report the call, after waiting for the card if need be."""


_calls: deque[PendingCall] = deque()
_lock = threading.Lock()
_inherited: list[PendingCall] = []


def add(call: PendingCall) -> None:
    """Have `call` reported after those that are already waiting."""
    _calls.append(call)


def report_finished() -> None:
    """Report the calls that the card has finished.

    If the others hold too much memory, this waits for the oldest, but never for the newest: so the
    card has work while the host waits.
    """
    while _calls and (call := _take(_is_due)):
        call.finish()


@atexit.register
def report_all() -> None:
    """Wait for the card, and report every call."""
    while _calls and (call := _take(lambda: True)):
        call.finish()


def _is_due() -> bool:
    return _calls[0].has_losses() or (
        len(_calls) > 1 and sum(call.share for call in list(_calls)) > 1
    )


def _take(is_due: Callable[[], bool]) -> PendingCall | None:
    with _lock:
        return _calls.popleft() if _calls and is_due() else None


def _disown() -> None:
    """A forked child cannot use its parent's card, not even to free what these calls hold."""
    _inherited.extend(_calls)
    _calls.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)

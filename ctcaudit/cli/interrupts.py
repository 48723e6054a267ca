"""End the process within a second of Ctrl-C, SIGTERM or SIGHUP, and leave no partial file.

Python handles a signal only between the main thread's bytecodes, and then waits for worker threads.
So a watcher thread receives the signal at once, lets the program unwind briefly, and then exits.
"""

import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress

from ctcaudit.util.outputs import remove_unfinished

GRACE_SECONDS = 0.6
_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_received: int | None = None


def install() -> None:
    """Install the signal handlers, and start the watcher thread."""
    listener, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.detach(), warn_on_full_buffer=False)
    for number in _SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _interrupt)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_leave_to_parent)
    threading.Thread(target=_watch, args=(listener,), daemon=True).start()


def happened() -> bool:
    """Return whether one of the signals has been received."""
    return _received is not None


def exit_code() -> int:
    """Return 130 after Ctrl-C, 143 after SIGTERM and 129 after SIGHUP, as shells do."""
    return 128 + (_received or signal.SIGINT)


def _interrupt(number: int, _frame: object) -> None:
    global _received
    _received = number
    for each in _SIGNALS:
        signal.signal(each, signal.SIG_IGN)  # a second Ctrl-C must not break the clean-up
    raise KeyboardInterrupt


def _leave_to_parent() -> None:
    """Remove the handlers in a forked child. It ignores Ctrl-C, since its parent will end it."""
    signal.set_wakeup_fd(-1)
    for each in _SIGNALS:
        if signal.getsignal(each) is _interrupt:
            signal.signal(each, signal.SIG_IGN if each == signal.SIGINT else signal.SIG_DFL)


def _watch(listener: socket.socket) -> None:
    """Wait for a signal, and exit by force if the program has not ended after the grace period."""
    while (number := listener.recv(1)[0]) not in _SIGNALS:
        pass
    time.sleep(GRACE_SECONDS)
    try:
        remove_unfinished()
        if multiprocessing := sys.modules.get("multiprocessing"):
            for child in multiprocessing.active_children():
                with suppress(OSError):
                    child.kill()
    finally:
        os._exit(128 + number)

"""Run another program to its end, as if the shell had started it in our place."""

import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

_NAMES = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_FROM_THE_KEYBOARD = _NAMES[:2]  # a terminal sends these to the child as well


def run_child(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Run `command` on our streams, and return its exit code, or 128 + N if signal N ended it.

    Meanwhile this process ignores Ctrl-C, and forwards the other signals that would end it.
    """

    def forward(number: int, _frame: object) -> None:
        if signal.Signals(number).name not in _FROM_THE_KEYBOARD:
            child.send_signal(number)

    child = subprocess.Popen(command, env=environment, close_fds=False)
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            wakeup = signal.set_wakeup_fd(-1)  # whoever listens there would end this process
            restore.callback(signal.set_wakeup_fd, wakeup, warn_on_full_buffer=False)
            for each in signal.Signals:
                if each.name in _NAMES and signal.getsignal(each) is not signal.SIG_IGN:
                    restore.callback(signal.signal, each, signal.signal(each, forward))
        code = child.wait()
    return 128 - code if code < 0 else code

"""Runs another program to its end, as if the shell had started it in our place."""

import os
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_SIGNALS = [each for each in signal.Signals if each.name in _NAMES]
_WITNESS_SECONDS = 0.2


def run_child(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Its exit code, which is 128 + N if signal N ended it. It has our streams and signals."""
    relay = _Relay()
    with relay.installed():
        relay.child = subprocess.Popen(command, env=environment, close_fds=False)
        for number in relay.early:
            relay.child.send_signal(number)
        code = relay.child.wait()
    return 128 - code if code < 0 else code


class _Relay:
    """Sees to it that the child gets each signal exactly once.

    Ctrl-C and job schedulers signal the whole process group, and `kill PID` only us. A handler
    cannot tell which it was, so an idle witness in the group does: it dies of the first kind.
    """

    def __init__(self) -> None:
        self.child: subprocess.Popen[bytes] | None = None
        self.early: list[int] = []
        self._witness: subprocess.Popen[bytes] | None = None

    @contextmanager
    def installed(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        heeded = [each for each in _SIGNALS if signal.getsignal(each) is not signal.SIG_IGN]
        wakeup = signal.set_wakeup_fd(-1)  # whoever listens there would end this process
        handlers = {each: signal.signal(each, self._pass_on) for each in heeded}
        try:
            self._replace_witness()
            yield
        finally:
            self._dismiss_witness()
            for number, handler in handlers.items():
                signal.signal(number, handler)
            signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)

    def _pass_on(self, number: int, _frame: object) -> None:
        if self.child is None:
            self.early.append(number)
            return
        if witness := self._witness:
            with suppress(subprocess.TimeoutExpired):
                witness.wait(_WITNESS_SECONDS)
                self._replace_witness()
                return
        if os.name == "posix":  # a Windows console signals all of its processes
            self.child.send_signal(number)

    def _replace_witness(self) -> None:
        self._dismiss_witness()
        with suppress(OSError):
            self._witness = subprocess.Popen(
                ["cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL
            )

    def _dismiss_witness(self) -> None:
        witness, self._witness = self._witness, None
        if witness:
            witness.communicate()

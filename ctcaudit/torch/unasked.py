"""The watch that `ctcaudit run` starts in each of a program's processes, once it imports torch."""

import os
from pathlib import Path

from ctcaudit.monitor.journal import Journal
from ctcaudit.torch.watching import Watch, watches


def start(folder: str, on_infinite: str, dump_dir: str | None) -> None:
    """Watch for as long as the process lives, with a journal in `folder`."""
    journal = Journal(Path(folder))
    watch = Watch(on_infinite, dump_dir, journal, is_unasked=True)

    def start_afresh() -> None:
        """A forked child must not report its parent's calls again, nor write to its file."""
        nonlocal watch
        inner = [each for each in watches if each is not watch]
        watches.clear()
        watch = Watch(on_infinite, dump_dir, child := Journal(Path(folder)), is_unasked=True)
        for each in inner:
            each.observer.records = [child, *each.observer.records[1:]]
        watches.extend(inner)

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=start_afresh)

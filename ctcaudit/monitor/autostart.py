"""Start the monitor in each process of `ctcaudit run`."""

import os
from importlib import import_module
from pathlib import Path
from typing import Any

from ctcaudit.monitor.journal import Journal
from ctcaudit.monitor.monitor import Monitor, monitors
from ctcaudit.monitor.naming.tracker import SampleTracker
from ctcaudit.monitor.run_tally import RunTally


def start(adapter: str, folder: str, **settings: Any) -> None:
    """Install an adapter for the life of the process. The journal is kept in `folder`."""
    if not any(each.mode == "run" for each in monitors):
        monitor = Monitor("run", tracker=SampleTracker(), journal=Journal(Path(folder)), **settings)
        monitors.insert(1, monitor)

        def after_fork() -> None:
            """Keep a child from counting its parent's calls again, or writing to its file."""
            monitor.tally, monitor.journal = RunTally(), Journal(Path(folder))

        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=after_fork)
    import_module(adapter).install()

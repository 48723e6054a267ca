"""Start the monitor in every Python process of a program, and collect their results.

The other side of this is `startup/sitecustomize.py`. Each process keeps its files in one folder.
"""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

from ctcaudit.checks.check import Note
from ctcaudit.monitor.adapters import ADAPTERS
from ctcaudit.monitor.journal import read_journals
from ctcaudit.monitor.run_tally import RunTally
from ctcaudit.report.findings import LeftOut
from ctcaudit.util.wording import counted

# A process writes one of these to its file, for the code that has imported a framework.
USER_PROGRAM, INSTALLED_PROGRAM = "user\n", "installed\n"

_START_SECONDS = 0.1  # for a Python that was started last to announce itself
_GRACE_SECONDS = 6.0  # a DataLoader's workers take up to 5 s to notice that their parent is gone


def environment(folder: Path, **settings: Any) -> dict[str, str]:
    """Return the environment for a watched program. `settings` are fields of its `Monitor`."""
    settings |= {"folder": str(folder), "adapters": ADAPTERS}
    paths = [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")]
    path = os.pathsep.join(filter(None, paths))
    return {**os.environ, "CTCAUDIT_RUN": json.dumps(settings), "PYTHONPATH": path}


def collect(folder: Path, has_ended: bool) -> tuple[RunTally, int]:
    """Return the tally of all processes so far, and the number of those that called a loss.

    If the program `has_ended`, wait a little for any processes that it left in the background.
    """
    background = _wait_for_background(folder) if has_ended else []
    left = sum(map(_may_be_training, background))
    tally, processes = read_journals(folder)
    for failure in sorted({path.read_text() for path in folder.glob("*.failure")}):
        why, _, hint = json.loads(failure or '"no reason was recorded"').partition("\nhint: ")
        hint = hint or "Install ctcaudit in the environment that the training runs in."
        tally.add_unchecked(why, f"a process could not be watched: {why}", hint)
    if left:
        tally.add_unchecked(
            "background",
            f"the program ended, but left {counted(left, 'process', 'processes')} running in the "
            "background, whose later losses are not seen",
            "Run the training in the foreground, or end the script with `wait`. If it trains "
            "nothing, give --ignore not-checked.",
        )
    if tools := len(background) - left:
        text = f"{counted(tools, 'process', 'processes')} that called no loss went on running"
        tally.conclusions["background"] = [Note(LeftOut(text))]
    return tally, processes


def _may_be_training(path: Path) -> bool:
    """Return False for an installed program, such as TensorBoard, that has called no loss."""
    return USER_PROGRAM in path.read_text() or any(path.parent.glob(f"{path.stem}-*"))


def _wait_for_background(folder: Path) -> list[Path]:
    """Wait for the remaining processes. Return the files of those that go on with a framework."""
    deadline = time.monotonic() + _GRACE_SECONDS
    while True:
        time.sleep(_START_SECONDS)
        running = [path for path in folder.glob("*.process") if _is_running(path)]
        if not running or time.monotonic() > deadline:
            return [path for path in running if path.stat().st_size]


def _is_running(path: Path) -> bool:
    """Return whether a process still holds its file, which is deleted once it does not."""
    try:
        if sys.platform != "win32":  # where an open file cannot be deleted in any case
            import fcntl

            with open(path, "rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        path.unlink()
    except OSError as error:
        return isinstance(error, BlockingIOError | PermissionError)
    return False

"""`ctcaudit run`: watch the CTC losses of an unmodified program, and of all its processes."""

import json
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ctcaudit import monitor
from ctcaudit.commands.caller import Caller
from ctcaudit.errors import InputError
from ctcaudit.monitor.adapters import ADAPTERS
from ctcaudit.monitor.journal import read_journals
from ctcaudit.monitor.reporting import training_report
from ctcaudit.options.commands import RunOptions
from ctcaudit.report.gates import Gates
from ctcaudit.report.report import Report
from ctcaudit.util.child import run_child
from ctcaudit.util.outputs import temporary_space
from ctcaudit.util.wording import quoted

_STARTUP = Path(monitor.__file__).with_name("startup")


def run(options: RunOptions, caller: Caller) -> Report:
    """Run the program and return its report, which the journals provide however it ends."""
    command = _command(options.program)
    if (dump_dir := options.dump_dir) and os.path.exists(dump_dir) and not os.path.isdir(dump_dir):
        raise InputError(f"--dump-dir {quoted(str(dump_dir))} is a file", "Name a folder.")
    scripts = [Path(word) for word in options.program if word.endswith(".py")]
    # No report may replace a script, but the user may go on editing one while it runs.
    replace(caller, reads=[*caller.reads, *scripts]).protect([], options)
    gates = Gates(options)
    with (
        temporary_space("keep the record of the run"),
        tempfile.TemporaryDirectory(prefix="ctcaudit-run-", ignore_cleanup_errors=True) as folder,
    ):
        try:
            code = run_child(command, _environment(folder, options))
        except OSError as error:
            raise InputError(f"cannot run {quoted(command[0])}: {error.strerror}") from error
        tally, processes = read_journals(Path(folder))
        failures = sorted({path.read_text() for path in Path(folder).glob("*.failure")})
    settings = {
        "program": shlex.join(options.program),
        "exit_code": code or None,
        "processes": processes if processes > 1 else None,
    }
    notes = [f"not watched, as ctcaudit must be installed beside torch: {why}" for why in failures]
    report = training_report(
        tally, "run", gates, {k: v for k, v in settings.items() if v}, notes, exit_code=code
    )
    reason = f"Exit {code}, as the program did." if code else report.exit_reason
    return replace(report, exit_reason=reason, first_input=str(next(iter(scripts), command[0])))


def _command(words: Sequence[str]) -> list[str]:
    """Return the command to start. A script gets this Python, which is sure to have ctcaudit."""
    name = words[0]
    if name.endswith(".py") and os.path.isfile(name):
        return [sys.executable, *words]
    if shutil.which(name):
        return list(words)
    if os.path.isfile(name):
        raise InputError(
            f"{quoted(name)} is not a Python script, and cannot be run by that name",
            "Put what runs it first, as in: ctcaudit run -- bash train.sh",
        )
    raise InputError(
        f"there is no program {quoted(name)}",
        "Give a Python script, or a whole command: ctcaudit run -- python -m train",
    )


def _environment(folder: str, options: RunOptions) -> dict[str, str]:
    dump_dir = options.dump_dir and os.path.abspath(options.dump_dir)
    settings = {"folder": folder, "on_infinite": options.on_infinite, "dump_dir": dump_dir}
    path = os.pathsep.join(filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")]))
    return {
        **os.environ,
        "CTCAUDIT_RUN": json.dumps({**settings, "adapters": ADAPTERS}),
        "PYTHONPATH": path,
    }

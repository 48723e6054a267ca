"""`ctcaudit run`: watch the CTC losses of an unmodified program, and of all its processes."""

import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from ctcaudit.commands.caller import Caller
from ctcaudit.errors import InputError
from ctcaudit.monitor import processes
from ctcaudit.monitor.reporting import training_report
from ctcaudit.monitor.vocabulary import LabelSpeller
from ctcaudit.options.commands import RunOptions
from ctcaudit.report.findings import LeftOut
from ctcaudit.report.gates import Gates
from ctcaudit.report.report import Report
from ctcaudit.util.child import run_child
from ctcaudit.util.outputs import temporary_space
from ctcaudit.util.wording import quoted, shell_command

REWRITE_SECONDS = 60.0


def run(options: RunOptions, caller: Caller) -> Report:
    """Run the program and return its report, which the journals provide however it ends."""
    command = _command(options.program)
    if (dump_dir := options.dump_dir) and os.path.exists(dump_dir) and not os.path.isdir(dump_dir):
        raise InputError(f"--dump-dir {quoted(str(dump_dir))} is a file", "Name a folder.")
    scripts = [Path(word) for word in options.program if _is_script(word)]
    # No report may replace a script, but the user may go on editing one while it runs.
    replace(caller, reads=[*caller.reads, *scripts]).protect([], options)
    gates, speller = Gates(options), LabelSpeller(Path(options.vocab)) if options.vocab else None

    def report(code: int | None) -> Report:
        """Return the final report, or with no exit code, the one so far."""
        tally, count = processes.collect(folder, has_ended=code is not None)
        settings = {
            "program": _program_name(options.program),
            "exit_code": code,
            "processes": count if count > 1 else None,
            "loss": "ctcaudit's" if options.fast_loss else None,
        }
        made = training_report(
            tally,
            "run",
            Gates(replace(options, write_baseline=None)) if code is None else gates,
            {name: value for name, value in settings.items() if value},
            [LeftOut("the program is still running")] if code is None else [],
            speller=speller,
            rank=options.rank,
            exit_code=code or 0,
        )
        reason = f"Exit {code}, as the program did." if code else made.exit_reason
        return replace(made, exit_reason=reason, first_input=str(next(iter(scripts), command[0])))

    with (
        temporary_space("keep the record of the run"),
        tempfile.TemporaryDirectory(prefix="ctcaudit-run-", ignore_cleanup_errors=True) as name,
    ):
        environment = processes.environment(
            folder := Path(name),
            on_infinite=options.on_infinite,
            dump_dir=dump_dir and os.path.abspath(dump_dir),
            rank=options.rank,
            fast_loss=options.fast_loss,
        )
        try:
            with _repeatedly(lambda: caller.reports and caller.write_interim(report(None))):
                code = run_child(command, environment)
        except OSError as error:
            raise InputError(f"cannot run {quoted(command[0])}: {error.strerror}") from error
        return report(code)


@contextmanager
def _repeatedly(job: Callable[[], object]) -> Iterator[None]:
    """Run `job` on another thread every REWRITE_SECONDS. The final report shows any error."""
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(REWRITE_SECONDS):
            with suppress(Exception):
                job()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _is_script(word: str) -> bool:
    return word.endswith(".py") and os.path.isfile(word)


def _program_name(words: Sequence[str]) -> str:
    """Return the command with only the script or module that it runs: arguments may be secrets."""
    for before, word in pairwise([] if _is_script(words[0]) else words):
        if word.endswith((".py", ".sh")) and os.path.isfile(word):
            return shell_command([words[0], word])
        if before == "-m" and word == words[2] and Path(words[0]).name.startswith("python"):
            return shell_command(words[:3])
    return shell_command(words[:1])


def _command(words: Sequence[str]) -> list[str]:
    """Return the command to start. A script gets this Python, which is sure to have ctcaudit."""
    name = words[0]
    if _is_script(name):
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

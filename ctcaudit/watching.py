"""Start a monitor: with `watch` in the user's code, or in each process of `ctcaudit run`."""

import os
from importlib import import_module
from typing import Any

from ctcaudit.monitor.journal import Journal
from ctcaudit.monitor.loss_call import OnInfinite, call_site
from ctcaudit.monitor.monitor import Monitor, check_on_infinite, monitors
from ctcaudit.monitor.naming.tracker import SampleTracker
from ctcaudit.monitor.processes import INSTALLED_PROGRAM, USER_PROGRAM
from ctcaudit.monitor.run_tally import RunTally
from ctcaudit.monitor.watching import Watch


def watch(
    *,
    on_infinite: OnInfinite = "warn",
    dump_dir: str | os.PathLike[str] | None = None,
    rank: bool = False,
    fast_loss: bool = False,
) -> Watch:
    """Check every CTC loss of the imported frameworks, until `stop()` or the end of a `with`.

    on_infinite: as for `ctcaudit.torch.ctc_loss`, and so is `dump_dir`.
    rank:        rank the labels by how badly they fit the model's output over the epochs.
    fast_loss:   compute torch's CTC losses with ctcaudit's kernels.

    Samples are named by their index in the dataset, if they come from a DataLoader whose iteration
    starts meanwhile. `report()` sums up the findings.
    """
    check_on_infinite(on_infinite)
    tracker = monitors[-1].tracker or SampleTracker()
    loss = _drop_in_loss if fast_loss else None
    return Watch(Monitor("watch", on_infinite, dump_dir, tracker, rank=rank, fast_loss=loss))


def watch_process(adapter: str, stem: str, fast_loss: bool, **settings: Any) -> None:
    """Install an adapter for the life of the process. The paths of its files begin with `stem`."""
    if not any(each.mode == "run" for each in monitors):
        settings |= {"fast_loss": _drop_in_loss if fast_loss else None, "journal": Journal(stem)}
        monitors.insert(1, monitor := Monitor("run", tracker=SampleTracker(), **settings))

        def after_fork() -> None:
            """Keep a child from counting its parent's calls again, or writing to its file."""
            monitor.tally, monitor.journal = RunTally(), Journal(stem)

        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=after_fork)
    import_module(adapter).install()
    with open(f"{stem}.process", "a") as file:
        file.write(USER_PROGRAM if call_site()[0] else INSTALLED_PROGRAM)


def _drop_in_loss(scores: Any, arguments: Any) -> Any:
    from ctcaudit.torch.loss import loss_of  # only once the program has imported torch

    return loss_of(scores, arguments)

"""`Watch`, which gives the frameworks' loss calls to a monitor, and the counts of the process."""

import sys
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from ctcaudit.monitor.adapters import ADAPTERS
from ctcaudit.monitor.monitor import Monitor, catch_up, flush, lock, monitors
from ctcaudit.monitor.reporting import training_report
from ctcaudit.options.groups import GateOptions
from ctcaudit.report.gates import Gates
from ctcaudit.report.report import Report


class Watch:
    """Sends the loss calls of all imported frameworks to `monitor`, until it is stopped."""

    def __init__(self, monitor: Monitor) -> None:
        self.monitor = monitor
        adapters = _adapters()
        catch_up()
        monitors.append(monitor)
        for adapter in adapters:
            with monitor.shielded():
                adapter.install()

    @property
    def ids(self) -> Any:
        """Your own name for each sample. Set it before each batch."""
        return self.monitor.ids

    @ids.setter
    def ids(self, ids: Any) -> None:
        catch_up()  # the earlier calls had other ids
        self.monitor.ids = ids

    def stop(self) -> None:
        """Stop watching. The report remains available."""
        flush()
        if self.monitor in monitors:
            monitors.remove(self.monitor)
        for adapter in _adapters() if len(monitors) == 1 else ():
            adapter.uninstall()

    def report(self, **gates: Any) -> Report:
        """Return all findings so far, as `ctcaudit run` reports them.

        The keywords are that command's gates, such as `ignore="empty-label"` or `max_errors=5`.
        """
        flush()
        judge = Gates(GateOptions(**gates))
        with lock:
            return training_report(self.monitor.tally, "run", judge, rank=self.monitor.rank)

    def __enter__(self) -> "Watch":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def _adapters() -> list[Any]:
    return [import_module(adapter) for name, adapter in ADAPTERS.items() if name in sys.modules]


@dataclass(frozen=True)
class Counts:
    """The totals of this process's losses, since it started or since `reset_counts`.

    samples:  the samples seen, counting each as often as it was seen.
    infinite: those whose loss was infinite.
    hidden:   the infinite losses that were turned into 0.
    nan:      those whose loss was NaN.
    ids:      the distinct `ids=` of the samples with an error, in order of first occurrence.
    """

    samples: int = 0
    infinite: int = 0
    hidden: int = 0
    nan: int = 0
    ids: tuple[str, ...] = ()


def counts() -> Counts:
    """Return the totals of `ctc_loss`, `CTCLoss` and `watch`, after waiting for the GPU."""
    flush()
    with lock:
        tally = monitors[0].tally
        totals = {name: tally.counts[name] for name in ("samples", "infinite", "hidden", "nan")}
        return Counts(**totals, ids=tuple(tally.ids))


def reset_counts() -> None:
    """Reset the totals, and let warnings that were given before be given again."""
    flush()
    monitors[0] = Monitor("drop-in")

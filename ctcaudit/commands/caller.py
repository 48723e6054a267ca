"""The context that a command receives, and the result of a command that gives no report."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ctcaudit.errors import InputError
from ctcaudit.options.declaring import Options, declared
from ctcaudit.report.report import Report
from ctcaudit.report.writers.layout import Palette
from ctcaudit.report.writers.own_reports import require_replaceable
from ctcaudit.util.changes import watch
from ctcaudit.util.outputs import check_destinations
from ctcaudit.util.progress import SILENT, Progress, ignore


@dataclass(frozen=True)
class Caller:
    """What the command line passes to a command besides its options.

    configured: the options whose values came from a config file.
    reads:      further inputs that no output may replace, such as the config file.
    reports:    the files to which the command line will write the report.
    write_data: writes a command's own output, such as the words of `align`, to stdout.
    write_interim: rewrites the report files while the command still runs. It never raises.
    writes_page: whether one of the reports is the review page, which needs the transcripts.
    """

    progress: Progress = SILENT
    configured: frozenset[str] = frozenset()
    reads: Sequence[Path] = ()
    reports: Sequence[Path] = ()
    write_data: Callable[[bytes], object] = ignore
    write_interim: Callable[[Report], object] = ignore
    writes_page: bool = False

    def protect(self, inputs: Iterable[Path], options: Options) -> None:
        """Watch the inputs for changes, and refuse any output that is unwritable or loses data."""
        inputs = list(inputs)
        watch(inputs)
        own = [Path(path) for path in options.paths("written")]
        files = [path for path in own if not path.is_dir()]  # some manifests are folders
        read = [Path(path) for path in options.paths("read")]
        if renewed := getattr(options, "write_baseline", None):
            read = [path for path in read if path.resolve() != Path(renewed).resolve()]
        check_destinations([*self.reports, *files], [*inputs, *read, *self.reads])
        pictures = files if options.shows == "document" else []
        for path in *self.reports, *pictures:
            require_replaceable(path)

    def refuse_typed(self, options: Options, names: Set[str], source: str, hint: str) -> None:
        """Raise InputError if a flag in `names`, which does not apply to `source`, was typed.

        A configured value is allowed, since it may be meant for another kind of input.
        """
        for each in declared(type(options)):
            if each.name in names - self.configured and getattr(options, each.name) != each.default:
                raise InputError(f"--{each.key} does not apply to {source}", hint)


PYTHON = Caller()


@dataclass(frozen=True)
class Document:
    """The result of a command that gives no report: a JSON body, and its text renderer."""

    body: Mapping[str, Any]
    render: Callable[[Palette], str]
    ok: bool = True

"""What a command receives from its caller, and what it returns in place of a report."""

import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ctcaudit.errors import InputError
from ctcaudit.options.declaring import Options, PathName, declared
from ctcaudit.report.writers.layout import Palette
from ctcaudit.util.changes import watch
from ctcaudit.util.outputs import check_destinations
from ctcaudit.util.progress import SILENT, Progress


@dataclass(frozen=True)
class Caller:
    """What the command line adds to an audit: a progress bar, and files of its own.

    `configured` names the options whose values came from a config file. A caller that only
    writes the report sets `streams_findings`, so that an uncapped list stays out of memory.
    `unasked_writes` are the outputs that a found config puts outside its folder. `write_data`
    takes what a command such as `align` gives beside its report, unless that goes to a file.
    """

    progress: Progress = SILENT
    configured: frozenset[str] = frozenset()
    reads: Sequence[Path] = ()
    writes: Sequence[Path] = ()
    unasked_writes: Sequence[Path] = ()
    streams_findings: bool = False
    write_data: Callable[[bytes], object] = lambda data: None

    def protect(self, inputs: Iterable[Path], options: Options) -> None:
        """Watch the inputs, and refuse outputs that cannot be written or would replace one."""
        inputs = list(inputs)
        watch(inputs)
        own = [Path(path) for path in options.paths("written")]
        files = [path for path in own if not path.is_dir()]  # some manifests are folders
        read = [Path(path) for path in options.paths("read")]
        if renewed := getattr(options, "write_baseline", None):
            read = [path for path in read if path.resolve() != Path(renewed).resolve()]
        check_destinations([*self.writes, *files], [*inputs, *read, *self.reads])

    def refuse_typed(self, options: Options, names: Set[str], source: str, hint: str) -> None:
        """A typed flag must not be ignored. A configured one may be meant for another `source`."""
        for each in declared(type(options)):
            if each.name in names - self.configured and getattr(options, each.name) != each.default:
                raise InputError(f"--{each.key} does not apply to {source}", hint)

    def spare(self, output: PathName | None, kind: str, is_ours: Callable[[Path], bool]) -> None:
        """Refuse an unasked output that would replace anything but a file of its own `kind`."""
        if output is None or (path := Path(output)) not in self.unasked_writes:
            return
        if (path.is_file() or path.is_dir() or path.is_block_device()) and not is_ours(path):
            config = shlex.quote(str(self.reads[0]))
            raise InputError(
                f"{self.reads[0]} would replace {path}, which is outside its folder and not {kind}",
                f"If you mean that, give --config {config}",
            )


PYTHON = Caller()


@dataclass(frozen=True)
class Document:
    """The result of a command that gives no report: a JSON body, and the same for a person."""

    body: Mapping[str, Any]
    render: Callable[[Palette], str]
    ok: bool = True

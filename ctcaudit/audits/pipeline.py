"""The one pipeline: a source's blocks go through the checks into a tally, and on to a report."""

import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ctcaudit.checks.check import Check, Consequence, Figure, Note
from ctcaudit.errors import InputError
from ctcaudit.files.changes import watch
from ctcaudit.files.outputs import check_destinations
from ctcaudit.options.declaring import Options, PathName, declared
from ctcaudit.options.groups import GateOptions
from ctcaudit.results.findings import Finding, Flags
from ctcaudit.results.gates import Gates
from ctcaudit.results.report import Report
from ctcaudit.results.tally import Selection, Tally
from ctcaudit.sources.block import Block, Source
from ctcaudit.support.progress import SILENT, Progress
from ctcaudit.writers.layout import Palette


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


def audit(
    command: str,
    source: Source[Block],
    checks: Sequence[Check[Any]],
    options: GateOptions,
    caller: Caller,
) -> Report:
    """Run `checks` over all of `source`, and hold the report to the gates."""
    caller.protect(source.files, options)
    gates = Gates(options)
    running = Audit(checks, replace(gates.selection, spool=caller.streams_findings))
    for block in source.blocks(caller.progress):
        running.add(block)
    report = running.report(command, source.settings, source.notes, source.summary)
    return gates.judge(replace(report, first_input=str(next(iter(source.files), "stdin"))))


class Audit:
    """The pipeline a step at a time, for blocks that arrive by themselves, as in training."""

    def __init__(self, checks: Sequence[Check[Any]], selection: Selection) -> None:
        self._checks, self._with_keys = checks, selection.needs_keys
        self._tally = Tally(selection)

    def add(self, block: Block) -> None:
        """Check the next block. Of two findings with one code for one sample, the first stands."""
        flags = [group for check in self._checks for group in check.block(block)]
        if len(block):
            self._tally.add_block(block.samples(self._with_keys), [*flags, *block.faults])

    def report(
        self,
        command: str,
        settings: Mapping[str, Any],
        notes: Iterable[str] = (),
        summary: Mapping[str, Any] | None = None,
    ) -> Report:
        """Finish the checks, in their order, and sum up."""
        tally, settings, notes, summary = (
            self._tally,
            dict(settings),
            list(notes),
            dict(summary or {}),
        )
        for check in self._checks:
            for conclusion in check.finish(tally.samples):
                match conclusion:
                    case Flags():
                        tally.add_flags(conclusion)
                    case Finding():
                        tally.add_finding(conclusion)
                    case Consequence(of):
                        if finding := of(tally.dataset_findings):
                            tally.add_finding(finding)
                    case Note(text):
                        notes.append(text)
                    case Figure(name, value, shown):
                        summary[name] = value
                        settings |= {name: shown} if shown else {}
        return tally.report(command, settings, notes, **summary)

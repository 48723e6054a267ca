"""The registry of report formats. A writer is imported only when it is used.

A new format is a function `write(report, view, stream)` in a module of this package, and its
name and row here.
"""

import importlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Literal, NamedTuple

from ctcaudit.errors import InputError

if TYPE_CHECKING:
    from ctcaudit.report.report import Report

Format = Literal["text", "json", "sarif", "junit", "github", "html", "jsonl", "csv", "parquet"]
TEXT_LIMIT = 10


@dataclass(frozen=True)
class View:
    """The options that affect how a report is written.

    text_limit: how many entries of each code the text report shows; 0 shows all that are listed.
    inputs, flags: the command's arguments, less its outputs, for the page to suggest commands.
    """

    every_sample: bool = False
    warnings_fail: bool = False
    text_limit: int = 0
    inputs: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()


class _Writer(NamedTuple):
    module: str
    function: str
    extensions: tuple[str, ...]
    findings_per_code: int


_WRITERS = {
    "text": _Writer("text", "write", (".txt",), 1000),  # which it groups, and cuts to TEXT_LIMIT
    "json": _Writer("json_report", "write", (".json",), 1000),
    "sarif": _Writer("sarif", "write", (".sarif", ".sarif.json"), 1000),
    "junit": _Writer("junit", "write", (".xml",), 1000),
    "github": _Writer("github", "write", (), 1000),
    "html": _Writer("html.page", "write", (".html", ".htm"), 1000),
    # These list samples, not findings.
    "jsonl": _Writer("sample_rows", "write_jsonl", (".jsonl",), 1),
    "csv": _Writer("sample_rows", "write_csv", (".csv",), 1),
    "parquet": _Writer("sample_rows", "write_parquet", (".parquet",), 1),
}


HELP = f"One of {', '.join(_WRITERS)}. The default is text."


def write(name: str, report: "Report", view: View, stream: BinaryIO) -> None:
    """Write `report` in the format `name`."""
    writer = _WRITERS[name]
    module = importlib.import_module(f"ctcaudit.report.writers.{writer.module}")
    getattr(module, writer.function)(report, view, stream)


def default_limit(name: str) -> int:
    """Return how many findings of each code a format lists without --max-findings."""
    return _WRITERS[name].findings_per_code


def by_extension(path: Path) -> str:
    """Return the format that a file's extension stands for, or raise InputError."""
    known = {ending: name for name, writer in _WRITERS.items() for ending in writer.extensions}
    if matching := [ending for ending in known if path.name.lower().endswith(ending)]:
        return known[max(matching, key=len)]
    raise InputError(
        f"the name {path} does not say which format to write",
        f"End it with one of {' '.join(known)}, or give it as the only --output, with --format.",
    )

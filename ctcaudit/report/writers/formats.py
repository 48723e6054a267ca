"""The registry of report formats. A writer is imported only when it is used.

A new format is a function `write(report, view, stream)` in a module of this package, and its
name and row here.
"""

import pkgutil
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Literal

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


# Each format's function in this package, and then its extensions.
_WRITERS = {
    "text": ("text:write", ".txt"),
    "json": ("json_report:write", ".json"),
    "sarif": ("sarif:write", ".sarif", ".sarif.json"),
    "junit": ("junit:write", ".xml"),
    "github": ("github:write",),
    "html": ("html.page:write", ".html", ".htm"),
    "jsonl": ("sample_rows:write_jsonl", ".jsonl"),
    "csv": ("sample_rows:write_csv", ".csv"),
    "parquet": ("sample_rows:write_parquet", ".parquet"),
}
SAMPLE_FORMATS = ("jsonl", "csv", "parquet")  # these list samples, not findings
HELP = f"One of {', '.join(_WRITERS)}. The default is text."


def write(name: str, report: "Report", view: View, stream: BinaryIO) -> None:
    """Write `report` in the format `name`."""
    pkgutil.resolve_name(f"{__package__}.{_WRITERS[name][0]}")(report, view, stream)


def by_extension(path: Path) -> str:
    """Return the format that a file's extension stands for, or raise InputError."""
    known = {ending: name for name, (_, *endings) in _WRITERS.items() for ending in endings}
    if matching := [ending for ending in known if path.name.lower().endswith(ending)]:
        return known[max(matching, key=len)]
    raise InputError(
        f"the name {path} does not say which format to write",
        f"End it with one of {' '.join(known)}, or give it as the only --output, with --format.",
    )

"""Recognise ctcaudit's own reports by their first bytes, so that no other file is replaced."""

import re
from pathlib import Path

from ctcaudit.errors import InputError

_OPENINGS = re.compile(
    rb"""ctcaudit\ [a-z]+\r?\n                                                    # text
    | \{\s*"schema_version":\s*\d+,\s*"tool":\s*\{\s*"name":\s*"ctcaudit"         # JSON
    | \{\s*"\$schema":\ "[^"]*sarif.{0,400}?"name":\ "ctcaudit"                   # SARIF
    | <\?xml[^>]*>\s*<testsuites\ name="ctcaudit                                  # JUnit
    | ::\w+\ title=ctcaudit                                                       # GitHub
    | <!doctype\ html>.{0,2000}?<title>ctcaudit                                   # HTML
    | \{"id":\ [^\n]*"index":\ \w+,\ "file":\ [^\n]*"min_frames":                 # JSONL
    | "id","index","file","line","label_length","repeats","min_frames",           # CSV
    | \x89PNG.{0,100}?Software\0ctcaudit                                         # a lattice
    """,
    re.VERBOSE | re.DOTALL,
)


def require_replaceable(path: Path) -> None:
    """Raise InputError if `path` holds data other than an earlier report."""
    has_data = path.is_block_device() or (path.is_file() and path.stat().st_size)
    if has_data and not is_our_report(path):
        raise InputError(
            f"{path} exists, and is not a report that ctcaudit wrote",
            "Choose another name for the report, or delete that file first.",
        )


def is_our_report(path: Path) -> bool:
    """Return whether a file begins as one of ctcaudit's reports or pictures does."""
    with open(path, "rb") as file:
        opening = file.read(1 << 16)
    if opening.startswith(b"PAR1"):
        return _is_sample_table(path)
    return _OPENINGS.match(opening) is not None


def _is_sample_table(path: Path) -> bool:
    import pyarrow as pa
    from pyarrow import parquet

    from ctcaudit.report.samples import COLUMNS

    try:
        return bool(parquet.read_schema(path).names[: len(COLUMNS)] == COLUMNS.names)
    except pa.ArrowException:
        return False

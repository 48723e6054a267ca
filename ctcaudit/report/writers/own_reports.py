"""Tells a report that ctcaudit wrote from any other file, by its first bytes."""

import re
from pathlib import Path

_OPENINGS = re.compile(
    rb"""ctcaudit\ [a-z]+\r?\n                                                    # text
    | \{\s*"schema_version":\ \d+,\s*"tool":\ \{\s*"name":\ "ctcaudit"            # JSON
    | \{\s*"\$schema":\ "[^"]*sarif.{0,400}?"name":\ "ctcaudit"                   # SARIF
    | <\?xml[^>]*>\s*<testsuites\ name="ctcaudit                                  # JUnit
    | ::\w+\ title=ctcaudit                                                       # GitHub
    | <!doctype\ html>.{0,2000}?<title>ctcaudit                                   # HTML
    | \{"id":\ "[^\n]*",\ "index":\ 0,\ "file":\ [^\n]*"min_frames":              # JSONL
    | "id","index","file","line","label_length","repeats","min_frames",           # CSV
    | \x89PNG.{0,100}?Software\0ctcaudit                                         # a lattice
    """,
    re.VERBOSE | re.DOTALL,
)


def is_our_report(path: Path) -> bool:
    """Whether replacing the file would lose nothing that another run could not write again."""
    if not path.is_file():
        return False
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

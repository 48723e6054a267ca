"""The format of decisions.csv, which the review page writes and --decisions reads."""

import re

# `copies` counts the rows of the file that have this id and transcript, if that is known.
# Release 0.2.0 wrote only the columns up to `correction`, and its `label` may be tokenized.
COLUMNS = (
    *("index", "id", "file", "line", "codes"),
    *("decision", "label", "correction", "media", "format", "copies"),
)
FORMAT = "2"

_GUARDED = re.compile(r"'+[=+@\t\r-]")


def unguard(cell: str) -> str:
    """Remove the `'` that the page adds so that a spreadsheet does not take text for a formula.

    >>> unguard("'=1+1"), unguard("''-1"), unguard("'tis")
    ('=1+1', "'-1", "'tis")
    """
    return cell[1:] if _GUARDED.match(cell) else cell

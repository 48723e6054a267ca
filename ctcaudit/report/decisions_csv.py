"""The format of decisions.csv, which the review page writes and --decisions reads."""

import re

# Release 0.2.0 wrote no `media` or `format`, and its `label` may be the tokenized form.
COLUMNS = (
    *("index", "id", "file", "line", "codes"),
    *("decision", "label", "correction", "media", "format"),
)
FORMAT = "2"

_GUARDED = re.compile(r"'+[=+@\t\r-]")


def unguard(cell: str) -> str:
    """Remove the `'` that the page adds so that a spreadsheet does not take text for a formula.

    >>> unguard("'=1+1"), unguard("''-1"), unguard("'tis")
    ('=1+1', "'-1", "'tis")
    """
    return cell[1:] if _GUARDED.match(cell) else cell

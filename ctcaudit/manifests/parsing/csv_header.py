"""Detect a table's header, delimiter and quoting from its first lines."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import islice

from ctcaudit.manifests.manifest import ManifestOptions
from ctcaudit.manifests.parsing.csv_chunks import Dialect, is_empty_row
from ctcaudit.manifests.parsing.roles import KNOWN_NAMES, media_kind, plain_name
from ctcaudit.util.text import split_lines

DELIMITERS = "\t,;|"
_HEADER_WITHIN = 30  # lines
_ROWS_SEEN = 200


@dataclass(frozen=True)
class Header:
    """A delimited file's column names, and where its rows begin."""

    names: tuple[str, ...]  # a repeated name is told apart as text#2
    dialect: Dialect
    lines: int  # before the first row
    title_lines: int = 0  # with text in them, above the names

    @property
    def plain_names(self) -> set[str]:
        """The column names, normalized by `plain_name`."""
        return set(map(plain_name, self.names))


def find_header(head: bytes, options: ManifestOptions) -> Header | None:
    """Find the first record with known column names, under the delimiter that gives the most."""
    if options.header:
        return _given_header(head, options.header)
    known = KNOWN_NAMES | {plain_name(name) for name in options.roles.values() if name}
    headers = (_header_with(delimiter, head, known) for delimiter in DELIMITERS)
    found = (each for each in headers if each and (not each.title_lines or _has_rows(each, head)))
    return max(
        found,
        key=lambda header: (
            len(header.plain_names & known),
            len(header.names),
            -header.lines,
            header.dialect.delimiter == ",",
        ),
        default=None,
    )


def refine_dialect(header: Header, head: bytes, quoted: bool | None) -> Header:
    """Return the header with its quoting and its width adjusted to the rows in `head`.

    If `quoted` is None, the rows decide whether quotes delimit fields or are part of the text.
    """
    body = b"".join(head.splitlines(keepends=True)[header.lines :]) if b'"' in head else b""
    dialect = header.dialect
    if quoted is None:
        quoted = dialect.delimiter in ",;" or shows_quoting(body, dialect, len(header.names))
    dialect = replace(dialect, quoted=quoted)
    records = islice(dialect.records(head, 1), _ROWS_SEEN)
    rows = [cells for line, cells, *_ in records if line > header.lines and cells and any(cells)]
    names = header.names
    widths = {len(cells) for cells in rows}
    if len(widths) == 1 and not any(any(cells[len(names) :]) for cells in rows):
        names = _distinct([*names, *[""] * (widths.pop() - len(names))])  # rows end in a delimiter
    return replace(header, names=names, dialect=dialect)


def _header_with(delimiter: str, head: bytes, known: frozenset[str]) -> Header | None:
    above: list[int] = []  # how many cells each title line fills
    lone = None  # one known word by itself: the header, unless a wider one follows
    for line, cells, *_ in islice(Dialect(delimiter, True).records(head, 1), _HEADER_WITHIN):
        if cells is not None and is_empty_row(cells):
            continue
        names = [cell.strip(' "') for cell in cells or []]
        if any(map(media_kind, names)):
            break
        filled, hits = sum(map(bool, names)), len(known & set(map(plain_name, names)))
        if cells and (
            hits > 1 or (hits and filled > max(above, default=0) and not _is_id(names[0]))
        ):
            spaced = len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:])
            last_line = line + len(split_lines("x".join(cells) + "x")) - 1
            header = Header(
                _distinct(names), Dialect(delimiter, True, spaced), last_line, len(above)
            )
            if filled > 1:
                return header
            lone = header
        above.append(max(filled, 1))
    return lone


def _has_rows(header: Header, head: bytes) -> bool:
    """Return whether most records below a header have its columns, unlike the lines of prose."""
    records = islice(header.dialect.records(head, 1), header.lines + _ROWS_SEEN)
    rows = [cells or [] for line, cells, text, _ in records if line > header.lines and text.strip()]
    return 2 * sum(len(cells) >= len(header.names) for cells in rows) >= len(rows)


def _is_id(cell: str) -> bool:
    """Return whether a cell looks like an id, as in the row `u1|text`, which is no header."""
    return bool(re.search(r"\d", cell)) and not cell.startswith("Unnamed")


def _given_header(head: bytes, names: tuple[str, ...]) -> Header | None:
    def fitting_rows(delimiter: str) -> float:
        dialect = Dialect(delimiter, quoted=delimiter in ",;")
        records = islice(dialect.records(head, 1), _ROWS_SEEN)
        widths = Counter(len(cells) for _, cells, *_ in records if cells and any(cells))
        return widths[len(names)] / max(widths.total(), 1)

    delimiter = max(DELIMITERS, key=fitting_rows)
    if fitting_rows(delimiter) < 0.5:
        return None
    dialect = Dialect(delimiter, True)
    first = next(dialect.records(head, 1)).cells
    repeated = list(map(plain_name, first or [])) == list(map(plain_name, names))
    return Header(_distinct(list(names)), dialect, int(repeated))


def shows_quoting(body: bytes, dialect: Dialect, width: int) -> bool:
    """Return whether a CSV writer put the quotes in this TSV, so that they are not text.

    A writer leaves no quote outside a quoted field, and quotes only where it must, or everywhere.
    """
    quotes = dialect.regular_quotes(body)
    if quotes is None or len(quotes) < 2:
        return False
    if (quotes[2::2] - quotes[1:-1:2] == 1).any() or b'"""' in body:
        return True
    lines = [line for line in body.splitlines() if line]
    delimiter = dialect.delimiter.encode()
    if any(b'"' in line and line.count(delimiter) + 1 != width for line in lines):
        return len(quotes) % 2 == 0
    # Excel, which ends lines with CRLF, quotes exactly the cells that have a comma.
    cells = [cell for line in lines for cell in line.split(delimiter)]
    if b"\r\n" in body and all((b"," in cell) == cell.startswith(b'"') for cell in cells):
        return True
    first_cell = re.compile(b'"[^"]*"' + re.escape(delimiter))
    return all(line.count(b'"') >= 4 or first_cell.match(line) for line in lines)


def _distinct(names: list[str]) -> tuple[str, ...]:
    seen: Counter[str] = Counter()
    distinct = []
    for name in names:
        name = name.strip().encode("utf-8", "replace").decode()
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return tuple(distinct)

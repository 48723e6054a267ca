"""Delimited tables: CSV, TSV, columns split at white space, and LJSpeech's `id|text|text`."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

from ctcaudit.errors import InputError
from ctcaudit.manifests.formats.common import open_lines
from ctcaudit.manifests.manifest import Manifest, Shard
from ctcaudit.manifests.parsing.converter import Converter, shown
from ctcaudit.manifests.parsing.csv_chunks import CsvParser, csv_rows
from ctcaudit.manifests.parsing.csv_header import Header, refine_dialect
from ctcaudit.manifests.parsing.input_file import InputFile
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.python_rows import FIRST_ROWS, BadRow, first_values
from ctcaudit.manifests.parsing.roles import PreferredColumns, media_kind
from ctcaudit.manifests.writing.editors import edit_csv
from ctcaudit.manifests.writing.storage import TextFile
from ctcaudit.util.limits import MAX_COLUMNS
from ctcaudit.util.wording import counted


@dataclass(frozen=True)
class DelimitedFile:
    """A delimited file with its header, its dialect and the first values of each column."""

    file: InputFile
    header: Header
    seen: dict[str, list[Any]]
    infers_quoting: bool

    @classmethod
    def open(
        cls, probe: Probe, quoted: bool | None = None, spaced: bool = False
    ) -> "DelimitedFile":
        """Read the header and the first rows.

        If `quoted` is None, the rows decide the quoting. `spaced` skips the spaces before each
        value.
        """
        header = probe.header
        if header is None:
            raise no_header(probe)
        if len(header.names) > MAX_COLUMNS:
            raise InputError(
                f"{probe.name} has more than {MAX_COLUMNS:,} columns",
                "Check that it is a manifest.",
            )
        if spaced:
            header = replace(header, dialect=replace(header.dialect, spaced=True))
        header = refine_dialect(header, probe.head, quoted)
        chunk = next(probe.text.chunks(header.lines, header.dialect.record_end), None)
        rows = islice(csv_rows(chunk, header.dialect, header.names), FIRST_ROWS) if chunk else ()
        return cls(probe.text, header, first_values(rows, header.names), quoted is None)

    def bind(
        self, probe: Probe, preferred: PreferredColumns | None = None, needed: Collection[str] = ()
    ) -> Converter:
        """Return the converter for these columns. With `;` as delimiter, commas are decimal."""
        decimal_comma = self.header.dialect.delimiter == ";"
        return Converter.bind(
            probe.name, self.seen, probe.options, preferred, decimal_comma, needed
        )

    def shards(self, converter: Converter) -> Iterator[Shard]:
        """Yield the shards of the rows below the header."""
        parser = CsvParser(converter, self.header.dialect, self.header.names)
        for chunk in self.file.chunks(self.header.lines, parser.dialect.record_end):
            yield Shard(partial(parser.read, chunk), chunk.size)

    def manifest(
        self, probe: Probe, converter: Converter, notes: tuple[str, ...] = (), **details: Any
    ) -> Manifest:
        """Build the `Manifest`, with notes on the dialect. `details` may replace its shards."""
        indices = [self.header.names.index(column) for column in converter.label_columns]
        edit = partial(edit_csv, self.header.dialect, indices, self.infers_quoting)
        return probe.manifest(
            converter,
            details.pop("shards", None) or partial(self.shards, converter),
            (*self._notes(probe), *notes),
            self.file,
            delimiter=self.header.dialect.delimiter,
            storage=TextFile(self.file, edit),
            **details,
        )

    def _notes(self, probe: Probe) -> Iterator[str]:
        dialect = self.header.dialect
        if self.header.title_lines:
            yield f"skipped {counted(self.header.title_lines, 'line')} above the column names"
        if dialect.spaced and f"{dialect.delimiter} ".encode() in probe.head[:4096]:
            yield "spaces at the start of a value are skipped"
        if dialect.delimiter not in ",;" and b'"' in probe.head and probe.format in ("csv", "tsv"):
            yield (
                "quotes are read as in CSV; --manifest-format tsv keeps them as text"
                if dialect.quoted
                else "quotes are part of the text; --manifest-format csv reads them as in CSV"
            )


def no_header(probe: Probe) -> InputError:
    """Return the error for a file whose columns cannot be identified."""
    line, text = probe.lines[0] if probe.lines else (1, "")
    if names := probe.options.header:
        return InputError(
            f"{probe.name}: the rows do not have the {counted(len(names), 'field')} that --columns "
            f"names; line {line} is {shown(text)}",
            "Name every column, with _ for those to ignore.",
        )
    return InputError(
        f"{probe.name} is in no known format, and line {line} names no known column: {shown(text)}",
        "If that is a header, pass --column text=NAME. If there is none, name the columns, as in "
        "--columns audio,text or --columns id,text. Or pass --manifest-format.",
    )


def is_tsv(probe: Probe) -> bool:
    """Return whether the file has a tab-separated header."""
    return probe.header is not None and probe.header.dialect.delimiter == "\t"


def has_columns(probe: Probe, *names: str) -> bool:
    """Return whether the header has all these names, after `plain_name` normalizes it."""
    return probe.header is not None and probe.header.plain_names >= set(names)


def open_delimited(probe: Probe) -> Manifest:
    """Open a CSV or TSV file. The rows decide the quoting, unless the user named the format."""
    table = DelimitedFile.open(
        probe, quoted={"csv": True, "tsv": False}.get(probe.options.format or "")
    )
    return table.manifest(probe, table.bind(probe))


def open_spaced(probe: Probe) -> Manifest:
    """Open a headerless file split at white space. The last column takes the rest of a line."""
    names = probe.options.header

    def fits(line: str) -> bool:
        fields = line.split(None, len(names) - 1)
        return len(fields) == len(names) and not set(",;|") & set("".join(fields[:-1]))

    if not names or "\t" in probe.lines[0][1] or not probe.most_lines(fits):
        raise no_header(probe)
    notes = ("columns are split at white space; the last takes the rest of the line",)
    return open_lines(probe, partial(_parse_spaced, names), notes, delimiter=" ")


def _parse_spaced(names: tuple[str, ...], line: str) -> dict[str, str]:
    fields = line.split(None, len(names) - 1) if len(names) > 1 else [line]
    if len(fields) < len(names) - 1:
        raise BadRow(f"has {counted(len(fields), 'field')}, not {len(names)}")
    return dict(zip(names, [*fields, ""], strict=False))


def is_ljspeech(probe: Probe) -> bool:
    """Return whether most lines are an id and one or two transcripts, separated by `|`."""
    rows = [fields for _, line in probe.lines if len(fields := line.split("|")) == 3]
    raw, normalised = (sum(len(fields[column]) for fields in rows) for column in (1, 2))
    if 2 * normalised < raw:  # column 3 is a speaker or a language, not the same words again
        return False
    return probe.most_lines(lambda line: _is_ljspeech_line(line) or set(line) == {"|"})


def _is_ljspeech_line(line: str) -> bool:
    """Return whether a line is `id|text` or `id|text|text`, with no column for a speaker."""
    key, *texts = line.split("|")
    if len(key.split()) != 1 or set(key) & set(',"') or key.endswith((" ", "\t")):
        return False
    if all(text.startswith(" ") for text in texts):
        return False
    if len(texts) == 2:
        return not media_kind(key) and not any(text.strip().isdigit() for text in texts[1:])
    return len(texts) == 1 and media_kind(key) != "image"


def open_ljspeech(probe: Probe) -> Manifest:
    """Open an LJSpeech list. The label is the normalised transcript, if there is one."""
    widths = Counter(line.count("|") + 1 for _, line in probe.lines)
    width = 3 if widths[3] >= widths[2] else 2
    notes: tuple[str, ...] = ()
    if width == 3 and "text" not in probe.options.roles:
        notes = ("labels are column 3, the normalised text; --column text=raw takes column 2",)
    has_suffix = any(media_kind(line.partition("|")[0]) for _, line in probe.lines)
    return open_lines(
        probe,
        partial(_parse_ljspeech, width),
        notes,
        {"text": ["normalised", "raw"]},
        delimiter="|",
        media_folders=("wavs", ""),
        media_suffixes=() if has_suffix else (".wav",),
    )


def _parse_ljspeech(width: int, line: str) -> dict[str, str] | None:
    fields = line.split("|")
    if not any(fields):
        return None
    if len(fields) != width:
        raise BadRow(f"has {counted(len(fields), 'field')}, not {width}")
    return dict(zip(("id", "raw", "normalised"), fields, strict=False)) | {"audio": fields[0]}

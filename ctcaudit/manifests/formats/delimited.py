"""CSV and TSV with named columns, and the toolkits whose manifests are such tables."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

from ctcaudit.errors import InputError
from ctcaudit.manifests.convert import Converter, shown
from ctcaudit.manifests.csvblocks import CsvShard, csv_rows
from ctcaudit.manifests.csvheader import Header, settle_dialect
from ctcaudit.manifests.probe import Probe
from ctcaudit.manifests.roles import Preferred
from ctcaudit.manifests.rows import SAMPLE_ROWS, sample_of
from ctcaudit.manifests.schema import Manifest
from ctcaudit.manifests.source import Source
from ctcaudit.manifests.storage import TextFile
from ctcaudit.support.limits import MAX_COLUMNS
from ctcaudit.wording import counted


@dataclass(frozen=True)
class Table:
    """A delimited file whose header and dialect are settled."""

    source: Source
    header: Header
    sample: dict[str, list[Any]]

    @classmethod
    def open(cls, probe: Probe, quoted: bool | None = None, spaced: bool = False) -> "Table":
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
        header = settle_dialect(header, probe.head, quoted)
        block = next(probe.source.blocks(header.lines, header.dialect.record_end), None)
        records = header.dialect.records(block.data, block.first_line) if block else iter(())
        rows = islice(csv_rows(records, header.names), SAMPLE_ROWS)
        return cls(probe.source, header, sample_of(rows, header.names))

    def bind(self, probe: Probe, preferred: Preferred | None = None) -> Converter:
        decimal_comma = self.header.dialect.delimiter == ";"
        return Converter.bind(probe.name, self.sample, probe.options, preferred, decimal_comma)

    def shards(self, converter: Converter) -> Iterator[CsvShard]:
        dialect = self.header.dialect
        for block in self.source.blocks(self.header.lines, dialect.record_end):
            yield CsvShard(block, converter, dialect, self.header.names)

    def manifest(
        self,
        probe: Probe,
        format: str,
        converter: Converter,
        notes: tuple[str, ...] = (),
        **details: Any,
    ) -> Manifest:
        return probe.manifest(
            format,
            converter,
            details.pop("shards", None) or partial(self.shards, converter),
            (*self._notes(probe), *notes),
            encoding=self.source.encoding,
            delimiter=self.header.dialect.delimiter,
            storage=TextFile(self.source),
            **details,
        )

    def _notes(self, probe: Probe) -> Iterator[str]:
        dialect = self.header.dialect
        if self.header.title_lines:
            yield f"skipped {counted(self.header.title_lines, 'line')} above the column names"
        if dialect.spaced and f"{dialect.delimiter} ".encode() in probe.head[:4096]:
            yield "spaces at the start of a value are skipped"
        if dialect.delimiter not in ",;" and b'"' in probe.head:
            yield (
                "quotes are read as in CSV; --manifest-format tsv keeps them as text"
                if dialect.quoted
                else "quotes are part of the text; --manifest-format csv reads them as in CSV"
            )


def no_header(probe: Probe) -> InputError:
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
        "--columns audio,text. Or pass --manifest-format.",
    )


def is_tsv(probe: Probe) -> bool:
    return probe.header is not None and probe.header.dialect.delimiter == "\t"


def is_csv(probe: Probe) -> bool:
    return probe.header is not None


def has_columns(probe: Probe, *names: str) -> bool:
    return probe.header is not None and probe.header.plain_names >= set(names)


def is_deepspeech(probe: Probe) -> bool:
    return has_columns(probe, "wav_filename", "wav_filesize", "transcript")


def open_delimited(probe: Probe, format: str) -> Manifest:
    """Only a format that the user named settles the quoting; otherwise the rows do."""
    table = Table.open(probe, quoted={"csv": True, "tsv": False}.get(probe.options.format or ""))
    return table.manifest(probe, format, table.bind(probe))

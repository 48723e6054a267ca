"""The ways in which a manifest keeps its rows. Each can write some of them again."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from ctcaudit.manifests.manifest import Manifest
from ctcaudit.manifests.parsing.input_file import InputFile, changed_input, line_spans
from ctcaudit.manifests.parsing.json_text import JsonWalker
from ctcaudit.manifests.parsing.parquet_files import batch_rows, parquet_reader
from ctcaudit.util.outputs import check_destinations
from ctcaudit.util.wording import visible


@dataclass(frozen=True)
class Selection:
    """The kept or the rejected rows of a manifest, and where they go."""

    manifest: Manifest
    mask: np.ndarray  # by row
    target: Path
    create: Callable[[Path], BinaryIO]  # opens a file that appears when all are written
    is_clean: bool  # or else these are the rejected rows
    columns: Callable[[], pa.Table]  # `line` and `part`, read once for both sides

    def column(self, name: str) -> np.ndarray:
        """The `line` or the `part` of every row."""
        self.check_count(self.columns().num_rows)
        return self.columns()[name].fill_null(0).to_numpy()

    def check_count(self, found: int) -> None:
        """Stop if the manifest no longer has the rows that were judged."""
        if found != len(self.mask):
            raise changed_input(self.manifest.name)


class Storage(ABC):
    """How a manifest keeps its rows."""

    @abstractmethod
    def write(self, rows: Selection) -> None:
        """Write these rows to their target."""

    def check_targets(self, targets: list[Path], inputs: list[Path]) -> None:
        """Refuse places that cannot be written, or that would replace an input."""
        check_destinations(targets, inputs)

    def prepared(self, target: Path) -> AbstractContextManager[Path]:
        """The folder that the files go to, which is there within the context."""
        return nullcontext(target.parent)

    def notes(self) -> list[str]:
        """What the user should know about the output."""
        return []


class IdList(Storage):
    """For rows that cannot be written again: their ids, one on each line."""

    def write(self, rows: Selection) -> None:
        """A row without an id goes by its media, its file or its index."""
        output, index = rows.create(rows.target), 0
        for shard in rows.manifest.shards():
            table = shard.read()
            naming = [
                name for name in ("id", "audio", "image", "file") if name in table.column_names
            ]
            for row in table.select([*naming, "line"]).to_pylist():
                if index < len(rows.mask) and rows.mask[index]:
                    name = next((row[column] for column in naming if row[column]), str(index))
                    output.write(f"{visible(name)}\n".encode())
                index += 1
        rows.check_count(index)


@dataclass(frozen=True)
class TextFile(Storage):
    """A row runs from its `line` to the next row's. What precedes the first is the header."""

    file: InputFile

    def write(self, rows: Selection) -> None:
        """The header and the rows, byte for byte."""
        copy_rows(self.file, rows.column("line"), rows.mask, rows.create(rows.target))


@dataclass(frozen=True)
class FairseqPair(TextFile):
    """Line n + 1 of the list of clips goes with line n of each label file."""

    labels: tuple[InputFile, ...]

    def write(self, rows: Selection) -> None:
        """The label files go beside the list, under the list's name."""
        super().write(rows)
        for file in self.labels:
            copy_rows(
                file, rows.column("line") - 1, rows.mask, rows.create(_beside(rows.target, file))
            )

    def check_targets(self, targets: list[Path], inputs: list[Path]) -> None:
        """The label files too."""
        labels = [_beside(target, file) for target in targets for file in self.labels]
        check_destinations(targets + labels, inputs)


@dataclass(frozen=True)
class JsonDocument(Storage):
    """A row is an entry of a top-level array or object, or of its member `within`."""

    file: InputFile
    within: str | None = None

    def write(self, rows: Selection) -> None:
        """Each entry as it was written."""

        def write(text: str) -> None:
            output.write(self.file.encode(text.encode("utf-8", "surrogateescape")))

        output = rows.create(rows.target)
        output.write(self.file.mark)
        document = JsonWalker(self.file, self.within)
        count = written = 0
        for count, entry in enumerate(document.entries(), 1):
            if count <= len(rows.mask) and rows.mask[count - 1]:
                write(("," if written else document.opening) + entry.text)
                written += 1
        write(("" if written else document.opening) + document.closing)
        rows.check_count(count)


@dataclass(frozen=True)
class ParquetFile(Storage):
    """The output has the same schema and metadata."""

    file: InputFile

    def write(self, rows: Selection) -> None:
        """A few megabytes at a time."""
        from pyarrow import parquet

        with parquet_reader(self.file) as reader:
            schema = reader.schema_arrow
            rows.check_count(reader.metadata.num_rows)
        start = 0
        with parquet.ParquetWriter(rows.create(rows.target), schema) as writer:
            for batch in self._batches():
                kept = batch.filter(pa.array(rows.mask[start : start + batch.num_rows]))
                start += batch.num_rows
                if kept.num_rows:
                    writer.write_batch(kept)

    def _batches(self) -> Iterator[pa.RecordBatch]:
        """Apart from the writing, so that a full disk is not blamed on the input."""
        with parquet_reader(self.file) as reader:
            yield from reader.iter_batches(batch_rows(reader, with_media=True), use_threads=False)


@dataclass(frozen=True)
class PartedRecords(Storage):
    """Each record of another storage makes several rows, and is kept only if all of them are."""

    records: Storage

    def write(self, rows: Selection) -> None:
        """The rejected side gets every record that has a rejected part."""
        starts = np.flatnonzero(rows.column("part") == 0)
        join = np.logical_and if rows.is_clean else np.logical_or
        mask = join.reduceat(rows.mask, starts)
        self.records.write(replace(rows, mask=mask, columns=lambda: rows.columns().take(starts)))


def copy_rows(file: InputFile, first_lines: np.ndarray, mask: np.ndarray, output: BinaryIO) -> None:
    """A row runs up to the next one, so blank lines and comments stay with the row above them."""
    wanted = np.concatenate(([True], mask))  # the header comes first
    output.write(file.mark)
    for chunk in file.chunks():
        starts, _ = line_spans(chunk.data)
        rows = np.searchsorted(first_lines, np.arange(len(starts)) + chunk.first_line, "right")
        lengths = np.diff(starts, append=len(chunk.data))
        kept = np.frombuffer(chunk.data, np.uint8)[np.repeat(wanted[rows], lengths)]
        output.write(file.encode(kept.tobytes()))


def _beside(clips: Path, labels: InputFile) -> Path:
    return clips.with_name(clips.name.removesuffix(".gz")).with_suffix(labels.path.suffix)

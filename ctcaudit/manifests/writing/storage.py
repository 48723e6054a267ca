"""The ways in which manifests store their rows, each with a writer for a subset of them."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from ctcaudit.errors import CtcAuditError, InputError
from ctcaudit.manifests.manifest import Manifest
from ctcaudit.manifests.parsing.arrow_files import batch_rows, parquet_reader
from ctcaudit.manifests.parsing.input_file import InputFile, changed_input, line_spans
from ctcaudit.manifests.parsing.json_text import json_items, read_document
from ctcaudit.util.outputs import check_destinations, same_file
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
        """Return the `line` or the `part` of every row of the manifest."""
        self.check_count(self.columns().num_rows)
        return self.columns()[name].fill_null(0).to_numpy()

    def filter(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Yield the selected rows of the manifest's batches, leaving out empty batches."""
        start = 0
        for batch in batches:
            mask = self.mask[start : start + batch.num_rows]
            start += batch.num_rows
            if len(mask) == batch.num_rows and mask.any():
                yield batch.filter(pa.array(mask))
        self.check_count(start)

    def check_count(self, found: int) -> None:
        """Raise `InputError` if the manifest no longer has as many rows as were checked."""
        if found != len(self.mask):
            raise changed_input(self.manifest.name)


class Storage(ABC):
    """Writes a subset of a manifest's rows in the manifest's own format."""

    @abstractmethod
    def write(self, rows: Selection) -> None:
        """Write the selected rows to their target."""

    def check_targets(self, targets: list[Path], inputs: list[Path]) -> None:
        """Raise `InputError` if a target cannot be written, or would replace an input."""
        check_destinations(targets, inputs)

    def prepared(self, target: Path) -> AbstractContextManager[Path]:
        """Return a context that yields the folder for the output files, creating it if needed."""
        return nullcontext(target.parent)

    def notes(self) -> list[str]:
        """Return notes for the user about the output."""
        return []


class IdList(Storage):
    """Writes one id on each line, for formats whose rows cannot be rewritten."""

    def write(self, rows: Selection) -> None:
        """Write each row's id or, failing that, its media path, its file or its index."""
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
    """A text file. A row runs from its `line` to the next row's, and the header comes first."""

    file: InputFile

    def write(self, rows: Selection) -> None:
        """Copy the header and the selected rows, byte for byte."""
        copy_rows(self.file, rows.column("line"), rows.mask, rows.create(rows.target))


@dataclass(frozen=True)
class FairseqPair(TextFile):
    """A fairseq list of clips, whose line n + 1 goes with line n of each label file."""

    labels: tuple[InputFile, ...]

    def write(self, rows: Selection) -> None:
        """Write the list, and each label file beside it under the list's new name."""
        super().write(rows)
        for file in self.labels:
            copy_rows(
                file, rows.column("line") - 1, rows.mask, rows.create(_beside(rows.target, file))
            )

    def check_targets(self, targets: list[Path], inputs: list[Path]) -> None:
        """Check the targets, and the label files that will be written beside them."""
        labels = [_beside(target, file) for target in targets for file in self.labels]
        check_destinations(targets + labels, inputs)


@dataclass(frozen=True)
class JsonDocument(Storage):
    """A JSON file. A row is an entry of the top-level array or object, or of `within` it."""

    file: InputFile
    within: str | None = None

    def write(self, rows: Selection) -> None:
        """Copy the selected entries and the text around them, exactly as they were written."""
        text = read_document(self.file)
        spans = [(item.start, item.end) for item in json_items(text, 0, self.within)]
        rows.check_count(len(spans))
        entries = ",".join(text[start:end] for start, end in compress(spans, rows.mask))
        document = text[: spans[0][0]] + entries + text[spans[-1][1] :] if spans else text
        data = self.file.encode(document.encode("utf-8", "surrogateescape"))
        rows.create(rows.target).write(self.file.mark + data)


@dataclass(frozen=True)
class ParquetFile(Storage):
    """A Parquet file. A copy has the same schema and metadata."""

    file: InputFile

    def write(self, rows: Selection) -> None:
        """Copy the selected rows, a few megabytes at a time."""
        from pyarrow import parquet

        with parquet_reader(self.file) as reader:
            schema = reader.schema_arrow
        with parquet.ParquetWriter(rows.create(rows.target), schema) as writer:
            for batch in rows.filter(self._batches()):
                writer.write_batch(batch)

    def _batches(self) -> Iterator[pa.RecordBatch]:
        """Yield the input's batches. Being a generator keeps write errors out of the reader."""
        with parquet_reader(self.file) as reader:
            yield from reader.iter_batches(batch_rows(reader, with_media=True), use_threads=False)


@dataclass(frozen=True)
class MultiRowRecords(Storage):
    """A storage whose records each make several rows, such as cuts and their supervisions."""

    records: Storage

    def write(self, rows: Selection) -> None:
        """Write a record as clean if all its rows are kept, and otherwise as rejected."""
        starts = np.flatnonzero(rows.column("part") == 0)
        join = np.logical_and if rows.is_clean else np.logical_or
        mask = join.reduceat(rows.mask, starts)
        self.records.write(replace(rows, mask=mask, columns=lambda: rows.columns().take(starts)))


def copy_rows(file: InputFile, first_lines: np.ndarray, mask: np.ndarray, output: BinaryIO) -> None:
    """Copy the header and the rows that `mask` selects. Row n starts at `first_lines[n]`.

    A row runs up to the next one, so blank lines and comments stay with the row above them.
    """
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


@dataclass(frozen=True)
class FolderStorage(Storage):
    """A dataset that is a folder of files, and whose copy is a folder too."""

    folder: Path

    @abstractmethod
    def own_files(self, folder: Path) -> set[str]:
        """Return the names of the files in a folder that belong to a dataset of this kind."""

    def check_targets(self, targets: list[Path], inputs: list[Path]) -> None:
        """Require each target to be a new folder, or one without files of another dataset."""
        names = self.own_files(self.folder)
        if len(targets) == 2 and same_file(*targets):
            raise InputError(f"{targets[0]} is named for two outputs", "Give each its own name.")
        for target in targets:
            if same_file(target, self.folder):
                raise InputError(f"{target} is an input", "Choose another name for the output.")
            if target.is_dir():
                check_destinations([target / name for name in names], inputs)
                if stale := sorted(self.own_files(target) - names):
                    raise InputError(
                        f"{target} holds {stale[0]} of another dataset",
                        "Name a new or empty folder.",
                    )
            elif os.path.lexists(target):
                raise InputError(f"{target} is a file", "Name a folder: the input is one.")
            else:
                check_destinations([target], inputs)

    @contextmanager
    def prepared(self, folder: Path) -> Iterator[Path]:
        """Create the folder, and remove it again if the writing fails."""
        is_new = not folder.exists()
        try:
            folder.mkdir(exist_ok=True)
        except OSError as error:
            raise CtcAuditError(
                f"cannot write {folder}: {error.strerror}", "Check the permissions there."
            ) from error
        try:
            yield folder
        except BaseException:
            if is_new:
                with suppress(OSError):
                    folder.rmdir()
            raise

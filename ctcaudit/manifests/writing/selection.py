"""The rows that go to one output, and the ways to copy them with their corrections."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, pairwise
from operator import itemgetter
from pathlib import Path
from typing import BinaryIO, TypeVar

import numpy as np
import pyarrow as pa

from ctcaudit.errors import InputError
from ctcaudit.manifests.manifest import Manifest
from ctcaudit.manifests.parsing.converter import shown
from ctcaudit.manifests.parsing.input_file import InputFile, changed_input, line_spans
from ctcaudit.manifests.writing.editors import Correction, Editor, Unwritable, edit_arrow

_T = TypeVar("_T")
_SKIP, _COPY = -2, -1  # what to do with a line, unless it belongs to a row that is corrected


@dataclass(frozen=True)
class Selection:
    """The kept or the rejected rows of a manifest, and where they go."""

    manifest: Manifest
    mask: np.ndarray  # by row
    target: Path
    folder: Path  # where the files are written, from `Storage.prepared`
    create: Callable[[Path], BinaryIO]  # opens a file that appears when all are written
    columns: Callable[[], pa.Table]  # `line` and `part`, read once for both sides
    corrections: dict[int, list[Correction]]  # by index; each is removed once it is written
    first: int = 0  # the index of `mask[0]` among the keys of `corrections`

    def column(self, name: str) -> np.ndarray:
        """Return the `line` or the `part` of every row of the manifest."""
        self.check_count(self.columns().num_rows)
        return self.columns()[name].fill_null(0).to_numpy()

    def check_count(self, found: int) -> None:
        """Raise `InputError` if the manifest no longer has as many rows as were checked."""
        if found != len(self.mask):
            raise changed_input(self.manifest.name)

    def slice(self, start: int, count: int) -> "Selection":
        """Return the part of this selection that covers `count` rows from row `start`."""
        return replace(self, mask=self.mask[start : start + count], first=self.first + start)

    def corrected_rows(self) -> list[int]:
        """Return the indices in `mask` of the rows that have a correction."""
        if len(self.mask) < len(self.corrections):
            return [row for row in range(len(self.mask)) if self.first + row in self.corrections]
        rows = (key - self.first for key in self.corrections)
        return [row for row in rows if 0 <= row < len(self.mask)]

    def correct(self, row: int, record: _T, edit: Callable[[_T, Correction], _T]) -> _T:
        """Return a row's record with its corrections, if it has any, made by `edit`."""
        for correction in self.corrections.pop(self.first + row, ()):
            try:
                record = edit(record, correction)
            except Unwritable as error:
                raise self.refusal(correction, str(error)) from error
        return record

    def refusal(self, correction: Correction, reason: str) -> InputError:
        """Return the error for a correction that cannot be written, which names its row."""
        index, row = correction.row, {}
        for shard in self.manifest.shards():
            if index < (table := shard.read()).num_rows:
                (row,) = table.slice(index, 1).to_pylist()
                break
            index -= table.num_rows
        place = f":{row['line']}" if row.get("line") else f", row {correction.row + 1}"
        name = next(
            (f" of {shown(row[key])}" for key in ("id", "audio", "image") if row.get(key)), ""
        )
        return InputError(
            f"{row.get('file') or self.manifest.name}{place}: the correction{name}, "
            f"{shown(correction.text)}, cannot be written: {reason}",
            "Change that correction, or drop the sample. Nothing was written.",
        )

    def filter(
        self, batches: Iterable[pa.RecordBatch], columns: Sequence[str], field: str | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Yield each Arrow batch with only its selected rows, and their transcripts corrected.

        The transcript is in each of `columns`, or in their member `field` if they are structs.
        """
        start = 0
        for batch in batches:
            rows, start = self.slice(start, len(batch)), start + len(batch)
            for row in rows.corrected_rows():
                batch = rows.correct(row, batch, partial(_edit_batch, columns, field, row))
            if len(rows.mask) == len(batch) and rows.mask.any():
                yield batch.filter(pa.array(rows.mask))
        self.check_count(start)

    def copy_lines(
        self, file: InputFile, first_lines: np.ndarray, output: BinaryIO, edit: Editor | None = None
    ) -> None:
        """Copy the header and the selected rows of a text file. Row n starts at `first_lines[n]`.

        A row runs up to the next one, so blank lines and comments stay with the row above them.
        Corrections are made only if `edit` is given.
        """
        actions = np.concatenate(([_COPY], np.where(self.mask, _COPY, _SKIP)))  # the header first
        corrected = np.array(self.corrected_rows() if edit else [], np.int64)
        actions[corrected + 1] = corrected
        output.write(file.mark)
        for action, runs in groupby(_runs(file, first_lines, actions), itemgetter(0)):
            if action == _COPY:
                output.writelines(file.encode(data) for _, data in runs)
            elif action != _SKIP and edit:
                record = b"".join(data for _, data in runs).decode("utf-8", "surrogateescape")
                record = self.correct(action, record, partial(edit_encodable, file.encoding, edit))
                output.write(file.encode(record.encode("utf-8", "surrogateescape")))


def edit_encodable(encoding: str, edit: Editor, record: str, correction: Correction) -> str:
    """Apply `edit`, and raise `Unwritable` if it adds a character that `encoding` lacks."""
    edited = edit(record, correction)
    for character in sorted(set(edited) - set(record)):
        if character.encode(encoding, "replace").decode(encoding) != character:
            raise Unwritable(f"the file is in {encoding}, which has no {shown(character)}")
    return edited


def _edit_batch(
    columns: Sequence[str],
    field: str | None,
    row: int,
    batch: pa.RecordBatch,
    correction: Correction,
) -> pa.RecordBatch:
    arrays = [
        edit_arrow(values, row, field, correction) if name in columns else values
        for name, values in zip(batch.schema.names, batch.columns, strict=True)
    ]
    return pa.RecordBatch.from_arrays(arrays, schema=batch.schema)


def _runs(
    file: InputFile, first_lines: np.ndarray, actions: np.ndarray
) -> Iterator[tuple[int, bytes]]:
    """Yield (action, bytes) for each run of consecutive lines that are treated alike."""
    for chunk in file.chunks():
        starts, _ = line_spans(chunk.data)
        numbers = np.arange(len(starts)) + chunk.first_line
        by_line = actions[np.searchsorted(first_lines, numbers, "right")]
        firsts = np.flatnonzero(np.diff(by_line, prepend=by_line[0] - 1))
        spans = pairwise([*starts[firsts].tolist(), len(chunk.data)])
        for action, (start, stop) in zip(by_line[firsts].tolist(), spans, strict=True):
            yield action, chunk.data[start:stop]

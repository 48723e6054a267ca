"""One row of facts per sample. Past a size they move to a temporary file, so memory stays flat."""

import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.errors import CtcAuditError
from ctcaudit.results.codes import CODE_BITS

MEMORY_BYTES = 64 << 20

# The columns of every audit, in order. An audit's own, such as `loss`, follow; then `codes`.
COLUMNS = pa.schema(
    {
        "id": pa.string(),
        "index": pa.int64(),
        "file": pa.string(),
        "line": pa.int64(),
        "label_length": pa.int64(),
        "repeats": pa.int64(),
        "min_frames": pa.int64(),
        "frames": pa.int64(),
        "feasible": pa.bool_(),
    }
)


@dataclass(frozen=True)
class SampleBlock:
    """Consecutive samples.

    `table` has label_length, repeats, frames and feasible, null where unknown. It may have id
    (the index stands in for a null), line, and file (in place of `file`). Further columns reach
    the reports unless their names start with an underscore.
    """

    table: pa.Table
    file: str | None = None

    def __post_init__(self) -> None:
        if self.file is not None:  # a file's name need not be UTF-8, but Arrow's strings must
            object.__setattr__(self, "file", self.file.encode(errors="backslashreplace").decode())

    def __len__(self) -> int:
        return self.table.num_rows

    def count_by_file(self, rows: np.ndarray) -> dict[str | None, int]:
        if "file" not in self.table.column_names:
            return {self.file: len(rows)}
        counts = pc.value_counts(self.table["file"].take(rows).cast(pa.string()))
        return {entry["values"]: entry["counts"] for entry in counts.to_pylist()}

    def locate(self, rows: np.ndarray, first_index: int) -> pa.Table:
        """The id, index, file and line of some rows."""
        present = [name for name in ("id", "file", "line") if name in self.table.column_names]
        chosen = self.table.select(present)
        if len(rows) != len(self):
            chosen = chosen.take(rows)
        index = pa.array(rows + first_index, pa.int64())
        columns = {
            "id": pa.nulls(len(rows), pa.string()),
            "index": index,
            "file": pa.repeat(pa.scalar(self.file, pa.string()), len(rows)),
            "line": pa.nulls(len(rows), pa.int64()),
        }
        columns |= {name: chosen[name].cast(COLUMNS.field(name).type) for name in present}
        if columns["id"].null_count:
            columns["id"] = pc.coalesce(columns["id"], index.cast(pa.string()))
        return pa.table(columns)


@dataclass
class _Entry:
    first_index: int
    file: str | None
    code_bits: np.ndarray
    content: pa.Table | tuple[int, int]  # or its offset and size in the temporary file


class SampleStore:
    def __init__(self) -> None:
        self._entries: list[_Entry] = []
        self._count = 0
        self._bytes_held = 0
        self._spool: IO[bytes] | None = None

    def __len__(self) -> int:
        return self._count

    def append(self, block: SampleBlock) -> None:
        self._bytes_held += block.table.nbytes
        content = block.table if self._bytes_held <= MEMORY_BYTES else self._spill(block.table)
        code_bits = np.zeros(len(block), np.uint32)
        self._entries.append(_Entry(self._count, block.file, code_bits, content))
        self._count += len(block)

    def mark(self, block_number: int, rows: np.ndarray, code: str) -> None:
        self._entries[block_number].code_bits[rows] |= CODE_BITS[code]

    def having(self, bits: int) -> np.ndarray:
        """For every sample, whether it has one of the codes in `bits`."""
        masks = [(entry.code_bits & bits) != 0 for entry in self._entries]
        return np.concatenate(masks) if masks else np.zeros(0, bool)

    def blocks(self) -> Iterator[tuple[int, SampleBlock]]:
        """Each block as it was appended, after the index of its first sample."""
        for entry in self._entries:
            yield entry.first_index, SampleBlock(self._load(entry.content), entry.file)

    def tables(self) -> Iterator[pa.Table]:
        """The samples as users see them, a block at a time. There is always at least one table."""
        if not self._entries:
            yield COLUMNS.append(pa.field("codes", pa.list_(pa.string()))).empty_table()
        for entry, (first_index, block) in zip(self._entries, self.blocks(), strict=True):
            table = block.locate(np.arange(len(block)), first_index)
            given = dict(zip(block.table.column_names, block.table.columns, strict=True))
            given["min_frames"] = pc.add(given["label_length"], given["repeats"])
            for field in list(COLUMNS)[table.num_columns :]:
                table = table.append_column(field, given[field.name].cast(field.type))
            for name, column in given.items():
                if name not in COLUMNS.names and not name.startswith("_"):
                    table = table.append_column(name, column)
            yield table.append_column("codes", _code_lists(entry.code_bits))

    def _spill(self, table: pa.Table) -> tuple[int, int]:
        try:
            if self._spool is None:
                self._spool = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._spool.close)
            offset = self._spool.seek(0, 2)
            with (
                open(self._spool.fileno(), "wb", closefd=False) as file,
                pa.ipc.new_stream(file, table.schema) as writer,
            ):
                writer.write_table(table)
            return offset, self._spool.tell() - offset
        except OSError as error:
            raise CtcAuditError(
                f"cannot keep per-sample results in {tempfile.gettempdir()}: {error.strerror}",
                "Set TMPDIR to a folder with about 100 bytes free per sample.",
            ) from error

    def _load(self, content: pa.Table | tuple[int, int]) -> pa.Table:
        if not isinstance(content, tuple):
            return content
        assert self._spool is not None
        offset, size = content
        with open(self._spool.fileno(), "rb", closefd=False) as file:
            file.seek(offset)
            return pa.ipc.open_stream(file.read(size)).read_all()


def _code_lists(code_bits: np.ndarray) -> pa.Array:
    distinct, inverse = np.unique(code_bits, return_inverse=True)
    names = [[name for name, bit in CODE_BITS.items() if bits & bit] for bits in distinct.tolist()]
    return pa.array(names, pa.list_(pa.string())).take(inverse)

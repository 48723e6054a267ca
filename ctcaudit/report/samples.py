"""The sample table: each sample's location, its counts, and the codes of its findings."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.report.codes import CODES
from ctcaudit.report.findings import Media
from ctcaudit.report.spool import Spool
from ctcaudit.util.wording import URL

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
    """The part of the sample table for one block of consecutive samples.

    table: has label_length, repeats, frames and feasible, null where unknown. It may have id (a
           null is replaced by the index), line, and file (which overrides `file`). A column named
           index replaces the samples' positions. Any other columns appear in the reports too.
    keys:  for a baseline, a string for each sample that does not change when rows move.
    transcripts: each sample's text as the dataset has it, for the review page.
    accepted: true for the samples that a review has kept, whose warnings are silenced.
    media: returns a row's audio or image, for its findings. A `SampleStore` does not keep this.
    """

    table: pa.Table
    file: str | None = None
    keys: pa.Array | pa.ChunkedArray | None = None
    transcripts: pa.Array | pa.ChunkedArray | None = None
    accepted: pa.Array | pa.ChunkedArray | None = None
    media: Callable[[int], Media | None] = lambda row: None

    def __post_init__(self) -> None:
        if self.file is not None:  # a file's name need not be UTF-8, but Arrow's strings must
            object.__setattr__(self, "file", self.file.encode(errors="backslashreplace").decode())

    def __len__(self) -> int:
        return self.table.num_rows

    def count_by_file(self, rows: np.ndarray) -> dict[str | None, int]:
        """Return how many of `rows` come from each file."""
        if "file" not in self.table.column_names:
            return {self.file: len(rows)}
        counts = pc.value_counts(self.table["file"].take(rows).cast(pa.string()))
        return {entry["values"]: entry["counts"] for entry in counts.to_pylist()}

    def locate(self, rows: np.ndarray, first_index: int) -> pa.Table:
        """Return the id, index, file and line of `rows`, which must be ascending."""
        present = [name for name in COLUMNS.names[:4] if name in self.table.column_names]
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
            columns["id"] = pc.coalesce(columns["id"], columns["index"].cast(pa.string()))
        if pc.any(pc.match_substring(columns["id"], "://")).as_py():
            columns["id"] = pc.replace_substring_regex(columns["id"], URL, r"://\1")
        return pa.table(columns)

    def shown(self, first_index: int) -> pa.Table:
        """Return the block with the public columns of the sample table, except `codes`."""
        table = self.locate(np.arange(len(self)), first_index)
        given = dict(zip(self.table.column_names, self.table.columns, strict=True))
        given["min_frames"] = pc.add(given["label_length"], given["repeats"])
        for column in list(COLUMNS)[table.num_columns :]:
            table = table.append_column(column, given[column.name].cast(column.type))
        for name in given:
            if name not in COLUMNS.names:
                table = table.append_column(name, given[name])
        return table


class SampleStore:
    """All sample blocks of an audit, in order. Indices count from the first block's start."""

    def __init__(self) -> None:
        self._tables, self._texts = Spool(), Spool()
        self._files: list[str | None] = []
        self._codes: list[dict[str, np.ndarray]] = []  # for each block, a bit per code and sample
        self._silenced: defaultdict[str, list[np.ndarray]] = defaultdict(list)
        self._starts = [0]

    def __len__(self) -> int:
        return self._starts[-1]

    def append(self, block: SampleBlock) -> int:
        """Add a block, and return its number."""
        self._tables.append(block.table)
        texts = {"keys": block.keys, "transcripts": block.transcripts, "accepted": block.accepted}
        self._texts.append(pa.table({k: v for k, v in texts.items() if v is not None}))
        self._files.append(block.file)
        self._codes.append({})
        self._starts.append(len(self) + len(block))
        return len(self._files) - 1

    def block(self, number: int) -> tuple[int, SampleBlock]:
        """Return the index of a block's first sample, and the block."""
        texts = self._texts[number]
        named = {name: texts[name] for name in texts.column_names}
        return self._starts[number], SampleBlock(self._tables[number], self._files[number], **named)

    def blocks(self) -> Iterator[tuple[int, SampleBlock]]:
        """Iterate over all blocks, each with the index of its first sample."""
        return map(self.block, range(len(self._files)))

    def by_block(self, indices: np.ndarray) -> Iterator[tuple[int, slice]]:
        """Split ascending `indices` by block, yielding a block's number and a slice of them."""
        edges = np.searchsorted(indices, self._starts)
        for number in np.flatnonzero(np.diff(edges)).tolist():
            yield number, slice(edges[number], edges[number + 1])

    def locate(self, indices: np.ndarray) -> pa.Table:
        """Return the id, index, file and line of the samples at ascending `indices`."""
        places = []
        for number, part in self.by_block(indices):
            start, block = self.block(number)
            places.append(block.locate(indices[part] - start, start))
        return pa.concat_tables(places)

    def copies(self, transcripts: Mapping[int, str]) -> dict[int | None, int]:
        """Return how many samples share the file, id and transcript of each given sample.

        `transcripts` holds those samples' texts by index. Each sample counts itself too.
        """
        wanted, found = pa.array(list(transcripts.values()), pa.large_string()), []
        for start, block in self.blocks():
            if block.transcripts is not None:
                texts = block.transcripts.cast(pa.large_string())
                rows = np.flatnonzero(pc.is_in(texts, wanted))
                has_id = "id" in block.table.column_names
                ids = block.table["id"].take(rows) if has_id else pa.nulls(len(rows))
                places = block.locate(rows, start).set_column(0, "id", ids.cast(pa.string()))
                found.append(places.append_column("text", texts.take(rows)))
        if not found:
            return {}
        groups = pa.concat_tables(found).group_by(["file", "id", "text"])
        indices = groups.aggregate([("index", "list")])["index_list"].combine_chunks()
        sizes = indices.value_lengths().take(indices.value_parent_indices())
        is_given = np.isin(indices.flatten(), list(transcripts))
        columns = (each.filter(is_given).to_pylist() for each in (indices.flatten(), sizes))
        return dict(zip(*columns, strict=True))

    def mark(self, number: int, rows: np.ndarray, code: str) -> np.ndarray:
        """Add a code to rows of a block, and return a mask of those that did not have it yet."""
        mask = self._mask(number, code)
        new = ~mask[rows]
        mask[rows] = True
        self._codes[number][code] = np.packbits(mask)
        return new

    def silence(self, indices: np.ndarray, code: str) -> None:
        """Record that these samples' findings do not count, though the samples keep the code."""
        self._silenced[code].append(indices)

    def having(self, code: str, *, counted_only: bool = False) -> np.ndarray:
        """Return a mask of the samples with `code`, optionally without the silenced ones."""
        masks = [self._mask(number, code) for number in range(len(self._codes))]
        mask = np.concatenate([np.zeros(0, bool), *masks])
        for indices in self._silenced[code] if counted_only else ():
            mask[indices] = False
        return mask

    def tables(self) -> Iterator[pa.Table]:
        """Yield the public sample table a block at a time, or one empty table if there is none."""
        if not self._codes:
            yield COLUMNS.append(pa.field("codes", pa.list_(pa.string()))).empty_table()
        for number, (first_index, block) in enumerate(self.blocks()):
            present = [code for code in CODES if code in self._codes[number]]
            marked = np.array([self._mask(number, c) for c in present], bool).reshape(
                -1, len(block)
            )
            offsets = np.concatenate([[0], marked.sum(axis=0).cumsum()]).astype(np.int32)
            names = pa.array(present, pa.string()).take(np.nonzero(marked.T)[1])
            codes = pa.ListArray.from_arrays(offsets, names)
            yield block.shown(first_index).append_column("codes", codes)

    def _mask(self, number: int, code: str) -> np.ndarray:
        """Return a mask of the samples of one block that have `code`."""
        size, bits = self._starts[number + 1] - self._starts[number], self._codes[number].get(code)
        return np.zeros(size, bool) if bits is None else np.unpackbits(bits, count=size).view(bool)

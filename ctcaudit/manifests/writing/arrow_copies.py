"""Write selected rows of a Parquet or Arrow file, or of a folder from `save_to_disk`."""

import hashlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from ctcaudit.manifests.parsing.arrow_files import arrow_batches, arrow_schema
from ctcaudit.manifests.writing.selection import Selection
from ctcaudit.manifests.writing.storage import FolderStorage, Storage
from ctcaudit.util.hub import read_json_object

STATE, INFO = "state.json", "dataset_info.json"


@dataclass(frozen=True)
class BatchFile(Storage):
    """A Parquet or Arrow file. A copy has the same layout, schema and metadata."""

    schema: pa.Schema
    batches: Callable[[], Iterator[pa.RecordBatch]]
    new_writer: Callable[[BinaryIO, pa.Schema], Any]
    label_columns: tuple[str, ...]

    def write(self, rows: Selection) -> None:
        """Copy the selected rows of each batch."""
        types = (self.schema.field(name).type for name in self.label_columns)
        has_one_dictionary = self.new_writer is pa.ipc.new_file  # for all batches
        if rows.corrections and has_one_dictionary and any(map(pa.types.is_dictionary, types)):
            return  # it cannot take a new text, so `split_manifest` refuses the corrections
        with self.new_writer(rows.create(rows.target), self.schema) as writer:
            for batch in rows.filter(self.batches(), self.label_columns):
                writer.write_batch(batch)


@dataclass(frozen=True)
class SavedDataset(FolderStorage):
    """A folder from `save_to_disk`. A copy opens with `load_from_disk`."""

    data_files: tuple[Path, ...]
    label_columns: tuple[str, ...]

    def own_files(self, folder: Path) -> set[str]:
        """Return the data files and the two JSON files, but not the caches that `map` leaves."""
        data = {path.name for path in folder.glob("*.arrow") if not path.name.startswith("cache-")}
        return data | {name for name in (STATE, INFO) if (folder / name).exists()}

    def write(self, rows: Selection) -> None:
        """Copy the selected rows. Each data file keeps its name, even if it becomes empty."""
        # `datasets` finds the cached results of `map` by the fingerprint, so it must change.
        state, start = read_json_object(self.folder / STATE), 0
        seed = ascii((state.get("_fingerprint"), rows.corrections)).encode() + rows.mask.tobytes()
        for path in self.data_files:
            count = sum(map(len, arrow_batches(path)))
            part = replace(rows.slice(start, count), target=rows.target / path.name)
            batches = partial(arrow_batches, path)
            BatchFile(arrow_schema(path), batches, pa.ipc.new_stream, self.label_columns).write(
                part
            )
            start += count
        rows.check_count(start)
        state["_fingerprint"] = hashlib.sha256(seed).hexdigest()[:16]
        rows.create(rows.target / STATE).write(json.dumps(state, indent=2).encode())
        if (self.folder / INFO).exists():
            rows.create(rows.target / INFO).write((self.folder / INFO).read_bytes())

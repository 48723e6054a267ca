"""Write selected rows of an Arrow file, or of a folder from `datasets`' `save_to_disk`."""

import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from ctcaudit.manifests.parsing.arrow_files import arrow_batches, arrow_schema
from ctcaudit.manifests.writing.selection import Selection
from ctcaudit.manifests.writing.storage import FolderStorage, Storage
from ctcaudit.util.hub import read_json_object

STATE, INFO = "state.json", "dataset_info.json"


@dataclass(frozen=True)
class ArrowFile(Storage):
    """An Arrow IPC file. A copy has the same layout, schema and metadata."""

    path: Path
    random_access: bool
    label_columns: tuple[str, ...]

    def write(self, rows: Selection) -> None:
        """Copy the selected rows of each batch."""
        new_writer = pa.ipc.new_file if self.random_access else pa.ipc.new_stream
        schema = arrow_schema(self.path)
        types = (schema.field(name).type for name in self.label_columns)
        if self.random_access and rows.corrections and any(map(pa.types.is_dictionary, types)):
            return  # such a file has one dictionary for all batches, so corrections are refused
        with new_writer(rows.create(rows.target), schema) as writer:
            for batch in rows.filter(arrow_batches(self.path), self.label_columns):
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
            ArrowFile(path, False, self.label_columns).write(part)
            start += count
        rows.check_count(start)
        state["_fingerprint"] = hashlib.sha256(seed).hexdigest()[:16]
        rows.create(rows.target / STATE).write(json.dumps(state, indent=2).encode())
        if (self.folder / INFO).exists():
            rows.create(rows.target / INFO).write((self.folder / INFO).read_bytes())

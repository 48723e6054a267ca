"""The Arrow files that kraken's `ketos compile` writes: each line's text, and its image."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.errors import InputError
from ctcaudit.manifests.manifest import Manifest, Shard
from ctcaudit.manifests.parsing import arrow_tables
from ctcaudit.manifests.parsing.arrow_files import FILE_MAGIC, arrow_batches, arrow_schema
from ctcaudit.manifests.parsing.converter import Converter
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.writing.selection import Selection
from ctcaudit.manifests.writing.storage import Storage

_LINES = "lines"
_SPLITS = ("train", "validation", "test")


def is_kraken(probe: Probe) -> bool:
    """Return whether the file is an Arrow file with kraken's `lines` column."""
    return probe.raw_head.startswith(FILE_MAGIC) and _has_lines(arrow_schema(probe.binary.path))


def open_kraken(probe: Probe) -> Manifest:
    """Open a compiled kraken dataset, with the lines of all its splits."""
    path = probe.binary.path
    if not _has_lines(schema := arrow_schema(path)):
        raise InputError(
            f"{probe.name} has no column of kraken's lines", "Check --manifest-format."
        )
    converter = Converter.bind(probe.name, {"text": [], "image": []}, probe.options)
    converter = converter.with_embedded("im" if probe.options.load_media else None)
    boxes = _description(path, schema).get("type") == "kraken_recognition_bbox"
    shards = partial(_shards, path, converter, boxes)
    columns = converter.columns | ({"box_line"} if boxes else set())
    return probe.manifest(converter, shards, storage=KrakenFile(path), columns=columns)


def _has_lines(schema: pa.Schema) -> bool:
    lines = schema.field(_LINES).type if schema.names.count(_LINES) == 1 else pa.null()
    fields = {(each.name, each.type) for each in lines} if pa.types.is_struct(lines) else set()
    return fields >= {("text", pa.string()), ("im", pa.binary())}


def _description(path: Path, schema: pa.Schema) -> dict[str, Any]:
    try:
        return dict(json.loads((schema.metadata or {})[_LINES.encode()]))
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise InputError(
            f"{path} lacks the description of its lines, without which kraken does not read it",
            "Compile it again with ketos compile.",
        ) from error


def _shards(path: Path, converter: Converter, boxes: bool) -> Iterator[Shard]:
    for batch in arrow_batches(path):
        columns = {name: pc.struct_field(batch[_LINES], name) for name in ("text", "im")}
        table = pa.table(columns | {"image": pa.nulls(len(batch), pa.string())})
        for shard in arrow_tables.table_shards(table, converter, batch.nbytes):
            yield Shard(partial(_as_boxes, shard), shard.size) if boxes else shard


def _as_boxes(shard: Shard) -> pa.Table:
    table = shard.read()
    return table.append_column("box_line", pa.repeat(True, table.num_rows))


@dataclass(frozen=True)
class KrakenFile(Storage):
    """A compiled kraken dataset. A copy gets a new alphabet and split counts in its metadata."""

    path: Path

    def write(self, rows: Selection) -> None:
        """Count the characters and splits of the selected lines, and then copy those lines."""
        schema = arrow_schema(self.path)
        alphabet, counts = Counter[str](), Counter(dict.fromkeys(("all", *_SPLITS), 0))
        first_pass = replace(rows, corrections=dict(rows.corrections))
        for batch in first_pass.filter(arrow_batches(self.path), [_LINES], "text"):
            texts = batch[_LINES].field("text").cast(pa.binary()).drop_null().to_pylist()
            alphabet.update(b"".join(texts).decode("utf-8", "replace"))
            counts["all"] += batch.num_rows
            counts.update(
                {split: batch[split].true_count for split in _SPLITS if split in schema.names}
            )
        description = _description(self.path, schema) | {"alphabet": alphabet, "counts": counts}
        schema = schema.with_metadata(schema.metadata | {_LINES.encode(): json.dumps(description)})
        with pa.ipc.new_file(rows.create(rows.target), schema) as writer:
            for batch in rows.filter(arrow_batches(self.path), [_LINES], "text"):
                writer.write_batch(batch)

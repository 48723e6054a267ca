"""Parquet files, Arrow files, and the folders that `datasets`' `save_to_disk` writes."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import pyarrow as pa

from ctcaudit.errors import InputError
from ctcaudit.manifests.manifest import Manifest, Shard
from ctcaudit.manifests.parsing import arrow_tables
from ctcaudit.manifests.parsing.arrow_files import (
    FILE_MAGIC,
    STREAM_MAGIC,
    arrow_batches,
    arrow_schema,
    parquet_batches,
    parquet_reader,
)
from ctcaudit.manifests.parsing.converter import Converter
from ctcaudit.manifests.parsing.input_file import SHARD_BYTES
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.python_rows import FIRST_ROWS
from ctcaudit.manifests.writing.arrow_copies import INFO, STATE, BatchFile, SavedDataset
from ctcaudit.util.hub import read_json_object


def is_arrow(probe: Probe) -> bool:
    """Return whether the file starts with Arrow's magic bytes."""
    return probe.raw_head.startswith((FILE_MAGIC, STREAM_MAGIC))


def is_saved_dataset(probe: Probe) -> bool:
    """Return whether the input is the folder of one saved split, or its `state.json`."""
    folder = probe.path.parent if probe.file_name == STATE else probe.path
    return (folder / STATE).is_file() and (folder / INFO).is_file()


def is_removed_split(folder: Path) -> bool:
    """Return whether a folder is left over from a split that a `DatasetDict` no longer has."""
    index = folder.parent / "dataset_dict.json"
    if not index.is_file():
        return False
    splits = read_json_object(index).get("splits")
    return isinstance(splits, list) and folder.name not in splits


def open_arrow(probe: Probe) -> Manifest:
    """Open one Arrow file. Only the columns that have a role are converted."""
    path = probe.binary.path
    converter = _bind(probe, [path])
    writer = pa.ipc.new_file if probe.raw_head.startswith(FILE_MAGIC) else pa.ipc.new_stream
    batches = partial(arrow_batches, path)
    storage = BatchFile(arrow_schema(path), batches, writer, converter.label_columns)
    return probe.manifest(converter, partial(_shards, [path], converter), storage=storage)


def open_saved_dataset(probe: Probe) -> Manifest:
    """Open all data files of a split, in the order of `state.json`."""
    if not probe.is_folder:
        probe = Probe(str(probe.path.parent), probe.options)
    folder = probe.path
    try:
        listed = read_json_object(folder / STATE)["_data_files"]
        paths = [folder / Path(entry["filename"]).name for entry in listed]
    except (KeyError, TypeError) as error:
        raise InputError(
            f"{folder / STATE} does not list the data files", "Save the dataset again."
        ) from error
    if not paths:
        raise InputError(f"{probe.name} has no samples", "Check that this is the right folder.")
    converter = _bind(probe, paths)
    return probe.manifest(
        converter,
        partial(_shards, paths, converter),
        files=(*paths, folder / STATE, folder / INFO),
        size=sum(path.stat().st_size for path in paths),
        storage=SavedDataset(folder, tuple(paths), converter.label_columns),
    )


def _bind(probe: Probe, paths: Sequence[Path]) -> Converter:
    schema, *others = map(arrow_schema, paths)
    if not all(map(schema.equals, others)):
        raise InputError(f"the files of {probe.name} differ in their columns", "Save it again.")
    batch = next((batch for path in paths for batch in arrow_batches(path) if len(batch)), None)
    first_rows = pa.table(batch.slice(0, FIRST_ROWS)) if batch else schema.empty_table()
    return arrow_tables.bind_table(probe.name, first_rows, probe.options)


def _shards(paths: Sequence[Path], converter: Converter) -> Iterator[Shard]:
    """Yield shards of a few megabytes, joining small batches, without loading a whole file."""
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in chain.from_iterable(map(arrow_batches, paths)):
        held.append(batch)
        size += batch.get_total_buffer_size()
        if size >= SHARD_BYTES:
            yield from arrow_tables.table_shards(pa.Table.from_batches(held), converter, size)
            held, size = [], 0
    if held:
        yield from arrow_tables.table_shards(pa.Table.from_batches(held), converter, size)


def is_parquet(probe: Probe) -> bool:
    """Return whether the file starts with Parquet's magic bytes."""
    return probe.raw_head.startswith(b"PAR1") and b"\0" in probe.raw_head


def open_parquet(probe: Probe) -> Manifest:
    """Open a Parquet file. Only the columns that have a role are read."""
    from pyarrow.parquet import ParquetWriter

    file = probe.binary
    with parquet_reader(file) as reader:
        schema, count = reader.schema_arrow, reader.metadata.num_rows
        wanted = arrow_tables.columns_to_inspect(schema, probe.options)
        batch = next(reader.iter_batches(FIRST_ROWS, columns=wanted, use_threads=False), None)
        first_rows = pa.table(batch) if batch else schema.empty_table()
        converter = arrow_tables.bind_columns(
            probe.name, schema, arrow_tables.select(first_rows, wanted), probe.options
        )

    def shards() -> Iterator[Shard]:
        columns = arrow_tables.stored_columns(converter)
        for batch in parquet_batches(file, columns, arrow_tables.reads_media(converter)):
            size = file.size * len(batch) // max(count, 1)
            yield from arrow_tables.table_shards(pa.table(batch), converter, size)

    storage = BatchFile(
        schema, partial(parquet_batches, file), ParquetWriter, converter.label_columns
    )
    return probe.manifest(converter, shards, storage=storage)

"""Parquet, also with embedded media as Hugging Face datasets have it."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from ctcaudit.manifests.manifest import Manifest, Shard
from ctcaudit.manifests.parsing import arrow_tables
from ctcaudit.manifests.parsing.converter import Converter
from ctcaudit.manifests.parsing.input_file import InputFile
from ctcaudit.manifests.parsing.parquet_files import batch_rows, parquet_reader
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.python_rows import FIRST_ROWS
from ctcaudit.manifests.writing.storage import ParquetFile


def is_parquet(probe: Probe) -> bool:
    """By its first bytes."""
    return probe.raw_head.startswith(b"PAR1") and b"\0" in probe.raw_head


def open_parquet(probe: Probe, format: str) -> Manifest:
    """Only the columns that have a role are read."""
    with parquet_reader(probe.binary) as reader:
        schema = reader.schema_arrow
        wanted = arrow_tables.telling_columns(schema, probe.options)
        batch = next(reader.iter_batches(FIRST_ROWS, columns=wanted, use_threads=False), None)
        first_rows = pa.table(batch) if batch else schema.empty_table()
        converter = arrow_tables.bind_columns(
            probe.name, schema, arrow_tables.select(first_rows, wanted), probe.options
        )
    shards = partial(_shards, probe.binary, converter)
    return probe.manifest(format, converter, shards, storage=ParquetFile(probe.binary))


def _shards(file: InputFile, converter: Converter) -> Iterator[Shard]:
    columns = list(converter.inputs)
    with parquet_reader(file) as reader:
        rows = batch_rows(reader, arrow_tables.reads_media(converter))
        for batch in reader.iter_batches(
            rows, columns=arrow_tables.stored_columns(converter), use_threads=False
        ):
            size = file.size * batch.num_rows // max(reader.metadata.num_rows, 1)
            yield arrow_tables.table_shard(
                arrow_tables.select(pa.table(batch), columns), converter, size
            )

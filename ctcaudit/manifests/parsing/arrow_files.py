"""Read Arrow IPC files and Parquet files, a few megabytes at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from ctcaudit.errors import InputError
from ctcaudit.manifests.parsing import arrow_tables
from ctcaudit.manifests.parsing.input_file import CHUNK_BYTES, SHARD_BYTES, InputFile

FILE_MAGIC = b"ARROW1\0\0"
STREAM_MAGIC = b"\xff\xff\xff\xff"


def arrow_schema(path: Path) -> pa.Schema:
    """Return the schema of an Arrow file, with its metadata."""
    with _reader(path) as reader:
        return reader.schema


def arrow_batches(path: Path) -> Iterator[pa.RecordBatch]:
    """Yield the validated record batches of an Arrow file, in either IPC layout."""
    with _reader(path) as reader:
        batches = reader
        if isinstance(reader, pa.RecordBatchFileReader):
            batches = map(reader.get_batch, range(reader.num_record_batches))
        for batch in batches:
            batch.validate()
            yield batch


@contextmanager
def _reader(path: Path) -> Iterator[pa.RecordBatchFileReader | pa.RecordBatchStreamReader]:
    try:
        with pa.OSFile(str(path)) as file:  # a mapped file that shrinks would kill the process
            random_access = file.read(len(FILE_MAGIC)) == FILE_MAGIC
            file.seek(0)
            yield pa.ipc.open_file(file) if random_access else pa.ipc.open_stream(file)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(
            f"{path} cannot be read as an Arrow file: {error}",
            "If it is missing or was cut short, save or copy the dataset again.",
        ) from error


@contextmanager
def parquet_reader(file: InputFile) -> Iterator[Any]:
    """Open a `ParquetFile`. Read errors within the context become an `InputError` about it."""
    from pyarrow import parquet

    try:
        # A buffered stream reads a page at a time, so a huge row group costs no more memory.
        with (
            open(file.path, "rb") as stream,
            parquet.ParquetFile(stream, buffer_size=CHUNK_BYTES, pre_buffer=False) as reader,
        ):
            yield reader
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(
            f"{file.name} cannot be read as Parquet: {error}",
            "If it was cut short, copy or download it again. A gzipped one must be unpacked.",
        ) from error


def parquet_batches(
    file: InputFile, columns: list[str] | None = None, with_media: bool = True
) -> Iterator[pa.RecordBatch]:
    """Yield a Parquet file's rows, a few megabytes at a time. Rows without media are small."""
    with parquet_reader(file) as reader:
        groups = map(reader.metadata.row_group, range(reader.num_row_groups))
        sizes = [group.total_byte_size // max(group.num_rows, 1) for group in groups]
        row_bytes = min(max([1, *sizes]), SHARD_BYTES if with_media else 4096)
        rows = min(SHARD_BYTES // row_bytes, arrow_tables.BATCH_ROWS)
        yield from reader.iter_batches(rows, columns=columns, use_threads=False)

"""Reading a Parquet file a few megabytes at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from ctcaudit.errors import InputError
from ctcaudit.manifests.parsing import arrow_tables
from ctcaudit.manifests.parsing.input_file import CHUNK_BYTES, SHARD_BYTES, InputFile


@contextmanager
def parquet_reader(file: InputFile) -> Iterator[Any]:
    """An open `ParquetFile`. Errors within the context are reported as the file's."""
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


def batch_rows(reader: Any, with_media: bool) -> int:
    """How many rows make a few megabytes."""
    groups = map(reader.metadata.row_group, range(reader.num_row_groups))
    row_bytes = max(
        (group.total_byte_size // max(group.num_rows, 1) for group in groups), default=1
    )
    if not with_media:
        row_bytes = min(row_bytes, 4096)
    return min(max(SHARD_BYTES // max(row_bytes, 1), 1), arrow_tables.BATCH_ROWS)

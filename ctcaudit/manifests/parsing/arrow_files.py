"""Reading an Arrow IPC file, in its stream or its random-access layout."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from ctcaudit.errors import InputError

FILE_MAGIC = b"ARROW1\0\0"
STREAM_MAGIC = b"\xff\xff\xff\xff"


def arrow_schema(path: Path) -> pa.Schema:
    """The columns of a file, with its metadata."""
    with _reader(path) as reader:
        return reader.schema


def arrow_batches(path: Path) -> Iterator[pa.RecordBatch]:
    """Its batches, read one at a time."""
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

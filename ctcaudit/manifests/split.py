"""Writing a manifest's kept and rejected rows, each in the manifest's own format."""

import gzip
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from ctcaudit.errors import InputError
from ctcaudit.files.outputs import atomic_path, check_destinations
from ctcaudit.manifests import split_kaldi
from ctcaudit.manifests.formats.parquet import batch_rows, parquet_reader
from ctcaudit.manifests.jsontext import Document
from ctcaudit.manifests.schema import Manifest
from ctcaudit.manifests.source import Source, line_spans
from ctcaudit.manifests.storage import FairseqPair, JsonDocument, KaldiFolder, ParquetFile, TextFile
from ctcaudit.wording import visible

Opener = Callable[[Path], BinaryIO]
_FAMILIES = {".csv": "CSV", ".tsv": "CSV", ".json": "JSON", ".jsonl": "JSON", ".parquet": "Parquet"}
_RELATIVE = re.compile(r"(?![/\\~]|\w+:[/\\]).*[^|]")


def check_split_targets(
    manifest: Manifest, clean: Path | None, rejected: Path | None, inputs: Iterable[Path] = ()
) -> None:
    """Refuse places that cannot be written or would replace an input, before any work is done."""
    targets = [path for path in (clean, rejected) if path is not None]
    inputs = [*manifest.files, *inputs]
    storage = manifest.storage
    for target in targets:
        _check_name(manifest, target)
    if isinstance(storage, KaldiFolder):
        split_kaldi.check_folders(storage, targets, inputs)
        return
    if isinstance(storage, FairseqPair):
        targets += [_label_path(path, labels) for path in targets for labels in storage.labels]
    check_destinations(targets, inputs)


def _check_name(manifest: Manifest, target: Path) -> None:
    if str(target) == "-":
        raise InputError("rows cannot be written to standard output", "Name a file.")
    own, wanted = (
        _FAMILIES.get(Path(str(name).lower().removesuffix(".gz")).suffix)
        for name in (manifest.name, target)
    )
    if own and wanted and own != wanted:
        raise InputError(
            f"{target} is named as {wanted}, but rows are written as they are in {manifest.name}",
            "Give it the same extension as the manifest.",
        )


def split_manifest(
    manifest: Manifest,
    keep: np.ndarray,
    clean: Path | None,
    rejected: Path | None,
    inputs: Iterable[Path] = (),
) -> list[str]:
    """Write the samples where `keep` is true to `clean`, and the others to `rejected`.

    No file appears until all are written. Returns notes for the user.
    """
    check_split_targets(manifest, clean, rejected, inputs)
    keep = np.asarray(keep, bool)
    sides = [(path, mask) for path, mask in ((clean, keep), (rejected, ~keep)) if path is not None]
    storage = manifest.storage
    by_line = isinstance(storage, TextFile | FairseqPair | KaldiFolder)
    lines = _first_lines(manifest, len(keep)) if by_line else np.empty(0, np.int64)
    with ExitStack() as renames:
        for path, mask in sides:
            with ExitStack() as files:

                def create(path: Path, files: ExitStack = files) -> BinaryIO:
                    return files.enter_context(
                        _writer(renames.enter_context(atomic_path(path)), path)
                    )

                if isinstance(storage, KaldiFolder):
                    renames.enter_context(split_kaldi.created(path))
                _write(manifest, lines, mask, path, create)
    if storage is None:
        return [
            f"{manifest.format} cannot be rewritten, so the samples' ids are written, one a line"
        ]
    notes = split_kaldi.left_out(storage) if isinstance(storage, KaldiFolder) else []
    return notes + list(_broken_paths(manifest, [path for path, _ in sides]))


def _write(
    manifest: Manifest, lines: np.ndarray, mask: np.ndarray, path: Path, create: Opener
) -> None:
    match manifest.storage:
        case TextFile(source):
            _copy_rows(source, lines, mask, create(path))
        case FairseqPair(table, labels):
            _copy_rows(table, lines, mask, create(path))
            for source in labels:
                _copy_rows(source, lines - 1, mask, create(_label_path(path, source)))
        case KaldiFolder() as folder:
            split_kaldi.write(folder, lines, mask, path, create)
        case JsonDocument(source):
            _copy_entries(manifest, source, mask, create(path))
        case ParquetFile(source):
            _copy_parquet(manifest, source, mask, create(path))
        case _:
            _write_ids(manifest, mask, create(path))


@contextmanager
def _writer(scratch: Path, path: Path) -> Iterator[BinaryIO]:
    with open(scratch, "wb") as file:
        if path.suffix != ".gz":
            yield file
        else:
            with gzip.GzipFile("", "wb", 6, file, mtime=0) as packed:
                yield packed  # type: ignore[misc]


def _label_path(table: Path, labels: Source) -> Path:
    return table.with_name(table.name.removesuffix(".gz")).with_suffix(labels.path.suffix)


def _first_lines(manifest: Manifest, count: int) -> np.ndarray:
    parts = [shard.read()["line"].to_numpy() for shard in manifest.shards()]
    lines = np.concatenate([np.empty(0, np.int64), *parts])
    _check_count(manifest, len(lines), count)
    return lines


def _check_count(manifest: Manifest, found: int, judged: int) -> None:
    if found != judged:
        raise InputError(
            f"{manifest.name} changed while it was being checked", "Run the command again."
        )


def _copy_rows(source: Source, first_lines: np.ndarray, mask: np.ndarray, file: BinaryIO) -> None:
    """A row runs up to the next one, so blank lines and comments stay with the row above them."""
    wanted = np.concatenate(([True], mask))  # the header comes first
    file.write(source.mark)
    for block in source.blocks():
        starts, _ = line_spans(block.data)
        rows = np.searchsorted(first_lines, np.arange(len(starts)) + block.first_line, "right")
        lengths = np.diff(starts, append=len(block.data))
        kept = np.frombuffer(block.data, np.uint8)[np.repeat(wanted[rows], lengths)]
        file.write(source.encode(kept.tobytes()))


def _copy_entries(manifest: Manifest, source: Source, mask: np.ndarray, file: BinaryIO) -> None:
    def write(text: str) -> None:
        file.write(source.encode(text.encode("utf-8", "surrogateescape")))

    file.write(source.mark)
    document = Document(source)
    count = written = 0
    for count, entry in enumerate(document.entries(), 1):
        if count <= len(mask) and mask[count - 1]:
            write(("," if written else document.opening) + entry.text)
            written += 1
    write(("" if written else document.opening) + document.closing)
    _check_count(manifest, count, len(mask))


def _copy_parquet(manifest: Manifest, source: Source, mask: np.ndarray, file: BinaryIO) -> None:
    from pyarrow import parquet

    def batches() -> Iterator[pa.RecordBatch]:  # apart, so a full disk is not blamed on the input
        with parquet_reader(source) as reader:
            yield from reader.iter_batches(batch_rows(reader, with_media=True), use_threads=False)

    with parquet_reader(source) as reader:
        schema = reader.schema_arrow
        _check_count(manifest, reader.metadata.num_rows, len(mask))
    start = 0
    with parquet.ParquetWriter(file, schema) as writer:
        for batch in batches():
            kept = batch.filter(pa.array(mask[start : start + batch.num_rows]))
            start += batch.num_rows
            if kept.num_rows:
                writer.write_batch(kept)


def _write_ids(manifest: Manifest, mask: np.ndarray, file: BinaryIO) -> None:
    index = 0
    for shard in manifest.shards():
        table = shard.read()
        naming = [name for name in ("id", "audio", "image", "file") if name in table.column_names]
        for row in table.select([*naming, "line"]).to_pylist():
            if index < len(mask) and mask[index]:
                name = next((row[column] for column in naming if row[column]), str(index))
                file.write(f"{visible(name)}\n".encode())
            index += 1
    _check_count(manifest, index, len(mask))


def _broken_paths(manifest: Manifest, targets: list[Path]) -> Iterator[str]:
    """Paths that are relative to the manifest's folder are not rewritten."""
    shard = next(manifest.shards(), None)
    table = shard.read().slice(0, 100) if shard else pa.table({})
    if "media" in table.column_names or os.path.isabs(manifest.media_folders[0]):
        return
    kinds = [kind for kind in ("audio", "image") if kind in table.column_names]
    names = [name for kind in kinds for name in table[kind].to_pylist() if name]
    relative = [name for name in names if _RELATIVE.fullmatch(name)]
    if all(
        os.path.exists(name) and not os.path.exists(manifest.folder / name) for name in relative
    ):
        return  # there are none, or they start from the working directory
    for target in targets:
        folder = target if isinstance(manifest.storage, KaldiFolder) else target.parent
        if os.path.realpath(folder) != os.path.realpath(manifest.folder):
            yield (
                f"{target} has relative media paths, which will not be found from its folder: "
                f"move it to {manifest.folder}, or give that as the root (--root)"
            )

"""Split a manifest into kept and rejected rows. No output appears until all are complete."""

import gzip
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from ctcaudit.errors import InputError
from ctcaudit.manifests.manifest import SCHEMA, Manifest
from ctcaudit.manifests.parsing.input_file import changed_input
from ctcaudit.manifests.writing.editors import Correction
from ctcaudit.manifests.writing.file_copies import FileCopies
from ctcaudit.manifests.writing.selection import Selection
from ctcaudit.manifests.writing.storage import IdList, Storage
from ctcaudit.util.outputs import atomic_path

_FAMILIES = {
    ".csv": "CSV",
    ".tsv": "CSV",
    ".json": "JSON",
    ".jsonl": "JSON",
    ".parquet": "Parquet",
    ".arrow": "Arrow",
}
_RELATIVE = re.compile(r"(?![/\\~]|\w+:[/\\]).*[^|]")


def check_split_targets(
    manifest: Manifest,
    clean: Path | None,
    rejected: Path | None,
    inputs: Iterable[Path] = (),
    correcting: bool = False,
) -> None:
    """Raise `InputError` if an output cannot be written, or would replace an input."""
    targets = [path for path in (clean, rejected) if path is not None]
    for target in targets:
        _check_name(manifest, target)
    _storage_of(manifest, correcting).check_targets(targets, [*manifest.files, *inputs])


def _storage_of(manifest: Manifest, correcting: bool) -> Storage:
    storage = manifest.storage if isinstance(manifest.storage, Storage) else IdList()
    return storage.plain if isinstance(storage, FileCopies) and not correcting else storage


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


def keep_whole_records(manifest: Manifest, keep: np.ndarray) -> np.ndarray:
    """Return the mask `keep`, with all rows of a Lhotse cut rejected if any of them is."""
    if "part" not in manifest.columns or keep.all():
        return keep
    record = np.cumsum(_line_and_part_columns(manifest)["part"].fill_null(0).to_numpy() == 0)
    if len(record) != len(keep):
        raise changed_input(manifest.name)
    return ~np.isin(record, record[~keep])


def split_manifest(
    manifest: Manifest,
    keep: np.ndarray,
    clean: Path | None,
    rejected: Path | None,
    inputs: Iterable[Path] = (),
    corrections: Mapping[int, str] | None = None,
) -> list[str]:
    """Write the samples where `keep` is true to `clean`, and the others to `rejected`.

    `keep` must have been through `keep_whole_records`. `corrections` maps its indices to new
    transcripts, and is None if the user gave no decisions. Returns notes for the user.
    """
    check_split_targets(manifest, clean, rejected, inputs, corrections is not None)
    keep, storage = np.asarray(keep, bool), _storage_of(manifest, corrections is not None)
    columns, folders = cache(partial(_line_and_part_columns, manifest)), {}

    def create(path: Path) -> BinaryIO:
        scratch = renames.enter_context(atomic_path(path, sources=manifest.files))
        return files.enter_context(_writer(scratch, path))

    with ExitStack() as renames:
        for target, mask in ((clean, keep), (rejected, ~keep)):
            if target is None:
                continue
            folders[target] = folder = renames.enter_context(storage.prepared(target))
            pending = {
                row: [Correction(row, text)]
                for row, text in (corrections or {}).items()
                if mask[row]
            }
            rows = Selection(manifest, mask, target, folder, create, columns, pending)
            with ExitStack() as files:
                storage.write(rows)
            for left in pending.values():
                raise rows.refusal(
                    left[0], f"ctcaudit cannot rewrite it in this {manifest.format} dataset"
                )
    if isinstance(storage, IdList):
        written = "the samples' ids are written, one a line"
        if isinstance(manifest.storage, FileCopies):
            return [f"{written}; --decisions gives a folder of copies"]
        return [f"{manifest.format} cannot be rewritten, so {written}"]
    if isinstance(storage, FileCopies):
        return ["the output is a folder of copies of the transcripts, with links to their media"]
    notes = [*manifest.copy_notes, *_broken_paths(manifest, folders)]
    if corrections and manifest.other_labels:
        others = ", ".join(manifest.other_labels)
        notes.append(
            f"the corrections are not in {others}: make that again from the corrected text"
        )
    return notes


@contextmanager
def _writer(scratch: Path, path: Path) -> Iterator[BinaryIO]:
    with open(scratch, "wb") as file:
        if path.suffix != ".gz":
            yield file
        else:
            with gzip.GzipFile("", "wb", 6, file, mtime=0) as packed:
                yield packed  # type: ignore[misc]


def _line_and_part_columns(manifest: Manifest) -> pa.Table:
    names = sorted(manifest.columns & {"line", "part"})
    empty = SCHEMA.empty_table().select(names)
    return pa.concat_tables([empty, *(shard.read().select(names) for shard in manifest.shards())])


def _broken_paths(manifest: Manifest, folders: dict[Path, Path]) -> Iterator[str]:
    """Yield a note for each output from whose folder the relative media paths would break."""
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
    for target, folder in folders.items():
        if os.path.realpath(folder) != os.path.realpath(manifest.folder):
            yield (
                f"{target} has relative media paths, which will not be found from its folder: "
                f"move it to {manifest.folder}, or give that as the root (--root)"
            )

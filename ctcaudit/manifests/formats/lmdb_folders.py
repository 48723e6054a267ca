"""LMDB as deep-text-recognition-benchmark writes it. Every folder with a `data.mdb` is read."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from ctcaudit.errors import InputError, import_extra
from ctcaudit.manifests.manifest import Manifest, Shard
from ctcaudit.manifests.parsing.converter import Converter
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.python_rows import Row, row_shards

FILE = "data.mdb"


def open_lmdb(probe: Probe) -> Manifest:
    """Open all databases below a folder as one manifest, with their images embedded."""
    paths = probe.files_ending(FILE)
    if not paths:
        raise InputError(f"{probe.name} has no {FILE}", "Name the database's folder.")
    import_extra("lmdb", "lmdb", "Reading LMDB")
    seen: dict[str, list[str]] = {"key": [], "label": [], "image": []}
    converter = Converter.bind(probe.name, seen, probe.options)
    converter = converter.with_embedded("media" if probe.options.load_media else None)
    shards = partial(_shards, paths, probe.path, probe.options.encoding or "utf-8", converter)
    size = sum(path.stat().st_size for path in paths)
    return probe.manifest(converter, shards, files=tuple(paths), size=size)


def _shards(paths: list[Path], root: Path, encoding: str, converter: Converter) -> Iterator[Shard]:
    lmdb = import_extra("lmdb", "lmdb", "Reading LMDB")
    for path in paths:
        prefix = f"{Path(os.path.relpath(path.parent, root)).as_posix()}/" if len(paths) > 1 else ""
        try:
            with lmdb.open(
                str(path), subdir=False, readonly=True, lock=False, readahead=False, create=False
            ) as database:
                rows = _rows(database, path, prefix, encoding, "media" in converter.roles)
                yield from row_shards(rows, converter)
        except lmdb.Error as error:
            raise _damaged(path, str(error)) from error


def _rows(database: Any, path: Path, prefix: str, encoding: str, with_media: bool) -> Iterator[Row]:
    size, statistics = path.stat().st_size, database.stat()
    if (database.info()["last_pgno"] + 1) * statistics["psize"] > size:
        raise _damaged(path, "the file is cut short")  # reading on would end in a bus error
    with database.begin() as transaction:
        stated = transaction.get(b"num-samples", b"").strip()
        if not stated.isdigit() or len(stated) > 18:
            raise _damaged(path, "it has no number under the key num-samples")
        if (count := int(stated)) > statistics["entries"]:
            raise _damaged(path, f"num-samples is {count:,}, more than it has entries")
        cursor = transaction.cursor()
        if count and not (cursor.set_range(b"image-") and cursor.key().startswith(b"image-")):
            raise InputError(
                f"{path} holds labels but no images",
                "Name the list that it was made from, with a path and a text on each line.",
            )
        for number in range(1, count + 1):
            key = f"image-{number:09d}"
            label = transaction.get(b"label-%09d" % number)
            values = {
                "key": prefix + key,
                "image": key,
                "label": None if label is None else label.decode(encoding, "surrogateescape"),
                "media": transaction.get(key.encode()) if with_media else None,
            }
            problem = None if cursor.set_key(key.encode()) else "has no image in the database"
            yield Row(None, values, problem, str(path.parent), size=size // count)


def _damaged(path: Path, cause: str) -> InputError:
    return InputError(
        f"{path} cannot be read as an LMDB dataset: {cause}",
        "It needs the keys num-samples, image-000000001 and label-000000001. If it has them, "
        "copy it again.",
    )

"""Write a dataset that has a file for each line or page as a folder of corrected copies."""

import filecmp
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, groupby
from operator import attrgetter
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from ctcaudit.errors import CtcAuditError, InputError
from ctcaudit.manifests.manifest import Shard
from ctcaudit.manifests.writing.selection import Selection
from ctcaudit.manifests.writing.storage import Storage
from ctcaudit.util.changes import require_unchanged
from ctcaudit.util.outputs import check_destinations, restrict_permissions

# Writes one file with only the selected rows, corrected. It is also given each row's line.
Rewriter = Callable[[Path, Selection, np.ndarray, BinaryIO], None]


class _Row(NamedTuple):
    file: Path
    line: int
    media: Path | None


@dataclass(frozen=True)
class FileCopies(Storage):
    """Writes a folder with copies of the selected transcript files, and links to their media."""

    shards: Callable[[], Iterator[Shard]]
    folder: Path  # relative media paths start here
    rewrite: Rewriter
    plain: Storage  # used instead of the copies if the user gave no --decisions
    media_suffixes: tuple[str, ...] = ()
    companions: tuple[Path, ...] = ()  # other files that a copy needs, which are linked too
    is_searched: bool = False  # the dataset is every file below `folder`

    def check_targets(self, targets: list[Path], inputs: list[Path]) -> None:
        """Raise `InputError` unless each output folder is new, empty or an earlier such copy."""
        real = [Path(os.path.realpath(target)) for target in targets]
        if len(real) == 2 and (real[0].is_relative_to(real[1]) or real[1].is_relative_to(real[0])):
            raise InputError(f"{targets[0]} is named for two outputs", "Give each its own name.")
        for target, folder in zip(targets, real, strict=True):
            if self.is_searched and os.path.realpath(self.folder) in map(str, folder.parents):
                raise InputError(
                    f"{target} is inside {self.folder}, so it would become part of that dataset",
                    "Name a folder outside it.",
                )
            if not os.path.lexists(target):
                check_destinations([target], [])
            elif not target.is_dir():
                raise InputError(f"{target} is a file", "Name a folder for the corrected copies.")
            elif any(Path(os.path.realpath(path)).is_relative_to(folder) for path in inputs):
                raise InputError(f"{target} holds an input", "Choose another name for the output.")
            elif Path.cwd().is_relative_to(folder):
                raise InputError(f"{target} holds the working directory", "Name a new folder.")
            elif other := next(self._foreign_files(target), None):
                raise InputError(
                    f"{other} is not part of a copy of this dataset", "Name a new or empty folder."
                )

    def _foreign_files(self, target: Path) -> Iterator[Path]:
        """Yield the files in `target` that ctcaudit did not write, and so must not replace."""
        texts = {self._place(row.file) for row in self._rows}
        media = {self._place(path): path for path in (*self.companions, *self._media)}
        for path in target.rglob("*"):
            if (name := path.relative_to(target)) in media:
                original = media[name]
                # Windows may refuse links. Elsewhere, copies of the media are the user's backup.
                is_own = path.is_symlink() or os.name == "nt"
                if not (is_own and path.exists() and filecmp.cmp(path, original)):
                    yield path
            elif name not in texts and (path.is_symlink() or not path.is_dir()):
                yield path

    @contextmanager
    def prepared(self, target: Path) -> Iterator[Path]:
        """Yield a temporary folder, which replaces the target if the writing succeeds."""
        real = Path(os.path.realpath(target))
        try:
            with tempfile.TemporaryDirectory(".part", ".ctcaudit-", real.parent) as scratch:
                (copy := Path(scratch, "new")).mkdir()
                yield copy
                restrict_permissions(copy, [self.folder, *filter(Path.exists, [real])])
                require_unchanged()
                if real.exists():
                    real.rename(Path(scratch, "old"))
                copy.rename(real)
        except OSError as error:
            raise CtcAuditError(
                f"cannot write {target}: {error.strerror or error}",
                "Check the free space and the permissions there.",
            ) from error

    def write(self, rows: Selection) -> None:
        """Copy each file that has a selected row, without its other rows, and link the media."""
        rows.check_count(len(self._rows))
        linked, start = set(self.companions), 0
        for path, group in groupby(self._rows, attrgetter("file")):
            own = list(group)
            some, start = rows.slice(start, len(own)), start + len(own)
            linked |= {row.media for row in compress(own, some.mask) if row.media}
            is_text = path != own[0].media and path.is_file() and os.access(path, os.R_OK)
            if is_text and some.mask.any():
                with open(copy := self._new_file(rows.folder, path), "wb") as output:
                    if some.mask.all() and not some.corrected_rows():
                        output.write(path.read_bytes())
                    else:
                        self.rewrite(path, some, np.array([row.line for row in own]), output)
                restrict_permissions(copy, [path])
        for path in linked:
            copy = self._new_file(rows.folder, path)
            try:
                copy.symlink_to(path)
            except OSError:  # Windows, and file systems without links
                shutil.copy(path, copy)

    def _new_file(self, folder: Path, original: Path) -> Path:
        path = folder / self._place(original)
        path.parent.mkdir(parents=True, exist_ok=True)
        restrict_permissions(path.parent, [original.parent])
        return path

    def _place(self, path: Path) -> Path:
        return Path(os.path.relpath(path, self._root))

    @cached_property
    def _root(self) -> str:
        """The deepest folder that holds both `folder` and all media. The copy has its layout."""
        parents = {path.parent for path in (*self.companions, *self._media)}
        return os.path.commonpath([os.path.abspath(self.folder), *parents])

    @cached_property
    def _media(self) -> set[Path]:
        return {row.media for row in self._rows if row.media}

    @cached_property
    def _rows(self) -> list[_Row]:
        rows = []
        for shard in self.shards():
            for row in shard.read().to_pylist():
                media = self._find(row.get("audio") or row.get("image"))
                rows.append(_Row(Path(os.path.abspath(row["file"])), row["line"] or 1, media))
        return rows

    def _find(self, name: str | None) -> Path | None:
        """Return the file that a relative media path names. An absolute one needs no link."""
        if name is None or os.path.isabs(name):
            return None
        paths = (os.path.abspath(self.folder / (name + end)) for end in self.media_suffixes or [""])
        return next(map(Path, filter(os.path.isfile, paths)), None)

"""What the datasets that are a folder of files have in common when they are written."""

import os
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ctcaudit.errors import CtcAuditError, InputError
from ctcaudit.manifests.writing.storage import Storage
from ctcaudit.util.outputs import check_destinations, same_file


@dataclass(frozen=True)
class FolderStorage(Storage):
    """Its rows are written to a folder like its own."""

    folder: Path

    @abstractmethod
    def own_files(self, folder: Path) -> set[str]:
        """The names of the files in a folder that belong to a dataset of this kind."""

    def check_targets(self, targets: list[Path], inputs: list[Path]) -> None:
        """A target is a new folder, or one that holds no files of another dataset."""
        names = self.own_files(self.folder)
        if len(targets) == 2 and same_file(*targets):
            raise InputError(f"{targets[0]} is named for two outputs", "Give each its own name.")
        for target in targets:
            if same_file(target, self.folder):
                raise InputError(f"{target} is an input", "Choose another name for the output.")
            if target.is_dir():
                check_destinations([target / name for name in names], inputs)
                if stale := sorted(self.own_files(target) - names):
                    raise InputError(
                        f"{target} holds {stale[0]} of another dataset",
                        "Name a new or empty folder.",
                    )
            elif os.path.lexists(target):
                raise InputError(f"{target} is a file", "Name a folder: the input is one.")
            else:
                check_destinations([target], inputs)

    @contextmanager
    def prepared(self, folder: Path) -> Iterator[Path]:
        """Make the folder, and take it away again if the writing fails."""
        is_new = not folder.exists()
        try:
            folder.mkdir(exist_ok=True)
        except OSError as error:
            raise CtcAuditError(
                f"cannot write {folder}: {error.strerror}", "Check the permissions there."
            ) from error
        try:
            yield folder
        except BaseException:
            if is_new:
                with suppress(OSError):
                    folder.rmdir()
            raise

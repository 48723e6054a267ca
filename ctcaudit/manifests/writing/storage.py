"""The ways in which manifests store their rows, each with a writer for a subset of them."""

import os
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np

from ctcaudit.errors import CtcAuditError, InputError
from ctcaudit.manifests.parsing.input_file import InputFile
from ctcaudit.manifests.parsing.json_text import json_items, read_document
from ctcaudit.manifests.writing.editors import Correction, Editor, edit_line
from ctcaudit.manifests.writing.selection import Selection, edit_encodable
from ctcaudit.util.outputs import check_destinations, restrict_permissions, same_file
from ctcaudit.util.wording import visible


class Storage(ABC):
    """Writes a subset of a manifest's rows in the manifest's own format."""

    @abstractmethod
    def write(self, rows: Selection) -> None:
        """Write the selected rows to their target."""

    def check_targets(self, targets: list[Path], inputs: list[Path]) -> None:
        """Raise `InputError` if a target cannot be written, or would replace an input."""
        check_destinations(targets, inputs)

    def prepared(self, target: Path) -> AbstractContextManager[Path]:
        """Return a context that yields the folder for the output files, creating it if needed."""
        return nullcontext(target.parent)


class IdList(Storage):
    """Writes one id on each line, for formats whose rows cannot be rewritten."""

    def write(self, rows: Selection) -> None:
        """Write each row's id or, failing that, its media path, its file or its index."""
        output, index = rows.create(rows.target), 0
        for shard in rows.manifest.shards():
            table = shard.read()
            naming = [
                name for name in ("id", "audio", "image", "file") if name in table.column_names
            ]
            for row in table.select([*naming, "line"]).to_pylist():
                if index < len(rows.mask) and rows.mask[index]:
                    name = next((row[column] for column in naming if row[column]), str(index))
                    output.write(f"{visible(name)}\n".encode())
                index += 1
        rows.check_count(index)


@dataclass(frozen=True)
class TextFile(Storage):
    """A text file. A row runs from its `line` to the next row's, and the header comes first."""

    file: InputFile
    edit: Editor

    def write(self, rows: Selection) -> None:
        """Copy the header and the selected rows, byte for byte."""
        rows.copy_lines(self.file, rows.column("line"), rows.create(rows.target), self.edit)


@dataclass(frozen=True)
class FairseqPair(Storage):
    """A fairseq list of clips, whose line n + 1 goes with line n of each label file."""

    file: InputFile
    labels: tuple[InputFile, ...]
    checked: InputFile  # the label file that was read, and gets the corrections

    def write(self, rows: Selection) -> None:
        """Write the list, and each label file beside it under the list's new name."""
        lines = rows.column("line")
        rows.copy_lines(self.file, lines, rows.create(rows.target))
        edit = partial(edit_line, lambda line: {"text": line}, ["text"], str)
        for file in self.labels:
            output = rows.create(_beside(rows.target, file))
            rows.copy_lines(file, lines - 1, output, edit if file is self.checked else None)

    def check_targets(self, targets: list[Path], inputs: list[Path]) -> None:
        """Check the targets, and the label files that will be written beside them."""
        labels = [_beside(target, file) for target in targets for file in self.labels]
        check_destinations(targets + labels, inputs)


@dataclass(frozen=True)
class JsonDocument(Storage):
    """A JSON file. A row is an entry of the top-level array or object, or of `within` it."""

    file: InputFile
    edit: Editor  # takes the text of an entry's value
    within: str | None = None

    def write(self, rows: Selection) -> None:
        """Copy the selected entries and the text around them, exactly as they were written."""
        text = read_document(self.file)
        edit = partial(edit_encodable, self.file.encoding, self.edit)
        spans = [
            (item.start, item.value_start, item.end) for item in json_items(text, 0, self.within)
        ]
        rows.check_count(len(spans))
        entries = ",".join(
            text[start:value] + rows.correct(row, text[value:end], edit)
            for row, (start, value, end) in compress(enumerate(spans), rows.mask)
        )
        document = text[: spans[0][0]] + entries + text[spans[-1][2] :] if spans else text
        data = self.file.encode(document.encode("utf-8", "surrogateescape"))
        rows.create(rows.target).write(self.file.mark + data)


@dataclass(frozen=True)
class MultiRowRecords(Storage):
    """A storage whose records each make several rows, such as cuts and their supervisions."""

    records: Storage

    def write(self, rows: Selection) -> None:
        """Write the selected records. `keep_whole_records` has put their rows on one side."""
        parts = rows.column("part")
        starts = np.flatnonzero(parts == 0)
        by_record: dict[int, list[Correction]] = defaultdict(list)
        for row in sorted(rows.corrections):
            record = int(np.searchsorted(starts, row, "right")) - 1
            by_record[record] += [
                each._replace(part=int(parts[row])) for each in rows.corrections.pop(row)
            ]
        rows.corrections.update(by_record)
        records = replace(rows, mask=rows.mask[starts], columns=lambda: rows.columns().take(starts))
        self.records.write(records)


def _beside(clips: Path, labels: InputFile) -> Path:
    return clips.with_name(clips.name.removesuffix(".gz")).with_suffix(labels.path.suffix)


@dataclass(frozen=True)
class FolderStorage(Storage):
    """A dataset that is a folder of files, and whose copy is a folder too."""

    folder: Path

    @abstractmethod
    def own_files(self, folder: Path) -> set[str]:
        """Return the names of the files in a folder that belong to a dataset of this kind."""

    def check_targets(self, targets: list[Path], inputs: list[Path]) -> None:
        """Require each target to be a new folder, or one without files of another dataset."""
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
        """Create the folder, and remove it again if the writing fails."""
        is_new = not folder.exists()
        try:
            folder.mkdir(exist_ok=True)
            if is_new:
                restrict_permissions(folder, [self.folder])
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

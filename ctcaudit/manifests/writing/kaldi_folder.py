"""Writing a part of a Kaldi data folder, with all its files in step."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

from ctcaudit.errors import CtcAuditError, InputError
from ctcaudit.files.outputs import check_destinations, same_file
from ctcaudit.manifests.parsing.input_file import InputFile, decode_lines
from ctcaudit.manifests.parsing.kaldi_files import (
    key_kind,
    keyed_files,
    keyed_lines,
    utterance_list,
)
from ctcaudit.manifests.parsing.python_rows import split_id
from ctcaudit.manifests.writing.storage import Selection, Storage


@dataclass(frozen=True)
class KaldiFolder(Storage):
    """A row is a line of `text`, with the lines of the other files that have its ids."""

    folder: Path
    files: Mapping[str, InputFile]  # by name: those of `keyed_files`

    def check_targets(self, targets: list[Path], inputs: list[Path]) -> None:
        names = self.files.keys()
        if len(targets) == 2 and same_file(*targets):
            raise InputError(f"{targets[0]} is named for two outputs", "Give each its own name.")
        for target in targets:
            if same_file(target, self.folder):
                raise InputError(f"{target} is an input", "Choose another name for the output.")
            if target.is_dir():
                check_destinations([target / name for name in names], inputs)
                if stale := sorted(keyed_files(target).keys() - names):
                    raise InputError(
                        f"{target} holds {stale[0]} of another dataset",
                        "Name a new or empty folder.",
                    )
            elif os.path.lexists(target):
                raise InputError(
                    f"{target} is a file", "Name a folder: the input is a Kaldi folder."
                )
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

    def write(self, rows: Selection) -> None:
        """Write the utterances with their recordings and speakers.

        The rows are the lines of `text`, and then those of the utterances that it lacks.
        """
        in_text = [key for key, _ in keyed_lines(self.files["text"])]
        untranscribed = []
        if listing := utterance_list(self.files):
            known = set(in_text)
            untranscribed = [key for key, _ in keyed_lines(self.files[listing]) if key not in known]
        rows.check_count(len(in_text) + len(untranscribed))
        utterances = set(compress(in_text + untranscribed, rows.mask.tolist()))
        wanted = {
            "utterance": utterances,
            "recording": self._named_in("segments", utterances, otherwise=utterances),
            "speaker": self._named_in("utt2spk", utterances, otherwise=None),
        }
        by_position = iter(rows.mask.tolist())  # for `text`, where an id may be there twice
        for name, file in self.files.items():
            output, keys = rows.create(rows.target / name), wanted.get(key_kind(name) or "")
            output.write(file.mark)
            for chunk in file.chunks():
                lines = chunk.data.splitlines(keepends=True)
                texts = decode_lines(chunk.data)
                if name == "text":
                    kept = [bool(text.strip()) and next(by_position, False) for text in texts]
                else:
                    kept = [keys is None or split_id(text)[0] in keys for text in texts]
                if name == "spk2utt":
                    lines = [_speaker_line(line, utterances) for line in lines]
                output.write(file.encode(b"".join(compress(lines, kept))))

    def _named_in(
        self, name: str, utterances: set[str], otherwise: set[str] | None
    ) -> set[str] | None:
        """The recordings or speakers that a file gives these utterances, if there is that file."""
        if name not in self.files:
            return otherwise
        pairs = keyed_lines(self.files[name])
        return {split_id(rest)[0] for key, rest in pairs if key in utterances}

    def notes(self) -> list[str]:
        names = sorted(path.name for path in self.folder.iterdir() if path.name not in self.files)
        names = [name for name in names if not name.startswith(".")]
        return [f"not copied, as they are not keyed by id: {', '.join(names)}"] if names else []


def _speaker_line(line: bytes, utterances: set[str]) -> bytes:
    fields = line.split()
    kept = [field for field in fields[1:] if field.decode("utf-8", "surrogateescape") in utterances]
    ending = line[len(line.rstrip(b"\r\n")) :]
    return b" ".join([fields[0], *kept]) + ending if kept else b""

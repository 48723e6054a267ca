"""Writing a part of a Kaldi data folder, with all its files in step."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ctcaudit.errors import CtcAuditError, InputError
from ctcaudit.files.outputs import check_destinations, same_file
from ctcaudit.manifests.parsing.input_file import InputFile
from ctcaudit.manifests.parsing.kaldi_files import keyed_files, keyed_lines, utterance_list
from ctcaudit.manifests.parsing.python_rows import split_id
from ctcaudit.manifests.writing.storage import Selection, Storage


@dataclass(frozen=True)
class KaldiFolder(Storage):
    """A row is a line of `text`, with the lines of the other files that have its ids."""

    folder: Path
    encoding: str | None

    def check_targets(self, targets: list[Path], inputs: list[Path]) -> None:
        names = keyed_files(self.folder).keys()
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
        row_lines, mask = rows.lines(), rows.mask
        rows.check_count(len(row_lines))
        kinds = keyed_files(self.folder)
        files = {name: InputFile.open_text(self.folder / name, self.encoding) for name in kinds}
        in_text = np.arange(len(mask)) < sum(1 for _ in keyed_lines(files["text"]))
        lines = set(row_lines[mask & in_text].tolist())
        utterances = _keys_on(files["text"], lines)
        if (listing := utterance_list(kinds)) and (others := row_lines[mask & ~in_text].tolist()):
            utterances |= _keys_on(files[listing], set(others))

        def second_fields(name: str) -> set[str]:
            pairs = keyed_lines(files[name])
            return {split_id(rest)[0] for key, rest in pairs if key in utterances}

        keys = {
            "utterance": utterances,
            "recording": second_fields("segments") if "segments" in kinds else utterances,
            "speaker": second_fields("utt2spk") if "utt2spk" in kinds else None,
            "nothing": None,
        }
        for name, file in files.items():
            output, wanted = rows.create(rows.target / name), keys[kinds[name]]
            output.write(file.mark)
            for chunk in file.chunks():
                for number, line in enumerate(
                    chunk.data.splitlines(keepends=True), chunk.first_line
                ):
                    key = split_id(line.rstrip(b"\r\n").decode("utf-8", "surrogateescape"))[0]
                    if name == "spk2utt":
                        line = _speaker_line(line, utterances)
                    if number in lines if name == "text" else wanted is None or key in wanted:
                        output.write(file.encode(line))

    def notes(self) -> list[str]:
        known = keyed_files(self.folder)
        names = sorted(path.name for path in self.folder.iterdir() if path.name not in known)
        names = [name for name in names if not name.startswith(".")]
        return [f"not copied, as they are not keyed by id: {', '.join(names)}"] if names else []


def _keys_on(file: InputFile, lines: set[int]) -> set[str]:
    return {split_id(line)[0] for number, line in file.lines() if number in lines}


def _speaker_line(line: bytes, utterances: set[str]) -> bytes:
    fields = line.split()
    kept = [field for field in fields[1:] if field.decode("utf-8", "surrogateescape") in utterances]
    ending = line[len(line.rstrip(b"\r\n")) :]
    return b" ".join([fields[0], *kept]) + ending if kept else b""

"""Write a subset of a Kaldi data folder, keeping all its files consistent."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.manifests.parsing.input_file import InputFile
from ctcaudit.manifests.parsing.kaldi_files import (
    key_kind,
    keyed_file,
    keyed_files,
    utterance_list,
)
from ctcaudit.manifests.writing.editors import Editor
from ctcaudit.manifests.writing.selection import Selection
from ctcaudit.manifests.writing.storage import FolderStorage


@dataclass(frozen=True)
class KaldiFolder(FolderStorage):
    """A Kaldi folder. A row is a line of `text`, and the lines with its id in the other files."""

    files: Mapping[str, InputFile]  # by name: those of `keyed_files`
    edit: Editor  # for a line of `text`

    def own_files(self, folder: Path) -> set[str]:
        """Return the names of the files that are keyed by id."""
        return set(keyed_files(folder))

    def write(self, rows: Selection) -> None:
        """Write the utterances with their recordings and speakers.

        The rows are the lines of `text`, and then those of the utterances that it lacks.
        """
        judged = in_text = self._keys("text")
        listed = self._keys(utterance_list(self.files) or "text")
        if not listed.equals(in_text):
            untranscribed = listed.filter(pc.invert(pc.is_in(listed, in_text)))
            judged = pa.concat_arrays([in_text, untranscribed])
        rows.check_count(len(judged))
        utterances = judged.filter(rows.mask)
        wanted = {
            "utterance": utterances,
            "recording": self._named_in("segments", utterances, otherwise=utterances),
            "speaker": self._named_in("utt2spk", utterances, otherwise=None),
        }
        for name, file in self.files.items():
            output, kept = rows.create(rows.target / name), wanted.get(key_kind(name) or "")
            if name == "spk2utt":
                _copy_speakers(file, set(utterances.cast(pa.large_binary()).to_pylist()), output)
                continue
            lines, keys = keyed_file(file, ("line", "key"))
            if name == "text":  # by position, since an id may be there twice
                rows.slice(0, len(in_text)).copy_lines(file, lines.to_numpy(), output, self.edit)
            else:
                mask = pc.is_in(keys, keys if kept is None else kept).to_numpy(False)
                replace(rows, mask=mask).copy_lines(file, lines.to_numpy(), output)

    def _keys(self, name: str) -> pa.Array:
        return keyed_file(self.files[name], ("key",))[0]

    def _named_in(
        self, name: str, utterances: pa.Array, otherwise: pa.Array | None
    ) -> pa.Array | None:
        """Return the recordings or speakers that the file `name` gives these utterances.

        If the folder has no such file, return `otherwise`.
        """
        if name not in self.files:
            return otherwise
        keys, values = keyed_file(self.files[name])
        fields = pc.ascii_split_whitespace(values.filter(pc.is_in(keys, utterances)), max_splits=1)
        return pc.list_element(fields, 0).unique()


def _copy_speakers(file: InputFile, utterances: set[bytes], output: BinaryIO) -> None:
    output.write(file.mark)
    for chunk in file.chunks():
        for line in filter(bytes.strip, chunk.data.splitlines(keepends=True)):
            speaker, *listed = line.split()
            if kept := [key for key in listed if key in utterances]:
                ending = line[len(line.rstrip(b"\r\n")) :]
                output.write(file.encode(b" ".join([speaker, *kept]) + ending))

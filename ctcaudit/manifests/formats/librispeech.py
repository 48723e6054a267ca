"""LibriSpeech folders: a `.trans.txt` for each chapter, with its FLAC files beside it."""

from collections.abc import Iterator
from pathlib import Path

from ctcaudit.manifests.formats.file_sets import open_text_files
from ctcaudit.manifests.manifest import Manifest
from ctcaudit.manifests.parsing.input_file import InputFile
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.python_rows import Row, split_id

SUFFIX = ".trans.txt"


def is_librispeech(probe: Probe) -> bool:
    """By the files' names."""
    return bool(probe.files_ending(SUFFIX))


def open_librispeech(probe: Probe, format: str) -> Manifest:
    """A sample for each line of each chapter."""
    return open_text_files(probe, format, SUFFIX, _parse)


def _parse(encoding: str | None, path: Path, relative: Path) -> Iterator[Row]:
    for number, line in InputFile.open_text(path, encoding).lines():
        if line.strip():
            key, text = split_id(line)
            audio = (relative.parent / f"{key}.flac").as_posix()
            yield Row(number, {"id": key, "text": text, "audio": audio}, raw=line)

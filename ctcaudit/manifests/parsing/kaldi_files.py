"""The files of a Kaldi data folder, and what the first field of each names."""

import re
from collections.abc import Container, Iterator
from pathlib import Path

from ctcaudit.manifests.parsing.input_file import InputFile
from ctcaudit.manifests.parsing.python_rows import split_id

_KEYS = {  # what the first field of a file names
    "utterance": r"text([._].+)?|segments|utt2.+|feats\.scp|vad\.scp",
    "recording": r"wav\.scp|reco2.+",
    "speaker": r"spk2.+|cmvn\.scp",
    "nothing": r"frame_shift|feats_type|audio_format",
}


def keyed_files(folder: Path) -> dict[str, str]:
    """Kaldi's own files in a folder, each with what its keys name."""
    names = sorted(path.name for path in folder.iterdir() if path.is_file())
    return {name: kind for name in names if (kind := key_kind(name))}


def key_kind(name: str) -> str | None:
    """What the keys of the file with this name are, or None if it is not Kaldi's."""
    return next((kind for kind, pattern in _KEYS.items() if re.fullmatch(pattern, name)), None)


def utterance_list(names: Container[str]) -> str | None:
    """Which of a folder's files says where the audio of each utterance is."""
    return next((name for name in ("segments", "wav.scp") if name in names), None)


def keyed_lines(file: InputFile) -> Iterator[tuple[str, str]]:
    """The key and the rest of each line that is not blank."""
    return (split_id(line) for _, line in file.lines() if line.strip())

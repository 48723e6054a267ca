"""The files of a Kaldi data folder, and what the first field of each names."""

import re
from collections.abc import Container
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.manifests.parsing.input_file import Chunk, InputFile, line_spans

_COLUMNS = pa.schema({"line": pa.int64(), "key": pa.large_string(), "value": pa.large_string()})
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


def keyed_lines(chunk: Chunk) -> pa.Table:
    """The `line`, `key` and `value` of each line that is not blank. Bad bytes are left in."""
    starts, _ = line_spans(chunk.data)
    offsets = pa.py_buffer(np.append(starts, len(chunk.data)).astype(np.int64))
    lines = pa.LargeStringArray.from_buffers(len(starts), offsets, pa.py_buffer(chunk.data))
    lines = pc.ascii_trim_whitespace(lines)
    filled = np.flatnonzero(pc.binary_length(lines).to_numpy())
    fields = pc.ascii_split_whitespace(lines.take(filled), max_splits=1)
    value = pc.binary_join(pc.list_slice(fields, 1), pa.scalar("", pa.large_string()))
    return pa.table([filled + chunk.first_line, pc.list_element(fields, 0), value], _COLUMNS.names)


def keyed_file(file: InputFile, columns: tuple[str, ...] = ("key", "value")) -> list[pa.Array]:
    """Some columns of `keyed_lines`, for a whole file."""
    parts = (keyed_lines(chunk).select(columns) for chunk in file.chunks())
    table = pa.concat_tables([_COLUMNS.empty_table().select(columns), *parts])
    return [column.combine_chunks() for column in table.columns]

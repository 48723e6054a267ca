"""Read the `key value` files of a Kaldi data folder, and join them by key with Arrow."""

import re
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.manifests.parsing.input_file import Chunk, InputFile, line_spans
from ctcaudit.manifests.parsing.roles import RECORDING

_COLUMNS = pa.schema({"line": pa.int64(), "key": pa.large_string(), "value": pa.large_string()})
_KEYS = {  # what the first field of a file names
    "utterance": r"text([._].+)?|segments|utt2.+|feats\.scp|vad\.scp",
    "recording": r"wav\.scp|reco2.+",
    "speaker": r"spk2.+|cmvn\.scp",
    "nothing": r"frame_shift|feats_type|audio_format",
}
_TO_THE_END = r"^-1(\.0*)?$"
_ARCHIVE_OFFSET = r"\.ark:\d+(\[.*\])?$"


def keyed_files(folder: Path) -> dict[str, str]:
    """Return the names of the Kaldi files in a folder, each mapped to its `key_kind`."""
    names = sorted(path.name for path in folder.iterdir() if path.is_file())
    return {name: kind for name in names if (kind := key_kind(name))}


def key_kind(name: str) -> str | None:
    """Return what a Kaldi file's keys identify, such as "utterance", or None for other files."""
    return next((kind for kind, pattern in _KEYS.items() if re.fullmatch(pattern, name)), None)


def utterance_list(names: Container[str]) -> str | None:
    """Return the name of the file that locates each utterance's audio, if it is in `names`."""
    return next((name for name in ("segments", "wav.scp") if name in names), None)


def keyed_lines(chunk: Chunk) -> pa.Table:
    """Split the nonblank lines into a table of `line`, `key` and `value`. Bad bytes remain."""
    starts, _ = line_spans(chunk.data)
    offsets = pa.py_buffer(np.append(starts, len(chunk.data)).astype(np.int64))
    lines = pa.LargeStringArray.from_buffers(len(starts), offsets, pa.py_buffer(chunk.data))
    lines = pc.ascii_trim_whitespace(lines)
    filled = np.flatnonzero(pc.binary_length(lines).to_numpy())
    fields = pc.ascii_split_whitespace(lines.take(filled), max_splits=1)
    value = pc.binary_join(pc.list_slice(fields, 1), pa.scalar("", pa.large_string()))
    return pa.table([filled + chunk.first_line, pc.list_element(fields, 0), value], _COLUMNS.names)


def keyed_file(file: InputFile, columns: tuple[str, ...] = ("key", "value")) -> list[pa.Array]:
    """Return the given columns of `keyed_lines` for a whole file."""
    parts = (keyed_lines(chunk).select(columns) for chunk in file.chunks())
    table = pa.concat_tables([_COLUMNS.empty_table().select(columns), *parts])
    return [column.combine_chunks() for column in table.columns]


def join_side_files(utterances: pa.Array, sides: Mapping[str, InputFile]) -> pa.Table:
    """Return a table with each utterance's values from the side files, or its `problem`."""
    join = _Join(sides, len(utterances))
    listing = utterance_list(sides)
    entry = join.required(listing, utterances) if listing else None
    columns = {
        name: join.values(name, utterances) for name in ("utt2num_frames", "utt2num_samples")
    }
    duration = join.values("utt2dur", utterances)
    if listing == "segments":
        fields = pc.ascii_split_whitespace(entry)
        odd = pc.invert(pc.is_in(pc.list_value_length(fields), pa.array([3, 4], pa.int32())))
        join.flag(odd, "has an entry in segments that is not: recording start end")
        fields = pc.if_else(odd, None, fields)
        recordings, columns["start"], end = (pc.list_element(fields, index) for index in range(3))
        is_open = pc.match_substring_regex(end, _TO_THE_END)
        whole = join.values("reco2dur", pc.if_else(is_open, recordings, None))
        columns[RECORDING] = recordings
        columns |= {"end": pc.if_else(is_open, whole, end), "duration": duration}
        entry = join.required("wav.scp", recordings) if "wav.scp" in sides else None
    else:
        others = pc.if_else(duration.is_null(), utterances, None)
        columns["duration"] = pc.coalesce(duration, join.values("reco2dur", others))
    if entry is not None:
        join.flag(pc.equal(pc.binary_length(entry), 0), "has no path in wav.scp")
        in_archive = pc.match_substring_regex(entry, _ARCHIVE_OFFSET)
        columns["wav.scp"] = pc.if_else(in_archive, None, entry)
    problem = pc.coalesce(*join.problems, pa.nulls(len(utterances), pa.string()))
    if problem.null_count < len(problem):
        sound = problem.is_null()
        columns = {name: pc.if_else(sound, values, None) for name, values in columns.items()}
    return pa.table(columns | {"problem": problem})


@dataclass
class _Join:
    """Looks up values in side files, and collects the problems of the rows that do not join."""

    sides: Mapping[str, InputFile]
    count: int
    problems: list[pa.Array] = field(default_factory=list)  # a row has the first that is not null

    def flag(self, rows: pa.Array, problem: str | pa.Array) -> None:
        if pc.any(rows).as_py():
            self.problems.append(pc.if_else(rows, problem, pa.scalar(None, pa.string())))

    def required(self, name: str, wanted: pa.Array) -> pa.Array:
        values = self.values(name, wanted)
        self.flag(values.is_null(), f"has no entry in {name}")
        return values

    def values(self, name: str, wanted: pa.Array) -> pa.Array:
        """Return a side file's value for each key, or null where the key or the file is absent."""
        if name not in self.sides:
            return pa.nulls(self.count, pa.large_string())
        keys, values = keyed_file(self.sides[name])
        values, conflicts = join_by_key(name, keys, values, wanted)
        self.flag(conflicts.is_valid(), conflicts)
        return values


def join_by_key(
    name: str, keys: pa.Array, values: pa.Array, wanted: pa.Array
) -> tuple[pa.Array, pa.Array]:
    """Look up each of `wanted` among the `keys` of the side file `name`.

    Returns the values, null where a key is absent, and a problem where a key has several values.
    """
    conflicts = pa.nulls(len(wanted), pa.string())
    distinct = keys.dictionary_encode()
    if len(distinct.dictionary) < len(keys):
        table = pa.table({"key": distinct.indices, "value": values})
        counts = table.group_by("key").aggregate([("value", "count_distinct")]).sort_by("key")
        counts = counts["value_count_distinct"].combine_chunks()
        counts = counts.take(pc.index_in(wanted, distinct.dictionary))
        words = "has", counts.cast(pa.string()), f"different entries in {name}"
        conflicts = pc.if_else(
            pc.greater(counts, 1), pc.binary_join_element_wise(*words, " "), None
        )
    return values if keys.equals(wanted) else values.take(pc.index_in(wanted, keys)), conflicts

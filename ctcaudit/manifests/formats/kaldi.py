"""Kaldi data folders: `text`, joined by id with `wav.scp`, `segments` and the `utt2*` files."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from ctcaudit.errors import InputError
from ctcaudit.files.text import is_legacy
from ctcaudit.manifests.formats.line_files import open_lines
from ctcaudit.manifests.manifest import Manifest, Shard
from ctcaudit.manifests.parsing.converter import Converter
from ctcaudit.manifests.parsing.input_file import InputFile
from ctcaudit.manifests.parsing.kaldi_files import (
    key_kind,
    keyed_files,
    keyed_lines,
    utterance_list,
)
from ctcaudit.manifests.parsing.lookup import Lookup
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.python_rows import FIRST_ROWS, BadRow, Row, row_shards, split_id
from ctcaudit.manifests.parsing.roles import media_kind
from ctcaudit.manifests.writing.kaldi_folder import KaldiFolder

_COLUMNS = {  # file: the columns that it gives
    "wav.scp": ("wav.scp",),
    "segments": ("start", "end"),
    "utt2dur": ("duration",),
    "reco2dur": ("duration",),
    "utt2num_frames": ("utt2num_frames",),
    "utt2num_samples": ("utt2num_samples",),
}
_PREFERRED = {"audio": ["wav.scp"], "features": ["utt2num_frames"], "samples": ["utt2num_samples"]}
_ARCHIVE_OFFSET = re.compile(r".*\.ark:\d+(\[.*\])?")
_ID_AND_TEXT = re.compile(r"(?=\S*\d)[^\s,;|\"]+([ \t][^\t]*)?")


def is_kaldi_folder(probe: Probe) -> bool:
    """The folder, or one of its files."""
    if probe.is_folder:
        return (probe.path / "text").is_file()
    if probe.path.name == "text":
        return any((probe.path.parent / name).is_file() for name in _COLUMNS)
    is_side_file = key_kind(probe.path.name) and not probe.path.name.startswith("text")
    return bool(is_side_file) and (probe.path.parent / "text").is_file()


def is_kaldi_text(probe: Probe) -> bool:
    """Lines of an id and words. An id has a digit, which keeps prose out."""
    texts = [split_id(line)[1] for _, line in probe.lines]
    has_words = any(character.isalpha() for text in texts for character in text)
    return (
        has_words
        and not any(map(media_kind, texts[:3]))
        and probe.most_lines(_ID_AND_TEXT.fullmatch)
        and not probe.has_more_fields
    )


def open_kaldi(probe: Probe, format: str) -> Manifest:
    """A folder, or a lone file of ids and transcripts."""
    if not probe.is_folder and not is_kaldi_folder(probe):
        notes = ("each line is read as an id and its transcript",)
        return open_lines(probe, format, _parse_text, notes, needs_paths=False)
    folder = probe.path if probe.is_folder else probe.path.parent
    if not (folder / "text").is_file():
        raise InputError(f"{folder} has no file named text", "Name a Kaldi data folder.")
    files = _open_files(folder, probe.options.encoding)
    text, names = files["text"], [name for name in _COLUMNS if name in files]
    sides = [files[name] for name in names]
    columns = ["id", "text", *(column for name in names for column in _COLUMNS[name])]
    seen: dict[str, list[Any]] = {column: [] for column in columns}
    for side in sides:
        if "duration" in _COLUMNS[side.path.name]:
            seen["duration"] += [value for _, value in islice(keyed_lines(side), FIRST_ROWS)]
    converter = Converter.bind(probe.name, seen, probe.options, _PREFERRED)
    return probe.manifest(
        format,
        converter,
        partial(_shards, text, {name: files[name] for name in names}, converter),
        (f"joined by id: {', '.join(['text', *names])}",),
        [text, *sides],
        folder=folder,
        files=tuple(file.path for file in files.values()),
        size=text.size,
        needs_paths=False,
        storage=KaldiFolder(folder, files),
    )


def _open_files(folder: Path, encoding: str | None) -> dict[str, InputFile]:
    """Files in a legacy encoding all take the guess for `text`, so that their ids still match."""
    files = {name: InputFile.open_text(folder / name, encoding) for name in keyed_files(folder)}
    if is_legacy(guess := files["text"].encoding):
        for name, file in files.items():
            files[name] = replace(file, encoding=guess) if is_legacy(file.encoding) else file
    return files


def _parse_text(line: str) -> dict[str, str]:
    key, text = split_id(line)
    return {"id": key, "text": text}


def _shards(
    text: InputFile, sides: Mapping[str, InputFile], converter: Converter
) -> Iterator[Shard]:
    tables = {name: Lookup(name, keyed_lines(file)) for name, file in sides.items()}
    listing = utterance_list(tables)

    def rows() -> Iterator[tuple[Row, int]]:
        for number, line in text.lines():
            if line.strip():
                values, problem = _parse_text(line), None
                try:
                    values |= _joined(values["id"], tables, listing)
                except BadRow as error:
                    problem = str(error)
                yield Row(number, values, problem, text.name, line), len(line) + 1
        if listing and 0 in tables[listing].used:
            yield from ((row, 0) for row in _untranscribed(sides[listing], tables[listing]))

    return row_shards(rows(), converter)


def _untranscribed(file: InputFile, table: Lookup) -> Iterator[Row]:
    lines = ((number, line) for number, line in file.lines() if line.strip())
    for (number, line), used in zip(lines, table.used, strict=False):
        if not used:
            yield Row(number, {"id": split_id(line)[0]}, "has no entry in text", file.name, line)


def _joined(utterance: str, tables: Mapping[str, Lookup], listing: str | None) -> dict[str, Any]:
    def get(name: str, key: str) -> str | None:
        return tables[name].get(key) if name in tables else None

    entry = tables[listing].require(utterance) if listing else ""  # first, so that it is `used`
    values = {name: get(name, utterance) for name in ("utt2num_frames", "utt2num_samples")}
    values["duration"] = get("utt2dur", utterance)
    recording = utterance
    if "segments" in tables:
        fields = entry.split()
        if len(fields) not in (3, 4):
            raise BadRow("has an entry in segments that is not: recording start end")
        recording, values["start"], end = fields[:3]
        values["end"] = get("reco2dur", recording) if re.fullmatch(r"-1(\.0*)?", end) else end
    elif values["duration"] is None:
        values["duration"] = get("reco2dur", recording)
    if "wav.scp" in tables:
        audio = entry if listing == "wav.scp" else tables["wav.scp"].require(recording)
        if not audio:
            raise BadRow("has no path in wav.scp")
        values["wav.scp"] = None if _ARCHIVE_OFFSET.fullmatch(audio) else audio
    return values

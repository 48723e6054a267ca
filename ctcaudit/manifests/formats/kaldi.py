"""Kaldi data folders: `text`, joined by id with `wav.scp`, `segments` and the `utt2*` files."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.errors import InputError
from ctcaudit.manifests.formats.common import has_ids, open_lines
from ctcaudit.manifests.formats.text_files import has_media_beside
from ctcaudit.manifests.manifest import Manifest, Shard
from ctcaudit.manifests.parsing.converter import Converter
from ctcaudit.manifests.parsing.input_file import Chunk, InputFile, changed_input
from ctcaudit.manifests.parsing.kaldi_files import (
    join_side_files,
    key_kind,
    keyed_file,
    keyed_files,
    keyed_lines,
    utterance_list,
)
from ctcaudit.manifests.parsing.number_columns import true_rows
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.python_rows import (
    FIRST_ROWS,
    Row,
    parse_id_and_text,
    row_shards,
    split_id,
    valid_text,
    with_raw,
)
from ctcaudit.manifests.parsing.roles import RECORDING, media_kind
from ctcaudit.manifests.writing.editors import edit_line
from ctcaudit.manifests.writing.kaldi_folder import KaldiFolder
from ctcaudit.util.columns import one_array

_COLUMNS = {  # file: the columns that it gives
    "wav.scp": ("wav.scp",),
    "segments": (RECORDING, "start", "end"),
    "utt2dur": ("duration",),
    "reco2dur": ("duration",),
    "utt2num_frames": ("utt2num_frames",),
    "utt2num_samples": ("utt2num_samples",),
}
_PREFERRED = {"audio": ["wav.scp"], "features": ["utt2num_frames"], "samples": ["utt2num_samples"]}
_ID_AND_TEXT = re.compile(r"(?=\S*\d)[^\s,;|\"]+([ \t][^\t]*)?")
_FILE_NAME = re.compile(r"\S*\w\.[a-z]\w{1,6}(:\d+)?")
# Times or sizes: two numbers in a row, at the start of a line or soon after its id.
_NUMBER_FIELDS = re.compile(r"\S+\s+(\S+\s+)?[\d.:,-]*\d\s+[\d.:,-]*\d\s|[\d-]+\s+[\d.:,]+\s")


def is_kaldi_folder(probe: Probe) -> bool:
    """Return whether the input is a Kaldi data folder, or one of its files."""
    if probe.is_folder:
        return (probe.path / "text").is_file()
    if probe.path.name == "text":
        return any((probe.path.parent / name).is_file() for name in _COLUMNS)
    is_side_file = key_kind(probe.path.name) and not probe.path.name.startswith("text")
    return bool(is_side_file) and (probe.path.parent / "text").is_file()


def is_kaldi_text(probe: Probe) -> bool:
    """Return whether nearly all lines are an id and words, with no other fields between them.

    An id needs a digit, which keeps prose out. Kaldi's own name for the file is evidence enough.
    """
    lines = [line for _, line in probe.lines]
    texts = [split_id(line)[1] for line in lines]
    if not any(map(str.isalpha, "".join(texts))) or any(map(media_kind, texts[:3])):
        return False
    if all(map(_FILE_NAME.fullmatch, texts)):  # such as a list of checksums
        return False
    if not probe.most_lines(_ID_AND_TEXT.fullmatch) or probe.has_more_fields:
        return False
    if probe.file_name == "text":
        return True
    fitting = [line for line in lines if _ID_AND_TEXT.fullmatch(line)]
    return (
        5 * len(fitting) >= 4 * len(lines)
        and has_ids(lines)
        and not probe.most_lines(_NUMBER_FIELDS.match)
        and not has_media_beside(probe.path)
    )


def open_kaldi(probe: Probe) -> Manifest:
    """Open a Kaldi data folder, or a single file of ids and transcripts."""
    if not probe.is_folder and not is_kaldi_folder(probe):
        notes = ("each line is read as an id and its transcript",)
        return open_lines(probe, parse_id_and_text, notes, needs_paths=False)
    folder = probe.path if probe.is_folder else probe.path.parent
    if not (folder / "text").is_file():
        raise InputError(f"{folder} has no file named text", "Name a Kaldi data folder.")
    encoding = probe.options.encoding
    files = {name: InputFile.open_text(folder / name, encoding) for name in keyed_files(folder)}
    text, names = files["text"], [name for name in _COLUMNS if name in files]
    sides = [files[name] for name in names]
    columns = ["id", "text", *(column for name in names for column in _COLUMNS[name])]
    seen: dict[str, list[Any]] = {column: [] for column in columns}
    for side in sides:
        if "duration" in _COLUMNS[side.path.name]:
            seen["duration"] += [split_id(line)[1] for _, line in islice(side.lines(), FIRST_ROWS)]
    converter = Converter.bind(probe.name, seen, probe.options, _PREFERRED)
    others = sorted(path.name for path in folder.glob("[!.]*") if path.name not in files)
    return probe.manifest(
        converter,
        _Folder(text, {name: files[name] for name in names}, converter).shards,
        (f"joined by id: {', '.join(['text', *names])}",),
        text,
        folder=folder,
        files=tuple(file.path for file in files.values()),
        size=text.size,
        needs_paths=False,
        storage=KaldiFolder(folder, files, partial(edit_line, parse_id_and_text, ["text"], str)),
        copy_notes=(f"not copied, as they are not keyed by id: {', '.join(others)}",)
        * bool(others),
    )


@dataclass
class _Folder:
    """Yields the shards of a Kaldi folder. `text` is streamed, and the side files are cached."""

    text: InputFile
    sides: Mapping[str, InputFile]
    converter: Converter

    @cached_property
    def _joined(self) -> tuple[pa.Table, set[int]]:
        """The side files' values, and the line numbers of utterances that `text` lacks."""
        (utterances,) = keyed_file(self.text, ("key",))
        untranscribed = []
        if listing := utterance_list(self.sides):
            lines, keys = keyed_file(self.sides[listing], ("line", "key"))
            if not keys.equals(utterances):
                untranscribed = lines.filter(pc.invert(pc.is_in(keys, utterances))).to_pylist()
        return join_side_files(utterances, self.sides), set(untranscribed)

    def shards(self) -> Iterator[Shard]:
        (joined, untranscribed), done = self._joined, 0
        for chunk in self.text.chunks():
            lines = keyed_lines(chunk)
            rows, done = np.arange(done, done + lines.num_rows), done + lines.num_rows
            if done > joined.num_rows:
                raise changed_input(self.text.name)
            read = partial(_read, self.text.name, chunk, lines, joined.take(rows), self.converter)
            yield Shard(read, chunk.size)
        if untranscribed:
            file = self.sides[utterance_list(self.sides) or ""]
            others = (
                Row(number, {"id": split_id(line)[0]}, "has no entry in text", file.name, line)
                for number, line in file.lines()
                if number in untranscribed
            )
            yield from row_shards(others, self.converter)


def _read(
    name: str, chunk: Chunk, lines: pa.Table, joined: pa.Table, converter: Converter
) -> pa.Table:
    found = joined.append_column("id", lines["key"]).append_column("text", lines["value"])
    cells, bad_cells = {}, {}
    for column in converter.inputs:
        cells[column], bad_cells[column] = valid_text(column, one_array(found[column]))
    stated = joined["problem"]
    problems = dict(zip(true_rows(stated.is_valid()), stated.drop_null().to_pylist(), strict=True))
    numbers = one_array(lines["line"])
    table = converter.convert(cells, numbers, problems, bad_cells)
    table = table.append_column(
        "file", pa.repeat(name.encode(errors="replace").decode(), len(numbers))
    )
    texts = cache(lambda: dict(chunk.lines()))
    return with_raw(table, lambda row: texts()[numbers[row].as_py()])

"""Inspect the start of a file or folder once, for all the formats that try to recognise it."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from ctcaudit.manifests.manifest import Manifest, ManifestOptions, Shard
from ctcaudit.manifests.parsing.converter import Converter
from ctcaudit.manifests.parsing.csv_header import Header, find_header
from ctcaudit.manifests.parsing.input_file import HEAD_BYTES, InputFile, decode_lines
from ctcaudit.manifests.parsing.json_text import json_entries, parse_object
from ctcaudit.manifests.parsing.python_rows import FIRST_ROWS, Row, parse_lines
from ctcaudit.manifests.parsing.roles import is_internal, media_kind

_FIRST_BYTES = 1 << 18
_TIME = re.compile(r"\d+\.\d+")
_TOKENIZED_NOTE = (
    "the transcripts look like tokens with spaces between, yet are read as plain text, spaces "
    "included: if they are tokens, pass --tokenizer words, or --tokenizer ids"
)


@dataclass
class Probe:
    """Lazily computed views of an input, used to detect and open its format.

    A probe caches megabytes of text, so an opened manifest must not keep a reference to it.
    """

    name: str
    options: ManifestOptions
    siblings: tuple[Path, ...] = ()  # more files of a format that has a file for each page or line
    format: str = ""  # the name of its format, once that is chosen

    @cached_property
    def path(self) -> Path:
        """The path that the user named."""
        return Path(self.name)

    @cached_property
    def is_folder(self) -> bool:
        """Whether the path is a folder."""
        return self.name != "-" and self.path.is_dir()

    @cached_property
    def file_name(self) -> str:
        """The file's name in lower case, without `.gz`."""
        return self.path.name.lower().removesuffix(".gz")

    @cached_property
    def tree(self) -> list[str]:
        """The sorted paths of all files below the folder, except hidden ones."""
        paths, visited = [], set()
        for folder, folders, files in os.walk(self.name, followlinks=True):
            is_new = (real := os.path.realpath(folder)) not in visited  # links may form a loop
            visited.add(real)
            folders[:] = sorted(name for name in folders if is_new and name[0] != ".")
            if is_new:
                paths += [os.path.join(folder, name) for name in sorted(files) if name[0] != "."]
        return paths

    def files_ending(self, suffix: str | tuple[str, ...]) -> list[Path]:
        """Return the files with this suffix, among those in the folder or those named."""
        names = self.tree if self.is_folder else [self.name, *map(str, self.siblings)]
        return [Path(name) for name in names if name.lower().endswith(suffix)]

    @cached_property
    def binary(self) -> InputFile:
        """The input as a file of bytes."""
        return InputFile.open(self.name)

    @cached_property
    def raw_head(self) -> bytes:
        """The file's first bytes, decompressed."""
        return self.binary.head()

    @cached_property
    def text(self) -> InputFile:
        """The input as a text file with a known encoding."""
        return self.binary.as_text(self.raw_head, self.options.encoding)

    @cached_property
    def start(self) -> bytes:
        """The start of the text after any leading white space, as UTF-8."""
        starts = (piece.lstrip()[:_FIRST_BYTES] for piece, _ in self.text.utf8_pieces())
        return next(filter(None, starts), b"")

    @cached_property
    def head(self) -> bytes:
        """The first few megabytes of whole lines, as UTF-8."""
        head = b""
        for chunk in self.text.chunks():
            head += chunk.data
            if len(head) >= HEAD_BYTES - _FIRST_BYTES:
                break
        return head

    @cached_property
    def _first_lines(self) -> bytes:
        """A part of `head` that is quick to split into lines."""
        return self.head[: self.head.find(b"\n", _FIRST_BYTES) + 1 or None]

    @cached_property
    def lines(self) -> list[tuple[int, str]]:
        """The first lines that are not blank, with their numbers."""
        lines = enumerate(decode_lines(self._first_lines), 1)
        return list(islice(((n, line) for n, line in lines if line.strip()), FIRST_ROWS))

    def most_lines(self, fits: Callable[[str], object], comment: str | tuple[()] = ()) -> bool:
        """Return whether `fits` accepts most of the first lines that do not start a `comment`."""
        lines = [line for _, line in self.lines if not line.startswith(comment)][:100]
        return 2 * sum(bool(fits(line)) for line in lines) > len(lines)

    @cached_property
    def has_more_fields(self) -> bool:
        """Whether a path or a time follows the first word, as in `u1 a.wav 1.5 good morning`."""

        def fits(line: str) -> bool:
            if len(words := line.split(maxsplit=2)) < 3:
                return False
            if media_kind(words[1]):  # an id has a digit; `my scans/a.jpg` is one path
                return any(map(str.isdigit, words[0]))
            return bool(_TIME.fullmatch(words[1])) and media_kind(words[0]) != "image"

        return self.most_lines(fits)

    @cached_property
    def header(self) -> Header | None:
        """The file's header if it is a delimited file, and otherwise None."""
        return find_header(self._first_lines, self.options)

    @cached_property
    def json_layout(self) -> str | None:
        """The layout of a JSON file (`lines`, `array` or `keyed`), or None for other files."""
        if self.start.startswith(b"["):
            return "array" if self.start[1:].lstrip()[:1] in (b"{", b"]") else None
        if not self.start.startswith(b"{"):
            return "lines" if self.file_name.endswith((".jsonl", ".ndjson")) else None
        lines = enumerate(decode_lines(self.start)[:20])
        objects = [row for row in parse_lines(lines, parse_object) if not row.problem]
        is_flat = any(
            not isinstance(value, dict) for row in objects for value in row.values.values()
        )
        if len(objects) > 1 or is_flat or self.file_name.endswith((".jsonl", ".ndjson")):
            return "lines" if self.start.splitlines()[0].strip() != b"{" else "keyed"
        first = next(json_entries(self.text), None)
        return "keyed" if first is None or not first.problem else "lines"

    @cached_property
    def json_rows(self) -> list[Row]:
        """The first JSON objects as rows, whatever the layout."""
        if self.json_layout is None:
            return []
        if self.json_layout == "lines":
            return list(parse_lines(self.lines, parse_object))
        rows, held = [], 0
        for row in islice(json_entries(self.text), FIRST_ROWS):
            rows.append(row)
            if (held := held + len(row.raw or "")) > HEAD_BYTES:
                break
        return rows

    @cached_property
    def json_keys(self) -> set[str]:
        """The keys of the first objects."""
        return {key for row in self.json_rows for key in row.values}

    def manifest(
        self,
        converter: Converter,
        shards: Callable[[], Iterator[Shard]],
        notes: tuple[str, ...] = (),
        text: InputFile | None = None,
        **details: Any,
    ) -> Manifest:
        """Build the `Manifest` for this input. `details` set or override its fields.

        `text` is the text file that holds the labels, whose encoding is reported.
        """
        if text:
            details["encoding"] = text.encoding
        if self.is_folder:
            details = {"folder": self.path, **details}
        else:
            file = self.binary
            details = {"folder": file.folder, "files": (file.path,), "size": file.size, **details}
        roles = {
            "channel" if role == "side" else role: name
            for role, name in converter.roles.items()
            if role not in converter.late and not is_internal(name)
        }
        if converter.tokenized_text and not (self.options.tokenizer or details.get("tokenizer")):
            notes += (_TOKENIZED_NOTE,)
        details = {"columns": converter.columns, "roles": roles, **details}
        details.setdefault("other_labels", converter.other_labels)
        notes += converter.notes
        return Manifest(name=self.name, format=self.format, shards=shards, notes=notes, **details)

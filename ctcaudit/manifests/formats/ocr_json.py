"""The JSON files of docTR and MMOCR."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from ctcaudit.errors import InputError
from ctcaudit.manifests.formats.common import require_readable_row
from ctcaudit.manifests.manifest import Manifest, Shard
from ctcaudit.manifests.parsing.converter import Converter
from ctcaudit.manifests.parsing.input_file import InputFile
from ctcaudit.manifests.parsing.json_text import JsonEntry, json_entries
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.python_rows import FIRST_ROWS, BadRow, Row, row_shards
from ctcaudit.manifests.parsing.roles import media_kind
from ctcaudit.manifests.writing.editors import JsonPath, edit_json
from ctcaudit.manifests.writing.storage import JsonDocument

_Parser = Callable[[JsonEntry], dict[str, Any]]
_FIRST_KEY = re.compile(rb'\{\s*"((?:[^"\\]|\\.)*)"\s*:\s*(.)')
_MMOCR_LIST = "data_list"


def is_doctr(probe: Probe) -> bool:
    """Return whether the file is an object whose first key is an image, with a plain value."""
    first = _FIRST_KEY.match(probe.start)
    return bool(first and first[2] != b"{" and media_kind(first[1].decode("latin-1")) == "image")


def open_doctr(probe: Probe, format: str) -> Manifest:
    """Open docTR's labels. The images are in `images/`, beside the file."""
    return _open(probe, format, _parse_doctr, None, media_folders=("images", ""))


def _parse_doctr(entry: JsonEntry) -> dict[str, Any]:
    return {"image": entry.item.key, "text": entry.item.value}


def is_mmocr(probe: Probe) -> bool:
    """Return whether the file is an object that starts with `metainfo` or `data_list`."""
    first = _FIRST_KEY.match(probe.start)
    return bool(first and first[1] in (b"metainfo", b"data_list") and b'"data_list"' in probe.start)


def open_mmocr(probe: Probe, format: str) -> Manifest:
    """Open MMOCR's recognition labels. A file for detection or spotting is refused."""
    if re.search(rb'"(polygon|bbox)"\s*:\s*\[', probe.start):
        raise InputError(
            f"{probe.name} lists boxes for text detection, not cropped lines for recognition",
            "Name the recognition file, such as textrecog_train.json.",
        )
    return _open(probe, format, _parse_mmocr, _MMOCR_LIST)


def _parse_mmocr(entry: JsonEntry) -> dict[str, Any]:
    if not isinstance(entry.item.value, dict):
        raise BadRow("is not a JSON object")
    match entry.item.value.get("instances"):
        case [dict(instance)]:
            return {"image": entry.item.value.get("img_path"), "text": instance.get("text")}
    raise BadRow("does not have exactly one object in instances")


def _open(
    probe: Probe, format: str, parse: _Parser, within: str | None, **details: Any
) -> Manifest:
    file = probe.text
    rows = [row for row, _ in islice(_rows(file, parse, within), FIRST_ROWS)]
    require_readable_row(probe.name, format, rows)
    converter = Converter.bind(probe.name, {"image": [], "text": []}, probe.options)

    def shards() -> Iterator[Shard]:
        return row_shards(_rows(file, parse, within), converter)

    path: JsonPath = ["instances", 0, "text"] if within else []
    storage = JsonDocument(file, partial(edit_json, [path]), within)
    return probe.manifest(format, converter, shards, (), file, storage=storage, **details)


def _rows(file: InputFile, parse: _Parser, within: str | None) -> Iterator[tuple[Row, int]]:
    for entry in json_entries(file, within):
        try:
            row = Row(entry.line, parse(entry), raw=entry.text.strip())
        except BadRow as error:
            row = Row(entry.line, {}, error.problem, raw=entry.text.strip())
        yield row, entry.size

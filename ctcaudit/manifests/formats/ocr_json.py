"""The JSON files of docTR and MMOCR."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from itertools import islice
from typing import Any

from ctcaudit.manifests.formats.common import bind_rows
from ctcaudit.manifests.formats.ocr_lists import detection_list
from ctcaudit.manifests.manifest import Manifest
from ctcaudit.manifests.parsing.json_text import JsonItem, json_entries
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.python_rows import FIRST_ROWS, BadRow, row_shards
from ctcaudit.manifests.parsing.roles import media_kind
from ctcaudit.manifests.writing.editors import JsonPath, edit_json
from ctcaudit.manifests.writing.storage import JsonDocument

_FIRST_KEY = re.compile(rb'\{\s*"((?:[^"\\]|\\.)*)"\s*:\s*(.)')


def is_doctr(probe: Probe) -> bool:
    """Return whether the file is an object whose first key is an image, with a plain value."""
    first = _FIRST_KEY.match(probe.start)
    return bool(first and first[2] != b"{" and media_kind(first[1].decode("latin-1")) == "image")


def open_doctr(probe: Probe) -> Manifest:
    """Open docTR's labels. The images are in `images/`, beside the file."""
    return _open(probe, _parse_doctr, None, media_folders=("images", ""))


def _parse_doctr(item: JsonItem) -> Mapping[str, Any]:
    return {"image": item.key, "text": item.value}


def is_mmocr(probe: Probe) -> bool:
    """Return whether the file is an object that starts with `metainfo` or `data_list`."""
    first = _FIRST_KEY.match(probe.start)
    return bool(first and first[1] in (b"metainfo", b"data_list") and b'"data_list"' in probe.start)


def open_mmocr(probe: Probe) -> Manifest:
    """Open MMOCR's recognition labels. A file for detection or spotting is refused."""
    if re.search(rb'"(polygon|bbox)"\s*:\s*\[', probe.start):
        raise detection_list(probe, "Name the recognition file, such as textrecog_train.json.")
    return _open(probe, _parse_mmocr, "data_list")


def _parse_mmocr(item: JsonItem) -> Mapping[str, Any]:
    match item.value:
        case {"instances": [dict(instance)]}:
            return {"image": item.value.get("img_path"), "text": instance.get("text")}
    raise BadRow("does not have exactly one object in instances")


def _open(
    probe: Probe, parse: Callable[[JsonItem], Mapping[str, Any]], within: str | None, **details: Any
) -> Manifest:
    file = probe.text
    rows = partial(json_entries, file, parse, within)
    converter = bind_rows(probe, list(islice(rows(), FIRST_ROWS)))
    path: JsonPath = ["instances", 0, "text"] if within else []
    details["storage"] = JsonDocument(file, partial(edit_json, [path]), within)
    return probe.manifest(converter, lambda: row_shards(rows(), converter), (), file, **details)

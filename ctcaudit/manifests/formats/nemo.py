"""NeMo: JSON lines with `audio_filepath`, and several ways to give the text."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ctcaudit.errors import InputError
from ctcaudit.files.text import read_text, split_lines
from ctcaudit.manifests.formats.json_objects import json_rows, open_json
from ctcaudit.manifests.manifest import Manifest
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.python_rows import BadRow

_LABEL_KEYS = {"text", "text_filepath", "normalized_text", "token_labels"}
_PREFERRED = {"audio": ["audio_filepath"], "text": ["text"], "ids": ["token_labels"]}


def is_nemo(probe: Probe) -> bool:
    """By a key for the audio and one for the label."""
    keys = probe.json_keys
    return bool(keys & {"audio_filepath", "audio_filename"} and keys & _LABEL_KEYS)


def open_nemo(probe: Probe, format: str) -> Manifest:
    """A row without `text` takes it from the other keys, in NeMo's order."""
    reshape = partial(_fill_in, probe.text.folder, probe.options.encoding or "utf-8")
    manifest = open_json(
        probe, format, _PREFERRED, reshape, only_fills_gaps=True, needed={"duration"}
    )
    if "text_filepath" not in probe.json_keys:
        return manifest
    names = (row.values.get("text_filepath") for row, _ in json_rows(probe.text, probe.json_layout))
    texts = filter(None, (_find(probe.text.folder, name) for name in names if name))
    return replace(manifest, files=(*manifest.files, *dict.fromkeys(texts)))


def _fill_in(folder: Path, encoding: str, row: Mapping[str, Any]) -> Mapping[str, Any]:
    filled = dict(row)
    if row.get("audio_filepath") is None:
        filled["audio_filepath"] = row.get("audio_filename")
    if row.get("text") is None:
        path = row.get("text_filepath")
        filled["text"] = _read(folder, path, encoding) if path else row.get("normalized_text") or ""
    return filled


def _find(folder: Path, name: object) -> Path | None:
    try:
        return next(filter(Path.is_file, (folder / str(name), Path(str(name)).expanduser())), None)
    except (OSError, ValueError, RuntimeError):  # not a possible path, or an unknown ~user
        return None


def _read(folder: Path, name: object, encoding: str) -> str:
    if (path := _find(folder, name)) is None:
        raise BadRow("has a text_filepath that is not a file")
    try:
        return "".join(split_lines(read_text(path, encoding)[0]))
    except InputError as error:
        raise BadRow(f"has a text_filepath that cannot be read: {error.message}") from error

"""NeMo: JSON lines with `audio_filepath`, several ways to give the text, and tarred audio."""

import os
import re
import tarfile
from collections.abc import Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from ctcaudit.errors import InputError
from ctcaudit.manifests.formats.json_objects import Reshape, open_json
from ctcaudit.manifests.manifest import Manifest
from ctcaudit.manifests.parsing.json_text import json_rows
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.python_rows import BadRow
from ctcaudit.util.text import ENCODING_HINT, read_text, split_lines

_LABEL_KEYS = {"text", "text_filepath", "normalized_text", "token_labels"}
_RATE_KEYS = ("sampling_rate", "sample_rate")
_PREFERRED = {
    "audio": ["audio_filepath"],
    "text": ["text"],
    "ids": ["token_labels"],
    "skip_mark": ["_skipme"],
}
_LATE = {"offset": "offset", "duration": "duration", "skip_mark": "_skipme"}
_TARS_UNCHANGED = (
    "the tar files still hold the rejected clips, at which NeMo's use_lhotse stops: add "
    "skip_missing_manifest_entries: true to train_ds"
)
_SHARD = re.compile(r".*?([0-9]+)\.tar")
# NeMo stores a file once, and adds this suffix to its name in the later rows that use it.
REUSED_MEMBER = r"-sub[0-9]+(\.\w+)?$"


def is_nemo(probe: Probe) -> bool:
    """Return whether the objects have NeMo's keys for the audio and the label."""
    keys = probe.json_keys
    has_label = probe.options.lhotse_keys or keys & _LABEL_KEYS
    return bool(has_label and keys & {"audio_filepath", "audio_filename"})


def open_nemo(probe: Probe) -> Manifest:
    """Open a NeMo manifest. A row without `text` takes it from other keys, in NeMo's order."""
    folder, preferred, late = probe.text.folder, _PREFERRED, _LATE
    is_tarred = "shard_id" in probe.json_keys
    if "duration" in probe.json_keys:  # a standard NeMo manifest, which ignores start and end
        preferred = {**preferred, "start": [], "end": []}
    else:
        late = {**late, "start": "start", "end": "end"}
    if probe.json_keys >= {"offset", "confidence"}:  # the output of `align --write-segments`
        preferred, late = {**preferred, "channel": ["channel"]}, {**late, "channel": "channel"}
    if "token_labels" not in probe.json_keys or probe.options.lhotse_keys:
        preferred = {**preferred, "ids": []}
    reshape: Reshape = partial(_fill_in, folder, probe.options.encoding)
    if probe.options.lhotse_keys:
        rate = [] if is_tarred else [key for key in _RATE_KEYS if key in probe.json_keys]
        preferred, reshape = {**preferred, "rate": rate[:1]}, partial(_as_lhotse_reads, reshape)
    tars = _shard_files(folder) if is_tarred and probe.options.load_media else {}
    if tars:
        reshape = partial(_in_tar, folder, tars, reshape)
    files = [probe.binary.path, *(folder / name for name in tars.values())]
    if "text_filepath" in probe.json_keys:
        names = (
            row.values.get("text_filepath") for row in json_rows(probe.text, probe.json_layout)
        )
        files += filter(None, (_find(folder, name) for name in names if name))
    return open_json(
        probe,
        preferred,
        reshape,
        late,
        only_fills_gaps=not tars and "validation_status" not in probe.json_keys,
        needed={"duration"},
        files=tuple(dict.fromkeys(files)),
        copy_notes=(_TARS_UNCHANGED,) if is_tarred else (),
    )


def _in_tar(
    folder: Path, tars: Mapping[str, str], fill_in: Reshape, row: Mapping[str, Any]
) -> Mapping[str, Any]:
    row = fill_in(row)
    name, shard = row["audio_filepath"], str(row.get("shard_id"))
    if not isinstance(name, str):
        return row
    path = _member_path(folder, tars.get(shard, f"audio_{shard}.tar"), name)
    return {**row, "id": name, "audio_filepath": path}


def _as_lhotse_reads(fill_in: Reshape, row: Mapping[str, Any]) -> Mapping[str, Any]:
    """Read a row as NeMo's Lhotse loader does.

    The label comes only from `text`, and a failed `validation_status` marks the row as skipped.
    """
    if row.get("validation_status", "pass") != "pass":
        row = {**row, "_skipme": True}
    return fill_in(row if row.get("text") is not None else {**row, "text": ""})


def _fill_in(folder: Path, encoding: str | None, row: Mapping[str, Any]) -> Mapping[str, Any]:
    filled = dict(row)
    if "_skipme" in row:  # NeMo asks only whether it is true
        filled["_skipme"] = "yes" if row["_skipme"] else None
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


def _read(folder: Path, name: object, encoding: str | None) -> str:
    if (path := _find(folder, name)) is None:
        raise BadRow("has a text_filepath that is not a file")
    try:
        return "".join(split_lines(read_text(path, encoding, ENCODING_HINT)[0]))
    except InputError as error:
        raise BadRow(
            f"has a text_filepath that cannot be read: {error.message}", error.hint
        ) from error


def _shard_files(folder: Path) -> dict[str, str]:
    """Map each shard number to the path of its tar file, relative to the manifest's folder."""
    for place in (".", os.pardir) if folder.resolve().name == "sharded_manifests" else (".",):
        matches = (_SHARD.fullmatch(path.name) for path in sorted((folder / place).glob("*.tar")))
        if found := {str(int(m[1])): os.path.normpath(f"{place}/{m[0]}") for m in matches if m}:
            return found
    return {}


def _member_path(folder: Path, tar: str, name: str) -> str:
    """Return a member's location as `audio_0.tar:offset:size`, or a missing path if it has none."""
    path = (folder / tar).absolute()
    members = _members(path, path.stat().st_mtime_ns) if path.is_file() else {}
    found = members.get(name) or members.get(re.sub(REUSED_MEMBER, r"\1", name))
    return f"{tar}:{found[0]}:{found[1]}" if found else f"{tar}/{name}"


@lru_cache(maxsize=1 << 14)  # a shuffled manifest visits all its shards in turn
def _members(path: Path, modified: int) -> dict[str, tuple[int, int]]:
    """Map member names to (offset, size). `modified` only invalidates the cached result."""
    try:
        with tarfile.open(path, "r:") as tar:
            return {each.name: (each.offset_data, each.size) for each in tar if each.isfile()}
    except (tarfile.TarError, OSError) as error:
        raise InputError(
            f"{path} is a damaged, cut or compressed tar file: {error}",
            "Copy it again, or judge by the stated durations with --media skip.",
        ) from error

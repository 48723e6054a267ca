"""Lhotse: cuts, or supervisions with their recordings in a second file."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from ctcaudit.errors import InputError
from ctcaudit.manifests.formats.json_objects import json_rows, open_json, reshaped
from ctcaudit.manifests.formats.line_files import require_a_row
from ctcaudit.manifests.manifest import Manifest, ManifestOptions, Shard
from ctcaudit.manifests.parsing.converter import Converter
from ctcaudit.manifests.parsing.input_file import InputFile
from ctcaudit.manifests.parsing.lookup import Lookup
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.python_rows import BadRow, first_values, row_shards
from ctcaudit.manifests.writing.storage import JsonDocument, TextFile

_SHAPE_ERRORS = (KeyError, TypeError, ValueError, AttributeError, IndexError, ArithmeticError)


def is_lhotse(probe: Probe) -> bool:
    """By the keys of a cut, a supervision or a recording."""
    keys = probe.json_keys
    return (
        ("type" in keys and bool(keys & {"supervisions", "tracks"}))
        or keys >= {"id", "recording_id", "start", "duration", "channel"}
        or keys >= {"sources", "sampling_rate", "num_samples"}
    )


def open_lhotse(probe: Probe, format: str) -> Manifest:
    """Cuts or supervisions. Recordings alone are refused."""
    if "sources" in probe.json_keys:
        raise InputError(
            f"{probe.name} lists Lhotse recordings, which have no transcripts",
            "Name the cuts or the supervisions.",
        )
    if "recording_id" in probe.json_keys:
        return _open_supervisions(probe, format)
    several = any(
        "tracks" in row.values or (isinstance(parts, list) and len(parts) > 1)
        for row in probe.json_rows
        for parts in [row.values.get("supervisions")]
    )
    notes = ("the texts of a cut's supervisions are joined with spaces",) if several else ()
    manifest = open_json(probe, format, reshape=_flatten_cut, late={}, notes=notes)
    return replace(manifest, roles={}, needs_paths=False)  # the flat names are not the user's


def _flatten_cut(cut: Mapping[str, Any]) -> Mapping[str, Any]:
    try:
        duration = _duration(cut)
        texts = [text for _, text in sorted(_supervisions(cut, 0), key=lambda part: part[0])]
        features = cut.get("features")
        return {
            "id": cut.get("id"),
            "text": " ".join(filter(None, texts)),
            "offset": cut.get("start", 0),
            "duration": duration,
            "feature_frames": _feature_frames(features, duration) if features else None,
            **_recording(cut.get("recording") or {}),
        }
    except _SHAPE_ERRORS as error:
        cause = (
            f"it has no {error}" if isinstance(error, KeyError) else "a field has the wrong type"
        )
        raise BadRow(f"is not a Lhotse cut: {cause}") from error


def _duration(cut: Mapping[str, Any]) -> float:
    if "tracks" not in cut:
        return cut["duration"]
    return round(
        max(track.get("offset", 0) + _duration(track["cut"]) for track in cut["tracks"]), 8
    )


def _supervisions(cut: Mapping[str, Any], offset: float) -> Iterator[tuple[float, str | None]]:
    for track in cut.get("tracks", ()):
        yield from _supervisions(track["cut"], offset + track.get("offset", 0))
    for supervision in cut.get("supervisions") or ():
        yield offset + supervision.get("start", 0), supervision.get("text")


def _feature_frames(features: Mapping[str, Any], duration: float) -> int | None:
    """The stored matrix may span more than the cut."""
    if features.get("duration", duration) == duration:
        return features["num_frames"]
    rate = features["sampling_rate"]
    hop = round(features["frame_shift"] * rate)
    return (round(duration * rate) + hop // 2) // hop


def _recording(recording: Mapping[str, Any]) -> dict[str, Any]:
    audio = None
    # After a change of speed or rate, the cut's times are no longer those of the file.
    if recording.get("sources") and not recording.get("transforms"):
        origin = recording["sources"][0]
        if origin["type"] in ("file", "url", "command"):
            audio = origin["source"] + (" |" if origin["type"] == "command" else "")
    return {"audio": audio, "sample_rate": recording.get("sampling_rate")}


def _open_supervisions(probe: Probe, format: str) -> Manifest:
    file, layout = probe.text, probe.json_layout
    path = file.path.with_name(file.path.name.replace("supervisions", "recordings"))
    rows = [reshaped(row, partial(_flatten_supervision, None)) for row in probe.json_rows]
    require_a_row(probe.name, format, rows)
    converter = Converter.bind(probe.name, first_values(rows), probe.options)
    recordings = str(path) if path != file.path and path.is_file() else None
    return probe.manifest(
        format,
        converter,
        partial(_supervision_shards, file, layout, recordings, converter),
        (f"recordings are from {path}" if recordings else "no recordings file lies beside it",),
        files=(file.path, path) if recordings else (file.path,),
        texts=[file],
        needs_paths=False,
        storage=TextFile(file) if layout == "lines" else JsonDocument(file),
    )


def _flatten_supervision(recordings: Lookup | None, row: Mapping[str, Any]) -> Mapping[str, Any]:
    recording = recordings.require(str(row.get("recording_id"))) if recordings else "{}"
    flat = {key: row.get(key) for key in ("id", "text", "duration")}
    return flat | {"offset": row.get("start", 0)} | _recording({}) | json.loads(recording)


def _supervision_shards(
    file: InputFile, layout: str | None, recordings: str | None, converter: Converter
) -> Iterator[Shard]:
    lookup = Lookup(recordings, _recording_pairs(recordings)) if recordings else None
    reshape = partial(_flatten_supervision, lookup)
    rows = ((reshaped(row, reshape), size) for row, size in json_rows(file, layout))
    return row_shards(rows, converter)


def _recording_pairs(name: str) -> Iterator[tuple[str, str]]:
    probe = Probe(name, ManifestOptions())
    for row, _ in json_rows(probe.text, probe.json_layout):
        try:
            yield str(row.values["id"]), json.dumps(_recording(row.values))
        except _SHAPE_ERRORS:
            continue  # its supervisions become bad rows

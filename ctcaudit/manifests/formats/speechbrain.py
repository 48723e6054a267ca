"""SpeechBrain: CSV, or JSON keyed by id. Its `start` and `stop` count samples."""

from collections.abc import Mapping
from typing import Any

from ctcaudit.manifests.formats.delimited import DelimitedFile
from ctcaudit.manifests.formats.json_objects import open_json
from ctcaudit.manifests.manifest import Manifest
from ctcaudit.manifests.parsing.probe import Probe

_RANGE = {"start_samples": "start", "stop_samples": "stop"}
_PREFERRED = {"duration": ["duration", "length"], "audio": ["wav"]}
_WITH_RANGE = _PREFERRED | {role: [key] for role, key in _RANGE.items()}


def is_speechbrain(probe: Probe) -> bool:
    """JSON keyed by id with `wav`, or a CSV with `ID`, `duration` and one more of its habits."""
    if probe.json_layout:
        return probe.json_layout == "keyed" and "wav" in probe.json_keys
    names = set(probe.header.names if probe.header else ())
    has_signs = bool(names & {"wrd", "stop", "spk_id"}) or b"$data_root" in probe.start
    return {"ID", "duration"} <= names and has_signs and "end" not in names


def open_speechbrain(probe: Probe, format: str) -> Manifest:
    """Either layout."""
    if probe.json_layout:
        return open_json(probe, format, _WITH_RANGE, _flatten, late=_RANGE)
    table = DelimitedFile.open(probe, spaced=True)
    has_range = table.header.plain_names >= {"start", "stop"}
    converter = table.bind(probe, _WITH_RANGE if has_range else _PREFERRED | {"start": []})
    notes = ("start and stop count samples",) if "stop_samples" in converter.roles else ()
    return table.manifest(probe, format, converter, notes)


def _flatten(row: Mapping[str, Any]) -> Mapping[str, Any]:
    if isinstance(wav := row.get("wav"), dict):
        start = wav.get("start", 0)
        return {**row, "wav": wav.get("file"), "start": start, "stop": wav.get("stop", start)}
    return row

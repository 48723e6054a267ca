"""SpeechBrain: CSV, or JSON keyed by id. Each recipe gives `start` and `stop` its own unit."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from statistics import median
from typing import Any

from ctcaudit.manifests.formats.delimited import DelimitedFile, has_columns
from ctcaudit.manifests.formats.json_objects import open_json
from ctcaudit.manifests.manifest import Manifest
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.roles import FirstValues, PreferredColumns, plain_name

_RANGE = {"start_samples": "start", "stop_samples": "stop"}
_PREFERRED = {"duration": ["duration", "length"], "audio": ["wav"]}
_IN_SAMPLES = _PREFERRED | {role: [key] for role, key in _RANGE.items()}
_IN_SECONDS = _PREFERRED | {"start": ["start"], "end": ["stop"]}


def is_speechbrain(probe: Probe) -> bool:
    """Return whether the file is keyed JSON with `wav`, or a CSV with SpeechBrain's columns."""
    if probe.json_layout:
        return probe.json_layout == "keyed" and "wav" in probe.json_keys
    names = set(probe.header.names if probe.header else ())
    if has_columns(probe, "id", "duration", "wav", "start", "stop", "wrd"):  # in any case
        return True
    has_signs = bool(names & {"wrd", "stop", "spk_id"}) or b"$data_root" in probe.start
    return {"ID", "duration"} <= names and has_signs and "end" not in names


def open_speechbrain(probe: Probe) -> Manifest:
    """Open a SpeechBrain manifest. A CSV's durations show the unit of `start` and `stop`."""
    if probe.json_layout:
        return open_json(probe, _IN_SAMPLES, _flatten, late=_RANGE)
    table = DelimitedFile.open(probe, spaced=True)
    preferred, notes = _times({plain_name(name): values for name, values in table.seen.items()})
    converter = table.bind(probe, preferred, needed={"duration"})
    if "channel" in table.header.names:
        converter = replace(converter, roles={**converter.roles, "side": "channel"})
    return table.manifest(probe, converter, notes)


def _times(seen: FirstValues) -> tuple[PreferredColumns, tuple[str, ...]]:
    if "start" not in seen:
        return _PREFERRED, ()
    if "stop" not in seen:  # as in the Libriheavy recipe
        return _PREFERRED | {"start": ["start"]}, ("start is in seconds",)
    rates = []
    for row in zip(seen["start"], seen["stop"], seen.get("duration", ()), strict=False):
        with suppress(ValueError, ZeroDivisionError):
            start, stop, duration = map(float, row)
            rates += [(stop - start) / duration] if stop > start else []
    if rates and median(rates) < 2:  # as in the MEDIA recipe
        return _IN_SECONDS, ("start and stop are in seconds",)
    return _IN_SAMPLES, ("start and stop count samples",)


def _flatten(row: Mapping[str, Any]) -> Mapping[str, Any]:
    if isinstance(wav := row.get("wav"), dict):
        start = wav.get("start", 0)
        return {**row, "wav": wav.get("file"), "start": start, "stop": wav.get("stop", start)}
    return row

"""Lhotse: cuts, Shar folders, or supervisions with their recordings in a second file."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from ctcaudit.errors import InputError
from ctcaudit.manifests.formats.common import bind_rows, chunk_shards
from ctcaudit.manifests.formats.json_objects import reshaped
from ctcaudit.manifests.manifest import Manifest, ManifestOptions, Shard
from ctcaudit.manifests.parsing.converter import Converter
from ctcaudit.manifests.parsing.input_file import Chunk, InputFile
from ctcaudit.manifests.parsing.json_text import json_rows, parse_object
from ctcaudit.manifests.parsing.lhotse_columns import read_usual_cuts
from ctcaudit.manifests.parsing.lhotse_cuts import (
    AUDIO_EXTRAS,
    SHAPE_ERRORS,
    cut_rows,
    segment_columns,
)
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.python_rows import (
    FIRST_ROWS,
    BadRow,
    Row,
    parse_lines,
    row_shards,
    rows_to_table,
)
from ctcaudit.manifests.parsing.roles import media_kind
from ctcaudit.manifests.parsing.tar_members import tar_members
from ctcaudit.manifests.writing.editors import (
    Correction,
    Editor,
    JsonPath,
    Unwritable,
    edit_json,
    set_json,
)
from ctcaudit.manifests.writing.storage import JsonDocument, MultiRowRecords, Storage, TextFile
from ctcaudit.report.findings import LeftOut

_SHAR_CUTS = re.compile(r"cuts\.(\d+)\.jsonl(\.gz)?")
_RECORDING_KEYS = ("id", "sources", "sampling_rate", "transforms")
_DETAILS: dict[str, Any] = {"needs_paths": False, "roles": {}}  # our column names are not Lhotse's
_NO_RECORDINGS = LeftOut(
    "the audio was not read, as no recordings file lies beside the supervisions"
)


def is_lhotse(probe: Probe) -> bool:
    """Return whether the objects have the keys of cuts, supervisions or recordings."""
    keys = probe.json_keys
    return (
        ("type" in keys and bool(keys & {"supervisions", "tracks"}))
        or keys >= {"id", "recording_id", "start", "duration", "channel"}
        or keys >= {"sources", "sampling_rate", "num_samples"}
    )


def open_lhotse(probe: Probe) -> Manifest:
    """Open a file of cuts or supervisions. A file of recordings alone is refused."""
    if "sources" in probe.json_keys:
        raise InputError(
            f"{probe.name} lists Lhotse recordings, which have no transcripts",
            "Name the cuts or the supervisions.",
        )
    if "recording_id" in probe.json_keys:
        return _open_supervisions(probe)
    file, layout = probe.text, probe.json_layout or "lines"
    by_supervision = probe.options.supervisions
    converter, notes = _bind(probe, probe.json_rows)
    shards = partial(_cut_shards, file, layout, by_supervision, converter)
    storage = _storage(probe, partial(_edit_cut, by_supervision))
    storage = MultiRowRecords(storage) if by_supervision else storage
    return probe.manifest(converter, shards, notes, file, storage=storage, **_DETAILS)


def is_shar(probe: Probe) -> bool:
    """Return whether there are numbered cut files with tar files of recordings or features."""
    return any(
        _shar_tar(path, field).is_file()
        for path in _shar_cuts(probe)[:1]
        for field in ("recording", "features")
    )


def open_shar(probe: Probe) -> Manifest:
    """Open the cuts of every Shar shard, with their audio embedded."""
    if not (paths := _shar_cuts(probe)):
        raise InputError(f"{probe.name} has no cuts.000000.jsonl.gz", "Name a Shar folder.")
    files = [InputFile.open_text(path, "utf-8") for path in paths]
    converter, notes = _bind(probe, islice(json_rows(files[0], "lines"), FIRST_ROWS))
    tars = [_shar_tar(path, "recording") for path in paths]
    tars = tars if probe.options.load_media and any(map(Path.is_file, tars)) else []
    converter = converter.with_embedded("__media__" if tars else None)
    shards = partial(_shar_shards, files, bool(tars), probe.options.supervisions, converter)
    size = sum(file.size for file in files)
    details = {**_DETAILS, "files": (*paths, *tars), "size": size}
    return probe.manifest(converter, shards, notes, **details)


def _bind(probe: Probe, cuts: Iterable[Row]) -> tuple[Converter, tuple[str, ...]]:
    by_supervision = probe.options.supervisions
    rows = list(_rows(cuts, by_supervision))
    converter = bind_rows(probe, rows, needed={"duration", "offset"})
    if by_supervision:
        notes: tuple[str, ...] = ("each supervision is a sample",)
        return converter.with_extras(*AUDIO_EXTRAS, "part", "record_duration"), notes
    several = any(len(row.values.get("stretches", ())) > 1 for row in rows)
    notes = ("the texts of a cut's supervisions are joined with spaces",) if several else ()
    return converter.with_extras(*AUDIO_EXTRAS, "stretches"), notes


def _storage(probe: Probe, edit: Editor) -> Storage:
    return (TextFile if probe.json_layout == "lines" else JsonDocument)(probe.text, edit)


def _edit_cut(by_supervision: bool, record: str, correction: Correction) -> str:
    """Return a cut's JSON with the correction written into the supervision that it affects."""

    def texts(record: str) -> list[Any]:
        return [
            row.values.get("text")
            for row in cut_rows(Row(None, json.loads(record)), by_supervision)
        ]

    try:
        wanted, places = texts(record), list(_supervision_texts(json.loads(record), ()))
    except SHAPE_ERRORS as error:
        raise Unwritable("its cut cannot be read") from error
    old, new = wanted[correction.part] or "", correction.text
    wanted[correction.part] = new
    for path, own in places:
        # The row may join several supervisions, so keep the text before and after this one's.
        for match in re.finditer(re.escape(own), old) if own else [None]:
            head, tail = (match.start(), len(old) - match.end()) if match else (0, 0)
            edited = set_json(record, path, new[head : len(new) - tail])
            if texts(edited) == wanted:
                return edited
    raise Unwritable("it does not change exactly one of the cut's supervisions")


def _supervision_texts(cut: Any, path: JsonPath) -> Iterator[tuple[JsonPath, str]]:
    """Yield the path and the text of each supervision in a cut or in its tracks."""
    for number, supervision in enumerate(cut.get("supervisions") or ()):
        yield (*path, "supervisions", number, "text"), str(supervision.get("text") or "")
    for number, track in enumerate(cut.get("tracks", ())):
        yield from _supervision_texts(track["cut"], (*path, "tracks", number, "cut"))


def _rows(cuts: Iterable[Row], by_supervision: bool) -> Iterator[Row]:
    return (row for cut in cuts for row in cut_rows(cut, by_supervision))


def _cut_shards(
    file: InputFile, layout: str, by_supervision: bool, converter: Converter
) -> Iterator[Shard]:
    if layout != "lines":
        return row_shards(_rows(json_rows(file, layout), by_supervision), converter)
    return chunk_shards(file, partial(_read, by_supervision, converter))


def _read(by_supervision: bool, converter: Converter, chunk: Chunk) -> pa.Table:
    if (table := read_usual_cuts(chunk, by_supervision, converter)) is not None:
        return table
    cuts = parse_lines(chunk.lines(), parse_object)
    return rows_to_table(_rows(cuts, by_supervision), converter)


def _shar_cuts(probe: Probe) -> list[Path]:
    paths = sorted(probe.path.iterdir()) if probe.is_folder else [probe.path]
    return [path for path in paths if _SHAR_CUTS.fullmatch(path.name)]


def _shar_tar(cuts: Path, field: str) -> Path:
    return cuts.with_name(f"{field}.{cuts.name.split('.')[1]}.tar")


def _shar_shards(
    files: list[InputFile], with_audio: bool, by_supervision: bool, converter: Converter
) -> Iterator[Shard]:
    def rows(file: InputFile) -> Iterator[Row]:
        tar = InputFile.open(str(_shar_tar(file.path, "recording"))) if with_audio else None
        # Each cut has two members, in the cuts' order: its audio, and a description of that.
        clips = islice(tar_members(tar, media_kind), 0, None, 2) if tar else iter(())
        for cut in json_rows(file, "lines"):
            clip = next(clips, None)
            audio = {"__media__": clip.data, "audio": clip.name} if clip and clip.data else {}
            if tar and not cut.problem:
                name = os.path.splitext(clip.name)[0] if clip else None
                if name != str(cut.values.get("id")):
                    raise InputError(
                        f"{file.name}:{cut.line}: this cut is not the next one in {tar.name}",
                        "The two must list the same cuts in the same order. Export the Shar again.",
                    )
            for row in cut_rows(cut, by_supervision):
                yield row._replace(values={**row.values, **audio}, file=file.name)

    return row_shards((row for file in files for row in rows(file)), converter)


def _open_supervisions(probe: Probe) -> Manifest:
    file, layout = probe.text, probe.json_layout
    path = file.path.with_name(file.path.name.replace("supervisions", "recordings"))
    rows = [reshaped(row, partial(_flatten_supervision, path, None)) for row in probe.json_rows]
    converter = bind_rows(probe, rows, needed={"duration", "offset"})
    converter = converter.with_extras(*AUDIO_EXTRAS)
    recordings = str(path) if path != file.path and path.is_file() else None

    def shards() -> Iterator[Shard]:
        by_id = _recordings_by_id(recordings) if recordings else None
        reshape = partial(_flatten_supervision, path, by_id)
        return row_shards((reshaped(row, reshape) for row in json_rows(file, layout)), converter)

    notes = (f"recordings are from {path}" if recordings else _NO_RECORDINGS,)
    details = _DETAILS | {"files": (file.path, path) if recordings else (file.path,)}
    storage = _storage(probe, partial(edit_json, [["text"]]))
    return probe.manifest(converter, shards, notes, file, storage=storage, **details)


def _flatten_supervision(
    path: Path, recordings: Mapping[str, Any] | None, row: Mapping[str, Any]
) -> Mapping[str, Any]:
    key = str(row.get("recording_id"))
    if (recording := {} if recordings is None else recordings.get(key)) is None:
        entries = "different entries" if key in (recordings or ()) else "no entry"
        raise BadRow(f"has {entries} in {path}")
    try:
        audio = segment_columns(
            recording, row.get("channel"), row.get("start", 0), row.get("duration")
        )
    except SHAPE_ERRORS as error:
        raise BadRow("has a field of the wrong type, or its recording has") from error
    return {"id": row.get("id"), "text": row.get("text"), **audio}


def _recordings_by_id(name: str) -> dict[str, Any]:
    """Return the recordings in a file. An id that has several different ones maps to None."""
    probe, found = Probe(name, ManifestOptions()), dict[str, Any]()
    for row in json_rows(probe.text, probe.json_layout):
        key = str(row.values.get("id", ""))
        needed = {name: row.values.get(name) for name in _RECORDING_KEYS}
        if found.setdefault(key, needed) != needed:
            found[key] = None
    return found

"""Common Voice: tabs, no quoting, clips in `clips/`, and lengths in `clip_durations.tsv`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ctcaudit.manifests.formats.delimited import DelimitedFile, has_columns, is_tsv
from ctcaudit.manifests.manifest import Manifest, Shard
from ctcaudit.manifests.parsing.converter import Converter
from ctcaudit.manifests.parsing.csv_chunks import csv_rows
from ctcaudit.manifests.parsing.input_file import InputFile
from ctcaudit.manifests.parsing.lookup import Lookup
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.python_rows import BadRow, DeferredShard, Row, rows_to_table
from ctcaudit.manifests.parsing.roles import media_kind

_DURATIONS = "clip_durations.tsv"
_COLUMN = "duration[ms]"


def is_common_voice(probe: Probe) -> bool:
    """By its columns."""
    return has_columns(probe, "client_id", "path", "sentence")


def open_common_voice(probe: Probe, format: str) -> Manifest:
    """Durations are joined from the file beside it, unless the table has its own."""
    table = DelimitedFile.open(probe, quoted=not is_tsv(probe))
    converter = table.bind(probe, {"text": ["sentence"], "audio": ["path"]})
    paths = table.seen.get(converter.roles.get("audio", ""), [])
    details: dict = {
        "media_folders": ("clips", ""),
        "media_suffixes": () if any(map(media_kind, paths)) else (".mp3",),
    }
    durations = probe.text.folder / _DURATIONS
    roles = converter.roles.keys() | probe.options.roles.keys()
    if not paths or roles & {"duration", "duration_ms"} or not durations.is_file():
        return table.manifest(probe, format, converter, **details)
    converter = replace(converter, roles={**converter.roles, "duration_ms": _COLUMN})
    shards = partial(_joined_shards, table, InputFile.open_text(durations, None), converter)
    files = (probe.text.path, durations)
    notes = (f"durations are from {_DURATIONS}",)
    return table.manifest(probe, format, converter, notes, shards=shards, files=files, **details)


def _joined_shards(table: DelimitedFile, file: InputFile, converter: Converter) -> Iterator[Shard]:
    fields = (line.partition("\t") for _, line in file.lines())
    durations = Lookup(_DURATIONS, ((_clip(name), value) for name, _, value in fields))

    def joined(row: Row) -> Row:
        try:
            duration = durations.get(_clip(row.values.get(converter.roles["audio"], "")))
        except BadRow as error:
            return row._replace(problem=str(error))
        return row._replace(values={**row.values, _COLUMN: duration})

    for shard in table.shards(converter):
        rows = list(map(joined, csv_rows(shard.chunk, shard.dialect, shard.header)))
        yield DeferredShard(partial(rows_to_table, rows, converter), shard.size)


def _clip(path: str) -> str:
    return path.removesuffix(".mp3")

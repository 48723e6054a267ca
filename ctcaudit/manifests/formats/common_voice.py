"""Common Voice: tabs, no quoting, clips in `clips/`, and lengths in `clip_durations.tsv`."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.manifests.formats.delimited import DelimitedFile, is_tsv
from ctcaudit.manifests.manifest import Manifest, Shard
from ctcaudit.manifests.parsing.converter import Converter
from ctcaudit.manifests.parsing.input_file import InputFile
from ctcaudit.manifests.parsing.kaldi_files import join_by_key, keyed_file
from ctcaudit.manifests.parsing.number_columns import COUNT, to_numbers
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.python_rows import valid_text
from ctcaudit.manifests.parsing.roles import media_kind

_DURATIONS = "clip_durations.tsv"


def open_common_voice(probe: Probe) -> Manifest:
    """Open a Common Voice table, with durations from the side file unless it has its own."""
    # Common Voice quotes nothing, so a quoted header shows that a CSV writer saved the file again.
    table = DelimitedFile.open(probe, quoted=not is_tsv(probe) or probe.start.startswith(b'"'))
    converter = table.bind(probe, {"text": ["sentence"], "audio": ["path"]})
    paths = table.seen.get(converter.roles.get("audio", ""), [])
    details: dict = {
        "media_folders": ("clips", ""),
        "media_suffixes": () if any(map(media_kind, paths)) else (".mp3",),
    }
    durations = probe.text.folder / _DURATIONS
    roles = converter.roles.keys() | probe.options.roles.keys()
    if not paths or roles & {"duration", "duration_ms"} or not durations.is_file():
        return table.manifest(probe, converter, **details)
    joined = _Durations(table, InputFile.open_text(durations, None), converter)
    details |= {"shards": joined.shards, "files": (probe.text.path, durations)}
    notes = (f"durations are from {_DURATIONS}",)
    details["columns"] = converter.columns | {"duration", "duration_step"}
    details["roles"] = {**converter.roles, "duration_ms": "duration[ms]"}
    return table.manifest(probe, converter, notes, **details)


@dataclass
class _Durations:
    """Adds the durations in `file` to the rows of `table`. The join is done once, for all rows."""

    table: DelimitedFile
    file: InputFile
    converter: Converter

    @cached_property
    def _joined(self) -> list[pa.Table]:
        """The duration and the problem of each row, as a table for each shard."""
        paths = [shard.read()["audio"] for shard in self.table.shards(self.converter)]
        wanted = pa.chunked_array([part for each in paths for part in each.chunks], pa.string())
        keys, values = (valid_text(_DURATIONS, column)[0] for column in keyed_file(self.file))
        values, conflicts = join_by_key(
            _DURATIONS, _stems(keys), values, _stems(wanted.combine_chunks())
        )
        seconds = pc.divide(to_numbers(values, COUNT)[0], 1000.0)
        joined = pa.table({"duration": seconds, "problem": conflicts})
        starts = np.cumsum([0, *map(len, paths)])
        return [joined.take(np.arange(start, stop)) for start, stop in pairwise(starts)]

    def shards(self) -> Iterator[Shard]:
        for shard, joined in zip(self.table.shards(self.converter), self._joined, strict=True):
            yield Shard(partial(_read, shard, joined), shard.size)


def _read(shard: Shard, joined: pa.Table) -> pa.Table:
    table = shard.read()
    problems = pc.coalesce(table["problem"], joined["problem"])
    table = table.set_column(table.column_names.index("problem"), "problem", problems)
    table = table.append_column("duration", joined["duration"])
    return table.append_column("duration_step", pa.repeat(0.001, table.num_rows))


def _stems(paths: pa.Array) -> pa.Array:
    return pc.replace_substring(paths, ".mp3", "").fill_null("")

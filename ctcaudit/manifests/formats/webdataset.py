"""Tar shards, in which neighbouring members with one key form a sample, and WeNet's list of them.

WebDataset's key ends at the first dot of a member's name, and WeNet's at the last.
"""

import os
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from ctcaudit.errors import InputError
from ctcaudit.manifests.formats.common import bind_rows
from ctcaudit.manifests.manifest import Manifest, ManifestOptions
from ctcaudit.manifests.parsing.arrow_tables import SOURCE_TIMES
from ctcaudit.manifests.parsing.converter import shown, with_hint
from ctcaudit.manifests.parsing.input_file import InputFile
from ctcaudit.manifests.parsing.json_text import parse_object
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.python_rows import BadRow, Row, row_shards
from ctcaudit.manifests.parsing.roles import media_kind
from ctcaudit.manifests.parsing.tar_members import TarMember, tar_members
from ctcaudit.util.text import ENCODING_HINT, decode_text

_ROWS_SEEN = 100
_PREFERRED = {"id": ["__key__"], "text": ["txt"], "audio": ["__audio__"], "image": ["__image__"]}
_PREFERRED |= SOURCE_TIMES


def is_webdataset(probe: Probe) -> bool:
    """Return whether the file is a tar archive."""
    return probe.raw_head[257:263] in (b"ustar\0", b"ustar ") and b"\0" in probe.raw_head[:257]


def open_webdataset(probe: Probe) -> Manifest:
    """Open one tar shard, with its media embedded."""
    return _open_shards(probe, [probe.binary], probe.options)


def is_shard_list(probe: Probe) -> bool:
    """Return whether most lines are the path of a tar file."""
    suffixes = (".tar", ".tar.gz")
    return probe.most_lines(lambda line: line.rstrip().endswith(suffixes) and "," not in line)


def open_shard_list(probe: Probe) -> Manifest:
    """Open all listed shards as one manifest, from the working directory or beside the list."""
    shards = [_listed_shard(probe, *line) for line in probe.text.lines() if line[1].strip()]
    files = (probe.binary.path, *(shard.path for shard in shards))
    options, size = replace(probe.options, wenet_shards=True), sum(shard.size for shard in shards)
    return _open_shards(probe, shards, options, files=files, size=size)


def _listed_shard(probe: Probe, number: int, name: str) -> InputFile:
    beside = probe.binary.folder
    for path in (Path(name), beside / name, beside / Path(name).name):
        if os.path.isfile(path):
            return InputFile.open(str(path))
    raise InputError(
        f"{probe.name}:{number}: the shard {shown(name)} is not a file here",
        "Run from the folder that the list's paths start from, or put the shards beside the list.",
    )


def _open_shards(
    probe: Probe, tars: Sequence[InputFile], options: ManifestOptions, **details: Any
) -> Manifest:
    rows = _first_rows(tars, options)
    notes: tuple[str, ...] = ()
    if not (options.wenet_shards or options.roles) and any(map(_has_dotted_key, rows)):
        options = replace(options, wenet_shards=True)
        rows, notes = _first_rows(tars, options), ("keys have dots in them, as WeNet allows",)
    converter = bind_rows(probe, rows, _PREFERRED)
    converter = converter.with_embedded("__media__" if options.load_media else None)
    return probe.manifest(
        converter, lambda: row_shards(_rows(tars, options), converter), notes, **details
    )


def _first_rows(files: Sequence[InputFile], options: ManifestOptions) -> list[Row]:
    with closing(_rows(files, replace(options, load_media=False))) as rows:
        return list(islice(rows, _ROWS_SEEN))


def _has_dotted_key(row: Row) -> bool:
    """Return whether a row has a pair like `utt.1.txt` and `utt.1.wav`, whose key has a dot."""
    names = row.values.get("__clips__", ())
    return any(f"{name.rpartition('.')[0]}.txt" in row.values for name in names)


def _rows(files: Sequence[InputFile], options: ManifestOptions) -> Generator[Row, None, None]:
    def wanted(name: str) -> bool:
        is_text = name.lower().endswith((".txt", ".text", ".json"))
        return options.load_media if media_kind(name) else is_text

    def key_of(member: TarMember) -> str | None:
        folder, slash, base = member.name.rpartition("/")
        if "." not in base or base.startswith((".", "__")):
            return None
        split = base.rpartition if options.wenet_shards else base.partition
        return folder + slash + split(".")[0]

    for file in files:
        done = 0
        for key, members in groupby(filter(key_of, tar_members(file, wanted)), key_of):
            values: dict[str, Any] = {}
            problem = None
            for member in members:
                if media_kind(member.name) == "audio":
                    values.setdefault("__clips__", []).append(member.name[len(str(key)) + 1 :])
                try:
                    values = _columns(member, str(key), options) | values
                except BadRow as error:
                    problem = with_hint(f"has a member {member.name} that {error}", error.hint)
            if not values.keys() & {"__audio__", "__image__"}:
                problem = problem or "has no audio or image next to it in the tar file"
            name = file.name if files[1:] else None
            yield Row(None, values | {"__key__": key}, problem, name, size=member.position - done)
            done = member.position


def _columns(member: TarMember, key: str, options: ManifestOptions) -> dict[str, Any]:
    if kind := media_kind(member.name):
        return {f"__{kind}__": member.name, "__media__": member.data}
    if member.data is None:
        return {}
    try:
        text, _ = decode_text(member.data, member.name, options.encoding)
    except InputError as error:
        raise BadRow("is not valid text (see --encoding)", ENCODING_HINT) from error
    if member.name.lower().endswith(".json"):
        return parse_object(text)
    text = text.strip() if options.wenet_shards else text.removesuffix("\n").removesuffix("\r")
    return {member.name[len(key) + 1 :]: text}

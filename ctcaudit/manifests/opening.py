"""Open the files, folders and globs that the user named, detecting the format of each."""

import difflib
import glob
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from ctcaudit.errors import InputError
from ctcaudit.manifests.formats import delimited
from ctcaudit.manifests.formats.registry import (
    BINARY_FORMATS,
    BY_NAME,
    FOLDER_FORMATS,
    FORMAT_NAMES,
    MANIFESTS_IN_A_FOLDER,
    SET_SUFFIXES,
    TABLE_FORMATS,
    TEXT_FORMATS,
    Format,
)
from ctcaudit.manifests.manifest import Manifest, ManifestOptions
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.roles import media_kind

_OTHER_FILES = {
    b"PK\x03\x04": ("a zip file or a spreadsheet", "Unpack it, or save the sheet as CSV."),
    b"\xd0\xcf\x11\xe0": ("a spreadsheet", "Save the sheet as CSV."),
    b"\xfd7zXZ": ("compressed with xz", "Pipe it in: xz -dc {} | ctcaudit check -"),
    b"\x28\xb5\x2f\xfd": ("compressed with zstd", "Pipe it in: zstd -dc {} | ctcaudit check -"),
    b"BZh91AY": ("compressed with bzip2", "Pipe it in: bzip2 -dc {} | ctcaudit check -"),
    b"\x93NUMPY": ("a NumPy array", "For scores, use ctcaudit loss."),
    b"version https://git-lfs": ("a Git LFS pointer", "Run git lfs pull."),
}


def open_manifests(
    names: Sequence[str | os.PathLike[str]], options: ManifestOptions | None = None
) -> list[Manifest]:
    """Open files, folders, globs, and `-` for standard input."""
    options = options or ManifestOptions()
    _check_format_name(options.format)
    manifests: list[Manifest] = []
    failures: list[tuple[Path, InputError]] = []
    for name, siblings in _gather_sets(_once_each(_expand(names)), options.format):
        try:
            manifests += _open(Probe(name, options, siblings))
        except InputError as error:
            failures.append((Path(name), error))
    # `data/*` also names the side files of a dataset: they are no manifests, or the same one.
    parts = {path for manifest in manifests for path in manifest.files}
    for path, failure in failures:
        if path not in parts:
            raise failure
    first_with = {manifest.files: manifest for manifest in reversed(manifests)}
    return [each for each in manifests if len(each.files) < 2 or first_with[each.files] is each]


def _check_format_name(name: str | None) -> None:
    if name is not None and name not in BY_NAME:
        close = difflib.get_close_matches(name.lower(), FORMAT_NAMES, 1)
        raise InputError(
            f"--manifest-format {name} is not a format",
            f"Did you mean {close[0]}?" if close else f"Choose from {', '.join(FORMAT_NAMES)}.",
        )


def _expand(names: Sequence[str | os.PathLike[str]]) -> Iterator[str]:
    typed = [os.fspath(name) for name in names]
    if typed.count("-") > 1:
        raise InputError("standard input is named twice", "Give - once.")
    for name in typed:
        if os.path.lexists(name) or not re.search(r"[*?[]", name):
            yield name
        elif matches := sorted(glob.glob(os.path.expanduser(name), recursive=True)):
            yield from matches
        else:
            raise InputError(f"no file matches {name}", "Check the path and the working directory.")


def _once_each(names: Iterator[str]) -> list[str]:
    """Remove repeated paths. Globs may overlap, and a file read twice would double its samples."""
    first: dict[str, str] = {}
    for name in names:
        first.setdefault(os.path.abspath(name), name)
    return list(first.values())


def _gather_sets(names: list[str], format: str | None) -> list[tuple[str, tuple[Path, ...]]]:
    """Group the files of formats with a file per line or page, as (first name, other paths)."""
    groups: dict[object, list[str]] = {}
    for index, name in enumerate(names):
        suffix = next((end for end in SET_SUFFIXES if name.lower().endswith(end)), None)
        suffix = media_kind(name) if format == "file-names" else suffix
        groups.setdefault(suffix if suffix and os.path.isfile(name) else index, []).append(name)
    return [(first, tuple(map(Path, rest))) for first, *rest in groups.values()]


def _open(probe: Probe) -> list[Manifest]:
    wanted = probe.options.format
    if not probe.is_folder:
        _ = probe.binary  # a missing file is reported as that, whatever its name suggests
    if probe.is_folder and not any(format.name == wanted for format in FOLDER_FORMATS):
        format = None if wanted else _first(FOLDER_FORMATS, probe)
        if format is None:
            return [
                each for path in _manifests_in(probe) for each in _open(Probe(path, probe.options))
            ]
    else:
        format = BY_NAME[wanted] if wanted else _recognise(probe)
    if probe.options.header and format not in TABLE_FORMATS:
        raise InputError(
            f"--columns does not apply to {probe.name}, which is read as {format.name}",
            "Leave it out, or choose columns with --column ROLE=NAME.",
        )
    return [format.open(probe, format.name)]


def _recognise(probe: Probe) -> Format:
    if not probe.options.header and (format := _first(FOLDER_FORMATS, probe)):
        return format
    if format := _first(BINARY_FORMATS, probe):
        return format
    for magic, (kind, hint) in _OTHER_FILES.items():
        if probe.raw_head.startswith(magic):
            raise InputError(
                f"{probe.name} is {kind}, not a manifest", hint.format(shlex.quote(probe.name))
            )
    if media := media_kind(probe.name):
        raise InputError(f"{probe.name} is an {media} file", "Name the manifest that lists it.")
    if not probe.start:
        raise InputError(f"{probe.name} is empty", "Check that it is the manifest you meant.")
    if format := _first(TABLE_FORMATS if probe.options.header else TEXT_FORMATS, probe):
        return format
    if 8 * probe.raw_head.count(0, 0, 4096) > len(probe.raw_head[:4096]) and b"\0" in probe.start:
        raise InputError(
            f"{probe.name} is a binary file in no known format",
            "Name the manifest that lists the transcripts.",
        )
    raise delimited.no_header(probe)


def _first(formats: Sequence[Format], probe: Probe) -> Format | None:
    return next((format for format in formats if format.recognises(probe)), None)


def _opens(path: str) -> bool:
    try:
        return os.path.isfile(path) and bool(_open(Probe(path, ManifestOptions())))
    except InputError:
        return False


def _manifests_in(probe: Probe) -> list[str]:
    for pattern in MANIFESTS_IN_A_FOLDER:
        if found := [path for path in probe.tree if re.fullmatch(pattern, os.path.basename(path))]:
            return found
    tables = (path for path in probe.tree if re.search(r"\.(csv|tsv|jsonl?)(\.gz)?$", path))
    example = next(filter(_opens, islice(tables, 20)), None)
    hint = "Name the manifest itself."
    if example:
        hint = f"Name the manifest itself, such as {shlex.quote(example)}"
    elif "image" in map(media_kind, probe.tree):
        hint += " If the images' names are their labels, pass --manifest-format file-names."
    raise InputError(f"{probe.name} is a folder in no known layout", hint)

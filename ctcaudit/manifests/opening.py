"""Open the files, folders and globs that the user named, detecting the format of each."""

import difflib
import glob
import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from ctcaudit.errors import InputError
from ctcaudit.manifests.formats import arrow, delimited, xml_pages
from ctcaudit.manifests.formats.registry import (
    BINARY_FORMATS,
    BY_NAME,
    FOLDER_FORMATS,
    FORMAT_NAMES,
    LOOSE_FORMATS,
    MANIFESTS_IN_A_FOLDER,
    SET_SUFFIXES,
    TABLE_FORMATS,
    TEXT_FORMATS,
    Format,
)
from ctcaudit.manifests.formats.text_files import has_media_beside
from ctcaudit.manifests.manifest import Manifest, ManifestOptions
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.roles import media_kind
from ctcaudit.manifests.refusals import REFUSED_SUFFIXES, refuse_other_files
from ctcaudit.util.wording import quote_word

_LIKELY_MANIFEST = re.compile(r"\.(csv|tsv|jsonl?)(\.gz)?$|[/\\]text$")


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
        if probe.file_name == xml_pages.METS and probe.path.is_file():  # it stands for its folder
            return _open(Probe(str(probe.path.parent), probe.options))
        _ = probe.binary  # a missing file is reported as that, whatever its name suggests
        format: Format | None = BY_NAME[wanted] if wanted else _recognise(probe)
    elif wanted:
        format = next(
            (each for each in FOLDER_FORMATS + LOOSE_FORMATS if each.name == wanted), None
        )
    else:
        format = _first(FOLDER_FORMATS + (() if _manifests_in(probe) else LOOSE_FORMATS), probe)
    if format is None:
        if not (paths := _manifests_in(probe)):
            raise _unknown_folder(probe)
        return [each for path in paths for each in _open(Probe(path, probe.options))]
    if probe.options.header and format not in TABLE_FORMATS:
        raise InputError(
            f"--columns does not apply to {probe.name}, which is read as {format.name}",
            "Leave it out, or choose columns with --column ROLE=NAME.",
        )
    probe.format = format.name
    return [format.open(probe)]


def _recognise(probe: Probe) -> Format:
    if not probe.options.header and (format := _first(FOLDER_FORMATS, probe)):
        return format
    if format := _first(BINARY_FORMATS, probe):
        return format
    refuse_other_files(probe)
    if format := _first(TABLE_FORMATS if probe.options.header else TEXT_FORMATS, probe):
        return format
    if 8 * probe.raw_head.count(0, 0, 4096) > len(probe.raw_head[:4096]) and b"\0" in probe.start:
        raise InputError(
            f"{probe.name} is a binary file in no known format",
            "Name the manifest that lists the transcripts.",
        )
    if has_media_beside(probe.path):
        raise InputError(
            f"{probe.name} looks like the transcript of the media file beside it",
            f"Name its folder, {quote_word(str(probe.path.parent))}, to check all such pairs.",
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
            return [path for path in found if not arrow.is_removed_split(Path(path).parent)]
    return []


def _unknown_folder(probe: Probe) -> InputError:
    tables = (path for path in probe.tree if _LIKELY_MANIFEST.search(path))
    example = next(filter(_opens, islice(tables, 20)), None)
    hint = "Name the manifest itself, or write a CSV with the header audio,text or image,text."
    if example:
        hint = f"Name the manifest itself, such as {quote_word(example)}"
    elif others := probe.files_ending(REFUSED_SUFFIXES):
        try:
            refuse_other_files(Probe(str(others[0]), probe.options))
        except InputError as error:
            return error
    elif "image" in map(media_kind, probe.tree):
        hint += " If the images' names are their labels, pass --manifest-format file-names."
    return InputError(f"{probe.name} is a folder in no known layout", hint)

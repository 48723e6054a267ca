"""NIST STM: `recording channel speaker start end <labels> transcript` on each line."""

import os
import re
from collections.abc import Iterator
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

from ctcaudit.manifests.formats.common import open_files, open_lines, rewrite_lines
from ctcaudit.manifests.manifest import Manifest
from ctcaudit.manifests.parsing.input_file import InputFile
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.python_rows import BadRow, Row, parse_lines
from ctcaudit.manifests.parsing.roles import RECORDING

SUFFIX = ".stm"
_AUDIO_SUFFIXES = (".sph", ".wav", ".flac", ".mp3", "")
_AUDIO_FOLDERS = ("", "../sph", "../wav", "sph", "wav")  # TED-LIUM has sph/ beside stm/
_CHANNELS = {"A": 0, "1": 0, "B": 1, "2": 1}
_LINE = re.compile(
    r"\s*(?P<file>\S+)\s+(?P<channel>\S+)\s+(?P<speaker>\S+)"
    r"\s+(?P<start>-?[\d.]+)\s+(?P<end>-?[\d.]+)"
    # The optional labels look like <o,f0,male>, <NA> or <F0_M>. A tag such as <unk> is a word.
    r"(?:\s+<(?:[^\s<>]*,[^\s<>]*|[^\s<>]{0,2}|F\w_[MF])>)?(?:\s+(?P<text>.*))?"
)


def is_stm(probe: Probe) -> bool:
    """Return whether there are `.stm` files, or most lines have STM's fields and times."""

    def fits(line: str) -> bool:
        match = _LINE.fullmatch(line)
        return bool(match and len(match["channel"]) <= 2 and "." in match["start"] + match["end"])

    if (files := probe.files_ending(SUFFIX)) or probe.is_folder:
        return bool(files)
    return probe.most_lines(fits, comment=";;")


def open_stm(probe: Probe) -> Manifest:
    """Open one file, or all those of a folder. Segments that scoring ignores are left out."""
    details: dict[str, Any] = {"extras": ("channel",), "media_suffixes": _AUDIO_SUFFIXES}
    if not (probe.is_folder or probe.siblings):
        return open_lines(probe, _parse, media_folders=_AUDIO_FOLDERS, **details)
    encoding = probe.options.encoding
    files = dict.fromkeys(probe.files_ending(SUFFIX), partial(_parse_file, encoding))
    rewrite = partial(rewrite_lines, encoding, _parse)
    return open_files(probe, files, rewrite=rewrite, **details)


def _parse(line: str) -> dict[str, Any] | None:
    if line.lstrip().startswith(";;"):
        return None
    if not (match := _LINE.fullmatch(line)):
        raise BadRow("is not: recording, channel, speaker, start, end and text")
    text = (match["text"] or "").rstrip()
    is_gap = match["speaker"] == "inter_segment_gap" and not text
    if is_gap or text.lower() == "ignore_time_segment_in_scoring":
        return None
    return {
        "id": "-".join(match.group("file", "channel", "speaker", "start")),
        "audio": match["file"],
        RECORDING: match["file"],
        "channel": _CHANNELS.get(match["channel"].upper()),
        "start": match["start"],
        "end": match["end"],
        "text": text,
    }


def _parse_file(encoding: str | None, path: Path, relative: Path) -> Iterator[Row]:
    @cache
    def audio_path(name: str) -> str:
        places = (os.path.join(folder, name) for folder in _AUDIO_FOLDERS)
        files = product(places, _AUDIO_SUFFIXES)
        found = (place for place, end in files if os.path.isfile(path.parent / (place + end)))
        return Path(os.path.normpath(relative.parent / next(found, name))).as_posix()

    for row in parse_lines(InputFile.open_text(path, encoding).lines(), _parse):
        audio = {"audio": audio_path(row.values["audio"])} if row.values else {}
        yield row._replace(values={**row.values, **audio})

"""fairseq speech-to-text: a TSV with backslash escapes, whose `n_frames` has two meanings."""

import os
import re
from contextlib import suppress
from functools import partial
from pathlib import Path

from ctcaudit.manifests.formats.common import open_lines
from ctcaudit.manifests.formats.delimited import has_columns, is_tsv, no_header
from ctcaudit.manifests.manifest import Manifest
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.python_rows import BadRow, parse_lines
from ctcaudit.util.wording import counted

_CELL = re.compile(r"((?:[^\t\\]|\\.)*+)\t")
_ESCAPE = re.compile(r"\\(.)")
_SLICE = re.compile(r"(.+):(\d{1,18}):(\d{1,18})", re.ASCII)


def is_fairseq_s2t(probe: Probe) -> bool:
    """Return whether the header has the columns of fairseq's speech-to-text tables."""
    return has_columns(probe, "id", "audio", "n_frames", "tgt_text") and is_tsv(probe)


def open_fairseq_s2t(probe: Probe, format: str) -> Manifest:
    """Open the table. `n_frames` is used only if `audio` is not a file that can be measured."""
    if probe.header is None:
        raise no_header(probe)
    names, skip = probe.header.names, probe.header.lines
    rows = parse_lines(((n, line) for n, line in probe.lines if n > skip), partial(_cells, names))
    audio = next((row.values["audio"] for row in rows if "audio" in row.values), "")
    preferred = {"text": ["tgt_text"], "start_samples": ["start"], "stop_samples": ["stop"]}
    notes, files = [], [probe.binary.path]
    if audio.partition(".zip:")[1] or audio.endswith(".npy"):
        preferred["audio"] = []  # features, or a place in an archive
        stored = _SLICE.fullmatch(audio)
        places = (probe.text.folder / stored[1], Path(stored[1])) if stored else ()
        files += [path for path in places if os.path.isfile(path)][:1]
        if role := _unit_of_n_frames(stored, files[1:]) if stored else "features":
            preferred[role] = ["n_frames"]
    if "src_text" in names and "text" not in probe.options.roles:
        notes.append("labels are tgt_text; in a translation set, pass --column text=src_text")
    parse = partial(_parse, names)
    return open_lines(
        probe, format, parse, tuple(notes), preferred, skip, delimiter="\t", files=tuple(files)
    )


def _unit_of_n_frames(stored: re.Match[str], archives: list[Path]) -> str | None:
    """Return "features" or "samples" by the archive's content or else its name, or None."""
    for path in archives:
        with suppress(OSError, ValueError), open(path, "rb") as file:
            file.seek(int(stored[2]))
            if magic := file.read(6):
                return "features" if magic == b"\x93NUMPY" else "samples"
    name = Path(stored[1]).name
    return "features" if "fbank" in name else "samples" if re.search("flac|wav", name) else None


def _cells(names: tuple[str, ...], line: str) -> dict[str, str]:
    cells = line.split("\t")
    if "\\" in line:
        cells = [_ESCAPE.sub(r"\1", cell) for cell in _CELL.findall(line + "\t")]
    if len(cells) != len(names):
        raise BadRow(f"has {counted(len(cells), 'field')}, not {len(names)}")
    return dict(zip(names, cells, strict=True))


def _parse(names: tuple[str, ...], line: str) -> dict[str, str]:
    row = _cells(names, line)
    part = _SLICE.fullmatch(row.get("audio", ""))
    if part and not part[1].endswith(".zip"):  # clip.wav:first sample:number of samples
        row |= {"audio": part[1], "start": part[2], "stop": str(int(part[2]) + int(part[3]))}
    return row

"""Images whose label is in their name: MJSynth's lists, and folders such as those of captchas."""

import re
from collections.abc import Iterator
from pathlib import Path

from ctcaudit.errors import InputError
from ctcaudit.manifests.formats.common import open_files, open_lines
from ctcaudit.manifests.manifest import Manifest
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.python_rows import BadRow, Row
from ctcaudit.manifests.parsing.roles import IMAGE_SUFFIXES

_MJSYNTH = re.compile(
    r"\s*+(?P<image>(?:.*[/\\])?\d+_(?P<text>[^/\\]*)_(?P<number>\d+)\.jpg)(?:\s+(?P<index>\d+))?\s*"
)
_SERIAL = re.compile(r"_\d+$")


def is_mjsynth(probe: Probe) -> bool:
    """Return whether most lines look like `./1/2/115_hello_45484.jpg 45484`, or its path alone."""

    def fits(line: str) -> bool:
        found = _MJSYNTH.fullmatch(line)
        return bool(found and found["index"] in (None, found["number"]))

    return probe.most_lines(fits)


def open_mjsynth(probe: Probe) -> Manifest:
    """Open an MJSynth list. Labels come from the file names, since the lexicon is lower case."""
    return open_lines(probe, _parse_mjsynth)


def _parse_mjsynth(line: str) -> dict[str, str]:
    if not (found := _MJSYNTH.fullmatch(line)):
        raise BadRow("does not name an image like 115_word_45484.jpg")
    return {"image": found["image"], "text": found["text"]}


def open_file_names(probe: Probe) -> Manifest:
    """Open a folder of images labelled by their names.

    The label is the column `name`. The column `unnumbered` is the same without a final `_12`.
    """
    paths = probe.files_ending(IMAGE_SUFFIXES)
    if not paths:
        raise InputError(f"{probe.name} holds no image", "Name the folder of the images.")
    notes = []
    if "text" not in probe.options.roles and all(_SERIAL.search(path.stem) for path in paths):
        notes.append(
            "every name ends in _ and a number, which count as text: if those are serial "
            "numbers, pass --column text=unnumbered"
        )
    return open_files(probe, dict.fromkeys(paths, _parse_name), tuple(notes), {"text": ["name"]})


def _parse_name(path: Path, relative: Path) -> Iterator[Row]:
    names = {"name": path.stem, "unnumbered": _SERIAL.sub("", path.stem)}
    yield Row(None, {"image": relative.as_posix(), **names})

"""IAM `lines.txt` and `words.txt`."""

import re

from ctcaudit.manifests.formats.line_files import open_lines
from ctcaudit.manifests.manifest import Manifest
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.python_rows import BadRow

_START = r"(?P<id>(?P<form>(?P<group>\w+)-\w+)-\S+) (?:ok|err) -?\d+ "
_BOX = r"-?\d+ -?\d+ (?P<width>-?\d+) (?P<height>-?\d+)"
_LINE = re.compile(rf"{_START}-?\d+ {_BOX}(?: (?P<text>.*))?")
_WORD = re.compile(rf"{_START}{_BOX} \S+ (?P<text>.*)")


def is_iam(probe: Probe) -> bool:
    """Most lines, comments aside, have IAM's fields."""
    rows = [line for _, line in probe.lines if not line.startswith("#")][:100]
    return 2 * sum(bool(_LINE.fullmatch(row) or _WORD.fullmatch(row)) for row in rows) > len(rows)


def open_iam(probe: Probe, format: str) -> Manifest:
    """The images are in `lines/` or `words/`, in folders named after the form."""
    kind = "lines" if any(_LINE.fullmatch(line) for _, line in probe.lines) else "words"
    notes = ("| is read as a space; rows marked err are included",)
    return open_lines(probe, format, _parse, notes, media_folders=(kind, f"../{kind}", ""))


def _parse(line: str) -> dict[str, str | None] | None:
    if line.startswith("#"):
        return None
    if not (match := _LINE.fullmatch(line) or _WORD.fullmatch(line)):
        raise BadRow("is not: id, ok or err, grey level, box and text")
    box = {side: None if "-" in match[side] else match[side] for side in ("width", "height")}
    return box | {
        "id": match["id"],
        "text": (match["text"] or "").replace("|", " "),
        "image": f"{match['group']}/{match['form']}/{match['id']}.png",
    }

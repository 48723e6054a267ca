"""IAM's `lines.txt`, `sentences.txt` and `words.txt`, and PyLaia's token tables."""

import re
from operator import methodcaller

from ctcaudit.manifests.formats.common import has_ids, open_lines
from ctcaudit.manifests.manifest import Manifest
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.python_rows import BadRow, split_id
from ctcaudit.manifests.parsing.roles import media_kind

_START = r"(?P<id>(?P<form>(?P<group>\w+)-\w+)-\S+) (?P<sentence>\d+ )?(?:ok|err?) -?\d+ "
_BOX = r"-?\d+ -?\d+ (?P<width>-?\d+) (?P<height>-?\d+)"
_LINE = re.compile(rf"{_START}-?\d+ {_BOX}(?: (?P<text>.*))?")
_WORD = re.compile(rf"{_START}{_BOX} \S+ (?P<text>.*)")
_PYLAIA_SUFFIXES = (".jpg", ".png", ".jpeg", ".pbm", ".pgm", ".ppm", ".bmp")


def is_iam(probe: Probe) -> bool:
    """Return whether most lines, apart from comments, have IAM's fields."""
    return probe.most_lines(lambda line: _LINE.fullmatch(line) or _WORD.fullmatch(line), "#")


def open_iam(probe: Probe) -> Manifest:
    """Open an IAM list. Its images are in `lines/`, `sentences/` or `words/`, by form."""
    first = next(filter(None, (_LINE.fullmatch(line) for _, line in probe.lines)), None)
    kind = "words" if first is None else "sentences" if first["sentence"] else "lines"
    notes = ("| is read as a space; rows marked err are included",)
    escape = methodcaller("replace", " ", "|")
    return open_lines(
        probe, _parse_iam, notes, escape=escape, media_folders=(kind, f"../{kind}", "")
    )


def _parse_iam(line: str) -> dict[str, str | None] | None:
    if line.startswith("#"):
        return None
    if not (match := _LINE.fullmatch(line.rstrip(" \t")) or _WORD.fullmatch(line.rstrip(" \t"))):
        raise BadRow("is not: id, ok or err, grey level, box and text")
    box = {side: None if "-" in match[side] else match[side] for side in ("width", "height")}
    return box | {
        "id": match["id"],
        "text": (match["text"] or "").replace("|", " "),
        "image": f"{match['group']}/{match['form']}/{match['id']}.png",
    }


def is_pylaia(probe: Probe) -> bool:
    """Return whether nearly all tokens are one character, or a name such as <space>."""
    rows = [line for _, line in probe.lines if not line.startswith("#")]
    if any("," in split_id(row)[0] or row.count("\t") > 1 for row in rows):
        return False
    if probe.options.token_tables:
        return True
    if not has_ids(rows):
        return False
    texts = [split_id(row)[1] for row in rows]
    tokens = [token for text in texts for token in text.split()]
    single = sum(len(token) == 1 or (token[0], token[-1]) == ("<", ">") for token in tokens)
    return len(tokens) > len(texts) and single >= 0.9 * len(tokens)


def open_pylaia(probe: Probe) -> Manifest:
    """Open a PyLaia table. Its ids name the images, with or without their extension."""
    has_suffix = any(media_kind(split_id(line)[0]) for _, line in probe.lines)
    return open_lines(
        probe,
        _parse_pylaia,
        tokenizer="words",
        media_folders=("", "images"),
        media_suffixes=() if has_suffix else (*_PYLAIA_SUFFIXES, *map(str.upper, _PYLAIA_SUFFIXES)),
    )


def _parse_pylaia(line: str) -> dict[str, str] | None:
    if line.startswith("#"):
        return None
    key, text = split_id(line)
    return {"id": key, "text": text, media_kind(key) or "image": key}

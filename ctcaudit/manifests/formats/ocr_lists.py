"""Lists of a path and its text: PaddleOCR, ICDAR, EasyOCR, and space-separated lists."""

import re
from functools import partial
from operator import methodcaller
from typing import Any

from ctcaudit.errors import InputError
from ctcaudit.manifests.formats.common import open_lines
from ctcaudit.manifests.manifest import Manifest
from ctcaudit.manifests.parsing.json_text import parse_json
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.python_rows import BadRow
from ctcaudit.manifests.parsing.roles import AUDIO_SUFFIXES, IMAGE_SUFFIXES, media_kind
from ctcaudit.util.wording import quoted

_SUFFIX = "|".join(map(re.escape, AUDIO_SUFFIXES + IMAGE_SUFFIXES))
_PATH_AND_TEXT = re.compile(rf"([^\t|]+?(?:{_SUFFIX}))(?:[ \t](.*))?", re.IGNORECASE)
_ICDAR = re.compile(r'([^,\t]+),\s*"(.*)"\s*')
_ICDAR_BOX = re.compile(r"(-?\d+, ?){8}.")
_NAME_THE_LIST = "Name the recognition list: an image and its text on each line."
_SIZES = re.compile(r"\d+\t\d+")
_LEXICON_NUMBER = re.compile(r".*_(\d+)\.jpg \1")


def is_paddleocr(probe: Probe) -> bool:
    """Return whether most lines are an image, a tab and a text, perhaps with a size."""

    def fits(line: str) -> bool:
        path, *rest = line.split("\t", 2)
        rest = rest[:1] if rest[1:] == [""] else rest
        is_image = media_kind(path.rstrip('"] ') if path.startswith("[") else path) == "image"
        return is_image and (len(rest) == 1 or bool(rest and _SIZES.fullmatch(rest[1])))

    return probe.most_lines(fits)


def open_paddleocr(probe: Probe) -> Manifest:
    """Open a PaddleOCR recognition list. A list for text detection is refused."""
    if probe.most_lines(lambda line: "\t[{" in line and '"points"' in line):
        raise detection_list(probe)
    notes = []
    if any(line.startswith('["') for _, line in probe.lines):
        notes.append("where a row lists several images, the first gives the size")
    delimiter = probe.options.delimiter
    if delimiter != "\t" and any(line.count(delimiter) not in (1, 3) for _, line in probe.lines):
        notes.append(f"PaddleOCR ends a label at the next delimiter, {quoted(delimiter)}")
    parse = partial(_parse_paddleocr, delimiter)
    return open_lines(probe, parse, tuple(notes), extras=("mixed_with",), delimiter=delimiter)


def _parse_paddleocr(delimiter: str, line: str) -> dict[str, Any]:
    path, *fields = line.split(delimiter)
    if not fields:
        name = "tab" if delimiter == "\t" else quoted(delimiter)
        raise BadRow(f"has no {name} between the path and the text")
    if "." not in path and not fields[0]:
        raise BadRow("has neither an image nor a text")
    row: dict[str, Any] = {"image": path, "text": fields[0]}
    if path.startswith('["') and path.endswith("]"):  # PaddleOCR draws one of them at random
        row["image"], *others = parse_json(path)
        row["mixed_with"] = [str(other).encode(errors="replace").decode() for other in others]
    if _SIZES.fullmatch("\t".join(fields[1:])):
        row |= {"width": fields[1], "height": fields[2]}
    return row


def is_icdar(probe: Probe) -> bool:
    """Return whether most lines look like `word_1.png, "text"`, or like detection boxes."""

    def fits(line: str) -> bool:
        match = _ICDAR.fullmatch(line)
        # Doubled quotes, or a second quoted field, belong to CSV.
        is_csv = match and ', "' not in line and '"' in match[2].replace('\\"', "")
        return bool(match and media_kind(match[1]) == "image" and not is_csv)

    has_csv_quotes = any(
        ',"' in line and '""' in line.partition(",")[2][1:-2] for _, line in probe.lines
    )
    return (probe.most_lines(fits) and not has_csv_quotes) or probe.most_lines(_ICDAR_BOX.match)


def open_icdar(probe: Probe) -> Manifest:
    """Open an ICDAR word list. A list for text detection is refused."""
    if probe.most_lines(_ICDAR_BOX.match):
        raise detection_list(probe)
    escape = methodcaller("replace", '"', '\\"')
    return open_lines(probe, _parse_icdar, escape=escape, delimiter=",")


def _parse_icdar(line: str) -> dict[str, str]:
    path, text = _split_at_comma(line)
    text = text.strip(" \t")
    if len(text) > 1 and text[0] == text[-1] == '"':
        text = text[1:-1].replace('\\"', '"')
    return {"image": path.strip(), "text": text}


def is_easyocr(probe: Probe) -> bool:
    """Return whether the file has EasyOCR's header, with images below it."""
    names = [line.partition(",")[0] for _, line in probe.lines[1:10]]
    has_header = bool(probe.lines) and probe.lines[0][1] == "filename,words"
    return has_header and "image" in map(media_kind, names)


def open_easyocr(probe: Probe) -> Manifest:
    """Open EasyOCR's labels. The first comma splits a line, and quotes are part of the text."""
    notes = []
    if b'"' in probe.head:
        notes.append("quotes are part of the text; --manifest-format csv reads them as in CSV")
    skip = next((n for n, line in probe.lines[:1] if line.startswith("filename,")), 0)
    preferred = {"image": ["filename"]}
    return open_lines(probe, _parse_easyocr, tuple(notes), preferred, skip, delimiter=",")


def _parse_easyocr(line: str) -> dict[str, str] | None:
    path, text = _split_at_comma(line.strip())  # as pandas does for EasyOCR
    return {"filename": path, "words": text} if path or text else None


def is_path_list(probe: Probe) -> bool:
    """Return whether most lines are the path of an image or a clip, a space and a text."""

    def fits(line: str) -> bool:
        match = _PATH_AND_TEXT.fullmatch(line)
        if not match or match[2] is None or "\t" in match[2] or _LEXICON_NUMBER.fullmatch(line):
            return False
        # A clip with a number is a length, and one with a second path is a list of pairs.
        is_length = media_kind(match[1]) == "audio" and re.fullmatch(r"[\d.]+", match[2])
        return not is_length and not media_kind(match[2]) and "," not in match[1]

    return probe.most_lines(fits) and not probe.has_more_fields


def open_path_list(probe: Probe) -> Manifest:
    """Open a list of paths and texts. The first path decides between audio and images."""
    matches = (_PATH_AND_TEXT.fullmatch(line) for _, line in probe.lines)
    kind = next((media_kind(match[1]) for match in matches if match), None) or "image"
    notes = ("each line is read as a path and its text",)
    return open_lines(probe, partial(_parse_path_and_text, kind), notes)


def _parse_path_and_text(kind: str, line: str) -> dict[str, str]:
    if not (match := _PATH_AND_TEXT.fullmatch(line)):
        raise BadRow(f"does not start with the path of an {kind} file")
    return {kind: match[1], "text": match[2] or ""}


def _split_at_comma(line: str) -> tuple[str, str]:
    path, comma, text = line.partition(",")
    if not comma:
        raise BadRow("has no comma between the path and the text")
    return path, text


def detection_list(probe: Probe, hint: str = _NAME_THE_LIST) -> InputError:
    """Return the error for a file that is meant for text detection."""
    cause = "lists boxes for text detection, not cropped lines for recognition"
    return InputError(f"{probe.name} {cause}", hint)

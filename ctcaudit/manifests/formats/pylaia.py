"""PyLaia tables: an image's id, then its tokens."""

from ctcaudit.manifests.formats.line_files import open_lines
from ctcaudit.manifests.manifest import Manifest
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.python_rows import split_id
from ctcaudit.manifests.parsing.roles import media_kind

_SUFFIXES = (".jpg", ".png", ".jpeg", ".pbm", ".pgm", ".ppm", ".bmp")


def is_pylaia(probe: Probe) -> bool:
    """Nearly all of the tokens are one character, or a name such as <space>."""
    rows = [line for _, line in probe.lines if not line.startswith("#")]
    if any("," in split_id(row)[0] or row.count("\t") > 1 for row in rows):
        return False
    if probe.options.token_tables:
        return True
    texts = [split_id(row)[1] for row in rows]
    tokens = [token for text in texts for token in text.split()]
    single = sum(len(token) == 1 or (token[0], token[-1]) == ("<", ">") for token in tokens)
    return len(tokens) > len(texts) and single >= 0.9 * len(tokens)


def open_pylaia(probe: Probe, format: str) -> Manifest:
    """The ids name the images, with or without their extension."""
    has_suffix = any(media_kind(split_id(line)[0]) for _, line in probe.lines)
    return open_lines(
        probe,
        format,
        _parse,
        tokenizer="words",
        media_folders=("", "images"),
        media_suffixes=() if has_suffix else (*_SUFFIXES, *map(str.upper, _SUFFIXES)),
    )


def _parse(line: str) -> dict[str, str] | None:
    if line.startswith("#"):
        return None
    key, text = split_id(line)
    return {"id": key, "text": text, media_kind(key) or "image": key}

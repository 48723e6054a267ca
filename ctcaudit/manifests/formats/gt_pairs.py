"""Tesseract and kraken ground truth: `0001.gt.txt` holds the text of the image `0001.png`."""

import os
from collections.abc import Iterator
from pathlib import Path

from ctcaudit.manifests.formats.file_sets import open_text_files
from ctcaudit.manifests.manifest import Manifest
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.python_rows import Row
from ctcaudit.util.text import read_text, split_lines

SUFFIX = ".gt.txt"
_IMAGES = (".png", ".tif", ".jpg", ".bin.png", ".nrm.png", ".tiff", ".jpeg")


def is_gt_pairs(probe: Probe) -> bool:
    """By the files' names."""
    return bool(probe.files_ending(SUFFIX))


def open_gt_pairs(probe: Probe, format: str) -> Manifest:
    """A sample for each text file."""
    return open_text_files(probe, format, SUFFIX, _parse)


def _parse(encoding: str | None, path: Path, relative: Path) -> Iterator[Row]:
    stem, key = str(path)[: -len(SUFFIX)], relative.as_posix()[: -len(SUFFIX)]
    suffixes = (*_IMAGES, *map(str.upper, _IMAGES))
    suffix = next((suffix for suffix in suffixes if os.path.lexists(stem + suffix)), _IMAGES[0])
    lines = [line for line in split_lines(read_text(path, encoding)[0]) if line]
    problem = f"has {len(lines)} lines of text for one image" if len(lines) > 1 else None
    yield Row(
        1,
        {"id": key, "text": "".join(lines[:1]), "image": key + suffix},
        problem,
        raw="\n".join(lines),
    )

"""Transcripts in text files beside their media: `.gt.txt` pairs, and LibriSpeech's chapters."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from ctcaudit.manifests.formats.common import open_files
from ctcaudit.manifests.manifest import Manifest
from ctcaudit.manifests.parsing.input_file import InputFile
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.python_rows import Row, split_id
from ctcaudit.util.text import ENCODING_HINT, read_text, split_lines

GT_SUFFIX, LIBRISPEECH_SUFFIX = ".gt.txt", ".trans.txt"
_IMAGES = (".png", ".tif", ".jpg", ".bin.png", ".nrm.png", ".tiff", ".jpeg")


def open_gt_pairs(probe: Probe, format: str) -> Manifest:
    """Open Tesseract or kraken ground truth: `0001.gt.txt` holds the text of `0001.png`."""
    return _open(probe, format, GT_SUFFIX, _parse_gt)


def _parse_gt(encoding: str | None, path: Path, relative: Path) -> Iterator[Row]:
    stem, key = str(path)[: -len(GT_SUFFIX)], relative.as_posix()[: -len(GT_SUFFIX)]
    suffixes = (*_IMAGES, *map(str.upper, _IMAGES))
    suffix = next((suffix for suffix in suffixes if os.path.lexists(stem + suffix)), _IMAGES[0])
    lines = [line for line in split_lines(read_text(path, encoding, ENCODING_HINT)[0]) if line]
    problem = f"has {len(lines)} lines of text for one image" if len(lines) > 1 else None
    yield Row(
        1,
        {"id": key, "text": "".join(lines[:1]), "image": key + suffix},
        problem,
        raw="\n".join(lines),
    )


def open_librispeech(probe: Probe, format: str) -> Manifest:
    """Open LibriSpeech: each line of a chapter's file names a FLAC file beside it."""
    return _open(probe, format, LIBRISPEECH_SUFFIX, _parse_chapter)


def _parse_chapter(encoding: str | None, path: Path, relative: Path) -> Iterator[Row]:
    for number, line in InputFile.open_text(path, encoding).lines():
        if line.strip():
            key, text = split_id(line)
            audio = (relative.parent / f"{key}.flac").as_posix()
            yield Row(number, {"id": key, "text": text, "audio": audio}, raw=line)


def _open(probe: Probe, format: str, suffix: str, parse: Callable[..., Iterator[Row]]) -> Manifest:
    paths, encoding = probe.files_ending(suffix), probe.options.encoding
    return open_files(probe, format, paths, partial(parse, encoding), encoding=encoding or "utf-8")

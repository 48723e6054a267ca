"""Transcripts in text files beside their media: one for each image or clip, or LibriSpeech's."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ctcaudit.errors import InputError
from ctcaudit.manifests.formats.common import FileParser, open_files, rewrite_lines
from ctcaudit.manifests.manifest import Manifest
from ctcaudit.manifests.parsing.converter import shown, with_hint
from ctcaudit.manifests.parsing.input_file import InputFile
from ctcaudit.manifests.parsing.json_text import read_document
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.python_rows import Row, parse_id_and_text, parse_lines, split_id
from ctcaudit.manifests.parsing.roles import AUDIO_SUFFIXES, IMAGE_SUFFIXES, media_kind
from ctcaudit.manifests.writing.editors import Correction, Unwritable, require_one_line
from ctcaudit.manifests.writing.selection import Selection, edit_encodable
from ctcaudit.manifests.writing.storage import Storage
from ctcaudit.report.findings import LeftOut
from ctcaudit.util.text import ENCODING_HINT, read_text, split_lines
from ctcaudit.util.wording import counted

GT_SUFFIX, LAB_SUFFIX, LIBRISPEECH_SUFFIX = ".gt.txt", ".lab", ".trans.txt"
_TEXT_SUFFIXES = (LAB_SUFFIX, ".txt")  # the Montreal Forced Aligner prefers them in this order
# A text with several images goes with the first. kraken and OCRopus add the middle parts.
_IMAGES = (".png", ".tif", ".jpg", ".bin.png", ".nrm.png", ".raw.png", *IMAGE_SUFFIXES)
_MEDIA = {"audio": AUDIO_SUFFIXES, "image": _IMAGES}
_VARIANT = re.compile(r"\.(bin|nrm|raw)$", re.IGNORECASE)
# TIMIT's and HTK's times, YOLO's boxes, and ICDAR's boxes.
_NOT_A_TRANSCRIPT = re.compile(r"[\d.]+\s+(\d{4,}|\d+\.\d+)\s+\S|(-?\d+, ?){4}.")


def open_gt_pairs(probe: Probe) -> Manifest:
    """Open Tesseract or kraken ground truth: `0001.gt.txt` holds the text of `0001.png`."""
    return _open_pairs(probe, "image", (GT_SUFFIX,))


def is_text_pairs(probe: Probe) -> bool:
    """Return whether there is media beside the named `.lab` files, or beside a folder's texts."""
    if not probe.is_folder:
        return probe.file_name.endswith(LAB_SUFFIX) and bool(_count_pairs(probe))
    pairs = _count_pairs(probe).total()
    return pairs > 1 or 2 * pairs >= max(sum(map(bool, map(media_kind, probe.tree))), 1)


def open_text_pairs(probe: Probe) -> Manifest:
    """Open clips or images whose transcripts are in `.lab` or `.txt` files of the same name."""
    pairs = _count_pairs(probe)
    kind = "image" if pairs["image"] > pairs["audio"] else "audio"
    return _open_pairs(probe, kind, _TEXT_SUFFIXES)


def has_media_beside(text: Path) -> bool:
    """Return whether a text file has an image or a clip of the same name."""
    stem = os.path.splitext(text)[0]
    return any(_beside(stem, suffixes, os.path.lexists) for suffixes in _MEDIA.values())


def _count_pairs(probe: Probe) -> Counter[str]:
    """Count the text files that have media of each kind beside them."""
    stems = {os.path.splitext(path)[0] for path in probe.files_ending(_TEXT_SUFFIXES)}
    exists = _exists_in(probe)
    return Counter(kind for stem in stems for kind in _MEDIA if _beside(stem, _MEDIA[kind], exists))


def _open_pairs(probe: Probe, kind: str, suffixes: tuple[str, ...]) -> Manifest:
    """Open each text with its media. In a folder, media without a text is a bad row."""
    exists, texts, unpaired = _exists_in(probe), dict[str, Path](), []
    for suffix in suffixes:
        for path in probe.files_ending(suffix):
            texts.setdefault(str(path)[: -len(suffix)], path)
    files: dict[Path, FileParser] = {}
    for stem, path in texts.items():
        media = _beside(stem, _MEDIA[kind], exists)
        if media is None and probe.format == "text-pairs" and path.suffix.lower() == ".txt":
            unpaired.append(path)  # such as README.txt
        else:
            files[path] = _pair_parser(probe, stem, media or Path(stem + _MEDIA[kind][0]))
    if probe.format == "text-pairs" and not probe.options.format:
        _refuse_times_and_boxes(probe, list(files)[:20])
    for path in probe.files_ending(_MEDIA[kind]) if probe.is_folder else ():
        # OCRopus keeps the image of a whole page beside the folder of its lines.
        if not any(stem in texts or os.path.isdir(stem) for stem in _stems(path)):
            files[path] = partial(_parse_lone_media, suffixes[0])
    notes: tuple[str, ...] = ()
    if unpaired:
        count = counted(len(unpaired), "text file")
        notes = (LeftOut(f"no {kind} was found for {count}, such as {unpaired[0]}"),)
    return _open(probe, files, notes=notes)


def is_media_list(probe: Probe) -> bool:
    """Return whether most lines hold only the path of an image or a clip."""

    def fits(line: str) -> bool:
        if not media_kind(line) or "\t" in line:
            return False
        return not re.search(r"[\s,;|]", line.strip()) or os.path.exists(_listed(probe, line))

    return probe.most_lines(fits)


def open_media_list(probe: Probe) -> Manifest:
    """Open a list of images or clips, each of which has its transcript in a file beside it."""
    files: dict[Path, FileParser] = {}
    by_line: dict[int, Path] = {}
    for number, line in probe.text.lines():
        if not line.strip():
            continue
        by_line[number] = media = _listed(probe, line)
        usual = (GT_SUFFIX, *_TEXT_SUFFIXES) if media_kind(line) == "image" else _TEXT_SUFFIXES
        texts = ((stem, _beside(stem, usual, os.path.isfile)) for stem in _stems(media))
        stem, text = next((pair for pair in texts if pair[1]), ("", None))
        if text is None or not media_kind(line):
            files[media] = partial(_parse_lone_media, usual[0])
        else:
            files[text], by_line[number] = _pair_parser(probe, stem, media), text
    if not any(map(os.path.exists, files)):
        raise InputError(
            f"{probe.name} lists audio or images, but neither they nor their texts are here",
            "Run from the folder that its paths start from, or name the folder of the files.",
        )
    index = {path: row for row, path in enumerate(files)}
    listing = _MediaList(probe.text, list(by_line), [index[path] for path in by_line.values()])
    return _open(probe, files, plain=listing)


@dataclass(frozen=True)
class _MediaList(Storage):
    """A list of media files. A file that it names twice is one row."""

    file: InputFile
    lines: list[int]
    row_of_line: list[int]

    def write(self, rows: Selection) -> None:
        lines = replace(rows, mask=rows.mask[self.row_of_line])
        lines.copy_lines(self.file, np.array(self.lines), rows.create(rows.target))


def _listed(probe: Probe, line: str) -> Path:
    """Return the file that a line names, from the list's folder or the working directory."""
    places = probe.text.folder / line.strip(), Path(line.strip())
    found = [path for path in places if os.path.lexists(path)]
    return (found or [path for path in places if os.path.isdir(path.parent)] or places)[0]


def _open(probe: Probe, files: dict[Path, FileParser], **details: Any) -> Manifest:
    rewrite = partial(_rewrite_text, probe.options.encoding)
    return open_files(probe, files, rewrite=rewrite, **details)


def _exists_in(probe: Probe) -> Callable[[str], bool]:
    """Return a test for whether a file exists, which uses a folder's listing if there is one."""
    if not probe.is_folder:
        return os.path.lexists
    return {str(Path(name)) for name in probe.tree}.__contains__


def _beside(stem: str, suffixes: Iterable[str], exists: Callable[[str], bool]) -> Path | None:
    names = (stem + case(suffix) for case in (str.lower, str.upper) for suffix in suffixes)
    return next(map(Path, filter(exists, names)), None)


def _stems(media: Path) -> tuple[str, str]:
    """Return a path without its extension, and also without a middle part such as `.bin`."""
    stem = os.path.splitext(media)[0]
    return stem, _VARIANT.sub("", stem)


def _refuse_times_and_boxes(probe: Probe, paths: list[Path]) -> None:
    starts = []
    for path in paths:
        with suppress(InputError):  # it becomes a bad row
            starts.append(read_text(path, probe.options.encoding)[0].strip()[:200])
    numbered = list(filter(_NOT_A_TRANSCRIPT.match, starts))
    if 2 * len(numbered) > len(starts):
        raise InputError(
            f"the text files of {probe.name} start with times or boxes, as in {shown(numbered[0])}",
            "Write a CSV with the header audio,text or image,text. If the numbers are part of the "
            "transcripts, pass --manifest-format text-pairs.",
        )


def _pair_parser(probe: Probe, stem: str, media: Path) -> FileParser:
    return partial(_parse_pair, probe.options.encoding, os.path.basename(stem), media.name)


def _parse_pair(
    encoding: str | None, name: str, media: str, path: Path, relative: Path
) -> Iterator[Row]:
    """Yield the row of one text file. The lines of a clip's transcript are joined with spaces."""
    lines = _lines(path, read_text(path, encoding, ENCODING_HINT)[0])
    kind, problem = media_kind(media) or "image", None
    if kind == "image" and len(lines) > 1:
        problem = f"has {len(lines)} lines of text for one image"
    values = {
        "id": (relative.parent / name).as_posix(),
        "text": lines[0] if problem else " ".join(lines),
        kind: relative.with_name(media).as_posix(),
    }
    yield Row(1, values, problem, raw="\n".join(lines))


def _lines(path: Path, content: str) -> list[str]:
    """Return a file's nonempty lines. Only a `.gt.txt` keeps the spaces at their ends."""
    lines = split_lines(content)
    if not path.name.lower().endswith(GT_SUFFIX):
        lines = [line.strip() for line in lines]
    return list(filter(None, lines))


def _parse_lone_media(suffix: str, path: Path, relative: Path) -> Iterator[Row]:
    wanted = os.path.basename(_stems(path)[1]) + suffix
    hint = f"Write its transcript to {wanted}, or move the file out of the dataset."
    if other := _beside(_stems(path)[1], _TEXT_SUFFIXES, os.path.isfile):
        hint = f"Rename {other.name} to {wanted}."
    values = {
        "id": _stems(Path(relative))[1].replace(os.sep, "/"),
        media_kind(path.name) or "image": relative.as_posix(),
    }
    yield Row(None, values, with_hint(f"has no transcript: there is no {wanted}", hint))


def _rewrite_text(
    encoding: str | None, path: Path, rows: Selection, _: np.ndarray, output: BinaryIO
) -> None:
    file = InputFile.open_text(path, encoding)
    edit = partial(edit_encodable, file.encoding, partial(_edit_text, path))
    text = rows.correct(0, read_document(file), edit)
    output.write(file.mark + file.encode(text.encode("utf-8", "surrogateescape")))


def _edit_text(path: Path, content: str, correction: Correction) -> str:
    """Replace a file's text, and keep the line ends after it."""
    require_one_line(correction.text)
    if "".join(_lines(path, correction.text.removeprefix("\ufeff"))) != correction.text:
        raise Unwritable("a space at either end, or a leading U+FEFF, would not be read back")
    return correction.text + content[len(content.rstrip("\r\n")) :]


def open_librispeech(probe: Probe) -> Manifest:
    """Open LibriSpeech: each line of a chapter's file names a FLAC file beside it.

    In a folder, a clip that no chapter lists is a bad row.
    """
    encoding, chapters = probe.options.encoding, probe.files_ending(LIBRISPEECH_SUFFIX)
    files: dict[Path, FileParser] = dict.fromkeys(chapters, partial(_parse_chapter, encoding))
    unlisted = set(probe.files_ending(".flac"))
    for path in chapters if unlisted else ():
        with suppress(InputError):  # it becomes a bad row
            keys = (split_id(line)[0] for _, line in InputFile.open_text(path, encoding).lines())
            unlisted.difference_update(path.parent / f"{key}.flac" for key in keys)
    files |= dict.fromkeys(sorted(unlisted), _parse_unlisted_clip)
    rewrite = partial(rewrite_lines, encoding, parse_id_and_text)
    return open_files(probe, files, rewrite=rewrite)


def _parse_unlisted_clip(path: Path, relative: Path) -> Iterator[Row]:
    hint = (
        f"Add its line to the {LIBRISPEECH_SUFFIX} file beside it, or move it out of the dataset."
    )
    problem = with_hint("has no transcript: no chapter lists it", hint)
    yield Row(None, {"id": path.stem, "audio": relative.as_posix()}, problem)


def _parse_chapter(encoding: str | None, path: Path, relative: Path) -> Iterator[Row]:
    for row in parse_lines(InputFile.open_text(path, encoding).lines(), parse_id_and_text):
        audio = (relative.parent / f"{row.values['id']}.flac").as_posix()
        yield row._replace(values={**row.values, "audio": audio})

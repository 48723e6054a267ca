"""PAGE and ALTO XML: a sample is a text line, and its input a crop of the page's image."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from ctcaudit.manifests.formats.common import open_files
from ctcaudit.manifests.manifest import Manifest
from ctcaudit.manifests.parsing.converter import with_hint
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.python_rows import BadRow, Row
from ctcaudit.manifests.parsing.xml_trees import LINE, parse_xml, read_xml
from ctcaudit.manifests.writing.xml_copies import LineText, rewrite_xml
from ctcaudit.report.findings import LeftOut
from ctcaudit.util.wording import counted

SUFFIX = ".xml"
METS = "mets.xml"  # marks the folder of an OCR-D workspace
_CROP = {name: [name] for name in ("crop_width", "crop_height", "crop_x", "crop_y")}
_OUTLINE = ("baseline", "polygon")
_NO_AREA = with_hint(
    "has an outline with no width or no height",
    "Draw the line's polygon again, or remove the line.",
)
_ROOTS = {"page": "PcGts", "alto": "alto"}


def is_xml(format: str, probe: Probe) -> bool:
    """Return whether one of the first XML files has the root element of "page" or "alto"."""
    return any(_has_root(path, format) for path in probe.files_ending(SUFFIX)[:20])


def open_xml(probe: Probe) -> Manifest:
    """Open PAGE or ALTO files as one manifest. Other XML files in a folder are left out."""
    paths = probe.files_ending(SUFFIX) or ([] if probe.is_folder else [probe.binary.path])
    format, as_kraken = probe.format, probe.options.kraken_text
    estimate = "a line's size is its bounding box: an estimate, if the trainer straightens lines"
    notes = [] if as_kraken else [estimate]
    if probe.is_folder:  # exports also hold METS and metadata files
        others = {path for path in paths if _is_other_xml(path, format)}
        paths = [path for path in paths if path not in others]
        notes += [f"XML files of another kind are left out: {len(others):,}"] if others else []
        notes += _unread_pages(format, paths, others)
    workspace = _workspace(paths[0]) if paths else None
    groups = {path.parent.name for path in paths if re.search(r"\bGT\b", path.parent.name)}
    if workspace and probe.is_folder and groups and any(p.parent.name not in groups for p in paths):
        paths = [path for path in paths if path.parent.name in groups]  # the others are OCR output
        notes.append(f"only the workspace's ground truth is read: {', '.join(sorted(groups))}")
    if any(re.search(r"MeasurementUnit>\s*(mm10|inch1200)", _start(path)) for path in paths[:20]):
        notes.append("boxes that are not in pixels give no size")
    parse = partial(_parse, probe.options.encoding, len(paths) > 1, as_kraken)
    rewrite = partial(rewrite_xml, probe.options.encoding, _readers(as_kraken))
    files, mets = dict.fromkeys(paths, parse), (workspace / METS,) if workspace else ()
    details: dict[str, Any] = {"companions": mets, "encoding": None}  # each file declares its own
    return open_files(probe, files, tuple(notes), _CROP, _OUTLINE, rewrite, **details)


def _unread_pages(format: str, paths: list[Path], others: set[Path]) -> Iterator[LeftOut]:
    """Yield a note if pages exist only in the other of the two formats. Exports may have both."""
    other, names = "alto" if format == "page" else "page", {path.name for path in paths}
    if count := sum(path.name not in names and _has_root(path, other) for path in others):
        files = counted(count, f"{other.upper()} file")
        yield LeftOut(f"{files} went unread, for which --manifest-format {other} is needed")


def _start(path: Path) -> str:
    """Return enough of a file's start to see its root element, even in UTF-16."""
    try:
        if not path.is_file():
            return ""
        with open(path, "rb") as file:
            return file.read(1 << 14).replace(b"\0", b"").decode("latin-1")
    except OSError:
        return ""


def _has_root(path: Path, format: str) -> bool:
    return bool(re.search(rf"<(\w+:)?{_ROOTS[format]}[\s>]", _start(path)))


def _is_other_xml(path: Path, format: str) -> bool:
    return bool(re.search(r"<\w+[^<>]*>", _start(path))) and not _has_root(path, format)


def _parse(
    encoding: str | None, many: bool, as_kraken: bool, path: Path, relative: Path
) -> Iterator[Row]:
    root = parse_xml(read_xml(path, encoding)[0])
    describe: Callable[[Element], dict[str, Any]]
    if root.tag == _ROOTS["page"]:
        image = next((page.get("imageFilename") for page in root.iter("Page")), None)
        describe = _page_line
    elif root.tag == _ROOTS["alto"]:
        image = root.findtext("Description/sourceImageInformation/fileName")
        in_pixels = root.findtext("Description/MeasurementUnit", "pixel").strip() == "pixel"
        describe, image = partial(_alto_line, in_pixels), image if in_pixels else None
    else:
        raise BadRow(f"has the root element {root.tag}, not PcGts or alto")
    text_of = _readers(as_kraken)[root.tag]
    image = _beside(path, relative, image.strip()) if image else None
    prefix = f"{relative.as_posix()}#" if many else ""
    for number, line in enumerate(root.iter("TextLine"), 1):
        key = line.get("id") or line.get("ID") or str(number)
        values = {"id": prefix + key, "image": image}
        try:
            values |= describe(line) | {"text": text_of(line)}
            yield Row(int(line.attrib[LINE]), values, _NO_AREA if _is_flat(values) else None)
        except (ValueError, LookupError, OverflowError):
            yield Row(int(line.attrib[LINE]), values, "has no coordinates that can be read")


def _readers(as_kraken: bool) -> dict[str, LineText]:
    """Return the function that reads a line's text, by the root element."""
    if as_kraken:
        return {"PcGts": _kraken_page_text, "alto": _kraken_alto_text}
    return {"PcGts": _page_line_text, "alto": _alto_text}


def _is_flat(line: Mapping[str, Any]) -> bool:
    """Return whether a line's polygon, or else its box, has no width or no height."""
    if numbers := _numbers(line.get("polygon") or ""):
        return min(len(set(numbers[::2])), len(set(numbers[1::2]))) == 1
    return 0 in (line["crop_width"], line["crop_height"])


def _workspace(path: Path) -> Path | None:
    """Return the folder of the OCR-D workspace that holds a page, if there is one."""
    folders = Path(os.path.abspath(path)).parents[:3]
    return next((folder for folder in folders if os.path.isfile(folder / METS)), None)


def _beside(path: Path, relative: Path, image: str) -> str:
    """Return a page's image path from the dataset's folder.

    The path starts from the XML file, or from an OCR-D workspace. Transkribus keeps the XML in
    `page/` or `alto/`, one level below the images.
    """
    if "://" in image:
        return image
    folder = Path(os.path.abspath(path)).parent
    bases = [folder, *([folder.parent] if folder.name in _ROOTS else [])]
    if workspace := _workspace(path):
        bases.append(workspace)
    missing = workspace if workspace and "/" in image else folder
    base = next((base for base in bases if os.path.exists(base / image)), missing)
    return (relative.parent / os.path.relpath(base, folder) / image).as_posix()


def _page_line(line: Element) -> dict[str, Any]:
    polygon = _attribute(line, "Coords", "points")
    if polygon:
        numbers = _numbers(polygon)
    else:  # as before the schema of 2013
        numbers = [point.attrib[axis] for point in line.findall("Coords/Point") for axis in "xy"]
    return _box(numbers) | {"baseline": _attribute(line, "Baseline", "points"), "polygon": polygon}


def _page_line_text(line: Element) -> str:
    text = _page_text(line)
    return " ".join(filter(None, map(_page_text, line.findall("Word")))) if text is None else text


def _page_text(element: Element) -> str | None:
    """Return the text of the element's main TextEquiv, which is that with the lowest index."""
    readings = element.findall("TextEquiv")
    main = min(readings, key=lambda reading: reading.get("index", "").zfill(9), default=None)
    return None if main is None else main.findtext("Unicode", "")


def _kraken_page_text(line: Element) -> str:
    """Return the first TextEquiv's text, or else all text below the line, as kraken does."""
    reading = next(iter(line.findall("TextEquiv")), line)
    return "".join(text.text or "" for text in reading.iter("Unicode"))


def _alto_line(in_pixels: bool, line: Element) -> dict[str, Any]:
    if not in_pixels:
        return dict.fromkeys(_CROP)
    baseline, polygon = line.get("BASELINE", ""), _attribute(line, "Shape/Polygon", "POINTS")
    # Before version 4.2, BASELINE was a single height.
    outline = {"baseline": baseline if _numbers(baseline)[1:] else None, "polygon": polygon}
    if polygon and not {"WIDTH", "HEIGHT"} <= line.attrib.keys():
        return outline | _box(_numbers(polygon))
    width, height = float(line.attrib["WIDTH"]), float(line.attrib["HEIGHT"])
    return outline | _sized(width, height, line.get("HPOS"), line.get("VPOS"))


def _alto_text(line: Element) -> str:
    text = " ".join(word.get("CONTENT", "") for word in line.findall("String"))
    return text + "".join(hyphen.get("CONTENT") or "-" for hyphen in line.findall("HYP"))


def _kraken_alto_text(line: Element) -> str:
    """Return an ALTO line's text as kraken reads it.

    Only an SP element or an empty String gives a space, and hyphens (HYP) are left out.
    """
    return "".join(
        part.get("CONTENT") or " " for part in line.iter() if part.tag in ("String", "SP")
    )


def _attribute(line: Element, child: str, name: str) -> str | None:
    return None if (element := line.find(child)) is None else element.get(name)


def _numbers(points: str) -> list[str]:
    return points.replace(",", " ").replace("(", " ").replace(")", " ").split()


def _box(numbers: list[str]) -> dict[str, Any]:
    """Return the bounding box of points that are given as x and y in turn."""
    if len(numbers) % 2:
        raise ValueError("a point lacks its y")
    xs, ys = sorted(map(float, numbers[::2])), sorted(map(float, numbers[1::2]))
    return _sized(xs[-1] - xs[0], ys[-1] - ys[0], xs[0], ys[0])


def _sized(width: float, height: float, left: Any, top: Any) -> dict[str, Any]:
    return {"crop_width": round(width), "crop_height": round(height), "crop_x": left, "crop_y": top}

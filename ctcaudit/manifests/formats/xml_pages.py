"""PAGE and ALTO XML: a sample is a text line, and its input a crop of the page's image."""

import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from ctcaudit.errors import InputError
from ctcaudit.manifests.formats.common import open_files
from ctcaudit.manifests.manifest import Manifest
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.python_rows import BadRow, Row
from ctcaudit.util.limits import MAX_XML_BYTES, MAX_XML_DEPTH, size_in_words
from ctcaudit.util.text import ENCODING_HINT, decode_text

SUFFIX = ".xml"
_LINE = " line"  # where an element starts; no attribute can have this name
_CROP = {name: [name] for name in ("crop_width", "crop_height", "crop_x", "crop_y")}
_OUTLINE = ("baseline", "polygon")
_DECLARED_ENCODING = re.compile(rb"""<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""")
_ROOTS = {"page": "PcGts", "alto": "alto"}


def is_xml(format: str, probe: Probe) -> bool:
    """Return whether one of the first XML files has the root element of "page" or "alto"."""
    return any(_has_root(path, format) for path in probe.files_ending(SUFFIX)[:20])


def open_xml(probe: Probe, format: str) -> Manifest:
    """Open PAGE or ALTO files as one manifest. Other XML files in a folder are left out."""
    paths = probe.files_ending(SUFFIX) or ([] if probe.is_folder else [probe.binary.path])
    as_kraken = probe.options.kraken_text
    estimate = "a line's size is its bounding box: an estimate, if the trainer straightens lines"
    notes = [] if as_kraken else [estimate]
    if probe.is_folder:  # exports also hold METS and metadata files
        others = {path for path in paths if _is_other_xml(path, format)}
        paths = [path for path in paths if path not in others]
        notes += [f"XML files of another kind are left out: {len(others):,}"] if others else []
    if any(re.search(r"MeasurementUnit>\s*(mm10|inch1200)", _start(path)) for path in paths[:20]):
        notes.append("boxes that are not in pixels give no size")
    parse = partial(_parse, probe.options.encoding, len(paths) > 1, as_kraken)
    return open_files(probe, format, paths, parse, tuple(notes), _CROP, extras=_OUTLINE)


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
    root = _read_tree(path, encoding)
    describe: Callable[[Element], dict[str, Any]]
    if root.tag == _ROOTS["page"]:
        image = next((page.get("imageFilename") for page in root.iter("Page")), None)
        describe, text_of = _page_line, _kraken_page_text if as_kraken else _page_line_text
    elif root.tag == _ROOTS["alto"]:
        image = root.findtext("Description/sourceImageInformation/fileName")
        in_pixels = root.findtext("Description/MeasurementUnit", "pixel").strip() == "pixel"
        describe, image = partial(_alto_line, in_pixels), image if in_pixels else None
        text_of = _kraken_alto_text if as_kraken else _alto_text
    else:
        raise BadRow(f"has the root element {root.tag}, not PcGts or alto")
    image = _beside(path, relative, image.strip()) if image else None
    for number, line in enumerate(root.iter("TextLine"), 1):
        key = line.get("id") or line.get("ID") or str(number)
        values = {"id": f"{relative.as_posix()}#{key}" if many else key, "image": image}
        try:
            yield Row(int(line.attrib[_LINE]), values | describe(line) | {"text": text_of(line)})
        except (ValueError, KeyError, OverflowError):
            yield Row(int(line.attrib[_LINE]), values, "has no coordinates that can be read")


def _beside(path: Path, relative: Path, image: str) -> str:
    """Return a page's image path from the dataset's folder.

    Transkribus keeps the XML in `page/` or `alto/`, one level below the images.
    """
    if "://" in image:
        return image
    folder = path.absolute().parent
    below = folder.name in _ROOTS and not os.path.exists(folder / image)
    above = below and os.path.exists(folder.parent / image)
    return (relative.parent / (".." if above else "") / image).as_posix()


def _page_line(line: Element) -> dict[str, Any]:
    polygon = _attribute(line, "Coords", "points")
    points = [(point.attrib["x"], point.attrib["y"]) for point in line.findall("Coords/Point")]
    points += [point.partition(",")[::2] for point in (polygon or "").split()]
    return _box(points) | {"baseline": _attribute(line, "Baseline", "points"), "polygon": polygon}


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
        numbers = _numbers(polygon)
        return outline | _box(list(zip(numbers[::2], numbers[1::2], strict=True)))
    width, height = float(line.attrib["WIDTH"]), float(line.attrib["HEIGHT"])
    return outline | _sized(width, height, line.get("HPOS"), line.get("VPOS"))


def _alto_text(line: Element) -> str:
    text = " ".join(word.get("CONTENT", "") for word in line.findall("String"))
    return text + "".join(hyphen.get("CONTENT") or "-" for hyphen in line.findall("HYP"))


def _kraken_alto_text(line: Element) -> str:
    """Return a line's text as kraken does: only SP or an empty String is a space; no HYP."""
    return "".join(
        part.get("CONTENT") or " " for part in line.iter() if part.tag in ("String", "SP")
    )


def _attribute(line: Element, child: str, name: str) -> str | None:
    return next((element.get(name) for element in line.findall(child)), None)


def _numbers(points: str) -> list[str]:
    return re.findall(r"[^\s,()]+", points)


def _box(points: list[tuple[str, str]]) -> dict[str, Any]:
    xs, ys = ([float(value) for value in axis] for axis in zip(*points, strict=True))
    return _sized(max(xs) - min(xs), max(ys) - min(ys), min(xs), min(ys))


def _sized(width: float, height: float, left: Any, top: Any) -> dict[str, Any]:
    return {"crop_width": round(width), "crop_height": round(height), "crop_x": left, "crop_y": top}


def _read_tree(path: Path, encoding: str | None) -> Element:
    """Parse an XML file, dropping namespaces, since they change with each schema version."""
    if path.stat().st_size > MAX_XML_BYTES:
        raise BadRow(f"is in an XML file larger than {size_in_words(MAX_XML_BYTES)}")
    builder, parser = TreeBuilder(), expat.ParserCreate()
    depth = 0

    def start(name: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        if (depth := depth + 1) > MAX_XML_DEPTH:
            raise BadRow(f"is in XML nested more than {MAX_XML_DEPTH} levels deep")
        builder.start(name.rpartition(":")[2], attributes | {_LINE: str(parser.CurrentLineNumber)})

    def end(name: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(name.rpartition(":")[2])

    def refuse_entity(*_: object) -> None:
        raise BadRow("is in XML that uses entities of its own, which are never expanded")

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    data = path.read_bytes()
    if declared := _DECLARED_ENCODING.match(data):  # expat itself reads no GBK or Shift JIS
        name = declared[1].decode()
        encoding = encoding or (None if name.lower().startswith("utf") else name)
    try:
        parser.Parse(
            decode_text(data, str(path), encoding, ENCODING_HINT)[0] if encoding else data, True
        )
    except InputError:
        raise
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise BadRow(f"is in XML that cannot be read: {error}") from error
    return builder.close()

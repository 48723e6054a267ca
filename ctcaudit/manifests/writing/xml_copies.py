"""Write a PAGE or ALTO file with some lines corrected or removed, and all else as it was."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO
from xml.etree.ElementTree import Element

import numpy as np

from ctcaudit.manifests.parsing.xml_trees import END, START, parse_xml, read_xml
from ctcaudit.manifests.writing.editors import Correction, Unwritable
from ctcaudit.manifests.writing.selection import Selection

_Splice = tuple[int, int, str]  # replaces the bytes between two offsets
LineText = Callable[[Element], str]  # reads the text of a TextLine

_TAG = re.compile(rb"""</?([^\s/>]+)(?:[^>"']|"[^"]*"|'[^']*')*>""")
_ATTRIBUTE = re.compile(rb"""\s([^\s=]+)\s*=\s*(["'])(.*?)\2""", re.DOTALL)
_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
# xml.sax.saxutils has these too, but importing it loads urllib and ssl at every start.
_ESCAPES = str.maketrans(
    {"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;", "\n": "&#10;", "\t": "&#9;"}
)


def rewrite_xml(
    encoding: str | None,
    readers: dict[str, LineText],
    path: Path,
    rows: Selection,
    _: np.ndarray,
    output: BinaryIO,
) -> None:
    """Copy one page. `readers` maps each root element to the function that reads its lines."""
    text, encoding, mark = read_xml(path, encoding)
    root, data = parse_xml(text), text.encode()
    lines = list(root.iter("TextLine"))
    rows.check_count(len(lines))
    edit = partial(
        _edit_line, _alto_edits if root.tag == "alto" else _page_edits, readers[root.tag]
    )
    splices = []
    for row in rows.corrected_rows():
        start, stop = _span(data, lines[row])
        splices.append((start, stop, rows.correct(row, data[start:stop].decode(), edit)))
    removed = [line for line, kept in zip(lines, rows.mask, strict=True) if not kept]
    ids = {line.get("id") or line.get("ID") for line in removed} - {None}
    # A reading order must not refer to a line that is gone.
    removed += [each for each in root.iter() if (each.get("regionRef") or each.get("REF")) in ids]
    for element in removed:
        start, stop = _span(data, element)
        while data[start - 1 : start].isspace():
            start -= 1
        splices.append((start, stop, ""))
    output.write(mark + _apply(data, splices).encode(encoding, "xmlcharrefreplace"))


def _edit_line(
    edits: Callable[[bytes, Element, str], Iterator[list[_Splice]]],
    text_of: LineText,
    record: str,
    correction: Correction,
) -> str:
    """Return a TextLine's XML with the new text, using the first of `edits` that works."""
    if control := _NOT_XML.search(correction.text):
        raise Unwritable(f"XML cannot hold U+{ord(control[0]):04X}")
    for splices in edits(record.encode(), parse_xml(record), correction.text):
        edited = _apply(record.encode(), splices)
        if text_of(parse_xml(edited)) == correction.text:
            return edited
    raise Unwritable("its TextLine would be read back differently")


def _page_edits(data: bytes, line: Element, text: str) -> Iterator[list[_Splice]]:
    """Yield ways to put a text into a PAGE line: in each existing TextEquiv, then in a new one."""
    text, prefix = text.translate(_ESCAPES), _prefix(data)
    for unicode in line.findall("TextEquiv/Unicode"):
        yield [_set_content(data, unicode, text)]
    unicode_element = f"<{prefix}Unicode>{text}</{prefix}Unicode>"
    for reading in line.findall("TextEquiv"):
        yield [_append(data, reading, list(reading), unicode_element)]
    before = [child for child in line if child.tag in ("Coords", "Baseline", "Word")]
    yield [_append(data, line, before, f"<{prefix}TextEquiv>{unicode_element}</{prefix}TextEquiv>")]


def _alto_edits(data: bytes, line: Element, text: str) -> Iterator[list[_Splice]]:
    """Yield ways to put a text into a line's Strings, from the least changed to the most."""
    strings, hyphens = line.findall("String"), line.findall("HYP")
    no_hyphens = [(*_span(data, hyphen), "") for hyphen in hyphens]
    if not strings:
        added = f'<{_prefix(data)}String CONTENT="{_attribute_text(text)}"/>'
        yield [_append(data, line, line.findall("Shape"), added), *no_hyphens]
        return
    ending = "".join(hyphen.get("CONTENT") or "-" for hyphen in hyphens)
    for words, others in (text.removesuffix(ending), []), (text, []), (text, no_hyphens):
        old, new = [string.get("CONTENT", "") for string in strings], words.split(" ")
        if len(old) == len(new) and all(new):
            pairs = zip(strings, old, new, strict=True)
            yield [_set_word(data, each, word) for each, was, word in pairs if was != word] + others
        # The Strings from `first` to `last` become one, which holds all the words that changed.
        first, last = 0, len(old) - 1
        while first < last and new[1:] and old[first] == new[0]:
            first, new = first + 1, new[1:]
        while first < last and new[1:] and old[last] == new[-1]:
            last, new = last - 1, new[:-1]
        for start, end, content in (first, last, " ".join(new)), (0, -1, words):
            merged = (_span(data, strings[start])[1], _span(data, strings[end])[1], "")
            yield [_set_word(data, strings[start], content), merged, *others]


def _tag(data: bytes, offset: str | int) -> re.Match[bytes]:
    tag = _TAG.match(data, int(offset))
    assert tag, "the parser found a tag here"
    return tag


def _span(data: bytes, element: Element) -> tuple[int, int]:
    """Return the offsets of an element's first byte, and of the byte after it."""
    first = _tag(data, element.attrib[START])
    last = first if first[0].endswith(b"/>") else _tag(data, element.attrib[END])
    return first.start(), last.end()


def _prefix(data: bytes) -> str:
    """Return the namespace prefix of the first tag, with its colon."""
    return "".join(_tag(data, 0)[1].decode().rpartition(":")[:2])


def _set_content(data: bytes, element: Element, content: str) -> _Splice:
    tag = _tag(data, element.attrib[START])
    if tag[0].endswith(b"/>"):
        return tag.end() - 2, tag.end(), f">{content}</{tag[1].decode()}>"
    return tag.end(), int(element.attrib[END]), content


def _append(data: bytes, parent: Element, before: list[Element], xml: str) -> _Splice:
    """Return the insertion of `xml` into `parent`, after its children `before`."""
    start, stop, content = _set_content(data, parent, xml)
    if before:
        start = _span(data, before[-1])[1]
    return start, start if content == xml else stop, content


def _set_word(data: bytes, string: Element, word: str) -> _Splice:
    tag = _tag(data, string.attrib[START])
    for attribute in _ATTRIBUTE.finditer(data, *tag.span()):
        if attribute[1] == b"CONTENT":
            return *attribute.span(3), _attribute_text(word, attribute[2].decode())
    return tag.end(1), tag.end(1), f' CONTENT="{_attribute_text(word)}"'


def _attribute_text(text: str, quote: str = '"') -> str:
    return text.translate(_ESCAPES).replace(quote, "&quot;" if quote == '"' else "&apos;")


def _apply(data: bytes, splices: Iterable[_Splice]) -> str:
    pieces, position = [], 0
    for start, stop, text in sorted(splices):
        pieces += [data[position:start].decode(), text]
        position = max(position, stop)
    return "".join(pieces) + data[position:].decode()

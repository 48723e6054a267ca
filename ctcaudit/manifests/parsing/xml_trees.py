"""Parse XML into elements that know where they are in the text."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from ctcaudit.manifests.parsing.python_rows import BadRow
from ctcaudit.util.limits import MAX_XML_BYTES, MAX_XML_DEPTH, size_in_words
from ctcaudit.util.text import ENCODING_HINT, byte_order_mark, decode_text

# Added attributes, whose names no real one can have: an element's first line, and the offsets of
# its start tag and its end tag in the UTF-8 text.
LINE, START, END = " line", " start", " end"
_DECLARED_ENCODING = re.compile(rb"""<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""")
_UNMARKED = {b"<\0?\0": "utf-16-le", b"\0<\0?": "utf-16-be"}


def read_xml(path: Path, encoding: str | None) -> tuple[str, str, bytes]:
    """Return an XML file's text, encoding and byte-order mark. `encoding` overrides its own."""
    if path.stat().st_size > MAX_XML_BYTES:
        raise BadRow(f"is in an XML file larger than {size_in_words(MAX_XML_BYTES)}")
    data = path.read_bytes()
    declared = match[1].decode() if (match := _DECLARED_ENCODING.match(data)) else "utf-8"
    if not declared.lower().startswith("utf"):
        encoding = encoding or declared
    text, encoding = decode_text(
        data, str(path), encoding or _UNMARKED.get(data[:4]), ENCODING_HINT
    )
    return text, encoding, byte_order_mark(data, encoding)


def parse_xml(text: str) -> Element:
    """Parse XML, dropping namespaces, since they change with each version of a schema."""
    builder, parser = TreeBuilder(), expat.ParserCreate()
    depth = 0

    def start(name: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        if (depth := depth + 1) > MAX_XML_DEPTH:
            raise BadRow(f"is in XML nested more than {MAX_XML_DEPTH} levels deep")
        attributes |= {LINE: str(parser.CurrentLineNumber), START: str(parser.CurrentByteIndex)}
        builder.start(name.rpartition(":")[2], attributes)

    def end(name: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(name.rpartition(":")[2]).set(END, str(parser.CurrentByteIndex))

    def refuse_entity(*_: object) -> None:
        raise BadRow("is in XML that uses entities of its own, which are never expanded")

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    try:
        parser.Parse(text, True)
    except (expat.ExpatError, ValueError) as error:
        raise BadRow(f"is in XML that cannot be read: {error}") from error
    return builder.close()

"""Detect files that are shorter than their containers declare, which decoders do not report."""

import re

from ctcaudit.media.stored import MediaBytes

_MAX_BOXES = 10_000
_MOST_TAGS, _LONGEST_PADDING = 100, 1 << 16
_OGG_PAGE_BYTES = 27 + 255 + 255 * 255


def describe_truncation(media: MediaBytes) -> str | None:
    """Describe how a file is shorter than its container declares, or return None if it is not."""
    if media.head.startswith(b"OggS"):
        return None if _ends_with_whole_page(media) else "its last Ogg page is incomplete"
    declared = _declared_size(media)
    if declared > media.size + 8 and not is_placeholder_size(declared - 8):
        return describe_shortfall(media.size, declared)
    return None


def describe_shortfall(size: int, declared: int) -> str:
    """Describe a file of `size` bytes whose header declares more."""
    return f"its header promises {declared:,} bytes, but it has {size:,}"


def is_placeholder_size(size: int) -> bool:
    """Return whether a size is the dummy near 2 or 4 GiB that programs write to a pipe."""
    return 0x7F000000 <= size <= 0x80000100 or 0xFFFF0000 <= size <= 0xFFFFFFFF


def after_id3(media: MediaBytes) -> int:
    """Return the offset after a file's leading ID3v2 tags, and any zeros that pad them."""
    position, tag = 0, media.head
    for _ in range(_MOST_TAGS):
        if len(tag) < 10 or not tag.startswith(b"ID3"):
            break
        has_footer = tag[5] & 0x10
        position += (20 if has_footer else 10) + (
            tag[6] << 21 | tag[7] << 14 | tag[8] << 7 | tag[9]
        )
        rest = media.read_at(position, _LONGEST_PADDING)
        tag = rest.lstrip(b"\0")
        position += len(rest) - len(tag)
    return position


def _declared_size(media: MediaBytes) -> int:
    head = media.head
    magic = head[:4]
    if magic in (b"RIFF", b"RIFX", b"FORM"):
        return 8 + int.from_bytes(head[4:8], "little" if magic == b"RIFF" else "big")
    if magic in (b"RF64", b"riff"):
        size = int.from_bytes(head[20:28] if magic == b"RF64" else head[16:24], "little")
        return size if size < 1 << 62 else 0
    if magic == b".snd":
        size = int.from_bytes(head[8:12])
        return 0 if is_placeholder_size(size) else int.from_bytes(head[4:8]) + size
    if magic == b"NIST" and b"shorten" not in head:
        size = 1
        for name in (b"sample_count", b"channel_count", b"sample_n_bytes"):
            field = re.search(name + rb" -(?:i|s\d) (\d{1,18})", head)
            size *= int(field[1]) if field else 1
        return 1024 + size
    return _end_of_boxes(media) if head[4:8] == b"ftyp" else 0


def _end_of_boxes(media: MediaBytes) -> int:
    position = 0
    for _ in range(_MAX_BOXES):
        box = media.read_at(position, 16)
        size = int.from_bytes(box[:4])
        if size == 1:
            size = int.from_bytes(box[8:])
        if size < 8 or box[4:8] not in (b"ftyp", b"free", b"wide", b"moov", b"moof", b"mdat"):
            break
        position += size
    return position


def _ends_with_whole_page(media: MediaBytes) -> bool:
    tail = media.tail(_OGG_PAGE_BYTES + 128)
    position = len(tail)
    while (position := tail.rfind(b"OggS\0", 0, position)) >= 0:
        page = tail[position : position + 27 + 255]
        if len(page) >= 27:
            end = position + 27 + page[26] + sum(page[27 : 27 + page[26]])
            ends_stream = page[5] & 4  # a tag may follow that page
            if end == len(tail) or (ends_stream and end < len(tail)):
                return True
    return False

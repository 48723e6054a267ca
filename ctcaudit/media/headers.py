"""The lengths of WAV and FLAC files, and whether a container is whole, without a decoder."""

import re
import struct
from functools import lru_cache
from typing import NamedTuple

from ctcaudit.media.stored import Measurement, MediaBytes, MediaFault, Repair, cut_short

MAX_CHUNKS = 10_000

_CHUNK = struct.Struct("<4sI")
_WAV_FORMAT = struct.Struct("<HHIIHH")
_EXTENSIBLE = 0xFFFE
_PLAIN_BITS = {1: (8, 16, 24, 32), 3: (32, 64), 6: (8,), 7: (8,)}  # PCM, float, A-law, mu-law
_FLAC_INFO = struct.Struct(">4xB5xH2xIQ")
_FLAC_BLOCK_SIZES = (0, 192, 576, 1152, 2304, 4608, 0, 0, *(256 << n for n in range(8)))
_OGG_PAGE_BYTES = 27 + 255 + 255 * 255


class Header(NamedTuple):
    """`doubtful`: the end of the file could not be recognised, so a decoder must look at it."""

    measurement: Measurement
    repair: Repair | None = None
    doubtful: bool = False


def read_wav(blob: MediaBytes) -> Header | None:
    """None if the samples are compressed, so that the size of the data does not count them."""
    if blob.head[36:40] == b"data" and blob.head[12:20] == b"fmt \x10\0\0\0" and blob.size >= 44:
        return _wav_data(blob, blob.head[20:36], 44, int.from_bytes(blob.head[40:44], "little"))
    position, layout = 12, b""
    for _ in range(MAX_CHUNKS):
        chunk = blob.read(position, 34)
        if len(chunk) < 8:
            break
        name, declared = _CHUNK.unpack_from(chunk)
        position += 8
        if name == b"data":
            return _wav_data(blob, layout, position, declared)
        if name == b"fmt ":
            layout = chunk[8 : 8 + declared]
        position += declared + (declared & 1)
    if int.from_bytes(blob.head[4:8], "little") > blob.size:
        raise cut_short("it ends inside its WAV header")
    return None


def _wav_data(blob: MediaBytes, layout: bytes, start: int, declared: int) -> Header | None:
    if len(layout) < _WAV_FORMAT.size:
        return None
    coding, channels, rate, _, frame_bytes, bits = _WAV_FORMAT.unpack_from(layout)
    if coding == _EXTENSIBLE:
        coding = int.from_bytes(layout[24:26], "little")
    plain = bits in _PLAIN_BITS.get(coding, ()) and 0 < frame_bytes == channels * bits // 8
    if not plain or not 0 < rate < 1 << 31:
        return None
    present = blob.size - start
    if 0 < declared <= present:
        return Header(Measurement(declared // frame_bytes, rate))
    whole = Measurement(present // frame_bytes, rate)
    if declared == 0:
        if not present or _is_chunk(blob.read(start, 8), present):
            return Header(Measurement(0, rate))
        return Header(whole, Repair(start - 4, start, b"\xff\xff\xff\xff"))
    # Some writers put the size of the file, or of the RIFF chunk, where the data's belongs.
    if _is_placeholder(declared) or declared in (blob.size, blob.size - 8):
        return Header(whole)
    promised = declared // frame_bytes
    return Header(whole if promised == whole.samples else fewer_samples(whole, promised))


def _is_chunk(start: bytes, room: int) -> bool:
    name, size = start[:4], int.from_bytes(start[4:], "little")
    return name in (b"LIST", b"id3 ", b"ID3 ", b"cue ", b"JUNK") and size + 8 <= room


def _is_placeholder(size: int) -> bool:
    """Programs that write to a pipe cannot go back, and leave a size near 2 or 4 GiB."""
    return 0x7F000000 <= size <= 0x80000100 or 0xFFFF0000 <= size <= 0xFFFFFFFF


def fewer_samples(found: Measurement, promised: int) -> Measurement:
    return found.truncated(
        f"its header promises {promised / found.rate:.3f} s ({promised:,} samples), "
        f"but it holds {found.samples / found.rate:.3f} s ({found.samples:,})"
    )


def read_flac(blob: MediaBytes, start: int) -> Header:
    """The last frame states its own position, which shows a cut and replaces a missing total."""
    info = blob.read(start, 42)
    if len(info) < 42:
        raise cut_short("it ends inside its FLAC header")
    block_type, block_size, largest_frame, packed = _FLAC_INFO.unpack_from(info)
    largest_frame &= 0xFFFFFF
    rate, total = packed >> 44, packed & (1 << 36) - 1
    if not rate or not block_size or block_type & 0x7F:
        raise MediaFault("has a damaged FLAC header")
    if not largest_frame:
        channels, bits = (packed >> 41 & 7) + 1, (packed >> 36 & 31) + 1
        largest_frame = block_size * channels * (bits + 1) // 8 + 64
    end = _flac_end(blob.tail(min(largest_frame, 1 << 18) + 128), block_size)
    if total:
        if end is not None and end < total:
            return Header(fewer_samples(Measurement(end, rate), total))
        return Header(Measurement(total, rate), None, end is None)
    first_frame = _first_flac_frame(blob, start)
    if first_frame == blob.size:
        return Header(Measurement(0, rate))
    first = _flac_frame(blob.read(first_frame, 16), block_size)
    if end is None or first is None or not 0 < end - first[0] < 1 << 36:
        raise cut_short("its FLAC header states no length, and its last frame is incomplete")
    total = end - first[0]
    repair = Repair(start + 18, start + 26, (packed | total).to_bytes(8))
    return Header(Measurement(total, rate), repair)


def _first_flac_frame(blob: MediaBytes, start: int) -> int:
    position = start + 4
    for _ in range(MAX_CHUNKS):
        block = int.from_bytes(blob.read(position, 4))
        position += 4 + (block & 0xFFFFFF)
        if block >> 31 or position >= blob.size:
            break
    return position


def _flac_end(tail: bytes, block_size: int) -> int | None:
    """The sample after the last frame, if `tail` ends with a whole one."""
    if tail[-128:-125] == b"TAG":
        tail = tail[:-128]
    for sync in (b"\xff\xf8", b"\xff\xf9"):  # fixed and variable block sizes
        position = len(tail)
        for _ in range(64):
            position = tail.rfind(sync, 0, position)
            if position < 0:
                break
            frame = _flac_frame(tail[position : position + 16], block_size)
            if frame and _passes_crc16(tail[position:]):
                return frame[1]
    return None


def _flac_frame(header: bytes, block_size: int) -> tuple[int, int] | None:
    """The [start, stop) samples of the frame that begins with these bytes."""
    if len(header) < 9 or header[0] != 0xFF or header[1] >> 1 != 0x7C:
        return None
    number, position = header[4], 5
    if number >= 0x80:  # coded as UTF-8 is, in up to seven bytes
        count = 8 - (number ^ 0xFF).bit_length()
        number, position = number & 0x7F >> count, 4 + count
        for byte in header[5:position]:
            number = number << 6 | byte & 0x3F
    size_code = header[2] >> 4
    size = _FLAC_BLOCK_SIZES[size_code]
    if size_code in (6, 7):
        size = int.from_bytes(header[position : position + size_code - 5]) + 1
    first = number if header[1] & 1 else number * block_size
    return (first, first + size) if size else None


def _passes_crc16(frame: bytes) -> bool:
    """Whether the frame, read as a polynomial, is a multiple of x^15 + x + 1, the main
    factor of FLAC's CRC.

    A loop over the bytes would cost more than the rest of the scan. Modulo that factor,
    x^(15n) = x^n + 1 for every power of two n, so each step folds the number in half.
    """
    value = int.from_bytes(frame)
    for width, shift, mask in _folds((len(frame) | 255) + 1):
        high = value >> width
        value = value & mask ^ high ^ high << shift
    return value == 0


@lru_cache(maxsize=128)
def _folds(size: int) -> list[tuple[int, int, int]]:
    """The shortest series of folds that leaves 15 bits of `size` bytes."""
    bits, folds = 8 * size, []
    while bits > 15:
        bits, n = min((max(15 << k, bits - (14 << k)), 1 << k) for k in range(20))
        folds.append((15 * n, n, (1 << 15 * n) - 1))
    return folds


def missing_part(blob: MediaBytes) -> str | None:
    """How a file falls short of what its container declares. Decoders pass over this."""
    head = blob.head[:1024]
    if head.startswith(b"OggS"):
        return None if _ends_with_whole_page(blob) else "its last Ogg page is incomplete"
    declared = _declared_size(blob, head)
    if declared > blob.size + 8 and not _is_placeholder(declared - 8):
        return f"its header promises {declared:,} bytes, but it has {blob.size:,}"
    return None


def _declared_size(blob: MediaBytes, head: bytes) -> int:
    magic = head[:4]
    if magic in (b"RIFF", b"RIFX", b"FORM"):
        return 8 + int.from_bytes(head[4:8], "little" if magic == b"RIFF" else "big")
    if magic in (b"RF64", b"riff"):
        size = int.from_bytes(head[20:28] if magic == b"RF64" else head[16:24], "little")
        return size if size < 1 << 62 else 0
    if magic == b".snd":
        size = int.from_bytes(head[8:12])
        return 0 if _is_placeholder(size) else int.from_bytes(head[4:8]) + size
    if magic == b"NIST" and b"shorten" not in head:
        size = 1
        for name in (b"sample_count", b"channel_count", b"sample_n_bytes"):
            field = re.search(name + rb" -(?:i|s\d) (\d{1,18})", head)
            size *= int(field[1]) if field else 1
        return 1024 + size
    return _end_of_boxes(blob) if head[4:8] == b"ftyp" else 0


def _end_of_boxes(blob: MediaBytes) -> int:
    position = 0
    for _ in range(MAX_CHUNKS):
        box = blob.read(position, 16)
        size = int.from_bytes(box[:4])
        if size == 1:
            size = int.from_bytes(box[8:])
        if size < 8 or box[4:8] not in (b"ftyp", b"free", b"wide", b"moov", b"moof", b"mdat"):
            break
        position += size
    return position


def _ends_with_whole_page(blob: MediaBytes) -> bool:
    tail = blob.tail(_OGG_PAGE_BYTES + 128)
    position = len(tail)
    while (position := tail.rfind(b"OggS\0", 0, position)) >= 0:
        page = tail[position : position + 27 + 255]
        if len(page) >= 27:
            end = position + 27 + page[26] + sum(page[27 : 27 + page[26]])
            ends_stream = page[5] & 4  # a tag may follow that page
            if end == len(tail) or (ends_stream and end < len(tail)):
                return True
    return False

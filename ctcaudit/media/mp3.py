"""The length of an MP3. Without a Xing frame decoders only estimate it, so frames are counted."""

from functools import lru_cache
from typing import NamedTuple

from ctcaudit.media.headers import Header, fewer_samples
from ctcaudit.media.stored import Measurement, MediaBytes, Repair

DECODER_DELAY = 529  # samples that every decoder drops when a Xing frame is present

_SEARCH_BYTES = 1 << 16
_PIECE_BYTES = 1 << 20
_RATES = {3: (44100, 48000, 32000), 2: (22050, 24000, 16000), 0: (11025, 12000, 8000)}
_LOW_KBITS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_KBITS = {  # by (is MPEG-1, layer)
    (True, 1): tuple(range(32, 449, 32)),
    (True, 2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (True, 3): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (False, 1): (32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256),
    (False, 2): _LOW_KBITS,
    (False, 3): _LOW_KBITS,
}


class _Frame(NamedTuple):
    size: int
    samples: int
    rate: int
    layer: int
    tag_offset: int  # where a Xing tag would start


def skip_id3(blob: MediaBytes) -> int:
    """The offset after any ID3v2 tags."""
    position = 0
    for _ in range(100):
        tag = blob.read(position, 10)
        if len(tag) < 10 or not tag.startswith(b"ID3"):
            break
        size = tag[6] << 21 | tag[7] << 14 | tag[8] << 7 | tag[9]
        position += size + (20 if tag[5] & 0x10 else 10)
    return position


def read_mp3(blob: MediaBytes, start: int) -> Header | None:
    """None if no run of MPEG audio frames begins near `start`."""
    found = _find_frame(blob, start)
    if found is None:
        return None
    start, first = found
    content = blob.read(start, first.size)
    tag = content[first.tag_offset :]
    if first.layer != 3 or not tag.startswith((b"Xing", b"Info")):
        audio_start = start + (first.size if content[36:40] == b"VBRI" else 0)
        return _counted(blob, audio_start, first, content[:4])
    promised_frames, promised_bytes, trimmed = _read_xing(tag)
    if not promised_frames:
        return _counted(blob, start + first.size, first, content[:4])
    promised = max(promised_frames * first.samples - trimmed, 0)
    if blob.size - start - promised_bytes in (0, 128):  # 128: an ID3v1 tag
        return Header(Measurement(promised, first.rate))
    frames = _count_frames(blob, start + first.size, first)
    if frames < promised_frames - 1:  # some encoders count the Xing frame itself
        held = Measurement(max(frames * first.samples - trimmed, 0), first.rate)
        return Header(fewer_samples(held, promised))
    if frames > promised_frames:  # files that were joined end to end
        return _counted(blob, start + first.size, first, content[:4])
    return Header(Measurement(max(frames * first.samples - trimmed, 0), first.rate))


def _read_xing(tag: bytes) -> tuple[int, int, int]:
    """The frames and bytes that it promises, and the samples that decoders trim."""
    flags, position, values = int.from_bytes(tag[4:8]), 8, []
    for bit, size in ((1, 4), (2, 4), (4, 100), (8, 4)):
        values.append(int.from_bytes(tag[position : position + 4]) if flags & bit else 0)
        position += size if flags & bit else 0
    encoder = tag[position : position + 24]
    gaps = int.from_bytes(encoder[21:]) if len(encoder) == 24 and encoder[0] else 0
    return values[0], values[1], (gaps >> 12) + max(gaps & 0xFFF, DECODER_DELAY)


def _counted(blob: MediaBytes, start: int, first: _Frame, header: bytes) -> Header:
    # A stream that was recorded or split ends inside a frame. It promised no length, so it is
    # not reported as cut.
    frames = _count_frames(blob, start, first)
    repair = Repair(0, start, _xing_frame(header, frames) if first.layer == 3 else b"")
    return Header(Measurement(frames * first.samples, first.rate), repair)


def _xing_frame(header: bytes, frames: int) -> bytes:
    header = bytes([0xFF, header[1] | 1, 0xE0 | header[2] & 0x0C, header[3]])  # the largest size
    frame = _parse(header)
    assert frame is not None
    tag = b"Xing" + (1).to_bytes(4) + frames.to_bytes(4)
    return (header.ljust(frame.tag_offset, b"\0") + tag).ljust(frame.size, b"\0")


def _count_frames(blob: MediaBytes, position: int, first: _Frame) -> int:
    """Count the whole frames from `position` on, passing over tags and junk between them."""
    frames, piece, piece_start = 0, b"", position
    while position + 4 <= blob.size:
        if position + 4 > piece_start + len(piece):
            piece, piece_start = blob.read(position, _PIECE_BYTES), position
        frame = _parse(piece[position - piece_start : position - piece_start + 4])
        if frame is None or frame.rate != first.rate:
            found = _find_frame(blob, position + 1)
            if found is None:
                break
            position = found[0]
        elif position + frame.size <= blob.size:
            frames, position = frames + 1, position + frame.size
        else:
            break
    return frames


def _find_frame(blob: MediaBytes, start: int) -> tuple[int, _Frame] | None:
    """The first frame that others follow. One header alone is likely to be chance."""
    if frame := _starts_run(blob, start, 2):
        return start, frame
    window, offset = blob.read(start, _SEARCH_BYTES), 0
    while (offset := window.find(b"\xff", offset + 1)) >= 0:
        if _parse(window[offset : offset + 4]) and (frame := _starts_run(blob, start + offset, 5)):
            return start + offset, frame
    return None


def _starts_run(blob: MediaBytes, position: int, count: int) -> _Frame | None:
    first = frame = _parse(blob.read(position, 4))
    for _ in range(count):
        if first is None or frame is None or frame[1:4] != first[1:4]:
            return None
        position += frame.size
        if count == 2 and position + 4 > blob.size:
            break
        frame = _parse(blob.read(position, 4))
    return first


@lru_cache(maxsize=4096)
def _parse(header: bytes) -> _Frame | None:
    if len(header) < 4 or header[0] != 0xFF or header[1] < 0xE0:
        return None
    version, layer = header[1] >> 3 & 3, 4 - (header[1] >> 1 & 3)
    bitrate_code, rate_code, padding = header[2] >> 4, header[2] >> 2 & 3, header[2] >> 1 & 1
    if version == 1 or layer == 4 or bitrate_code in (0, 15) or rate_code == 3:
        return None
    mpeg1, mono = version == 3, header[3] >> 6 == 3
    rate, bitrate = _RATES[version][rate_code], 1000 * _KBITS[mpeg1, layer][bitrate_code - 1]
    samples = 384 if layer == 1 else 1152 if mpeg1 or layer == 2 else 576
    slot = 4 if layer == 1 else 1
    size = (samples // 8 // slot * bitrate // rate + padding) * slot
    side_info = (17 if mono else 32) if mpeg1 else (9 if mono else 17)
    return _Frame(size, samples, rate, layer, 4 + side_info)

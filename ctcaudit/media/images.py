"""The size of an image. Whole, ordinary PNG and JPEG files are read directly, others by Pillow."""

import struct
import zlib
from typing import Any

from ctcaudit.media.headers import MAX_CHUNKS, missing_part
from ctcaudit.media.quiet import quiet_decoders
from ctcaudit.media.stored import Measurement, MediaBytes, MediaFault, cut_short, refuse_stand_in

MAX_PIXELS = 178_956_970  # above this Pillow refuses to open an image, and so will a trainer

_ORIENTATION = 0x0112
_PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_PNG_CHUNK = struct.Struct(">I4s")
_PNG_EXIF_KEYWORDS = (b"Raw profile type exif", b"XML:com.adobe.xmp", b"exif")
_TIFF_DATA_TAGS = ((273, 279), (324, 325))  # the offsets and sizes of strips, and of tiles


def measure_image(blob: MediaBytes, decode: bool) -> Measurement:
    if not decode:
        found = None
        if blob.head.startswith(_PNG_START):
            found = _whole_png(blob)
        elif blob.head.startswith(b"\xff\xd8\xff"):
            found = _whole_jpeg(blob)
        if found and 0 < found.width * found.height <= MAX_PIXELS:
            return found
    refuse_stand_in(blob.head)
    with quiet_decoders():
        return _measure_with_pillow(blob, decode)


def _whole_png(blob: MediaBytes) -> Measurement | None:
    head = blob.head[:33]
    if len(head) < 33 or zlib.crc32(head[12:29]) != int.from_bytes(head[29:]):
        return None
    position, has_pixels = 33, False
    for _ in range(MAX_CHUNKS):
        chunk = blob.read(position, 32)
        if len(chunk) < 12:
            break
        size, name = _PNG_CHUNK.unpack_from(chunk)
        if name == b"IDAT":
            has_pixels = True
        elif name == b"IEND" and has_pixels:
            width, height = struct.unpack_from(">II", head, 16)
            return Measurement(width=width, height=height)
        elif name == b"eXIf" or not name.isalpha() or chunk.startswith(_PNG_EXIF_KEYWORDS, 8):
            break
        position += size + 12
    return None


def _whole_jpeg(blob: MediaBytes) -> Measurement | None:
    position, width, height, orientation = 2, 0, 0, None
    for _ in range(MAX_CHUNKS):
        segment = blob.read(position, 10)
        if len(segment) < 10 or segment[0] != 0xFF:
            break
        marker, size = segment[1], segment[2] << 8 | segment[3]
        if marker == 0xDA:  # the pixels follow, up to an end marker
            if blob.tail(2) != b"\xff\xd9":
                break
            return Measurement(width=width, height=height, rotated=orientation in (5, 6, 7, 8))
        if marker in (0xC0, 0xC1, 0xC2) and segment[4] == 8 and segment[9] in (1, 3, 4):
            height, width = struct.unpack_from(">HH", segment, 5)
        elif marker == 0xE1:
            content = blob.read(position + 4, size - 2)
            if content.startswith(b"Exif\0\0") and orientation is None:
                orientation = _exif_orientation(content[6:])
                if orientation is None:
                    break
            elif b"tiff:Orientation" in content:
                break
        elif marker not in (0xC4, 0xDB, 0xDD, 0xFE) and not 0xE0 <= marker <= 0xEF:
            break
        position += size + 2
    return None


def _exif_orientation(exif: bytes) -> int | None:
    """1 if there is no such tag, None if the data is unusual."""
    order = "<" if exif.startswith(b"II") else ">"
    try:
        (directory,) = struct.unpack_from(order + "I", exif, 4)
        (count,) = struct.unpack_from(order + "H", exif, directory)
        for entry in range(directory + 2, directory + 2 + 12 * count, 12):
            tag, value_type, values, value = struct.unpack_from(order + "HHIH", exif, entry)
            if tag == _ORIENTATION:
                return int(value) if (value_type, values) == (3, 1) else None
    except struct.error:
        return None
    return 1


def _measure_with_pillow(blob: MediaBytes, decode: bool) -> Measurement:
    image = _open(blob)
    found = Measurement(width=image.width, height=image.height)
    missing = _missing_part(blob, image)
    # These two come here when their end marker is not last. Only decoding tells a cut file
    # from one with data appended.
    if not missing and (decode or image.format in ("PNG", "JPEG", "MPO")):
        try:
            image.load()
        except Exception as error:  # the plugins raise many kinds
            if "truncated" not in str(error).lower():
                raise MediaFault(f"cannot be decoded: {error}") from None
            missing = "its pixel data ends early"
    if missing:
        return found.truncated(missing)
    return found._replace(rotated=_is_rotated(image))


def _open(blob: MediaBytes) -> Any:
    from PIL import Image

    try:
        image = Image.open(blob.file())
    except Image.DecompressionBombError:
        image = None
    except Exception as error:  # the plugins raise many kinds
        if missing := missing_part(blob):
            raise cut_short(missing) from None
        if "truncated" in str(error).lower():
            raise cut_short("it ends inside its header") from None
        if isinstance(error, Image.UnidentifiedImageError):
            raise MediaFault("is not an image in any known format") from None
        raise MediaFault(f"cannot be opened: {error}") from None
    if image is None or image.width * image.height > MAX_PIXELS:
        raise MediaFault(f"has over {MAX_PIXELS:,} pixels, which Pillow refuses to open")
    if image.format == "EPS":
        raise MediaFault("is PostScript, a program, which ctcaudit does not run")
    return image


def _missing_part(blob: MediaBytes, image: Any) -> str | None:
    declared = 0
    if image.format == "TIFF":
        for offsets, sizes in _TIFF_DATA_TAGS:
            try:
                parts = zip(image.tag_v2[offsets], image.tag_v2[sizes], strict=True)
                declared = max(int(offset + size) for offset, size in parts)
            except (KeyError, TypeError, ValueError):
                continue
    elif image.format == "BMP" and image.tile[0].codec_name == "raw":
        declared = image.tile[0].offset + image.tile[0].args[1] * (image.height - 1)
    elif image.format == "PPM" and image.tile[0].codec_name == "raw":
        row_bytes = -(-image.width // 8) if image.mode == "1" else image.width
        declared = image.tile[0].offset + row_bytes * len(image.getbands()) * image.height
    if declared > blob.size:
        return f"its header promises {declared:,} bytes, but it has {blob.size:,}"
    return None


def _is_rotated(image: Any) -> bool:
    if image.format == "TIFF":  # Pillow has turned its size already
        return False
    try:
        return image.getexif().get(_ORIENTATION) in (5, 6, 7, 8)
    except Exception:  # loaders ignore EXIF data that is damaged
        return False

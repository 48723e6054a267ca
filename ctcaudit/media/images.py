"""Measure and load images with Pillow."""

import io
import re
from collections.abc import Sequence
from hashlib import blake2b
from typing import Any

import numpy as np

from ctcaudit.errors import InputError
from ctcaudit.media.containers import describe_shortfall, describe_truncation
from ctcaudit.media.quiet import quiet_decoders
from ctcaudit.media.stored import (
    VIDEO_HINT,
    Measurement,
    MediaBytes,
    MediaFault,
    StoredMedia,
    refuse_placeholder_file,
    truncation_fault,
)

MAX_PIXELS = 178_956_970  # above this Pillow refuses to open an image, and so will a trainer

_READ_AT_ONCE_BYTES = 1 << 16
_VIDEO = re.compile(rb"(?s)\0\0\x01[\xb3\xba]|\x1a\x45\xdf\xa3|RIFF....AVI |....ftyp(isom|mp4|qt)")
_ORIENTATION = 0x0112
_PNG_EXIF_MARKS = (b"eXIf", b"exif", b"XML:com.adobe.xmp")
_TIFF_DATA_TAGS = ((273, 279), (324, 325))  # the offsets and sizes of strips, and of tiles


def measure_image(media: MediaBytes, decode: bool) -> Measurement:
    """Measure an image. Without `decode`, pixels are decoded only to rule out truncation."""
    refuse_placeholder_file(media.head)
    image, in_full = _open(media), decode
    found = Measurement(width=image.width, height=image.height)
    if (declared := _declared_size(image)) > media.size:
        return found.truncated(describe_shortfall(media.size, declared))
    if image.format == "PNG":
        if not decode and _is_plain_png(media, image):
            return found
        image, decode = _open(media), True  # verifying has used it up
    elif image.format in ("JPEG", "MPO") and not decode:
        image.draft("L", (1, 1))  # nothing else shows a cut, and an eighth of the size is quick
        decode = True
    try:
        if decode:
            image.load()
    except Exception as error:  # the plugins raise many kinds
        if "truncated" in str(error).lower():
            return found.truncated("its pixel data ends early")
        raise MediaFault(f"cannot be decoded: {error}") from None
    found = found._replace(rotated=_is_rotated(image))
    if not in_full:
        return found
    pixels = image.convert("RGBA") if image.mode == "P" else image  # indices are not colours
    digest = blake2b(f"{pixels.mode} {pixels.size}".encode() + pixels.tobytes(), digest_size=16)
    return found._replace(digest=digest.hexdigest(), uniform=_is_uniform(pixels))


def uniform_boxes(
    source: StoredMedia, boxes: Sequence[tuple[float, float, float, float]]
) -> list[bool]:
    """Return whether each (x, y, width, height) box of an image has only one colour.

    All are False if the image cannot be read, or if an EXIF rotation leaves the boxes ambiguous.
    """
    try:
        with MediaBytes(source) as media, quiet_decoders():
            image = _open(media)
            image.load()
    except Exception:  # measuring the image reports the cause
        return [False] * len(boxes)
    if _is_rotated(image):
        return [False] * len(boxes)
    limits = [image.width, image.height] * 2
    corners = (np.clip([x, y, x + width, y + height], 0, limits) for x, y, width, height in boxes)
    return [_is_uniform(image.crop(tuple(box))) for box in corners]


def _is_uniform(image: Any) -> bool:
    pixels = np.asarray(image.convert("L") if image.mode == "1" else image)
    return bool((pixels == pixels[:1, :1]).all())


def load_image(source: StoredMedia, upright: bool) -> Any:
    """Return a Pillow image in mode L or RGB, on white. `upright` applies its EXIF rotation."""
    from PIL import Image, ImageOps

    try:
        with MediaBytes(source) as media, quiet_decoders():
            image = _open(media)
            image.load()
            image = ImageOps.exif_transpose(image) if upright else image
    except Exception as error:  # the plugins raise many kinds
        name = source if isinstance(source, str) else "the image"
        problem = error.args[0] if isinstance(error, MediaFault) else f"cannot be decoded: {error}"
        raise InputError(f"{name} {problem}") from None
    if image.mode.startswith("I;16"):  # converting would clip it at 255
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("L" if image.mode in ("1", "L") else "RGB")


def _is_plain_png(media: MediaBytes, image: Any) -> bool:
    """Return whether a PNG is intact and has no EXIF data, so that it need not be decoded."""
    try:
        image.verify()
    except Exception:
        return False
    content = media.read_at(0, media.size)
    return not any(mark in content for mark in _PNG_EXIF_MARKS)


def _open(media: MediaBytes) -> Any:
    from PIL import Image

    small = media.size <= _READ_AT_ONCE_BYTES
    try:
        image = Image.open(io.BytesIO(media.read_at(0, media.size)) if small else media.buffered())
    except Image.DecompressionBombError:
        image = None
    except Exception as error:  # the plugins raise many kinds
        if _VIDEO.match(media.head):
            raise MediaFault("is a video, not an image", hint=VIDEO_HINT) from None
        if missing := describe_truncation(media):
            raise truncation_fault(missing) from None
        if "truncated" in str(error).lower():
            raise truncation_fault("it ends inside its header") from None
        if isinstance(error, Image.UnidentifiedImageError):
            raise MediaFault("is not an image in any known format") from None
        raise MediaFault(f"cannot be opened: {error}") from None
    if image is None or image.width * image.height > MAX_PIXELS:
        raise MediaFault(f"has over {MAX_PIXELS:,} pixels, which Pillow refuses to open")
    if image.format == "EPS":
        raise MediaFault("is PostScript, a program, which ctcaudit does not run")
    return image


def _declared_size(image: Any) -> int:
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
    return declared


def _is_rotated(image: Any) -> bool:
    if image.format == "TIFF":  # Pillow has turned its size already
        return False
    try:
        return image.getexif().get(_ORIENTATION) in (5, 6, 7, 8)
    except Exception:  # loaders ignore EXIF data that is damaged
        return False

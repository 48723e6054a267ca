import io
import struct
import zlib

import pytest
from PIL import Image, ImageOps

from ctcaudit.media.images import uniform_boxes
from ctcaudit.media.measure import measure
from tests.media.clips import picture

FORMATS = ["PNG", "JPEG", "TIFF", "WEBP", "BMP", "PPM"]


@pytest.mark.parametrize("decode", [False, True])
@pytest.mark.parametrize("format", [*FORMATS, "GIF"])
def test_size(format, decode):
    found = measure("image", picture(format, (401, 33)), decode)
    assert (found.width, found.height, found.rotated, found.code) == (401, 33, False, "")


def test_progressive_jpeg():
    found = measure("image", picture("JPEG", progressive=True))
    assert (found.width, found.height, found.code) == (400, 32, "")


@pytest.mark.parametrize("decode", [False, True])
@pytest.mark.parametrize("format", FORMATS)
def test_a_cut_image_is_truncated(format, decode):
    content = picture(format)
    assert measure("image", content[: len(content) // 2], decode).code == "truncated-media"


@pytest.mark.parametrize("format", ["PNG", "JPEG"])
def test_appended_data_is_harmless(format):
    found = measure("image", picture(format) + b"a trailer that a camera added")
    assert (found.width, found.code) == (400, "")


@pytest.mark.parametrize("decode", [False, True])
@pytest.mark.parametrize("orientation", [1, 3, 5, 6, 8])
@pytest.mark.parametrize("format", ["PNG", "JPEG", "WEBP", "TIFF"])
def test_exif_rotation_matches_pillow(format, orientation, decode):
    content = picture(format, orientation=orientation)
    found = measure("image", content, decode)
    size = (found.width, found.height)
    assert size == Image.open(io.BytesIO(content)).size
    turned = ImageOps.exif_transpose(Image.open(io.BytesIO(content))).size
    assert (size[::-1] if found.rotated else size) == turned


def test_orientation_in_xmp():
    xmp = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
    assert measure("image", picture("JPEG", xmp=xmp)).rotated


@pytest.mark.parametrize("decode", [False, True])
def test_an_image_with_too_many_pixels_is_refused_undecoded(decode):
    content = picture()
    header = content[12:16] + struct.pack(">II", 100_000, 100_000) + content[24:29]
    bomb = content[:12] + header + zlib.crc32(header).to_bytes(4) + content[33:]
    found = measure("image", bomb, decode)
    assert found.code == "unreadable-media"
    assert "pixels" in found.problem


def test_decoding_finds_damage_inside_a_png():
    content = bytearray(picture())
    content[41:60] = bytes(19)
    assert measure("image", bytes(content), decode=True).code == "unreadable-media"


def test_postscript_is_never_run():
    assert "does not run" in measure("image", picture("EPS"), decode=True).problem


def saved(image, format="PNG"):
    file = io.BytesIO()
    image.save(file, format)
    return file.getvalue()


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "I;16"])
def test_an_image_or_a_box_of_one_colour(mode):
    image = Image.new("L", (60, 20), 255)
    assert measure("image", saved(image.convert(mode)), decode=True).uniform
    image.putpixel((40, 10), 0)
    content = saved(image.convert(mode))
    assert not measure("image", content, decode=True).uniform
    boxes = [(0, 0, 40, 20), (0, 0, 41, 20), (45, -5, 99, 99), (70, 0, 5, 5)]
    assert uniform_boxes(content, boxes) == [True, False, True, True]
    assert uniform_boxes(content[:30], boxes) == [False] * 4


def test_the_digest_follows_the_pixels_and_not_the_format():
    contents = picture(), picture("BMP"), picture(size=(32, 400))
    png, bmp, turned = (measure("image", content, decode=True).digest for content in contents)
    assert png == bmp != turned

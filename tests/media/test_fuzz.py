"""Damaged files give a size or a finding, and never an exception."""

import io
import os
import random

import pytest
import soundfile
from PIL import Image

from ctcaudit.media.measure import measure
from tests.media.clips import encode, encode_with_ffmpeg, picture, signal

ROUNDS = int(os.environ.get("CTCAUDIT_FUZZ_ROUNDS", "150"))


def mutations(content, seed):
    chance = random.Random(seed)
    for _ in range(ROUNDS):
        changed = bytearray(content)
        for _ in range(chance.randint(1, 3)):
            span = chance.choice([24, 64, 300, len(changed)])
            at = chance.randrange(min(span, len(changed)) + 1)
            at = chance.choice([at, at, len(changed) - at])
            fill = chance.choice([bytes(4), b"\xff" * 4, chance.randbytes(1), chance.randbytes(4)])
            changed[at : at + chance.choice([len(fill)] * 5 + [0, 9, len(changed)])] = fill
        yield bytes(changed)


@pytest.mark.parametrize("format", ["WAV", "WAVEX", "FLAC", "MP3", "OGG", "AIFF", "NIST", "AU"])
def test_audio(format, capfd):
    for number, content in enumerate(mutations(encode(signal(5000), format), format)):
        found = measure("audio", content, decode=number % 4 == 0)
        assert found.code or (found.samples >= 0 and found.rate > 0)
        assert bool(found.code) == bool(found.problem)
    assert format == "MP3" or capfd.readouterr() == ("", "")  # its C library prints by itself


@pytest.mark.parametrize(("format", "codec"), [("ipod", "aac"), ("webm", "libopus")])
def test_audio_that_needs_pyav(format, codec, capfd):
    pytest.importorskip("av")
    for content in mutations(encode_with_ffmpeg(signal(5000), format, codec), format):
        found = measure("audio", content)
        assert found.code or (found.samples >= 0 and found.rate > 0)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("format", ["WAV", "WAVEX"])
def test_a_wav_that_passes_has_the_length_that_soundfile_reads(format):
    compared = 0
    for content in mutations(encode(signal(500), format), 1):
        found = measure("audio", content)
        try:
            info = soundfile.info(io.BytesIO(content))
        except soundfile.LibsndfileError:
            continue
        if not found.code and info.frames:  # 0 is what it says of a streamed file
            assert (found.samples, found.rate) == (info.frames, info.samplerate)
            compared += 1
    assert compared > ROUNDS // 10


def test_damaged_images_raise_no_warnings(recwarn):
    for options in ({}, {"compression": "tiff_lzw"}):
        for content in mutations(picture("TIFF", (40, 12), **options), 2):
            found = measure("image", content, decode=True)
            assert found.code or found.width > 0
    assert list(recwarn) == []


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("format", ["PNG", "JPEG", "TIFF", "WEBP", "BMP", "PPM", "GIF"])
def test_images(format, capfd):
    for content in mutations(picture(format, (40, 12), orientation=6), format):
        found = measure("image", content)
        if not found.code:
            try:
                size = Image.open(io.BytesIO(content)).size
            except OSError:  # damage in a part that the size does not depend on
                continue
            assert (found.width, found.height) == size
    assert capfd.readouterr() == ("", "")

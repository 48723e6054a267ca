"""Small copies of flagged samples' sound and pictures, to embed in a page."""

import base64
import io
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO

import numpy as np

from ctcaudit.results.findings import Media

LONGEST_SECONDS = 30
LARGEST_IMAGE = (1200, 128)
_SMALL_WAV_SAMPLES = 24_000  # an encoder's padding would distort clips this short
_MP3_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)
_LARGEST_COPY_BYTES = 500_000
_WAVE_BARS = 40


@dataclass(frozen=True)
class Preview:
    """A sound or a picture as a data URL. `levels` is a sound's loudness over time, from 0 to 1."""

    url: str
    caption: str
    levels: Sequence[float] = ()


def preview(media: Media) -> Preview | None:
    """The sample's sound or picture, or None if its file cannot be decoded."""
    if isinstance(media.source, str) and not os.path.isfile(media.source):
        return None
    try:
        with _opened(media) as file:
            return _sound(file, media) if media.kind == "audio" else _picture(file, media)
    except Exception:  # these files are the suspect ones, and decoders fail in many ways
        return None


def _opened(media: Media) -> IO[bytes]:
    if isinstance(media.source, bytes):
        return io.BytesIO(media.source)
    if media.span is None:
        return open(media.source, "rb")
    offset, size = media.span
    with open(media.source, "rb") as archive:
        archive.seek(offset)
        return io.BytesIO(archive.read(size))


def _sound(file: IO[bytes], media: Media) -> Preview | None:
    import soundfile

    if file.read(8)[4:] == b"ftyp":
        return _copied_mp4(file, media)
    file.seek(0)
    with soundfile.SoundFile(file) as sound:
        rate = sound.samplerate
        start, end = media.segment_seconds or (0.0, float("inf"))
        if start:
            sound.seek(round(start * rate))
        wanted = round(min(end - start, LONGEST_SECONDS) * rate)
        wave = sound.read(max(wanted, 0), dtype="float32", always_2d=True)
    if not len(wave):
        return None
    wave = np.clip(np.nan_to_num(wave), -1, 1).mean(axis=1)
    encoded = io.BytesIO()
    compress = len(wave) > _SMALL_WAV_SAMPLES and rate in _MP3_RATES
    if compress and "MP3" in soundfile.available_formats():
        soundfile.write(encoded, wave, rate, format="MP3")
        kind = "audio/mpeg"
    else:
        soundfile.write(encoded, wave, rate, format="WAV", subtype="PCM_16")
        kind = "audio/wav"
    seconds = len(wave) / rate
    length = f"first {LONGEST_SECONDS} s" if seconds >= LONGEST_SECONDS else f"{seconds:.2f} s"
    peaks = np.array([part.max(initial=0) for part in np.array_split(np.abs(wave), _WAVE_BARS)])
    levels = peaks / max(peaks.max(), 1e-4)
    return Preview(_data_url(kind, encoded.getvalue()), length, levels.tolist())


def _copied_mp4(file: IO[bytes], media: Media) -> Preview | None:
    """libsndfile cannot decode AAC, but browsers can."""
    file.seek(0)
    data = file.read(_LARGEST_COPY_BYTES + 1)
    if media.segment_seconds or len(data) > _LARGEST_COPY_BYTES:
        return None
    return Preview(_data_url("audio/mp4", data), "play")


def _picture(file: IO[bytes], media: Media) -> Preview | None:
    from PIL import Image, ImageOps

    with warnings.catch_warnings(action="ignore"), Image.open(file) as opened:
        image = ImageOps.exif_transpose(opened)
        if media.crop:
            image = image.crop(media.crop)
        size = f"{image.width} x {image.height} px"
        if image.mode.startswith(("I", "F")):  # converting would clip 16-bit scans to white
            levels = np.asarray(image, np.float32)
            image = Image.fromarray((levels * 255 / max(levels.max(), 1)).astype(np.uint8))
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA")).convert("RGB")
    image.thumbnail(LARGEST_IMAGE)
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=85)
    return Preview(_data_url("image/jpeg", encoded.getvalue()), size)


def _data_url(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"

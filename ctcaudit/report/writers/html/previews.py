"""Make small copies of samples' audio and images, to embed in the page."""

import base64
import io
import math
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO

import numpy as np

from ctcaudit.report.findings import Media

LONGEST_SECONDS = 30
LARGEST_IMAGE = (4000, 160)
_SMALL_WAV_SAMPLES = 24_000  # an encoder's padding would distort clips this short
_MP3_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)
_LARGEST_COPY_BYTES = 500_000
_WAVE_BARS = 80


@dataclass(frozen=True)
class Sound:
    """A sample's audio from `start` to `end` seconds. `levels` is its waveform, from 0 to 1."""

    url: str
    start: float = 0.0
    end: float = math.inf
    is_part: bool = False
    levels: Sequence[float] = ()


@dataclass(frozen=True)
class Picture:
    """A line image. `width` and `height` are the sample's own; the copy may be smaller."""

    url: str
    width: int
    height: int


def preview(media: Media, centre_seconds: float = 0.0) -> Sound | Picture | None:
    """Return a copy of the media as a data URL, or None if it cannot be decoded.

    Of a long clip, only the part around `centre_seconds` is copied.
    """
    if isinstance(media.source, str) and not os.path.isfile(media.source):
        return None
    try:
        with _opened(media) as file:
            if media.kind == "audio":
                return _sound(file, media, centre_seconds)
            return _picture(file, media)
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


def _sound(file: IO[bytes], media: Media, centre: float) -> Sound | None:
    import soundfile

    if file.read(8)[4:] == b"ftyp":
        return _copied_mp4(file, media)
    file.seek(0)
    with soundfile.SoundFile(file) as sound:
        rate = sound.samplerate
        offset, end = media.segment_seconds or (0.0, math.inf)
        seconds = min(end, sound.frames / rate) - offset
        start = max(0.0, min(centre - LONGEST_SECONDS / 2, seconds - LONGEST_SECONDS))
        if offset + start:
            sound.seek(round((offset + start) * rate))
        wanted = round(min(seconds, LONGEST_SECONDS) * rate)
        wave = sound.read(max(wanted, 0), dtype="float32", always_2d=True)
    if not len(wave):
        return None
    if media.channel is not None and wave.shape[1] > 1:
        wave = wave[:, [media.channel]]
    wave = np.clip(np.nan_to_num(wave), -1, 1).mean(axis=1)
    encoded = io.BytesIO()
    compress = len(wave) > _SMALL_WAV_SAMPLES and rate in _MP3_RATES
    if compress and "MP3" in soundfile.available_formats():
        # Browsers seek exactly only at a constant bit rate. This one is 32 kbit/s at 16 kHz.
        soundfile.write(
            encoded, wave, rate, format="MP3", bitrate_mode="CONSTANT", compression_level=0.84
        )
        url = _data_url("audio/mpeg", encoded.getvalue())
    else:
        soundfile.write(encoded, wave, rate, format="WAV", subtype="PCM_16")
        url = _data_url("audio/wav", encoded.getvalue())
    peaks = np.array([part.max(initial=0) for part in np.array_split(np.abs(wave), _WAVE_BARS)])
    levels = (peaks / max(peaks.max(), 1e-4)).tolist()
    return Sound(url, start, start + len(wave) / rate, seconds > LONGEST_SECONDS, levels)


def _copied_mp4(file: IO[bytes], media: Media) -> Sound | None:
    """Return a small MP4 file unchanged, since browsers can decode AAC but libsndfile cannot."""
    file.seek(0)
    data = file.read(_LARGEST_COPY_BYTES + 1)
    if media.segment_seconds or len(data) > _LARGEST_COPY_BYTES:
        return None
    return Sound(_data_url("audio/mp4", data))


def _picture(file: IO[bytes], media: Media) -> Picture:
    from PIL import Image, ImageOps

    with warnings.catch_warnings(action="ignore"), Image.open(file) as opened:
        # A crop is placed in the pixels as they are stored.
        image = opened.crop(media.crop) if media.crop else ImageOps.exif_transpose(opened)
        if image.mode.startswith(("I", "F")):  # converting would clip 16-bit scans to white
            levels = np.asarray(image, np.float32)
            image = Image.fromarray((levels * 255 / max(levels.max(), 1)).astype(np.uint8))
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA")).convert("RGB")
    image.thumbnail(LARGEST_IMAGE)
    encoded = io.BytesIO()
    image.save(encoded, "WEBP", quality=75, method=2)
    return Picture(_data_url("image/webp", encoded.getvalue()), *paper.size)


def _data_url(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"

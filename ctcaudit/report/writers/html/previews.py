"""Make small copies of samples' audio and images, to embed in the page."""

import base64
import io
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from ctcaudit.report.findings import Media

LONGEST_SECONDS = 30
LARGEST_IMAGE = (4000, 160)
_SMALL_WAV_SAMPLES = 24_000  # an encoder's padding would distort clips this short
_MP3_RATE = 16_000
_CONTEXT_SECONDS = 3  # on each side of a span in a long clip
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


Preview = Sound | Picture


def previews(media: Media | None, spans: Sequence[Mapping[str, Any]] = ()) -> Sequence[Preview]:
    """Return the media as data URLs, or nothing if it cannot be decoded.

    A long clip is cut to its start or, given `spans` in reading order, to parts around those.
    """
    if media is None or (isinstance(media.source, str) and not os.path.isfile(media.source)):
        return ()
    times = [
        (each["start_seconds"], each["end_seconds"]) for each in spans if "start_seconds" in each
    ]
    try:
        with _opened(media) as file:
            return _sounds(file, media, times) if media.kind == "audio" else [_picture(file, media)]
    except Exception:  # these files are the suspect ones, and decoders fail in many ways
        return ()


def _opened(media: Media) -> IO[bytes]:
    if isinstance(media.source, bytes):
        return io.BytesIO(media.source)
    if media.span is None:
        return open(media.source, "rb")
    offset, size = media.span
    with open(media.source, "rb") as archive:
        archive.seek(offset)
        return io.BytesIO(archive.read(size))


def _sounds(file: IO[bytes], media: Media, spans: Sequence[tuple[float, float]]) -> list[Sound]:
    import soundfile

    if file.read(8)[4:] == b"ftyp":
        return _copied_mp4(file, media)
    file.seek(0)
    sounds = []
    with soundfile.SoundFile(file) as sound:
        rate = sound.samplerate
        offset, end = media.segment_seconds or (0.0, math.inf)
        seconds = min(end, sound.frames / rate) - offset
        for start, stop in _parts(seconds, spans):
            if offset + start:
                sound.seek(round((offset + start) * rate))
            wave = sound.read(max(round((stop - start) * rate), 0), "float32", always_2d=True)
            if media.channel is not None and wave.shape[1] > 1:
                wave = wave[:, [media.channel]]
            if len(wave):
                mono = np.clip(np.nan_to_num(wave), -1, 1).mean(axis=1)
                sounds.append(_encoded(mono, rate, start, seconds > LONGEST_SECONDS))
    return sounds


def _parts(seconds: float, spans: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """Return the (start, stop) seconds to copy from a clip, so that every span can be played."""
    if seconds <= LONGEST_SECONDS or not spans:
        return [(0.0, min(seconds, LONGEST_SECONDS))]
    parts: list[tuple[float, float]] = []
    for first, last in spans:
        start = max(first - _CONTEXT_SECONDS, 0.0)
        stop = min(last + _CONTEXT_SECONDS, start + LONGEST_SECONDS, seconds)
        if parts and start <= parts[-1][1] and stop - parts[-1][0] <= LONGEST_SECONDS:
            start = parts.pop()[0]
        parts.append((start, stop))
    return parts


def _encoded(wave: np.ndarray, rate: int, start: float, is_part: bool) -> Sound:
    import soundfile

    encoded, end = io.BytesIO(), start + len(wave) / rate
    if len(wave) > _SMALL_WAV_SAMPLES and "MP3" in soundfile.available_formats():
        if rate not in (8000, _MP3_RATE):
            seconds = math.ceil(len(wave) / rate)  # whole ones, for which the transforms are fast
            spectrum = np.fft.rfft(wave, seconds * rate, norm="forward")
            resampled = np.fft.irfft(spectrum, seconds * _MP3_RATE, norm="forward")
            wave, rate = resampled[: len(wave) * _MP3_RATE // rate].clip(-1, 1), _MP3_RATE
        # Browsers seek exactly only at a constant bit rate. This one is 32 kbit/s at 16 kHz.
        soundfile.write(
            encoded, wave, rate, format="MP3", bitrate_mode="CONSTANT", compression_level=0.84
        )
        url = _data_url("audio/mpeg", encoded.getvalue())
    else:
        soundfile.write(encoded, wave, rate, format="WAV", subtype="PCM_16")
        url = _data_url("audio/wav", encoded.getvalue())
    peaks = np.array([part.max(initial=0) for part in np.array_split(np.abs(wave), _WAVE_BARS)])
    return Sound(url, start, end, is_part, (peaks / max(peaks.max(), 1e-4)).tolist())


def _copied_mp4(file: IO[bytes], media: Media) -> list[Sound]:
    """Return a small MP4 file unchanged, since browsers can decode AAC but libsndfile cannot."""
    file.seek(0)
    data = file.read(_LARGEST_COPY_BYTES + 1)
    if media.segment_seconds or len(data) > _LARGEST_COPY_BYTES:
        return []
    return [Sound(_data_url("audio/mp4", data))]


def _picture(file: IO[bytes], media: Media) -> Picture:
    from PIL import Image, ImageOps

    with Image.open(file) as opened:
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

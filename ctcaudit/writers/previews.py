"""Small copies of flagged samples' sound and pictures, to embed in a page."""

import base64
import io
import os
import warnings
from typing import IO

import numpy as np

from ctcaudit.results.findings import Media

LONGEST_SECONDS = 30
LARGEST_IMAGE = (1200, 128)
_SMALL_WAV_SAMPLES = 24_000  # an encoder's padding would distort clips this short
_MP3_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)
_LARGEST_COPY_BYTES = 500_000
_WAVE_BARS = 40


def preview(media: Media) -> str:
    """HTML that plays or shows the sample, or nothing if its file cannot be decoded."""
    if isinstance(media.source, str) and not os.path.isfile(media.source):
        return ""
    try:
        with _opened(media) as file:
            return _sound(file, media) if media.kind == "audio" else _picture(file, media)
    except Exception:  # these files are the suspect ones, and decoders fail in many ways
        return ""


def _opened(media: Media) -> IO[bytes]:
    if isinstance(media.source, bytes):
        return io.BytesIO(media.source)
    if media.span is None:
        return open(media.source, "rb")
    offset, size = media.span
    with open(media.source, "rb") as archive:
        archive.seek(offset)
        return io.BytesIO(archive.read(size))


def _sound(file: IO[bytes], media: Media) -> str:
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
        return ""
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
    return _player(_data_url(kind, encoded.getvalue()), _waveform(wave), length)


def _copied_mp4(file: IO[bytes], media: Media) -> str:
    """libsndfile cannot decode AAC, but browsers can."""
    file.seek(0)
    data = file.read(_LARGEST_COPY_BYTES + 1)
    if media.segment_seconds or len(data) > _LARGEST_COPY_BYTES:
        return ""
    return _player(_data_url("audio/mp4", data), "", "play")


def _waveform(wave: np.ndarray) -> str:
    peaks = np.array([part.max(initial=0) for part in np.array_split(np.abs(wave), _WAVE_BARS)])
    heights = np.round(peaks / max(peaks.max(), 1e-4) * 10).astype(int)
    bars = "".join(f"M{2 * n + 1} {11 - height}v{2 * height}" for n, height in enumerate(heights))
    return f'<svg viewBox="0 0 {2 * _WAVE_BARS} 22" aria-hidden="true"><path d="{bars}"/></svg>'


def _player(url: str, waveform: str, length: str) -> str:
    return (
        f'<button class="play" aria-label="Play" aria-pressed="false">{waveform}{length}</button>'
        f'<audio preload="none" src="{url}"></audio>'
    )


def _picture(file: IO[bytes], media: Media) -> str:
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
    url = _data_url("image/jpeg", encoded.getvalue())
    return f'<img alt="The sample" src="{url}"><small>{size}</small>'


def _data_url(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"

"""Audio decoding: libsndfile, and FFmpeg through PyAV for what that lacks."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from ctcaudit.errors import install_command
from ctcaudit.media.quiet import quiet_decoders
from ctcaudit.media.stored import MediaFault

BLOCK_VALUES = 1 << 18

# Offset, magic bytes, name, demuxer. FFmpeg is always told the demuxer: left to itself it would
# take a playlist for audio, and open the URLs in it.
_FFMPEG_FORMATS = (
    (4, b"ftyp", "an M4A or MP4 file", "mov"),
    (0, b"\x1a\x45\xdf\xa3", "a WebM or Matroska file", "matroska"),
    (0, b"\xff\xf1", "an AAC file", "aac"),
    (0, b"\xff\xf9", "an AAC file", "aac"),
    (0, b"\x30\x26\xb2\x75", "a WMA file", "asf"),
    (0, b"#!AMR", "an AMR file", "amr"),
    (0, b"wvpk", "a WavPack file", "wv"),
    (0, b"MAC ", "a Monkey's Audio file", "ape"),
    (0, b"\x0b\x77", "an AC-3 file", "ac3"),
    (0, b"FLV\x01", "an FLV file", "flv"),
    (0, b"ajkg", "a Shorten file", "shn"),
    (8, b"AVI ", "an AVI file", "avi"),
    (28, b"Speex", "a Speex file", "ogg"),
    (28, b"\x7fFLAC", "an Ogg FLAC file", "ogg"),
)
# It also opens MP3 data inside a WAV file, but only estimates its length.
_SNDFILE_WAV_CODINGS = (0x01, 0x02, 0x03, 0x06, 0x07, 0x11, 0x31, 0x38, 0x40, 0xFFFE)


class Stream(NamedTuple):
    """`blocks` yields float32 (samples, channels) arrays, from the sample that was asked for."""

    rate: int
    promised_samples: int | None
    blocks: Iterator[np.ndarray]


def ffmpeg_format(head: bytes) -> tuple[str, str] | None:
    """The name and demuxer of a format that libsndfile does not read."""
    if head.startswith(b"NIST") and b"shorten" in head[:1024]:
        return "a compressed SPHERE file", "nistsphere"
    if head[8:16] == b"WAVEfmt " and head.startswith(b"RIFF") and len(head) > 36:
        coding = int.from_bytes(head[20:22], "little")
        return None if coding in _SNDFILE_WAV_CODINGS else ("a WAV file with a rare codec", "wav")
    for offset, magic, name, demuxer in _FFMPEG_FORMATS:
        if head.startswith(magic, offset):
            return name, demuxer
    return None


def open_stream(
    file: BinaryIO, ffmpeg: tuple[str, str] | None = None, start_seconds: float = 0.0
) -> AbstractContextManager[Stream]:
    """A failure, on opening or among the blocks, is a MediaFault."""
    if ffmpeg:
        return _open_ffmpeg(file, *ffmpeg, start_seconds)
    return _open_sndfile(file, start_seconds)


@contextmanager
def _open_sndfile(file: BinaryIO, start_seconds: float) -> Iterator[Stream]:
    import soundfile

    def blocks(sound: Any) -> Iterator[np.ndarray]:
        start = round(start_seconds * sound.samplerate)
        if start >= sound.frames:
            return
        if start and sound.seekable():
            start -= sound.seek(start)
        count = max(BLOCK_VALUES // sound.channels, 1)
        while len(block := sound.read(count, "float32", always_2d=True)):
            yield block[start:]
            start = max(start - len(block), 0)

    with quiet_decoders():
        try:
            sound = soundfile.SoundFile(file)
        except soundfile.LibsndfileError as error:
            if error.code in (1, 7):  # "not recognised", and what the MP3 decoder says instead
                raise MediaFault("is not audio in any known format") from None
            raise MediaFault(f"cannot be opened: {_reason(error.error_string)}") from None
        with sound:
            try:
                known = 0 <= sound.frames < 1 << 48
                yield Stream(sound.samplerate, sound.frames if known else None, blocks(sound))
            except soundfile.LibsndfileError as error:
                raise MediaFault(f"cannot be decoded: {_reason(error.error_string)}") from None


@contextmanager
def _open_ffmpeg(file: BinaryIO, name: str, demuxer: str, start_seconds: float) -> Iterator[Stream]:
    try:
        import av
    except ImportError:
        raise MediaFault(
            f"is {name}, which only the av extra (PyAV) can read",
            "length-unknown",
            f"Run {install_command('av')}",
        ) from None

    def blocks(container: Any, stream: Any, rate: int) -> Iterator[np.ndarray]:
        to_float = av.AudioResampler(format="fltp", rate=rate)
        skip = round(start_seconds * rate)
        for decoded in container.decode(stream):
            for frame in to_float.resample(decoded):
                yield frame.to_ndarray().T[skip:]
                skip = max(skip - frame.samples, 0)

    try:
        with av.open(file, "r", format=demuxer, metadata_errors="ignore") as container:
            stream = container.streams.audio[0] if container.streams.audio else None
            if stream is None or stream.codec_context is None or not stream.rate:
                raise MediaFault(f"is {name} with no audio that can be decoded")
            promised = None
            if demuxer == "matroska" and container.duration and len(container.streams) == 1:
                promised = container.duration * stream.rate // av.time_base
            yield Stream(stream.rate, promised, blocks(container, stream, stream.rate))
    except (av.FFmpegError, ValueError) as error:
        reason = _reason(getattr(error, "strerror", None) or str(error))
        raise MediaFault(f"is {name} that cannot be decoded: {reason}") from None


def _reason(text: str) -> str:
    text = text.removeprefix("Error : ").rstrip(".") or "the decoder gives no reason"
    return text[0].lower() + text[1:] if text[1:2].islower() else text

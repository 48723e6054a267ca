"""Decode audio with libsndfile, or with FFmpeg through PyAV for formats that it lacks."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from importlib.util import find_spec
from itertools import chain
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from ctcaudit.errors import install_command
from ctcaudit.media.containers import after_id3
from ctcaudit.media.stored import HEAD_BYTES, VIDEO_HINT, MediaBytes, MediaFault

BLOCK_VALUES = 1 << 18
REENCODE = "Encode it again, as with ffmpeg -i OLD NEW, which writes a complete header."
# The tag in an MP3's first frame that states its length.
XING = re.compile(
    rb"(?:Xing|Info)\0\0\0[\3\7\13\17](?!\0{4})(?P<frames>.{4})(?P<bytes>.{4})", re.DOTALL
)

_FORMATS = {b"RIFF": "WAV", b"fLaC": "FLAC"}  # soundfile is slow to name a format
_MP3_SYNC = re.compile(rb"\xff[\xe0-\xff]")
_MP3_SLACK_SAMPLES = 4 * 1152  # decoders differ over the first and last frames

# Offset, magic bytes, name, demuxer. FFmpeg is always told the demuxer: otherwise it would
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
    (0, b"\0\0\1\xba", "an MPEG video", "mpeg"),
    (0, b"\0\0\1\xb3", "an MPEG video", "mpegvideo"),
    (28, b"Speex", "a Speex file", "ogg"),
    (28, b"\x7fFLAC", "an Ogg FLAC file", "ogg"),
)
# It also opens MP3 data inside a WAV file, but only estimates its length.
_SNDFILE_WAV_CODINGS = (0x01, 0x02, 0x03, 0x06, 0x07, 0x11, 0x31, 0x38, 0x40, 0xFFFE)


class Stream(NamedTuple):
    """An open audio file.

    blocks: float32 (samples, channels) arrays, from the sample that was asked for.
    sound:  the soundfile.SoundFile, unless FFmpeg is the decoder.
    format: soundfile's name for the container, or FFmpeg's in lower case.
    """

    rate: int
    promised_samples: int | None
    blocks: Iterator[np.ndarray]
    sound: Any = None
    format: str = ""


def _ffmpeg_format(head: bytes) -> tuple[str, str] | None:
    """Return the name and FFmpeg demuxer of a format that libsndfile cannot read, or None."""
    if head.startswith(b"fLaC"):
        return None
    if head.startswith(b"NIST") and b"shorten" in head:
        return "a compressed SPHERE file", "nistsphere"
    if head[8:16] == b"WAVEfmt " and head.startswith(b"RIFF") and len(head) > 36:
        coding = int.from_bytes(head[20:22], "little")
        return None if coding in _SNDFILE_WAV_CODINGS else ("a WAV file with a rare codec", "wav")
    for offset, magic, name, demuxer in _FFMPEG_FORMATS:
        if head.startswith(magic, offset):
            return name, demuxer
    return None


def open_stream(media: MediaBytes, start_seconds: float = 0.0) -> AbstractContextManager[Stream]:
    """Open audio with the decoder that it needs. Opening or reading may raise `MediaFault`."""
    start = media.read_at(offset, HEAD_BYTES) if (offset := after_id3(media)) else media.head
    if ffmpeg := _ffmpeg_format(start):
        return _open_ffmpeg(media.buffered(), *ffmpeg, start_seconds)
    # Without a Xing tag libsndfile estimates an MP3's length, and never reads past its estimate.
    xing = XING.search(start, 0, 64) if start.startswith(b"\xff") else None
    if not xing and _MP3_SYNC.match(start) and find_spec("av"):
        return _open_ffmpeg(media.buffered(), "an MP3 file", "mp3", start_seconds)
    return _open_sndfile(media, xing, start_seconds)


def check_soundfile_reads_mp3(media: MediaBytes, samples: int, decode: bool) -> None:
    """Raise `MediaFault` if soundfile stops well before the `samples` that FFmpeg counted.

    soundfile never reads past its estimate of the length. It also stops at damaged frames, which
    FFmpeg skips, and which only `decode` finds.
    """
    with _open_sndfile(media, None, 0.0) as stream:
        estimate = stream.sound.frames
        read = sum(map(len, stream.blocks)) if decode else estimate
    stops = f"soundfile stops after {read / stream.rate:.3f} s of its {samples / stream.rate:.3f} s"
    if read < min(samples, estimate) - _MP3_SLACK_SAMPLES:
        raise MediaFault(f"is damaged: {stops}")
    if estimate < samples - max(_MP3_SLACK_SAMPLES, samples // 100):
        raise MediaFault(f"has no tag that states its length, so {stops}", hint=REENCODE)


@contextmanager
def _open_sndfile(
    media: MediaBytes, xing: re.Match[bytes] | None, start_seconds: float
) -> Iterator[Stream]:
    import soundfile

    def blocks() -> Iterator[np.ndarray]:
        skip = round(start_seconds * sound.samplerate)
        if skip >= sound.frames:
            return
        left = sound.frames  # asked for more, libFLAC takes a closing tag for a damaged frame
        # Seeking in an MP3 makes its decoder print errors, though nothing is wrong.
        if skip and promised and format != "MP3" and soundfile.SoundFile.seekable(sound):
            reached = sound.seek(skip)
            skip, left = skip - reached, left - reached
        count = max(BLOCK_VALUES // sound.channels, 1)
        while len(block := sound.read(min(count, left), "float32", always_2d=True)):
            yield block[skip:]
            skip, left = max(skip - len(block), 0), left - len(block)

    try:
        sound = _forward_reader()(_sndfile_input(media))
    except soundfile.LibsndfileError as error:
        if error.code in (1, 7):  # "not recognised", and what the MP3 decoder says instead
            raise MediaFault("is not audio in any known format") from None
        raise MediaFault(f"cannot be opened: {_reason(error.error_string)}") from None
    with sound:
        promised = sound.frames if 0 <= sound.frames < 1 << 48 else None
        if (format := _FORMATS.get(media.head[:4]) or sound.format) == "MP3":
            promised = _promised_by_mp3(sound, xing)
        try:
            yield Stream(sound.samplerate, promised, blocks(), sound, format)
        except soundfile.LibsndfileError as error:
            raise MediaFault(f"cannot be decoded: {_reason(error.error_string)}") from None


def _promised_by_mp3(sound: Any, xing: re.Match[bytes] | None) -> int | None:
    """Return the samples that the Xing tag declares, which libsndfile ignores if damaged."""
    if xing is None:
        return None
    frames = int.from_bytes(xing["frames"]) - 5  # the encoder's delay and padding are dropped
    return int(max(sound.frames, frames * (1152 if sound.samplerate >= 32_000 else 576)))


def _sndfile_input(media: MediaBytes) -> bytes | BinaryIO:
    """Return the path or the file object to give to libsndfile."""
    if media.path and media.path.lower().endswith((".wav", ".flac", ".mp3", ".ogg", ".opus")):
        return os.fsencode(media.path)  # the fastest way, but other names can pass for raw samples
    return media.buffered()


@cache
def _forward_reader() -> type:
    import soundfile

    class ForwardReader(soundfile.SoundFile):
        """Stops soundfile from seeking after each read, which fails in a FLAC of no length."""

        def seekable(self) -> bool:
            return False

    return ForwardReader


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

    def decode(packet: Any) -> list[Any]:
        try:
            return list(packet.decode())
        except av.InvalidDataError:
            if demuxer == "mp3":  # decoders pass over tags and junk between its frames
                return []
            raise

    def blocks(container: Any, stream: Any, rate: int) -> Iterator[np.ndarray]:
        to_float = av.AudioResampler(format="fltp", rate=rate)
        skip = round(start_seconds * rate)
        for decoded in chain.from_iterable(map(decode, container.demux(stream))):
            for frame in to_float.resample(decoded):
                yield frame.to_ndarray().T[skip:]
                skip = max(skip - frame.samples, 0)

    try:
        with av.open(file, "r", format=demuxer, metadata_errors="ignore") as container:
            stream = container.streams.audio[0] if container.streams.audio else None
            if stream is None and container.streams.video:
                raise MediaFault("is a video with no audio track", hint=VIDEO_HINT)
            if stream is None or stream.codec_context is None or not stream.rate:
                raise MediaFault(f"is {name} with no audio that can be decoded")
            promised = None
            if demuxer == "matroska" and container.duration and len(container.streams) == 1:
                promised = container.duration * stream.rate // av.time_base
            yield Stream(
                stream.rate, promised, blocks(container, stream, stream.rate), None, demuxer
            )
    except (av.FFmpegError, ValueError) as error:
        reason = _reason(getattr(error, "strerror", None) or str(error))
        raise MediaFault(f"is {name} that cannot be decoded: {reason}") from None


def _reason(text: str) -> str:
    text = text.removeprefix("Error : ").rstrip(".") or "the decoder gives no reason"
    return text[0].lower() + text[1:] if text[1:2].islower() else text

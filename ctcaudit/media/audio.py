"""The length of audio as a decoder will deliver it, whatever its header claims."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from threading import Event

import numpy as np

from ctcaudit.errors import InputError
from ctcaudit.media.decoders import Stream, ffmpeg_format, open_stream
from ctcaudit.media.headers import Header, fewer_samples, missing_part, read_flac, read_wav
from ctcaudit.media.mp3 import DECODER_DELAY, read_mp3, skip_id3
from ctcaudit.media.stored import (
    Measurement,
    MediaBytes,
    MediaFault,
    StoredMedia,
    cut_short,
    refuse_stand_in,
)

SHORTEST_SILENCE_SECONDS = 0.05
CONTAINER_SLACK_SECONDS = 0.25  # a container's duration includes the codec's padding

_SNDFILE_MAGIC = (b"RIFF", b"RIFX", b"RF64", b"riff", b"FORM", b"OggS", b"NIST", b".snd", b"caff")
_IMAGE_MAGIC = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"II*\0", b"MM\0*")


def measure_audio(blob: MediaBytes, decode: bool, stop: Event) -> Measurement:
    header = _read_header(blob)
    if header is None:
        return _measure_with_decoder(blob, decode, stop)
    found = header.measurement
    if header.doubtful and not _last_sample_decodes(blob, found):
        raise cut_short(f"it ends before the {found.samples / found.rate:.3f} s that it promises")
    if not decode or found.code or not found.samples:
        return found
    with _open(blob, header) as stream:
        decoded = _scan(stream, stop)
    return fewer_samples(decoded, found.samples) if decoded.samples < found.samples else decoded


def load_audio(
    source: StoredMedia, segment_seconds: tuple[float, float] | None = None
) -> tuple[np.ndarray, int]:
    """Mono float32 samples and their rate. A segment is (start, end), and its end may be inf."""
    start, end = segment_seconds or (0.0, np.inf)
    try:
        with closing(MediaBytes(source)) as blob, _open(blob, _read_header(blob), start) as stream:
            wanted = np.round((end - start) * stream.rate)
            blocks, count = [np.zeros(0, np.float32)], 0
            for block in stream.blocks:
                with np.errstate(invalid="ignore", over="ignore"):
                    blocks.append(block.mean(axis=1, dtype=np.float32))
                count += len(block)
                if count >= wanted:
                    break
    except (MediaFault, OSError) as error:
        name = source if isinstance(source, str) else "the audio"
        problem = error.args[0] if isinstance(error, MediaFault) else f"cannot be read: {error}"
        raise InputError(f"{name} {problem}") from None
    return np.concatenate(blocks)[: int(min(count, max(wanted, 0)))], stream.rate


def _read_header(blob: MediaBytes) -> Header | None:
    """The length of the formats that need no decoder for it."""
    magic = blob.head[:4]
    if magic == b"RIFF":
        return read_wav(blob) if blob.head[8:12] == b"WAVE" else None
    if magic == b"fLaC":
        return read_flac(blob, 0)
    refuse_stand_in(blob.head)
    if magic.startswith(_IMAGE_MAGIC):
        raise MediaFault("is an image, not audio")
    if magic == b"\x93NUM":
        raise MediaFault("is a NumPy array, not an audio file", "length-unknown")
    start = skip_id3(blob)
    if start >= blob.size:
        raise cut_short("it ends inside its ID3 tag")
    if blob.read(start, 4) == b"fLaC":
        return read_flac(blob, start)
    if magic in _SNDFILE_MAGIC or _needs_ffmpeg(blob):
        return None
    if start or magic[0] in (0, 0xFF) or not _sndfile_opens(blob):
        return read_mp3(blob, start)
    return None


def _needs_ffmpeg(blob: MediaBytes) -> tuple[str, str] | None:
    return ffmpeg_format(blob.read(skip_id3(blob), 1024))


def _sndfile_opens(blob: MediaBytes) -> bool:
    try:
        with open_stream(blob.file()):
            return True
    except MediaFault:
        return False


def _last_sample_decodes(blob: MediaBytes, promised: Measurement) -> bool:
    try:
        with open_stream(blob.file(), None, (promised.samples - 1) / promised.rate) as stream:
            return any(len(block) for block in stream.blocks)
    except MediaFault:
        return False


def _measure_with_decoder(blob: MediaBytes, decode: bool, stop: Event) -> Measurement:
    missing, ffmpeg = missing_part(blob), _needs_ffmpeg(blob)
    try:
        with _open(blob, None) as stream:
            promised = stream.promised_samples
            # The durations in FFmpeg's containers are off by the codec's padding, or are guesses.
            if decode or ffmpeg or promised is None:
                found = _scan(stream, stop)
            else:
                found = Measurement(promised, stream.rate)
    except MediaFault:
        if missing:
            raise cut_short(missing) from None
        raise
    if not decode:
        found = found._replace(silent=(), not_finite=())
    if missing:
        return found.truncated(missing)
    slack = CONTAINER_SLACK_SECONDS * found.rate if ffmpeg else 0
    if promised is not None and found.samples < promised - slack:
        return fewer_samples(found, promised)
    return found


@contextmanager
def _open(blob: MediaBytes, header: Header | None, start_seconds: float = 0.0) -> Iterator[Stream]:
    if header is None or header.repair is None:
        with open_stream(blob.file(), _needs_ffmpeg(blob), start_seconds) as stream:
            yield stream
        return
    # Behind a new Xing frame the decoder drops its delay, which the file as it is would keep.
    lead = DECODER_DELAY if b"Xing" in header.repair.replacement else 0
    rate = header.measurement.rate
    first = round(start_seconds * rate)
    with open_stream(blob.file(header.repair), None, max(first - lead, 0) / rate) as stream:
        yield stream._replace(blocks=_after_zeros(max(lead - first, 0), stream.blocks))


def _after_zeros(count: int, blocks: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    yield np.zeros((count, 1), np.float32)
    yield from blocks


def _scan(stream: Stream, stop: Event) -> Measurement:
    """Decode everything, and note where the signal is dead, so that segments can be judged too."""
    shortest = SHORTEST_SILENCE_SECONDS * stream.rate
    silent, not_finite = [], []
    position = silent_since = 0
    for block in stream.blocks:
        if stop.is_set():
            raise KeyboardInterrupt
        if not np.isfinite(block).all():
            broken = np.flatnonzero(~np.isfinite(block).all(axis=1)) + position
            not_finite += _runs(broken, shortest)
        sounding = np.flatnonzero(block.any(axis=1)) + position
        if len(sounding):
            for first, after in _runs(sounding, shortest):
                if first - silent_since >= shortest:
                    silent.append((silent_since, first))
                silent_since = after
        position += len(block)
    if position - silent_since >= shortest or silent_since == 0 < position:
        silent.append((silent_since, position))
    return Measurement(position, stream.rate, silent=tuple(silent), not_finite=tuple(not_finite))


def _runs(positions: np.ndarray, gap: float) -> list[tuple[int, int]]:
    """Group ascending positions into [start, stop) runs that lie more than `gap` apart."""
    breaks = np.flatnonzero(np.diff(positions) > gap)
    starts, stops = positions[np.r_[0, breaks + 1]], positions[np.r_[breaks, -1]] + 1
    return list(zip(starts.tolist(), stops.tolist(), strict=True))

"""Measure and load audio. A length is what a decoder delivers, not what a header claims."""

import re
from hashlib import blake2b
from threading import Event

import numpy as np

from ctcaudit.errors import InputError
from ctcaudit.media.containers import (
    after_id3,
    describe_shortfall,
    describe_truncation,
    is_placeholder_size,
)
from ctcaudit.media.decoders import REENCODE, XING, Stream, check_soundfile_reads_mp3, open_stream
from ctcaudit.media.quiet import quiet_decoders
from ctcaudit.media.stored import (
    HEAD_BYTES,
    Measurement,
    MediaBytes,
    MediaFault,
    StoredMedia,
    refuse_placeholder_file,
    truncation_fault,
)

SHORTEST_SILENCE_SECONDS = 0.05
CONTAINER_SLACK_SECONDS = 0.25  # a container's duration includes the codec's padding

_IMAGE_MAGIC = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"II*\0", b"MM\0*")
# libsndfile's log is the only place where it gives the size that a WAV declares for its data.
_WAV_DATA = re.compile(r"\ndata : (\d+)(?: \(should be (\d+)\))?")
_UNSIZED_WAV_DATA = re.compile(rb"data\0\0\0\0(?!LIST|id3 |ID3 |cue |JUNK|\Z)")  # written to a pipe
_WAV_BLOCK = re.compile(r"Block Align +: ([1-9]\d*)")


def measure_audio(media: MediaBytes, decode: bool, stop: Event) -> Measurement:
    """Measure a recording. Without `decode`, it is decoded only if its header is not exact."""
    _refuse_other_content(media)
    try:
        found = None if decode else _from_header(media)
        return found or _by_decoding(media, stop, in_full=decode)
    except MediaFault as fault:
        if fault.measurement.hint == REENCODE:  # it is complete
            raise
        if missing := describe_truncation(media) or _describe_missing_frames(media):
            raise truncation_fault(missing) from None
        raise


def load_audio(
    source: StoredMedia,
    segment_seconds: tuple[float, float] | None = None,
    channel: int | None = None,
) -> tuple[np.ndarray, int]:
    """Return the float32 samples of one channel, or of the mean of all, and their rate.

    `segment_seconds` is (start, end), and its end may be inf.
    """
    start, end = segment_seconds or (0.0, np.inf)
    try:
        with quiet_decoders(), MediaBytes(source) as media, open_stream(media, start) as stream:
            wanted = np.round((end - start) * stream.rate)
            blocks, count = [np.zeros(0, np.float32)], 0
            for block in stream.blocks:
                if channel is not None and block.shape[1] > 1:
                    if channel >= block.shape[1]:
                        raise MediaFault(f"has no channel {channel}")
                    block = block[:, channel : channel + 1]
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


def _refuse_other_content(media: MediaBytes) -> None:
    refuse_placeholder_file(media.head)
    if media.head.startswith(_IMAGE_MAGIC):
        raise MediaFault("is an image, not audio")
    if media.head.startswith(b"\x93NUM"):
        raise MediaFault("is a NumPy array, not an audio file", "length-unknown")
    if after_id3(media) >= media.size:
        raise truncation_fault("it ends inside its ID3 tag")


def _from_header(media: MediaBytes) -> Measurement | None:
    """Measure audio from its header, or return None if it must be decoded, as with FFmpeg."""
    with open_stream(media) as stream:
        sound = stream.sound
        if sound is None or stream.promised_samples != sound.frames:
            return None
        if stream.format == "FLAC" and not _last_sample_decodes(stream):
            return None
        if stream.format == "MP3" and not 0 < _mp3_size(media) <= media.size:
            return None
        return _check_truncation(
            media, stream, Measurement(sound.frames, stream.rate, channels=sound.channels)
        )


def _by_decoding(media: MediaBytes, stop: Event, in_full: bool) -> Measurement:
    with open_stream(media) as stream:
        found = _scan(stream, stop, with_digest=in_full)
        if not found.samples and stream.promised_samples is None:
            raise truncation_fault("it ends before its first sample")
        found = _check_truncation(media, stream, found)
    if stream.format == "FLAC" and stream.promised_samples is None:
        raise MediaFault(
            "states no length in its FLAC header, so soundfile fails on it", hint=REENCODE
        )
    if stream.format == "mp3" and not found.code:
        check_soundfile_reads_mp3(media, found.samples, in_full)
    if not in_full:
        return found._replace(digest="", silent=(), not_finite=())
    return found


def _check_truncation(media: MediaBytes, stream: Stream, found: Measurement) -> Measurement:
    """Return `found`, marked as truncated if the file declares more than it holds."""
    if not found.samples and _UNSIZED_WAV_DATA.search(media.head):
        raise MediaFault("states a data size of 0, so soundfile reads no samples", hint=REENCODE)
    log = stream.sound.extra_info if stream.format in ("WAV", "WAVEX") else ""
    if found.samples and (data := _WAV_DATA.search(log)):
        declared, present = int(data[1]), int(data[2] or data[1])
        if declared <= present or is_placeholder_size(declared):
            return found
        if (block := _WAV_BLOCK.search(log)) and present // int(block[1]) == found.samples:
            # Some writers put the size of the file, or of the RIFF chunk, where the data's belongs.
            is_misplaced = media.size - declared in (0, 8)
            return found if is_misplaced else _check_length(found, declared // int(block[1]))
        return found.truncated(describe_shortfall(media.size, media.size + declared - present))
    if stream.format != "FLAC" and (missing := describe_truncation(media)):
        return found.truncated(missing)
    slack = 0 if stream.sound else CONTAINER_SLACK_SECONDS * found.rate
    return _check_length(found, stream.promised_samples or 0, slack)


def _check_length(found: Measurement, promised: int, slack: float = 0) -> Measurement:
    if found.samples >= promised - slack:
        return found
    return found.truncated(
        f"its header promises {promised / found.rate:.3f} s ({promised:,} samples), "
        f"but it holds {found.samples / found.rate:.3f} s ({found.samples:,})"
    )


def _last_sample_decodes(stream: Stream) -> bool:
    try:
        stream.sound.seek(stream.sound.frames - 1)  # libFLAC decodes the frame that it lands in
    except RuntimeError:  # soundfile's errors
        return False
    return True


def _mp3_size(media: MediaBytes) -> int:
    """Return the file size that an MP3's Xing tag declares, or 0 if it has no such tag."""
    start = after_id3(media)
    tag = XING.search(media.read_at(start, 64))
    return start + int.from_bytes(tag["bytes"]) if tag else 0


def _describe_missing_frames(media: MediaBytes) -> str | None:
    """Describe how an undecodable FLAC or MP3 file is truncated, or return None if it is not."""
    if (declared := _mp3_size(media)) > media.size:
        return describe_shortfall(media.size, declared)
    if media.read_at(after_id3(media), 4) != b"fLaC":
        return None
    try:
        with open_stream(media) as stream:
            if stream.promised_samples is None:
                return "its FLAC header states no length, and one of its frames is incomplete"
            if _last_sample_decodes(stream):
                return None
            return (
                f"it ends before the {stream.promised_samples / stream.rate:.3f} s that it promises"
            )
    except MediaFault:
        return "it ends inside its FLAC header" if media.size < HEAD_BYTES else None


def _scan(stream: Stream, stop: Event, with_digest: bool) -> Measurement:
    """Decode all audio, and record its silent and non-finite runs, for judging segments too."""
    shortest = SHORTEST_SILENCE_SECONDS * stream.rate
    silent, not_finite = [], []
    position = silent_since = channels = 0
    digest = blake2b(str(stream.rate).encode(), digest_size=16)
    for block in stream.blocks:
        if stop.is_set():
            raise KeyboardInterrupt
        if with_digest:
            digest.update(np.ascontiguousarray(block).data)
        if not np.isfinite(block).all():
            broken = np.flatnonzero(~np.isfinite(block).all(axis=1)) + position
            not_finite += _runs(broken, shortest)
        sounding = np.flatnonzero(block.any(axis=1)) + position
        if len(sounding):
            for first, after in _runs(sounding, shortest):
                if first - silent_since >= shortest:
                    silent.append((silent_since, first))
                silent_since = after
        position, channels = position + len(block), block.shape[1]
    if position - silent_since >= shortest or silent_since == 0 < position:
        silent.append((silent_since, position))
    found = Measurement(position, stream.rate, channels=channels, digest=digest.hexdigest())
    return found._replace(silent=tuple(silent), not_finite=tuple(not_finite))


def _runs(positions: np.ndarray, gap: float) -> list[tuple[int, int]]:
    """Group ascending positions into [start, stop) runs that lie more than `gap` apart."""
    breaks = np.flatnonzero(np.diff(positions) > gap)
    starts, stops = positions[np.r_[0, breaks + 1]], positions[np.r_[breaks, -1]] + 1
    return list(zip(starts.tolist(), stops.tolist(), strict=True))

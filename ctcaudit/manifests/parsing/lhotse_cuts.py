"""Flatten a Lhotse cut into rows: one for the whole cut, or one for each supervision."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ctcaudit.manifests.parsing.python_rows import Row
from ctcaudit.manifests.parsing.roles import RECORDING
from ctcaudit.util.limits import MAX_SECONDS

Record = Mapping[str, Any]

SHAPE_ERRORS = (KeyError, TypeError, ValueError, AttributeError, IndexError, ArithmeticError)
AUDIO_EXTRAS = ("channel", "mixed_with", "loaded_duration", "transforms")  # columns of SCHEMA
SPEED_CHANGES = ("Speed", "Tempo")
NO_EFFECTS = (*SPEED_CHANGES, "Resample")  # the other columns tell such copies apart
TOLERANCE = 0.002  # seconds by which K2SpeechRecognitionDataset lets a supervision stick out
DEFAULT_SHIFT = 0.01  # of features that are computed on the fly


class _Track(NamedTuple):
    offset: float
    cut: Record  # not a mixed one


class _Supervision(NamedTuple):
    start: float  # in the outermost cut
    duration: float
    record: Record
    track: _Track


def cut_rows(cut: Row, by_supervision: bool) -> list[Row]:
    """Return the rows of a cut, the first of which has its size. A malformed cut is one bad row."""
    try:
        parts = [({}, cut.problem)] if cut.problem else _parts(cut.values, by_supervision)
    except KeyError as error:
        parts = [({}, f"is not a Lhotse cut: it has no {error}")]
    except SHAPE_ERRORS:
        parts = [({}, "is not a Lhotse cut: a field has the wrong type")]
    return [
        Row(cut.line, values, problem, None, cut.raw, 0 if part else cut.size)
        for part, (values, problem) in enumerate(parts)
    ]


def _parts(cut: Record, by_supervision: bool) -> list[tuple[dict[str, Any], str | None]]:
    tracks = list(_tracks(cut, 0))
    supervisions = [
        _Supervision(
            track.offset + record.get("start", 0),
            _seconds(record.get("duration", track.cut["duration"])),
            record,
            track,
        )
        for track in tracks
        for record in track.cut.get("supervisions") or ()
    ]
    if by_supervision:
        return list(_supervision_rows(cut, tracks, supervisions))
    return [(_whole_cut(cut, tracks, supervisions), None)]


def segment_columns(recording: Record, channel: Any, start: Any, duration: Any) -> dict[str, Any]:
    """Return the columns for a segment of a recording.

    `start` and `duration` are as Lhotse stores them: in seconds, after any change of speed.
    """
    sources = recording.get("sources") or []
    if len(sources) > 1:
        wanted = set(channel if isinstance(channel, list) else [channel])
        matching = [each for each in sources if wanted & set(each.get("channels", ()))]
        sources = matching or sources[:1]
    paths = [_path(source) for source in sources]
    row = {
        "audio": paths[0] if paths else None,
        RECORDING: recording.get("id"),
        "sample_rate": recording.get("sampling_rate"),
        "offset": start,
        "duration": duration,
        "mixed_with": [path for path in paths[1:] if path] or None,
    }
    if sources and len(channels := sources[0].get("channels", ())) > 1 and channel in channels:
        row["channel"] = channels.index(channel)
    if transforms := recording.get("transforms"):
        speed = 1.0
        for transform in transforms:
            speed *= transform["kwargs"]["factor"] if transform["name"] in SPEED_CHANGES else 1
        row |= {
            RECORDING: None,  # its id names the transformed copy, but the times are the file's
            "offset": start * speed,
            "duration": duration * speed,
            "loaded_duration": _seconds(duration),
        }
        if effects := [each for each in transforms if each["name"] not in NO_EFFECTS]:
            row["transforms"] = ascii(effects)
    return row


def _path(source: Record) -> str | None:
    if source["type"] not in ("file", "url", "command"):
        return None
    return _text(source["source"]) + (" |" if source["type"] == "command" else "")


def _seconds(value: Any) -> float:
    if not abs(seconds := float(value)) <= MAX_SECONDS:
        raise ValueError(value)
    return seconds


def _text(value: Any) -> str:
    """Return a valid string unchanged, and raise one of `SHAPE_ERRORS` for any other value."""
    return value.encode().decode()


def _tracks(cut: Record, offset: float) -> Iterator[_Track]:
    """Yield the audible tracks of a cut. Lhotse ignores `mute` if every track has it."""
    if "tracks" not in cut:
        yield _Track(offset, cut)
        return
    for track in [each for each in cut["tracks"] if not each.get("mute")] or cut["tracks"]:
        yield from _tracks(track["cut"], offset + track.get("offset", 0))


def _duration(cut: Record, tracks: list[_Track]) -> Any:
    if "tracks" not in cut:
        return cut["duration"]
    return round(max(track.offset + track.cut["duration"] for track in tracks), 8)


def _main_track(tracks: list[_Track]) -> _Track:
    """Return the first track that is not padding."""
    for track in tracks:
        if "recording" in track.cut or "features" in track.cut:
            return track
    return tracks[0]


def _audio(tracks: list[_Track], own: _Track, start: float, duration: Any) -> dict[str, Any]:
    """Return the columns for a segment of `own`, with the other tracks' files in `mixed_with`."""
    row = _segment(own.cut, start, duration)
    if len(tracks) > 1:
        parts = [row, *(_segment(track.cut, 0, 0) for track in tracks if track is not own)]
        paths = (path for part in parts for path in (part["audio"], *(part["mixed_with"] or ())))
        row["mixed_with"] = [*dict.fromkeys(p for p in paths if p and p != row["audio"])] or None
    return row


def _segment(cut: Record, start: float, duration: Any) -> dict[str, Any]:
    start = cut.get("start", 0) + start if start else cut.get("start", 0)
    row = segment_columns(cut.get("recording") or {}, cut.get("channel"), start, duration)
    row["sample_rate"] = row["sample_rate"] or cut.get("sampling_rate")
    return row


def _whole_cut(
    cut: Record, tracks: list[_Track], supervisions: list[_Supervision]
) -> dict[str, Any]:
    duration = _duration(cut, tracks)
    main = supervisions[0].track if supervisions else _main_track(tracks)
    supervisions = sorted(supervisions, key=lambda each: each.start)
    spoken = [each for each in supervisions if each.record.get("text")]
    row = _audio(tracks, main, 0, main.cut["duration"])
    row |= {"id": cut.get("id"), "text": " ".join(each.record["text"] for each in spoken)}
    features = _main_track(tracks).cut.get("features")
    if not features:
        row["feature_frames"] = None
    elif features.get("duration", duration) == duration:
        row["feature_frames"] = features["num_frames"]
    else:  # the stored matrix spans more or less than the cut
        row["feature_frames"] = _frames(
            duration, features["frame_shift"], features["sampling_rate"]
        )
    if "tracks" in cut:
        row["loaded_duration"] = _seconds(duration)
    if any(each.duration < duration for each in spoken if isinstance(duration, int | float)):
        row["stretches"] = [
            {
                "text": each.record["text"].encode(errors="replace").decode(),
                "duration": each.duration,
            }
            for each in spoken
        ]
    return row


def _supervision_rows(
    cut: Record, tracks: list[_Track], supervisions: list[_Supervision]
) -> Iterator[tuple[dict[str, Any], str | None]]:
    """Yield a row for each supervision, as K2SpeechRecognitionDataset passes it to the loss."""
    duration = _seconds(_duration(cut, tracks))
    features = _main_track(tracks).cut.get("features")
    if not supervisions:
        yield {"id": cut.get("id"), "part": 0}, "has no supervision"
    for part, (start, length, record, track) in enumerate(supervisions):
        row = _audio(tracks, track, max(start - track.offset, 0), length)
        if features:
            shift, rate = features["frame_shift"], features["sampling_rate"]
            room = _frames(duration, shift, rate) - _frames(start, shift, rate)
            frames = max(min(_frames(length, shift, rate), room), 0)
        else:
            frames = _frames(length, DEFAULT_SHIFT, row["sample_rate"] or 16000)
        row |= {
            "id": cut.get("id") if len(supervisions) == 1 else record.get("id", cut.get("id")),
            "text": record.get("text"),
            "feature_frames": frames,
            "part": part,
            "record_duration": duration,
        }
        inside = start >= -TOLERANCE and start + length <= duration + TOLERANCE
        yield row, None if inside else "reaches outside its cut, which stops Lhotse's dataset"


def _frames(seconds: float, shift: float, rate: int) -> int:
    hop = round(shift * rate)
    return (round(seconds * rate) + hop // 2) // hop

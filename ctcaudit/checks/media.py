"""Check a manifest's audio or images, and the lengths that it states for them."""

import os
from collections.abc import Iterator
from functools import partial

import numpy as np

from ctcaudit.checks.check import Check
from ctcaudit.checks.excerpts import label_excerpt
from ctcaudit.frame_rules import FrameRule
from ctcaudit.report.findings import Finding, FlaggedRows
from ctcaudit.report.samples import SampleStore
from ctcaudit.sources.manifest.block import ManifestBlock
from ctcaudit.toolkits.inputs import MEDIA_FAULTS, Clips, MediaFiles
from ctcaudit.util.wording import counted, quoted

MISMATCH_SECONDS = 0.1 + 1e-9  # 1.1 - 1.0 is a little over 0.1 in floating point
MISMATCH_SHARE = 0.01
LARGEST_MINORITY = 0.2  # if more clips differ in their channels, the loader must handle that


class MediaCheck(Check[ManifestBlock]):
    """Turn the faults that were found while measuring the media into findings."""

    def block(self, block: ManifestBlock) -> Iterator[FlaggedRows]:
        """Flag faulty files, lengths that disagree, and samples of unknown length."""
        files, clips = block.inputs.files, block.inputs.clips
        unexplained = ~block.judged & ~block.unreadable & ~block.function_failed
        if files is not None:
            for code in MEDIA_FAULTS:
                faulty = files.having(code)
                if code == "truncated-media" and clips is not None:
                    faulty |= clips.overrun > MISMATCH_SECONDS
                yield FlaggedRows(
                    code, np.flatnonzero(faulty), partial(_file_fault, block, files, code)
                )
            if block.rule is not None:
                unexplained &= ~files.faulty
            elif block.frames_from_model:  # `score` and `align` report such rows themselves
                unexplained[:] = False
            if files.kind == "audio" and clips is not None:
                yield _bad_signal(block, files)
            if block.is_uniform is not None:
                uniform = np.flatnonzero(block.is_uniform)
                yield FlaggedRows("bad-signal", uniform, partial(_one_colour, block, files))
        if clips is not None and (files is not None or clips.samples.max(initial=-1) >= 0):
            yield _duration_mismatches(block, clips)
        yield FlaggedRows(
            "length-unknown", np.flatnonzero(unexplained), partial(_length_unknown, block)
        )


def _subject(block: ManifestBlock, files: MediaFiles, row: int) -> str:
    """Return how a message names the file: by its path, unless that is the sample's name."""
    source = files.sources[files.index[row]]
    if source is None:
        return f"the {'embedded ' if files.index[row] >= 0 else ''}{files.kind}"
    path, name = files.locator.shown(source), block.cell("id", row) or block.cell(files.kind, row)
    if path == name:
        return f"the {files.kind}"
    if path.rstrip().endswith("|"):  # a command's arguments may hold a password
        path = f"{path.split()[0]} ... |"
    return quoted(path, 300)


def _file_fault(block: ManifestBlock, files: MediaFiles, code: str, row: int) -> Finding:
    found = files.of(row)
    hint = found.hint
    message = f"{_subject(block, files, row)} {found.problem}"
    if found.code != code:
        clips = block.inputs.clips
        assert clips is not None
        length = found.samples / found.rate
        message = (
            f"the segment ends at {length + clips.overrun[row]:.3f} s, but "
            f"{_subject(block, files, row)} lasts {length:.3f} s"
        )
        hint = "Correct the segment, or check that the path names the whole recording."
    elif code == "missing-media":
        hint = _missing_file_hint(str(block.cell(files.kind, row) or ""), files.locator.base)
        if block.rule and not block.judged[row] and not files.locator.found_file:
            hint += f" With {_size_columns(block.rule)} column, it can be judged without the media."
    source = files.sources[files.index[row]]
    details = {"path": files.locator.shown(source)} if source and found.code == code else {}
    return Finding(code, message, hint, details=details)


def _missing_file_hint(path: str, base: str) -> str:
    if not path:
        return "Fill in the path, or drop the row."
    if "\\" in path and os.sep != "\\":
        return "The path has Windows separators: write it with forward slashes."
    if path != path.strip():
        return "The path has white space at one end, which counts as part of the name."
    if os.path.isabs(path) or path.startswith("~"):
        return "Restore the file, or correct the path. --root does not apply to absolute paths."
    folder = "the working directory" if base == "." else base
    return f"Relative paths start from {folder}. Restore the file, or name the folder with --root."


def _size_columns(rule: FrameRule) -> str:
    """Return the names of the columns that can give `rule` the size of an input."""
    return {
        "samples": "a duration or num_samples",
        "features": "feature_frames",
        "pixels": "a width and a height" if rule.needs_height else "a width",
    }[rule.unit]


def _length_unknown(block: ManifestBlock, row: int) -> Finding:
    files, rule = block.inputs.files, block.rule
    if rule is None:
        hint = "Fill it in, or work the frames out from the input with --model."
        return Finding("length-unknown", "states no frames", hint)
    columns = _size_columns(rule)
    if files is None or not files.of(row).problem:
        return Finding("length-unknown", "states no length", f"Give the row {columns}.")
    problem = files.of(row).problem
    remedy = files.of(row).hint or "Point at a local file"
    message = f"{_subject(block, files, row)} {problem}, and the row states no length"
    return Finding("length-unknown", message, f"{remedy}, or give the row {columns}.")


def _duration_mismatches(block: ManifestBlock, clips: Clips) -> FlaggedRows:
    """Flag stated durations that disagree with the audio or, if that is unread, with `samples`."""
    files, rule = block.inputs.files, block.audio_rule
    stated, seconds, is_read = clips.stated, np.full(len(block), np.nan), np.zeros(len(block), bool)
    rate = np.where(clips.rate > 0, clips.rate, rule.sample_rate if rule else 1)
    if rule is not None:
        is_whole = (clips.samples >= 0) & np.isnan(clips.start) & ~block.unreadable
        seconds = np.where(is_whole, clips.samples / rate, np.nan)
    if files is not None and files.kind == "audio":
        is_read = files.column("samples") >= 0
        stated = np.where(is_read, np.where(files.faulty, np.nan, clips.whole), stated)
        seconds = np.where(is_read, files.column("samples") / files.column("rate"), seconds)
    gap = np.abs(stated - seconds)
    rows = np.flatnonzero((gap > MISMATCH_SECONDS) & (gap > MISMATCH_SHARE * seconds))

    def describe(row: int) -> Finding:
        actual, hint = f"the audio lasts {seconds[row]:.3f} s", ""
        if not is_read[row]:
            actual = (
                f"its {clips.samples[row]:,} samples last {seconds[row]:.3f} s at {rate[row]} Hz"
            )
            hint = (
                "The verdict goes by the samples. If the audio has another rate, state it in a "
                "sample_rate column."
            )
        return Finding(
            "duration-mismatch",
            f"the manifest says {stated[row]:.3f} s, but {actual}",
            hint,
            details={"stated_seconds": float(stated[row]), "seconds": float(seconds[row])},
            excerpt=label_excerpt(block, row) if is_read[row] else None,
        )

    return FlaggedRows("duration-mismatch", rows, describe, gap[rows])


def _bad_signal(block: ManifestBlock, files: MediaFiles) -> FlaggedRows:
    suspect = np.array([bool(found.silent or found.not_finite) for found in files.found])
    problems = {}
    for row in np.flatnonzero(suspect[files.index]).tolist():
        found, segment = files.of(row), block.segment(row)
        start, stop = (round(t * found.rate) for t in segment) if segment else (0, found.samples)
        what = "the segment" if segment else _subject(block, files, row)
        if any(first < stop and start < after for first, after in found.not_finite):
            problems[row] = f"{what} holds NaN or infinite samples"
        elif any(first <= start < stop <= after for first, after in found.silent):
            problems[row] = f"{what} is all zeros, for {(stop - start) / found.rate:.3f} s"
    return FlaggedRows(
        "bad-signal",
        np.array(list(problems), np.int64),
        lambda row: Finding("bad-signal", problems[row]),
    )


def _one_colour(block: ManifestBlock, files: MediaFiles, row: int) -> Finding:
    what = _subject(block, files, row) if files.of(row).uniform else "the crop"
    return Finding(
        "bad-signal",
        f"{what} has only one colour, so it shows no text",
        "Drop the sample, or correct its image or its box.",
        excerpt=label_excerpt(block, row),
    )


class ChannelCheck(Check[ManifestBlock]):
    """Flag the few clips whose number of channels differs from that of all others."""

    def __init__(self) -> None:
        self._channels = bytearray()  # of each sample; 0 where unknown

    def block(self, block: ManifestBlock) -> None:
        """Record each clip's channels. A row that selects one channel of its file has one."""
        channels = np.zeros(len(block), np.uint8)
        if (files := block.inputs.files) and files.kind == "audio":
            channels[:] = files.column("channels").clip(0, 255)
            if "channel" in block.rows.column_names:
                channels[np.asarray(block.rows["channel"].is_valid()) & (channels > 0)] = 1
        self._channels += channels.data

    def finish(self, samples: SampleStore) -> Iterator[FlaggedRows]:
        """Flag the clips that differ, if they are a small minority."""
        channels = np.frombuffer(self._channels, np.uint8)
        counts = np.bincount(channels[channels > 0], minlength=1)
        usual, total = int(counts.argmax()), int(counts.sum())

        def describe(index: int) -> Finding:
            own, others = int(channels[index]), f"{counts[usual]:,} of {counted(total, 'clip')}"
            message = f"the audio has {counted(own, 'channel')}, where {others} have {usual}"
            return Finding("odd-media", message, details={"channels": own})

        if 0 < total - counts[usual] <= LARGEST_MINORITY * total:
            odd = np.flatnonzero((channels != usual) & (channels > 0))
            yield FlaggedRows("odd-media", odd, describe)

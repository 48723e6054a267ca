"""Write the words of aligned samples, and the segments that their recordings are cut into."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from pathlib import PurePath
from typing import NamedTuple

from ctcaudit.inference.alignment import Aligner, FramePath, Gap, PlacedWord
from ctcaudit.inference.label_quality import FrameScale, place_fields
from ctcaudit.inference.segments import Segment, cut_segments
from ctcaudit.labels.plain import Chars
from ctcaudit.report.findings import Finding
from ctcaudit.report.writers.json_text import one_line
from ctcaudit.report.writers.words import AlignedSample, GapEntry, Word
from ctcaudit.sources.block import Block
from ctcaudit.sources.manifest.block import ManifestBlock
from ctcaudit.util.wording import counted, quoted

_EDGE_FRAMES = 2  # that a model's convolutions may lose at the ends of a segment
_FEWEST_UNSPOKEN_WORDS = 3  # in a row, for a finding; the model may have missed fewer


class Placed(NamedTuple):
    """A sample's best path, and the scale from its frames to seconds or pixels, if known."""

    path: FramePath
    scale: FrameScale | None


class WordWriter:
    """Passes each sample's words to `write`, in order, and counts what it wrote.

    Set `write_segment` to also get a line of JSON for each segment of at most `max_seconds`.
    """

    def __init__(self, write: Callable[[AlignedSample], object], max_seconds: float) -> None:
        self._write, self._max_seconds = write, max_seconds
        self.write_segment: Callable[[bytes], object] | None = None
        self.samples = self.aligned = self.segments = 0
        self.seconds = self.segment_seconds = 0.0
        self.knows_words = True
        self._paths_by_stem: dict[str, str] = {}

    def add(
        self, block: Block, rows: Sequence[int], placed: Sequence[Placed | None]
    ) -> list[tuple[int, Finding]]:
        """Write the samples in `rows` of `block`, and return the findings of their rows."""
        labeler, names, findings = block.labeler, block.places.names, []
        aligner = Aligner(labeler)
        self.knows_words &= aligner.knows_words
        for row, found in zip(rows, placed, strict=True):
            name = None if names is None else names[row].as_py()
            sample = AlignedSample(id=name or str(self.samples), index=self.samples, words=None)
            if found:
                ids, text = block.labels.row_ids(row), found.path.text
                # As written, a character that the vocabulary lacks is still itself, and not <unk>.
                tokens = block.labels.tokens(row) if isinstance(labeler.tokenizer, Chars) else None
                words, gaps = aligner.words(found.path, ids, tokens)
                sample["words"] = [_word_entry(word, text, found.scale) for word in words]
                findings += [(row, finding) for finding in _unspoken(words, text)]
                if isinstance(block, ManifestBlock) and found.scale:
                    self._add_recording(sample, block, row)
                    if self.write_segment:
                        cut = cut_segments(words, gaps, text, found.scale, self._max_seconds)
                        self._add_segments(block, row, list(cut), found.scale)
                if gaps:
                    sample["gaps"] = [_gap_entry(gap, found.scale) for gap in gaps]
                    findings.append((row, _untranscribed(sample, bool(self.write_segment))))
            self._write(sample)
            self.samples, self.aligned = self.samples + 1, self.aligned + bool(found)
        return findings

    def _add_recording(self, sample: AlignedSample, block: ManifestBlock, row: int) -> None:
        """Add the recording, offset and channel of a sample that is only part of its file.

        A recording is named by its id, or else by its file's stem, as in NIST's files. The path is
        used instead if it is the sample's id, or if an earlier file has the same stem.
        """
        if segment := block.segment(row):
            name = str(block.cell("audio", row) or sample["id"])
            stem = PurePath(name).stem
            if name != sample["id"] and self._paths_by_stem.setdefault(stem, name) == name:
                name = stem
            sample["recording"] = str(block.cell("recording", row) or name)
            sample["offset_seconds"] = segment[0]
        if isinstance(channel := block.cell("channel", row), int):
            sample["channel"] = channel

    def _add_segments(
        self, block: ManifestBlock, row: int, segments: list[Segment], scale: FrameScale
    ) -> None:
        """Write those of a sample's segments that have enough frames for their labels."""
        assert self.write_segment
        path, channel = block.stored_media(row), block.cell("channel", row)
        assert isinstance(path, str)
        offset = (block.segment(row) or (0.0,))[0]
        labels = block.labeler.encode([segment.text for segment in segments])
        self.seconds += scale.size
        for segment, needed in zip(segments, labels.lengths + labels.repeats, strict=True):
            # Rounded inwards, so that segments stay apart and within the file.
            start = math.ceil(round(1000 * (offset + segment.start), 6))
            duration = (math.floor(round(1000 * (offset + segment.end), 6)) - start) / 1000
            if 0 < needed <= duration / scale.step - _EDGE_FRAMES:
                entry = {
                    "audio_filepath": os.path.abspath(path),
                    **({} if channel is None else {"channel": channel}),
                    "offset": start / 1000,
                    "duration": duration,
                    "text": segment.text,
                    "confidence": round(segment.confidence, 4),
                }
                self.write_segment(f"{one_line(entry)}\n".encode())
                self.segments += 1
                self.segment_seconds += duration


def _word_entry(word: PlacedWord, text: str, scale: FrameScale | None) -> Word:
    return {
        "word": word.spelling,
        "text": text[word.first : word.last],
        **place_fields(word.start, word.end, scale),
        "confidence": round(word.confidence, 4),
    }


def _gap_entry(gap: Gap, scale: FrameScale | None) -> GapEntry:
    return {"decoded": gap.reading, **place_fields(gap.start, gap.end, scale)}


def _unspoken(words: list[PlacedWord], text: str) -> Iterator[Finding]:
    """Yield a finding if several words in a row were not found."""
    runs = [
        list(run) for is_missing, run in groupby(words, lambda w: w.start == w.end) if is_missing
    ]
    if runs := [run for run in runs if len(run) >= _FEWEST_UNSPOKEN_WORDS]:
        passage = quoted(" ".join(text[runs[0][0].first : runs[0][-1].last].split()))
        total = counted(sum(map(len, runs)), "word")
        yield Finding(
            "suspect-label",
            f"has {total} that the model does not find in the recording, the first in {passage}",
            "They have a confidence of 0, and no segment holds them.",
        )


def _untranscribed(sample: AlignedSample, is_cut: bool) -> Finding:
    """Return the finding for a sample's gaps. The report lists each of them."""
    stretches = counted(len(sample["gaps"]), "stretch", "stretches")
    details = {"gaps": sample["gaps"], "offset_seconds": sample.get("offset_seconds", 0.0)}
    message = f"has {stretches} of speech that the transcript lacks"
    hint = "No segment holds that speech. To use it, add it to the transcript." if is_cut else ""
    return Finding("untranscribed-input", message, hint, details=details)

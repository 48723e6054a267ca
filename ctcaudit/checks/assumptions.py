"""Report the verdicts that rest on something that was not measured.

An inference gets a note. Where there is a sign that it is wrong, it gets a finding, here or
through `sources/manifest/risks.py`.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow.compute as pc

from ctcaudit.checks.check import Check, Conclusion, Note, Occurrences
from ctcaudit.checks.tokens import changes_label
from ctcaudit.frame_rules import FrameRule
from ctcaudit.report.findings import LeftOut
from ctcaudit.report.samples import SampleStore
from ctcaudit.sources.manifest.block import ManifestBlock
from ctcaudit.util.columns import bytes_of, one_array
from ctcaudit.util.wording import counted

LONGEST_LIKELY_SECONDS = 100  # a clip has more milliseconds than this, and rarely more seconds
FEWEST_LABELS_PER_SECOND = 0.1  # speech has over ten times as many, even in whole words

Mask = np.ndarray | None


def _media_not_read(block: ManifestBlock) -> Mask:
    files = block.inputs.files
    return files.having("length-unknown") if files else None


def _joined_rows(block: ManifestBlock) -> Mask:
    """Find CSV transcripts that seem to hold further rows, unless TokenCheck will report them."""
    if not block.delimiter or "text" not in block.rows.column_names:
        return None
    (labels, _), texts = block.all_read, one_array(block.rows["text"])
    if "\n" in labels.invisible and changes_label(block.labeler, "\n"):
        return None
    if bytes_of(texts)[0].min(initial=0xFF) > ord("\n"):
        return None
    pattern = f"(?s)\\n.*{re.escape(block.delimiter)}\\S"  # in prose, a space follows a comma
    return np.asarray(pc.match_substring_regex(texts, pattern).fill_null(False))


def _too_long_for_label(block: ManifestBlock) -> Mask:
    if block.audio_rule is None or block.seconds is None:
        return None
    files, long = block.inputs.files, block.seconds > LONGEST_LIKELY_SECONDS
    lengths = block.labels.lengths  # a long recording of noise rightly has an empty label
    long &= (lengths > 0) & (lengths < FEWEST_LABELS_PER_SECOND * block.seconds)
    return long & (files.column("samples") < 0) if files else long


def _rate_assumed(block: ManifestBlock) -> Mask:
    clips = block.inputs.clips
    return (clips.samples >= 0) & (clips.rate < 0) if block.audio_rule and clips else None


def _only_features(block: ManifestBlock) -> Mask:
    if block.audio_rule is None or block.inputs.features is None:
        return None
    return block.inputs.sizes(block.audio_rule)[0] < 0


def _other_features(block: ManifestBlock) -> Mask:
    stored = block.frames_from_features
    return None if stored is None else stored >= 0


def _rotated(block: ManifestBlock) -> Mask:
    rule, pictures = block.rule, block.inputs.pictures
    return pictures.rotated if pictures and rule and rule.constant is None else None


# Each function returns the samples that its note concerns. Unjudged samples are not counted.
_NOTES: dict[Callable[[ManifestBlock], Mask], str] = {
    _rate_assumed: "no sample rate is stated for {samples}, so the counts of audio samples are "
    "taken to be at {rule.sample_rate} Hz",
    _only_features: "for {samples} with no other length, the stated feature frames are used",
    _other_features: "the stated feature frames of {samples} are far from those that {rule.name} "
    "makes of the audio, which decide. If the model reads the stored features, give --model its "
    "stages without the first",
    _rotated: "an EXIF tag rotates the image of {samples}; {rule.name} {exif} it",
}


class AssumptionNotes(Check[ManifestBlock]):
    """Count the samples whose verdict rests on an assumption, such as an unstated sample rate."""

    def __init__(self) -> None:
        self._seen: defaultdict[object, Occurrences] = defaultdict(Occurrences)
        self._other_rates: Counter[int] = Counter()
        self._rule: FrameRule | None = None
        self._judged = 0

    def block(self, block: ManifestBlock) -> None:
        """Count the assumptions made in this block."""
        self._rule = block.rule
        self._judged += int(np.count_nonzero(block.judged))
        for find in (*_NOTES, _media_not_read, _joined_rows, _too_long_for_label):
            if (found := find(block)) is not None:
                self._seen[find].add_where(block.places, found & block.judged)
        if block.audio_rule and (clips := block.inputs.clips):
            other = (clips.rate > 0) & (clips.rate != block.audio_rule.sample_rate) & block.judged
            rates, counts = np.unique(clips.rate[other], return_counts=True)
            self._other_rates.update(dict(zip(rates.tolist(), counts.tolist(), strict=True)))

    def finish(self, samples: SampleStore) -> Iterator[Conclusion]:
        """Yield a note or a finding for each assumption that was made."""
        rule, counts = self._rule, self._other_rates
        exif = "applies" if rule and rule.exif else "ignores"
        for find, note in _NOTES.items():
            if seen := self._seen[find]:
                yield Note(note.format(samples=seen.samples, rule=rule, exif=exif))
        if seen := self._seen[_media_not_read]:
            yield Note(
                f"the media of {seen.samples} is a URL, a command or a format that cannot be read "
                "here, so the stated length is used"
            )
            yield Note(LeftOut(f"the media of {counted(seen.times, 'sample')} was not read"))
        if seen := self._seen[_joined_rows]:
            yield seen.finding(
                "invisible-character",
                f"the transcript of {counted(seen.times, 'sample')} holds a line break, and then "
                "what looks like another row",
                "A stray quote can join several rows into one. Double it, or remove it.",
                subject="joined rows",
            )
        if seen := self._seen[_too_long_for_label]:
            yield seen.finding(
                "not-checked" if 2 * seen.times > self._judged else "frames-suspect",
                f"the stated length of {counted(seen.times, 'sample')} is over "
                f"{LONGEST_LIKELY_SECONDS} s, far too long for the label, so any label would fit",
                "Times are read as seconds. For milliseconds, pass --column duration_ms=NAME.",
                subject="durations",
            )
        if rule and counts:
            rates = sorted(counts, key=lambda rate: (-counts[rate], rate))
            listed = ", ".join(map(str, rates[:4])) + (", ..." if rates[4:] else "")
            yield Note(
                f"the audio of {counted(counts.total(), 'sample')} is at {listed} Hz, and is "
                f"counted as resampled to {rule.sample_rate} Hz, rounding down"
            )

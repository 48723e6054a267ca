"""Add a note to the report for each verdict that rests on something that was not measured."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow.compute as pc

from ctcaudit.checks.check import Check, Conclusion, Note, Occurrences
from ctcaudit.frame_rules import FrameRule, to_samples
from ctcaudit.labels.plain import Chars
from ctcaudit.report.findings import FlaggedRows
from ctcaudit.report.samples import SampleStore
from ctcaudit.sources.manifest.block import ManifestBlock
from ctcaudit.toolkits.inputs import sped_up
from ctcaudit.util.wording import counted

LONGEST_LIKELY_SECONDS = 600  # a stated length above this is more likely in another unit

Mask = np.ndarray | None


def _media_not_read(block: ManifestBlock) -> Mask:
    files = block.inputs.files
    return files.having("length-unknown") if files else None


def _line_break(block: ManifestBlock) -> Mask:
    labels, _ = block.all_read
    was_counted = not block.labeler.steps and isinstance(block.labeler.tokenizer, Chars)
    if "text" not in block.rows.column_names or (was_counted and "\n" not in labels.invisible):
        return None
    return np.asarray(pc.match_substring(block.rows["text"], "\n").fill_null(False))


def _longer_than_stated(block: ManifestBlock) -> Mask:
    rule, clips, files = block.audio_rule, block.inputs.clips, block.inputs.files
    if rule is None or clips is None or files is None:
        return None
    found = block.feasible & ~np.isnan(clips.stated) & np.isnan(clips.start)
    found &= files.column("samples") >= 0
    if found.any():
        sizes = sped_up(to_samples(clips.stated[found], rule.sample_rate), block.speed)
        found[found] = rule.frames(sizes) < block.min_frames[found]
    return found


def _very_long(block: ManifestBlock) -> Mask:
    if block.audio_rule is None or block.seconds is None:
        return None
    files, long = block.inputs.files, block.seconds > LONGEST_LIKELY_SECONDS
    return long & (files.column("samples") < 0) if files else long


def _rate_assumed(block: ManifestBlock) -> Mask:
    clips = block.inputs.clips
    return (clips.samples >= 0) & (clips.rate < 0) if block.audio_rule and clips else None


def _only_features(block: ManifestBlock) -> Mask:
    if block.audio_rule is None or block.inputs.features is None:
        return None
    return block.inputs.sizes(block.audio_rule)[0] < 0


def _other_features(block: ManifestBlock) -> Mask:
    after_front_end = block.audio_rule and block.audio_rule.for_unit("features")
    if after_front_end is None or block.inputs.features is None:
        return None
    stored = block.inputs.frames_under(after_front_end, block.speed)
    return (stored >= 0) & (np.abs(stored - block.frames) > 2 + block.frames // 10)


def _rotated(block: ManifestBlock) -> Mask:
    rule, pictures = block.rule, block.inputs.pictures
    return pictures.rotated if pictures and rule and rule.constant is None else None


def _within_rounding(block: ManifestBlock) -> Mask:
    if block.audio_rule is None:
        return None
    return block.feasible & (block.frame_range[0] < np.maximum(block.min_frames, 1))


# Each function returns the samples that its note concerns. Unjudged samples are not counted.
_NOTES: dict[Callable[[ManifestBlock], Mask], str] = {
    _media_not_read: "the media of {samples} is a URL, a command or a format that cannot be read "
    "here, so the stated length is used",
    _line_break: "the transcript of {samples} holds a line break. In CSV, a stray quote can join "
    "several rows into one like this",
    _longer_than_stated: "for {samples}, the label fits the audio but not the stated duration. "
    "NeMo's loader stops reading there: --media skip judges by the durations",
    _very_long: f"the stated length of {{samples}} is over {LONGEST_LIKELY_SECONDS} s, which any "
    "label fits. Times are read as seconds: for milliseconds, pass --column duration_ms=NAME",
    _rate_assumed: "no sample rate is stated for {samples}, so the counts of audio samples are "
    "taken to be at {rule.sample_rate} Hz",
    _only_features: "for {samples} with no other length, the stated feature frames are used",
    _other_features: "the stated feature frames of {samples} are far from those that {rule.name} "
    "makes of the audio, which decide. If the model reads the stored features, give --model its "
    "stages without the first",
    _rotated: "an EXIF tag rotates the image of {samples}; {rule.name} {exif} it",
    _within_rounding: "the verdict 'feasible' could flip within the rounding of the stated "
    "duration for {samples}. Reading the media settles it",
}


class AssumptionNotes(Check[ManifestBlock]):
    """Count the samples to which each assumption applies, and report the counts as notes."""

    def __init__(self) -> None:
        self._seen: defaultdict[object, Occurrences] = defaultdict(Occurrences)
        self._other_rates: Counter[int] = Counter()
        self._rule: FrameRule | None = None

    def block(self, block: ManifestBlock) -> list[FlaggedRows]:
        """Count the assumptions made in this block."""
        self._rule = block.rule
        for find in _NOTES:
            if (found := find(block)) is not None:
                self._seen[find].add_where(block.places, found & block.judged)
        if block.audio_rule and (clips := block.inputs.clips):
            other = (clips.rate > 0) & (clips.rate != block.audio_rule.sample_rate) & block.judged
            rates, counts = np.unique(clips.rate[other], return_counts=True)
            self._other_rates.update(dict(zip(rates.tolist(), counts.tolist(), strict=True)))
        return []

    def finish(self, samples: SampleStore) -> Iterator[Conclusion]:
        """Yield a note for each assumption that was made."""
        rule, counts = self._rule, self._other_rates
        exif = "applies" if rule and rule.exif else "ignores"
        for find, note in _NOTES.items():
            if seen := self._seen[find]:
                yield Note(note.format(samples=seen.samples, rule=rule, exif=exif))
        if rule and counts:
            rates = sorted(counts, key=lambda rate: (-counts[rate], rate))
            listed = ", ".join(map(str, rates[:4])) + (", ..." if rates[4:] else "")
            yield Note(
                f"the audio of {counted(counts.total(), 'sample')} is at {listed} Hz, and is "
                f"counted as resampled to {rule.sample_rate} Hz, rounding down"
            )

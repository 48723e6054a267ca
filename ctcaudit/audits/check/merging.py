"""Step four: add up the blocks, and run the checks that need the whole dataset."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.audits.check.judging import LONGEST_LIKELY_SECONDS, Judged, Observations
from ctcaudit.audits.check.settings import Dataset, emits_too_fast
from ctcaudit.checks.duplicates import find_suspects, first_holders
from ctcaudit.checks.inputs import frames_suspect
from ctcaudit.checks.rates import FEWEST_SAMPLES, Usual, usual_rate
from ctcaudit.checks.transcripts import Sighting, blank_suspect, mixed_unicode, unknown_token
from ctcaudit.errors import CtcAuditError
from ctcaudit.results.findings import Excerpt, Finding, Flags, Media
from ctcaudit.results.report import Report
from ctcaudit.results.samples import SampleBlock
from ctcaudit.results.tally import Selection, Tally
from ctcaudit.support.columns import numbers_of, one_array
from ctcaudit.wording import counted, quoted


class Merge:
    """Takes the judged blocks of a dataset in order."""

    def __init__(self, dataset: Dataset, selection: Selection) -> None:
        self.tally = Tally(selection)
        self.skipped_rows: list[np.ndarray] = []  # counted from the first row of all
        self.rows = 0
        self._dataset = dataset
        self._observed = Observations()
        self._id_hashes = bytearray()  # grows in place, where joining arrays would need a copy
        self._blocks_with_ids: set[int] = set()
        self._blocks = 0
        self._notes: list[str] = []

    def add(self, judged: Judged) -> None:
        if judged.skipped.any():
            self.skipped_rows.append(self.rows + np.flatnonzero(judged.skipped))
        self.rows += len(judged.skipped)
        self._observed.add(judged.observations)
        if not len(judged.samples):
            return
        self.tally.add_block(judged.samples, judged.flags)
        if judged.id_hashes is not None:
            self._id_hashes += judged.id_hashes.data
            self._blocks_with_ids.add(self._blocks)
        self._blocks += 1

    def finish(self, outliers: bool) -> None:
        pa.default_memory_pool().release_unused()  # what follows is NumPy's, and cannot reuse it
        self._flag_duplicates()
        if outliers:
            self._flag_outliers()
        for finding in self._dataset_findings():
            self.tally.add_finding(finding)

    def report(self, notes: list[str], **summary: Any) -> Report:
        dataset, skipped = self._dataset, self.rows - len(self.tally.samples)
        if any(settings.labeler.unknown == "skip-sample" for _, settings in dataset.parts):
            summary = {"skipped": skipped, **summary}
        notes = [*dataset.notes, *self._observed_notes(), *self._notes, *notes]
        report = self.tally.report("check", dataset.header, notes, **summary)
        return replace(report, findings=self._with_first_places(report.findings))

    def commonest_unknown_tokens(self) -> str:
        unknown = self._observed.sightings["unknown"]
        tokens = sorted(unknown, key=lambda token: (-unknown[token].times, token))
        return ", ".join(map(quoted, tokens[:10])) + (", ..." if tokens[10:] else "")

    def _flag_duplicates(self) -> None:
        suspects = find_suspects(np.frombuffer(self._id_hashes, np.uint64))
        self._id_hashes = bytearray()
        if suspects is None:
            return
        samples = self.tally.samples
        try:
            first = first_holders(self._ids(), suspects, len(samples))
        except OSError as error:
            raise CtcAuditError(
                f"cannot compare ids in {tempfile.gettempdir()}: {error.strerror}",
                "Set TMPDIR to a folder with about 100 bytes free per sample.",
            ) from error
        del suspects

        def describe(first_index: int, row: int) -> Finding:
            return Finding(
                "duplicate-id", "", details={"first_index": int(first[first_index + row])}
            )

        for number, (start, block) in enumerate(samples.blocks()):
            stop = start + len(block)
            rows = np.flatnonzero(first[start:stop] != np.arange(start, stop))
            flags = Flags("duplicate-id", rows, partial(describe, start))
            self.tally.add_flags(number, start, block, [flags])

    def _ids(self) -> Iterator[tuple[int, pa.Array]]:
        for number, (start, block) in enumerate(self.tally.samples.blocks()):
            if number in self._blocks_with_ids:
                ids = block.table["id"]
                if "_has_id" in block.table.column_names:
                    ids = pc.if_else(block.table["_has_id"], ids, None)
                yield start, one_array(ids)

    def _with_first_places(self, findings: list[Finding]) -> list[Finding]:
        """Say where each listed duplicate's id came first. One pass finds all of them."""
        wanted = np.unique([f.details["first_index"] for f in findings if f.code == "duplicate-id"])
        places: dict[int, dict[str, Any]] = {}
        for start, block in self.tally.samples.blocks():
            if not len(wanted) or start > wanted[-1]:
                break
            rows = wanted[(wanted >= start) & (wanted < start + len(block))] - start
            places |= {place["index"]: place for place in block.locate(rows, start).to_pylist()}

        def worded(finding: Finding) -> Finding:
            first = places[finding.details["first_index"]]
            where = f"sample {first['index']}"
            if first["line"] is not None:
                same_file = first["file"] == finding.file
                where = f"line {first['line']}" if same_file else f"{first['file']}:{first['line']}"
            return replace(finding, message=f"has the same id as {where}")

        return [worded(each) if each.code == "duplicate-id" else each for each in findings]

    def _flag_outliers(self) -> None:
        rates: defaultdict[str, bytearray] = defaultdict(bytearray)
        for _, block in self.tally.samples.blocks():
            if rated := _rates(block):
                rates[rated[0]] += rated[1][~np.isnan(rated[1])].data
        usual = {unit: usual_rate(np.frombuffer(rates[unit], np.float32)) for unit in rates}
        del rates
        if not any(usual.values()):
            self._notes.append(
                f"--outliers needs at least {FEWEST_SAMPLES} samples of known size, so it is off"
            )
        for number, (start, block) in enumerate(self.tally.samples.blocks()):
            if (rated := _rates(block)) and (norm := usual[rated[0]]):
                distance = norm.distance(rated[1])
                rows = np.flatnonzero(distance > norm.factor)
                describe = partial(_outlier, block, rated[0], norm)
                flags = Flags("rate-outlier", rows, describe, distance[rows])
                self.tally.add_flags(number, start, block, [flags])

    def _dataset_findings(self) -> Iterator[Finding]:
        observed, all_settings = self._observed, [settings for _, settings in self._dataset.parts]
        labelers = [each.labeler for each in all_settings if each.labeler.vocabulary]
        for token, seen in sorted(observed.sightings.get("unknown", {}).items()):
            yield unknown_token(labelers[0], token, seen)
        yield from mixed_unicode(observed.sightings.get("spellings", {}))
        if zeros := observed.only("zeros"):
            yield blank_suspect(zeros)
        if suspect := observed.only("too many frames"):
            yield frames_suspect(suspect)
        rules = [each.rule for each in all_settings if each.rule and each.rule.constant is None]
        if rule := next(filter(emits_too_fast, rules), None):
            yield Finding(
                "frames-suspect",
                f"{rule.name} gives {rule.frames_of(rule.sample_rate):,} frames for a second of "
                "audio, so nearly any label fits",
                "If the stages take feature frames, start them with the feature window, as in "
                "window:k=400,s=160.",
            )

    def _observed_notes(self) -> Iterator[str]:
        observed = self._observed
        rule = next((settings.rule for _, settings in self._dataset.parts if settings.rule), None)
        if seen := observed.only("not read"):
            yield (
                f"the media of {_samples(seen)} is a URL, a command or a format that cannot be "
                "read here, so the stated length is used"
            )
        if seen := observed.only("line break"):
            yield (
                f"the transcript of {_samples(seen)} holds a line break. In CSV, a stray quote "
                "can join several rows into one like this"
            )
        if rule is None:
            return
        if seen := observed.only("cut short"):
            yield (
                f"for {_samples(seen)}, the label fits the audio but not the stated duration. "
                "NeMo's loader stops reading there: --media skip judges by the durations"
            )
        if seen := observed.only("very long"):
            yield (
                f"the stated length of {_samples(seen)} is over {LONGEST_LIKELY_SECONDS} s, which "
                "any label fits. Times are read as seconds: for milliseconds, pass --column "
                "duration_ms=NAME"
            )
        if compared := observed.counts["compared"]:
            seen = observed.only("disagree")
            yield (
                f"{rule.name} decides the frames. The frames column disagrees with it on "
                f"{seen.times if seen else 0:,} of {counted(compared, 'sample')}{_first(seen)}"
            )
        if observed.resampled:
            yield _resampling_note(observed.resampled, rule.sample_rate)
        if seen := observed.only("rate assumed"):
            yield (
                f"no sample rate is stated for {counted(seen.times, 'sample')}, so the counts of "
                f"audio samples are taken to be at {rule.sample_rate} Hz"
            )
        if seen := observed.only("from features"):
            yield f"for {_samples(seen)} with no other length, the stated feature frames are used"
        if seen := observed.only("other features"):
            yield (
                f"the stated feature frames of {_samples(seen)} are far from those that "
                f"{rule.name} makes of the audio, which decide. If the model reads the stored "
                "features, give --model its stages without the first"
            )
        if seen := observed.only("rotated"):
            treatment = "applies" if rule.exif else "ignores"
            yield f"an EXIF tag rotates the image of {_samples(seen)}; {rule.name} {treatment} it"
        if seen := observed.only("might not fit"):
            yield (
                f"the verdict 'feasible' could flip within the rounding of the stated duration for "
                f"{_samples(seen)}. Reading the media settles it"
            )


def _first(seen: Sighting | None) -> str:
    if seen is None or seen.line is None:
        return ""
    return f" ({'first at ' if seen.times > 1 else ''}{seen.file}:{seen.line})"


def _samples(seen: Sighting) -> str:
    return counted(seen.times, "sample") + _first(seen)


def _resampling_note(counts: Counter[int], model_rate: int) -> str:
    rates = sorted(counts, key=lambda rate: (-counts[rate], rate))
    listed = ", ".join(map(str, rates[:4])) + (", ..." if rates[4:] else "")
    return (
        f"the audio of {counted(counts.total(), 'sample')} is at {listed} Hz, and is counted as "
        f"resampled to {model_rate} Hz, rounding down"
    )


def _rates(block: SampleBlock) -> tuple[str, np.ndarray] | None:
    if "_rate" not in block.table.column_names:
        return None
    unit = block.table.schema.metadata[b"rate_unit"].decode()
    return unit, numbers_of(one_array(block.table["_rate"]), np.float32)


def _outlier(block: SampleBlock, unit: str, usual: Usual, row: int) -> Finding:
    [cells] = block.table.slice(row, 1).to_pylist()
    rate, start = cells["_rate"], cells.get("_start", np.nan)
    media = None
    if cells.get("_audio"):
        segment = None if np.isnan(start) else (start, start + cells["_seconds"])
        media = Media("audio", cells["_audio"], segment)
    elif cells.get("_image"):
        media = Media("image", cells["_image"])
    return Finding(
        "rate-outlier",
        f"has {rate:.3g} labels per {unit}, where the median is {usual.median:.3g}",
        details={"rate": round(rate, 4), "median_rate": round(usual.median, 4)},
        excerpt=Excerpt(cells["_text"][:2000]),
        media=media,
    )

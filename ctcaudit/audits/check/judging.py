"""Step three: from a measured block to its share of the report."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.audits.check.measuring import stated_file_seconds
from ctcaudit.checks.duplicates import hash_ids
from ctcaudit.checks.fit import Fit
from ctcaudit.checks.inputs import input_flags, too_many_frames
from ctcaudit.checks.measured import Measured
from ctcaudit.checks.rates import label_rates
from ctcaudit.checks.transcripts import Sighting, label_flags
from ctcaudit.labels import TokenCount
from ctcaudit.results.findings import Flags
from ctcaudit.results.samples import SampleBlock
from ctcaudit.support.columns import one_array

LONGEST_LIKELY_SECONDS = 600  # a stated length above this is more likely in another unit


@dataclass(frozen=True)
class Criteria:
    """The checks that run on request. `keys`: whether samples carry `_key`, for a baseline."""

    margin: int = 0
    max_label_length: int | None = None
    outliers: bool = False
    keys: bool = False


@dataclass
class Observations:
    """What concerns the dataset rather than one sample. Those of blocks add up.

    sightings: by topic, and within it by token ("" where there is only one thing to see).
    """

    sightings: dict[str, dict[str, Sighting]] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    resampled: Counter[int] = field(default_factory=Counter)

    def add(self, later: "Observations") -> None:
        self.counts += later.counts
        self.resampled += later.resampled
        for topic, sightings in later.sightings.items():
            total = self.sightings.setdefault(topic, {})
            for token, seen in sightings.items():
                before = total.get(token)
                total[token] = before._replace(times=before.times + seen.times) if before else seen

    def only(self, topic: str) -> Sighting | None:
        return self.sightings.get(topic, {}).get("")


@dataclass(frozen=True)
class Judged:
    """`skipped` has an entry for every row of the manifest, the other arrays for every sample."""

    samples: SampleBlock
    flags: list[Flags]
    observations: Observations
    id_hashes: np.ndarray | None
    skipped: np.ndarray


def judge_block(criteria: Criteria, block: Measured) -> Judged:
    fit = Fit(block)
    flags = [
        *fit.flags(criteria.margin),
        *label_flags(block, criteria.max_label_length),
        *input_flags(block, stated_file_seconds(block)),
    ]
    table = sample_table(block, criteria.keys)
    id_hashes = None
    if "id" in block.rows.column_names:
        ids = one_array(block.rows["id"])
        id_hashes = hash_ids(ids)
        if ids.null_count:  # a path that stands in for an id may well recur
            table = table.append_column("_has_id", ids.is_valid())
    if criteria.outliers:
        table = _with_rates(table, block)
    return Judged(
        SampleBlock(table, block.file),
        [group for group in flags if len(group.rows)],
        _observe(block, fit),
        id_hashes,
        block.skipped,
    )


def sample_table(block: Measured, keys: bool = False) -> pa.Table:
    """The columns that `SampleBlock` asks for."""
    rows, sound = block.rows, ~block.bad
    columns = {
        "line": rows["line"],
        "label_length": _nullable(block.labels.lengths.astype(np.int32), sound),
        "repeats": _nullable(block.labels.repeats.astype(np.int32), sound),
        "frames": _nullable(block.frames, block.judged),
        "feasible": _nullable(block.feasible, block.judged),
    }
    names = [rows[name] for name in ("id", "audio", "image") if name in rows.column_names]
    if names:
        columns["id"] = pc.coalesce(*names) if names[0].null_count else names[0]
    if "file" in rows.column_names:
        columns["file"] = rows["file"].fill_null(block.file)
    if block.seconds is not None:
        columns["_seconds"] = _nullable(block.seconds, ~np.isnan(block.seconds) & sound)
    if keys:
        name = columns["id"].fill_null("") if names else ""
        label = pc.coalesce(_label_text(rows), rows["problem"], "")
        columns["_key"] = pc.binary_join_element_wise(name, label, "\n")
    return pa.table(columns)


def _nullable(values: np.ndarray, known: np.ndarray) -> pa.Array:
    """Several times faster than pa.array with a mask."""
    validity = None if known.all() else pa.py_buffer(np.packbits(known, bitorder="little"))
    data = np.packbits(values, bitorder="little") if values.dtype == bool else values
    buffers = [validity, pa.py_buffer(np.ascontiguousarray(data))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def _label_text(rows: pa.Table) -> pa.ChunkedArray:
    if "text" in rows.column_names:
        return rows["text"]
    return pc.binary_join(rows["ids"].cast(pa.list_(pa.string())), " ")


def _with_rates(table: pa.Table, block: Measured) -> pa.Table:
    """Outliers are known only at the end, so what their findings show is kept with the samples."""
    rates = label_rates(block)
    if rates is None:
        return table
    unit, values = rates
    table = table.append_column("_rate", pa.array(values))
    table = table.append_column("_text", _label_text(block.rows))
    files, clips = block.inputs.files, block.inputs.clips
    if files is not None and "crop_width" not in block.rows.column_names:
        paths = [
            source if isinstance(source, str) and not found.code else None
            for source, found in zip(files.sources, files.found, strict=True)
        ]
        entries = files.index % len(paths)
        table = table.append_column(f"_{files.kind}", pa.array(paths, pa.string()).take(entries))
    if clips is not None:
        table = table.append_column("_start", pa.array(clips.start))
    return table.replace_schema_metadata({"rate_unit": unit})


def _observe(block: Measured, fit: Fit) -> Observations:
    labels, places = block.tokens

    def sighting(seen: TokenCount, rows: pa.Table) -> Sighting:
        file = rows["file"][seen.row].as_py() if "file" in rows.column_names else None
        return Sighting(seen.times, file or block.file, rows["line"][seen.row].as_py())

    found = Observations()
    zeros = {"": labels.zeros} if labels.zeros else {}
    by_token = {"unknown": labels.unknown, "spellings": labels.spellings, "zeros": zeros}
    for topic, tokens in by_token.items():
        found.sightings[topic] = {token: sighting(seen, places) for token, seen in tokens.items()}
    for topic, rows in _rows_of_note(block, fit).items():
        if len(rows):
            found.sightings[topic] = {"": sighting(TokenCount(len(rows), int(rows[0])), block.rows)}
    rule, inputs = block.rule, block.inputs
    if rule is not None and inputs.frames is not None:
        found.counts["compared"] = int(np.count_nonzero(block.judged & (inputs.frames >= 0)))
    if block.audio_rule and inputs.clips:
        rate = inputs.clips.rate
        other = rate[(rate > 0) & (rate != block.audio_rule.sample_rate) & block.judged]
        rates, counts = np.unique(other, return_counts=True)
        found.resampled.update(dict(zip(rates.tolist(), counts.tolist(), strict=True)))
    return found


def _rows_of_note(block: Measured, fit: Fit) -> dict[str, np.ndarray]:
    rule, inputs = block.rule, block.inputs
    rows = {"too many frames": too_many_frames(block), "might not fit": fit.might_not_fit()}
    rows["cut short"] = fit.too_long_for_duration()
    rows["line break"] = _with_line_breaks(block.rows)
    if block.audio_rule and block.seconds is not None:
        stated = block.judged & (block.seconds > LONGEST_LIKELY_SECONDS)
        if inputs.files is not None:
            stated &= inputs.files.column("samples") < 0
        rows["very long"] = np.flatnonzero(stated)
    if rule is not None and inputs.frames is not None:
        frames = block.frames if block.speed == 1 else inputs.frames_under(rule)
        differs = block.judged & (inputs.frames >= 0) & (inputs.frames != frames)
        rows["disagree"] = np.flatnonzero(differs)
    if block.audio_rule and inputs.features is not None:
        unmeasured = inputs.sizes(block.audio_rule)[0] < 0
        rows["from features"] = np.flatnonzero(block.judged & unmeasured)
        if after_front_end := block.audio_rule.for_unit("features"):
            stored = inputs.frames_under(after_front_end, block.speed)
            differs = np.abs(stored - block.frames) > 2 + block.frames // 10
            rows["other features"] = np.flatnonzero(block.judged & (stored >= 0) & differs)
    if block.audio_rule and inputs.clips:
        assumed = (inputs.clips.samples >= 0) & (inputs.clips.rate < 0)
        rows["rate assumed"] = np.flatnonzero(block.judged & assumed)
    if inputs.files is not None:
        rows["not read"] = np.flatnonzero(inputs.files.having("length-unknown") & block.judged)
    if inputs.pictures is not None and rule is not None and rule.constant is None:
        rows["rotated"] = np.flatnonzero(inputs.pictures.rotated)
    return rows


def _with_line_breaks(rows: pa.Table) -> np.ndarray:
    if "text" in rows.column_names:
        texts = one_array(rows["text"])
        data = texts.buffers()[2]
        # One quick pass over the bytes spares nearly every block the search.
        if data is not None and np.frombuffer(data, np.uint8).min(initial=255) <= ord("\n"):
            return pc.indices_nonzero(pc.match_substring(texts, "\n")).to_numpy()
    return np.zeros(0, np.int64)


def judge_for_transfer(criteria: Criteria, block: Measured) -> Judged:
    """The same, without the embedded media of the rows that no report will show."""
    judged = judge_block(criteria, block)
    if "media" not in block.rows.column_names:
        return judged
    flagged = np.zeros(len(block), bool)
    for group in judged.flags:
        flagged[group.rows] = True
    media = pc.if_else(flagged, block.rows["media"], None)
    rows = block.rows.set_column(block.rows.column_names.index("media"), "media", media)
    return judge_block(criteria, replace(block, rows=rows))

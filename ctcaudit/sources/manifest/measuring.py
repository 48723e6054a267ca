"""Turn a table of manifest rows into a block, with labels, input sizes and frames."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.frame_rules import FrameRule, to_samples
from ctcaudit.labels import Labeler, Labels
from ctcaudit.media.measure import Measurer
from ctcaudit.media.stored import UNKNOWN, ByteRange, Measurement, StoredMedia
from ctcaudit.report.findings import Finding, FlaggedRows
from ctcaudit.sources.manifest.block import ManifestBlock
from ctcaudit.sources.manifest.risks import size_risks
from ctcaudit.sources.manifest.rows import decided, row_places, stated
from ctcaudit.sources.manifest.settings import ManifestSettings
from ctcaudit.toolkits import FORMAT_RISKS, EstimatedFrames, Risk, Samples
from ctcaudit.toolkits.inputs import MEDIA_FAULTS, Clips, Inputs, MediaFiles, Pictures
from ctcaudit.util.columns import numbers_of, one_array

_CLIP_COLUMNS = {"duration", "samples", "segment_samples"}
_NO_PATH = Measurement(code="missing-media", problem="has no path")


def measure_block(settings: ManifestSettings, rows: pa.Table, measurer: Measurer) -> ManifestBlock:
    """Label and measure `rows`, and remove those that the trainer or --unknown drops."""
    rows = _with_needed_sizes(settings, rows, measurer)
    labels, bad = label_rows(settings.labeler, rows)
    unwanted = bad | (labels.skipped & settings.drops_rows)
    inputs = _measure_inputs(settings, rows, unwanted, measurer)
    places = row_places(settings.file, rows)
    block = ManifestBlock(
        places=places,
        labeler=settings.labeler,
        labels=labels,
        unreadable=bad,
        frames=np.broadcast_to(UNKNOWN, rows.num_rows),
        rows=rows,
        inputs=inputs,
        measured=inputs,
        rule=None,
        speed=settings.speed,
        dropped=np.zeros(rows.num_rows, bool),
        read=(labels, places),
        media_folder=settings.media_folder,
        delimiter=settings.delimiter,
    )
    block = apply_trainer(block, settings)
    if not settings.drops_rows:
        block = replace(block, dropped=np.zeros(rows.num_rows, bool))
    elif block.dropped.any():
        block = _without_dropped(block)
    explaining = [name for name in ("problem", "hint") if name in rows.column_names]
    describe = partial(_bad_row, block.rows.select(explaining), block.labels)
    faults = [FlaggedRows("bad-row", np.flatnonzero(block.unreadable), describe)]
    uniform = _uniform_images(block) if settings.decode else None
    return replace(block, faults=faults, risks=_risks(block, settings), is_uniform=uniform)


def _uniform_images(block: ManifestBlock) -> np.ndarray | None:
    """Return a mask of the samples whose image or crop has one colour."""
    if (files := block.inputs.files) is None or files.kind != "image":
        return None
    from ctcaudit.media.images import uniform_boxes

    uniform = files.column("uniform") > 0
    crops: defaultdict[StoredMedia, dict[int, tuple[int, int, int, int]]] = defaultdict(dict)
    for row in np.flatnonzero(stated(block.rows, "crop_x") & ~files.faulty & ~uniform).tolist():
        if (box := block.crop(row)) and (page := block.stored_media(row)):
            left, top, right, bottom = box
            crops[page][row] = left, top, right - left, bottom - top
    for page, boxes in crops.items():
        uniform[list(boxes)] = uniform_boxes(page, list(boxes.values()))
    return uniform


def apply_trainer(block: ManifestBlock, settings: ManifestSettings) -> ManifestBlock:
    """Return the block with this trainer's inputs and frames. Dropped rows are only marked."""
    trainer, drops = settings.trainer, []
    inputs = trainer.loaded_inputs(block.rows, block.measured) if trainer else block.measured
    block = apply_rule(replace(block, inputs=inputs, speed=settings.speed), settings.rule)
    dropped = decided(block.rows, "drop")
    if trainer:
        samples = _trainer_samples(block, settings)
        for drop in chain(trainer.unloadable(samples), trainer.dropped(samples)):
            if (rows := drop.rows & ~dropped & ~block.unreadable).any():
                drops.append(replace(drop, rows=rows))
                dropped |= rows
    dropped |= block.labels.skipped & ~block.unreadable
    return replace(block, toolkit=trainer.toolkit if trainer else "", drops=drops, dropped=dropped)


def apply_rule(block: ManifestBlock, rule: FrameRule | None) -> ManifestBlock:
    """Return the block with the frames of `rule`, or of the frames column if that is None."""
    frames = block.inputs.frames_under(rule, block.speed)
    if block.unreadable.any():
        frames = np.where(block.unreadable, UNKNOWN, frames)
    return replace(block, rule=rule, frames=frames)


def _risks(block: ManifestBlock, settings: ManifestSettings) -> list[Risk | EstimatedFrames]:
    """Return the risks that come from the trainer, the kind of data, and its stated sizes."""
    if settings.trainer is None or not len(block):
        return []
    samples = _trainer_samples(block, settings)
    risks = [risk for find in (settings.trainer.risks, *FORMAT_RISKS) for risk in find(samples)]
    return [*risks, *size_risks(block)]


def _trainer_samples(block: ManifestBlock, settings: ManifestSettings) -> Samples:
    assert block.rule is not None
    return Samples(
        format=settings.format,
        rows=block.rows,
        labeler=settings.labeler,
        labels=block.labels,
        inputs=block.inputs,
        rule=block.rule,
        speed=block.speed,
        frames=block.frames,
    )


def _without_dropped(block: ManifestBlock) -> ManifestBlock:
    kept = ~block.dropped
    rows = block.rows.filter(kept)
    return replace(
        block,
        places=row_places(block.places.file or "", rows),
        labels=block.labels.take(kept),
        unreadable=block.unreadable[kept],
        frames=block.frames[kept],
        rows=rows,
        inputs=block.inputs.take(kept),
        measured=block.measured.take(kept),
        dropped_seconds=None if block.seconds is None else block.seconds[block.dropped],
    )


def label_rows(labeler: Labeler, rows: pa.Table) -> tuple[Labels, np.ndarray]:
    """Return the labels of `rows`, and a mask of the rows that cannot be read."""
    labels = labeler.encode(rows["ids" if "ids" in rows.column_names else "text"])
    bad = stated(rows, "problem")
    bad[list(labels.problems)] = True
    return labels, bad


def _with_needed_sizes(settings: ManifestSettings, rows: pa.Table, measurer: Measurer) -> pa.Table:
    """Return `rows` with a problem set on each row that needs a size which could not be parsed."""
    unread = stated(rows, "unread")
    if not unread.any():
        return rows
    some = rows.filter(unread)
    inputs = _measure_inputs(
        settings, some, np.zeros(some.num_rows, bool), measurer.without_progress()
    )
    unread[unread.copy()] = inputs.frames_under(settings.rule) < 0
    problems = pc.if_else(unread, rows["unread"], rows["problem"])
    return rows.set_column(rows.column_names.index("problem"), "problem", problems)


def _bad_row(problems: pa.Table, labels: Labels, row: int) -> Finding:
    [cells] = problems.slice(row, 1).to_pylist()
    return Finding("bad-row", cells["problem"] or labels.problems[row], cells.get("hint") or "")


def _integers(rows: pa.Table, name: str) -> np.ndarray:
    return _numbers(rows, name, np.int64, UNKNOWN)


def _seconds(rows: pa.Table, name: str) -> np.ndarray:
    return _numbers(rows, name, np.float64, np.nan)


def _numbers(rows: pa.Table, name: str, dtype: type[np.generic], unknown: float) -> np.ndarray:
    """Return a copy of a column, with `unknown` where nothing is stated."""
    if name not in rows.column_names:
        return np.full(rows.num_rows, unknown, dtype)
    column = one_array(rows[name])
    return numbers_of(column.fill_null(unknown) if column.null_count else column, dtype).copy()


def _measure_inputs(
    settings: ManifestSettings, rows: pa.Table, bad: np.ndarray, measurer: Measurer
) -> Inputs:
    names = set(rows.column_names)
    files = _measure_files(settings, rows, bad, measurer) if settings.locator else None
    audio = files if files and files.kind == "audio" else None
    images = files if files and files.kind == "image" else None
    return Inputs(
        rows.num_rows,
        _clips(rows, audio) if audio or names & _CLIP_COLUMNS else None,
        _pictures(rows, images) if images or names & {"width", "crop_width"} else None,
        _integers(rows, "features") if "features" in names else None,
        _integers(rows, "frames") if "frames" in names else None,
        files,
    )


def _measure_files(
    settings: ManifestSettings, rows: pa.Table, bad: np.ndarray, measurer: Measurer
) -> MediaFiles:
    kind, locator = settings.kind, settings.locator
    assert kind is not None and locator is not None
    embedded = stated(rows, "media") & ~bad
    named = stated(rows, kind) & ~embedded & ~bad
    sources: list[str | ByteRange | None] = []
    found: list[Measurement] = []
    index = np.full(rows.num_rows, -1)
    if named.any():
        paths = pc.dictionary_encode(one_array(rows[kind]).filter(named))
        index[named] = numbers_of(paths.indices, np.int32)
        located, found = locator.measure_all(kind, paths.dictionary.to_pylist(), measurer)
        sources += located
    if embedded.any():
        contents = one_array(rows["media"]).filter(embedded).to_pylist()
        index[embedded] = len(found) + np.arange(len(contents))
        found += (measurer.without_progress() if found else measurer).measure_all(kind, contents)
        sources += [None] * len(contents)
    if (mixed := stated(rows, "mixed_with") & ~bad).any():
        lists = one_array(rows["mixed_with"]).filter(mixed)
        paths = pc.dictionary_encode(pc.list_flatten(lists))
        located, others = locator.measure_all(
            kind, paths.dictionary.to_pylist(), measurer.without_progress()
        )
        owners = np.flatnonzero(mixed)[pc.list_parent_indices(lists).to_numpy()]
        for row, other in zip(owners, paths.indices.to_pylist(), strict=True):
            if others[other].code in MEDIA_FAULTS:  # so that the finding names the faulty file
                index[row] = len(found) + other
        sources, found = sources + located, found + others
    if settings.needs_paths:
        index[~named & ~embedded & ~bad & ~stated(rows, "features")] = -2
    return MediaFiles(
        kind, locator, [*sources, None, None], [*found, _NO_PATH, Measurement()], index
    )


def _clips(rows: pa.Table, files: MediaFiles | None) -> Clips:
    """Return each clip's length: of its segment, else its media, else `samples` or `duration`."""
    duration, samples = _seconds(rows, "duration"), _integers(rows, "samples")
    rate = _integers(rows, "rate")
    in_file = np.full(rows.num_rows, UNKNOWN)
    if files is not None:
        in_file = files.column("samples")
        samples = np.where(in_file >= 0, in_file, samples)
        rate = np.where(in_file >= 0, files.column("rate"), rate)
    rounded = samples < 0
    start, overrun = np.full(rows.num_rows, np.nan), np.zeros(rows.num_rows)
    segments = np.flatnonzero(_is_segment(rows))
    if len(segments):
        cut = _cut_segments(rows.take(segments), in_file[segments], rate[segments])
        samples[segments], start[segments], overrun[segments] = cut
        rounded[segments] = False
    timed = np.flatnonzero(rounded & (rate > 0) & ~np.isnan(duration))
    samples[timed] = to_samples(duration[timed], rate[timed])
    if (changed := stated(rows, "loaded_duration")).any():
        duration = np.where(changed, _seconds(rows, "loaded_duration"), duration)
        rate = np.where(changed, _integers(rows, "rate"), rate)
        samples[changed] = UNKNOWN
        changed &= rate > 0
        samples[changed] = to_samples(duration[changed], rate[changed])
    unbounded = stated(rows, "unbounded")
    samples[unbounded], duration[unbounded] = UNKNOWN, np.nan
    step = _seconds(rows, "duration_step")
    rounding = np.where(rounded & (step > 0) & ~np.isnan(duration), step / 2, 0)
    whole = _stated_file_seconds(rows, files) if files else duration
    return Clips(samples, rate, duration, rounding, whole, start, overrun)


def _is_segment(rows: pa.Table) -> np.ndarray:
    return stated(rows, "offset") | stated(rows, "offset_samples")


def _cut_segments(
    rows: pa.Table, in_file: np.ndarray, rate: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each segment's samples, start, and the seconds by which it overruns its file.

    The samples are -1 where only its duration is known, and no rate.
    """
    offset, duration = _seconds(rows, "offset"), _seconds(rows, "duration")
    first, samples = _integers(rows, "offset_samples"), _integers(rows, "segment_samples")
    timed = (first < 0) & (rate > 0)
    first[timed] = to_samples(offset[timed], rate[timed])
    timed &= ~np.isnan(duration)
    samples[timed] = to_samples(duration[timed], rate[timed])
    measured = in_file >= 0
    overrun = np.where(measured, (first + samples.clip(0) - in_file) / rate, 0).clip(0)
    left = (in_file - first).clip(0)
    samples = np.where(measured & ((samples < 0) | (samples > left)), left, samples)
    whole = (samples < 0) & np.isnan(duration) & ((offset == 0) | (first == 0))
    samples[whole] = _integers(rows, "samples")[whole]
    start = np.where(np.isnan(offset), np.where(rate > 0, first / rate, 0), offset)
    return samples, start, overrun


def _stated_file_seconds(rows: pa.Table, files: MediaFiles) -> np.ndarray:
    samples, rate = _integers(rows, "samples"), _integers(rows, "rate")
    rate = np.where(rate > 0, rate, files.column("rate"))
    duration = _seconds(rows, "duration")
    seconds = np.where(np.isnan(duration) & (samples >= 0), samples / rate, duration)
    return np.where(_is_segment(rows), np.nan, seconds)


def _pictures(rows: pa.Table, files: MediaFiles | None) -> Pictures:
    """Return each image's size: of its crop, else of its media, else as the manifest states."""
    width, height = _integers(rows, "width"), _integers(rows, "height")
    rotated = np.zeros(rows.num_rows, bool)
    if files is not None:
        measured = files.column("width") >= 0
        width = np.where(measured, files.column("width"), width)
        height = np.where(measured, files.column("height"), height)
        rotated = files.column("rotated") > 0
    cropped = stated(rows, "crop_width") | stated(rows, "unbounded")
    return Pictures(
        np.where(cropped, _integers(rows, "crop_width"), width),
        np.where(cropped, _integers(rows, "crop_height"), height),
        rotated & ~cropped,
    )

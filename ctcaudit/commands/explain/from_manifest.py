"""Explain one row of a manifest: its tokens, its size after each stage, and the smallest fix."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.checks.suites import manifest_checks
from ctcaudit.commands.explain.explanation import (
    Explanation,
    as_index,
    explain_sample,
    not_found,
    shared_id_notes,
)
from ctcaudit.errors import InputError
from ctcaudit.media.measure import Measurer
from ctcaudit.report.documents import FixEntry, StageEntry
from ctcaudit.sources.manifest.block import ManifestBlock
from ctcaudit.sources.manifest.dataset import Dataset
from ctcaudit.sources.manifest.measuring import measure_block
from ctcaudit.sources.manifest.settings import ManifestSettings
from ctcaudit.toolkits.inputs import InputSize, sped_up
from ctcaudit.util.progress import Progress
from ctcaudit.util.wording import quoted


class _Row(NamedTuple):
    settings: ManifestSettings
    cells: pa.Table
    position: int


def explain_row(dataset: Dataset, wanted: str, progress: Progress) -> Explanation:
    """Explain the row with the wanted id or index. No other row's media is read."""
    dataset.look_for_media()
    dataset.require_frames()
    (settings, cells, index), notes = _find(dataset, wanted, progress)
    block = measure_block(settings, cells, Measurer(settings.decode, 1, settings.cache))
    if unknown := block.labels.unknown:
        fate = "dropped" if block.labeler.unknown == "drop" else "kept as unknown"
        notes.append(f"not in the vocabulary, and {fate}: {', '.join(map(quoted, unknown))}")
    found = explain_sample(
        block, 0, index, manifest_checks(), dataset.settings, dataset.notes + notes
    )
    size = block.input_size(0) if block.judged[0] else None
    found.body["stages"] = _stages(block, size) if size else []
    found.body["fix"] = _fix(block, size) if block.judged[0] and not block.feasible[0] else None
    return found


def _find(dataset: Dataset, wanted: str, progress: Progress) -> tuple[_Row, list[str]]:
    """Find a row by its id or, if no row has that id, by its index. Also return any notes."""
    by_id = by_index = first_id = dropped = None
    same_id: list[int] = []
    index, start = as_index(wanted), 0
    settings_of = {part.settings.file: part.settings for part in dataset.parts}
    # The media is needed only where a filter may depend on it, since dropped rows shift indices.
    unread = [
        part
        if part.settings.has_filters
        else part._replace(settings=replace(part.settings, locator=None))
        for part in dataset.parts
    ]
    for block in replace(dataset, parts=unread).blocks(progress):
        settings = settings_of[block.places.file or ""]
        ids = block.samples().locate(np.arange(len(block)), start)["id"]
        first_id = ids[0].as_py() if len(ids) and not start else first_id
        rows = np.flatnonzero(pc.equal(ids, wanted.encode(errors="replace").decode())).tolist()
        if rows and by_id is None:
            by_id = _Row(settings, block.rows.take(rows[:1]), start + rows[0])
        if index is not None and start <= index < start + len(block):
            by_index = _Row(settings, block.rows.take([index - start]), index)
        dropped = dropped or _dropped_error(block, wanted)
        same_id += [start + row for row in rows]
        start += len(block)
    if (found := by_id or by_index) is None:
        raise dropped or not_found(wanted, dataset.name, start, first_id)
    return found, shared_id_notes(same_id)


def _dropped_error(block: ManifestBlock, wanted: str) -> InputError | None:
    names = block.read[1].names
    for drop in block.drops:
        if names is not None and wanted in names.filter(drop.rows).to_pylist():
            return InputError(
                f"{quoted(wanted)} never reaches the loss: {block.toolkit} drops the rows that "
                f"{drop.reason} ({drop.setting})",
                drop.hint or "To explain it all the same, change that setting with --set.",
            )
    return None


def _stages(block: ManifestBlock, source: InputSize) -> list[StageEntry]:
    rule, size, height = source
    given = {
        "samples": f"samples at {rule.sample_rate} Hz ({size / rule.sample_rate:.3f} s)",
        "features": "feature frames",
        "pixels": "pixels of width" + (f", at a height of {height}" if rule.needs_height else ""),
    }
    steps = [(given[rule.unit], size)]
    if block.speed != 1:
        size = int(sped_up(np.array([size]), block.speed)[0])
        steps.append((f"speed {float(block.speed):g}", size))
    if rule.constant is None and height is not None and height < rule.min_height:
        steps.append((f"a height of {height}, under the model's {rule.min_height}", 0))
    elif size:
        steps += rule.trace(size, height)
    return [{"stage": stage, "size": after} for stage, after in steps]


def _fix(block: ManifestBlock, source: InputSize | None) -> FixEntry:
    """Return how many frames are missing, and how much more input would supply them."""
    needed = max(int(block.min_frames[0]), 1)
    fix = FixEntry(frames=needed - int(block.frames[0]), unit=None, add=None, seconds=None)
    if source is None or source.rule.constant is not None:
        return fix
    rule, size, height = source
    if (least := rule.smallest_input(needed, height)) is not None:
        add = math.ceil(least * block.speed) - size
        seconds = add / rule.sample_rate if rule.unit == "samples" else None
        fix.update({"unit": rule.unit, "add": add, "seconds": seconds})
    return fix

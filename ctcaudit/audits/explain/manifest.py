"""One row of a manifest: its tokens, its size after each stage, and the smallest fix."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.audits.check import Dataset, map_blocks, require_frames
from ctcaudit.audits.check.judging import Criteria, judge_block, sample_table
from ctcaudit.audits.check.measuring import measure_block
from ctcaudit.audits.check.settings import Settings
from ctcaudit.audits.explain import sample as common
from ctcaudit.audits.explain.sample import Explanation
from ctcaudit.checks.measured import Measured, sped_up
from ctcaudit.media.measure import Measurer
from ctcaudit.models import FrameRule
from ctcaudit.results.samples import SampleBlock
from ctcaudit.support.progress import Progress
from ctcaudit.wording import quoted


class _Row(NamedTuple):
    settings: Settings
    cells: pa.Table
    position: int


class _Input(NamedTuple):
    """A sample's size before any change of speed, and the rule that takes it."""

    rule: FrameRule
    size: int
    height: int | None


def explain_row(dataset: Dataset, wanted: str, progress: Progress) -> Explanation:
    require_frames(dataset)
    (settings, cells, index), notes = _find(dataset, wanted, progress)
    block = measure_block(settings, cells, Measurer(settings.decode, 1, settings.cache))
    judged = judge_block(Criteria(), block)
    [counts] = judged.samples.table.to_pylist()
    [sample] = judged.samples.locate(np.arange(1), index).to_pylist()
    sample |= {
        "label_length": counts["label_length"],
        "repeats": counts["repeats"],
        "min_frames": None if block.bad[0] else int(block.min_frames[0]),
        "frames": counts["frames"],
        "feasible": counts["feasible"],
    }
    ids, labeler = block.labels.row_ids(0), block.labeler
    tokens = (
        [] if block.bad[0] else common.token_entries(block.labels.tokens(0), ids, labeler.has_ids)
    )
    if unknown := block.labels.unknown:
        fate = "dropped" if labeler.unknown == "drop" else "kept as unknown"
        notes.append(f"not in the vocabulary, and {fate}: {', '.join(map(quoted, unknown))}")
    source = _input(block) if block.judged[0] else None
    details = {
        "tokens": tokens,
        "stages": _stages(block, source) if source else [],
        "fix": _fix(block, source) if sample["feasible"] is False else None,
    }
    lattice = common.bare_lattice(tokens, ids, sample["frames"]) if block.judged[0] else None
    findings = common.findings_of(judged.flags, 0, sample)
    media = [Path(path)] if isinstance(path := block.source(0), str) else []
    notes = dataset.notes + notes
    return Explanation(dataset.header, notes, sample, findings, details, lattice, media)


def _find(dataset: Dataset, wanted: str, progress: Progress) -> tuple[_Row, list[str]]:
    """By id or, if no sample has that id, by index. No media is read on the way."""
    by_id = by_index = first_id = None
    namesakes: list[int] = []
    index, start = common.as_index(wanted), 0
    for manifest, settings in dataset.parts:
        part = replace(dataset, parts=[(manifest, replace(settings, locator=None))])
        for block in map_blocks(part, lambda block: block, progress):
            ids = SampleBlock(sample_table(block)).locate(np.arange(len(block)), start)["id"]
            first_id = ids[0].as_py() if len(ids) and not start else first_id
            rows = np.flatnonzero(pc.equal(ids, wanted.encode(errors="replace").decode())).tolist()
            if rows and by_id is None:
                by_id = _Row(settings, block.rows.take(rows[:1]), start + rows[0])
            if index is not None and start <= index < start + len(block):
                by_index = _Row(settings, block.rows.take([index - start]), index)
            namesakes += [start + row for row in rows]
            start += len(block)
    if (found := by_id or by_index) is None:
        name = dataset.parts[0][0].name if len(dataset.parts) == 1 else "the dataset"
        raise common.not_found(wanted, name, start, first_id)
    return found, common.namesakes_notes(namesakes)


def _input(block: Measured) -> _Input | None:
    """None where the frames do not come from a size."""
    rule = block.rule
    if rule is None:
        return None
    sizes, heights = block.inputs.sizes(rule)
    if sizes[0] >= 0:
        return _Input(rule, int(sizes[0]), None if heights is None else int(heights[0]))
    after_front_end, features = rule.for_unit("features"), block.inputs.features
    if after_front_end is None or features is None or features[0] < 0:
        return None
    return _Input(after_front_end, int(features[0]), None)


def _stages(block: Measured, source: _Input) -> list[dict[str, Any]]:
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


def _fix(block: Measured, source: _Input | None) -> dict[str, Any]:
    """The frames that are lacking, and the least input to add that brings them, if any does."""
    needed = max(int(block.min_frames[0]), 1)
    fix: dict[str, Any] = {"frames": needed - int(block.frames[0])}
    fix |= dict.fromkeys(("unit", "add", "seconds"))
    if source is None or source.rule.constant is not None:
        return fix
    rule, size, height = source
    if (least := rule.smallest_input(needed, height)) is not None:
        fix |= {"unit": rule.unit, "add": math.ceil(least * block.speed) - size}
        if rule.unit == "samples":
            fix["seconds"] = fix["add"] / rule.sample_rate
    return fix

"""Build the error for a manifest that has no frames column when no model is named."""

from dataclasses import replace

import pyarrow as pa

from ctcaudit.errors import InputError
from ctcaudit.frame_rules import PRESETS
from ctcaudit.media.measure import Measurer
from ctcaudit.sources.manifest.block import ManifestBlock
from ctcaudit.sources.manifest.measuring import apply_rule, measure_block
from ctcaudit.sources.manifest.settings import Part, stated_units
from ctcaudit.util.wording import counted

PREVIEW_SAMPLES = 10_000


def no_rule_error(part: Part) -> InputError:
    """Return the error, with each preset's verdicts on the first rows if they have sizes."""
    manifest, settings, _ = part
    message = f"{manifest.name} does not state the model's output lengths"
    units = stated_units(manifest, settings.kind if settings.locator else None)
    rules = [
        fitted[0]
        for preset in PRESETS.values()
        if (fitted := [rule for unit in units if (rule := preset.for_unit(unit))])
    ]
    if not rules:
        if settings.kind:
            return InputError(message, "Name the model with --model, and leave out --media skip.")
        return InputError(
            f"{message}, or name any audio or images",
            "Point at a column of output lengths with --column frames=NAME, or give all samples "
            "the same with --frames N. For a column of input sizes, give its role (audio, image, "
            "duration, samples, features or width) with --column, and the model with --model.",
        )
    blocks, whole = _preview(part)
    hint = (
        "Name yours with --model: a preset, a Hugging Face model or a list of stages. "
        "'ctcaudit models' describes them."
    )
    total, counts = sum(map(len, blocks)), []
    for rule in rules:
        ruled = [apply_rule(block, rule) for block in blocks]
        judged = sum(int(block.judged.sum()) for block in ruled)
        counts.append((rule.name, judged, sum(int(block.feasible.sum()) for block in ruled)))
    if not any(judged for _, judged, _ in counts):
        where = " If the media is elsewhere, give --root DIR." if settings.locator else ""
        return InputError(f"{message}, and none of its inputs could be measured", hint + where)
    width = max(len(name) for name, _, _ in counts)
    lines = [
        f"{message}. Each preset on {'its' if whole else 'the first'} {counted(total, 'sample')}:",
        f"{'--model':<{width}}  feasible  infeasible  unjudged",
        *(
            f"{name:<{width}}  {feasible:>8,}  {judged - feasible:>10,}  {total - judged:>8,}"
            for name, judged, feasible in counts
        ),
    ]
    return InputError("\n".join(lines), hint)


def _preview(part: Part) -> tuple[list[ManifestBlock], bool]:
    """Return the first blocks, and whether they are the whole manifest."""
    manifest, settings, _ = part
    measurer = Measurer(False, settings.workers, settings.cache)
    blocks, room = [], PREVIEW_SAMPLES
    for shard in manifest.shards():
        rows = shard.read()
        if room and rows.num_rows:
            block = measure_block(settings, rows.slice(0, room), measurer)
            blocks.append(replace(block, rows=pa.table({})))  # embedded media would pile up
        room -= rows.num_rows
        if room < 0:
            return blocks, False
    return blocks, True
